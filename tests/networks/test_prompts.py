"""`PromptClassifier`, against the likelihood of each whole prompt and label alone."""

import copy
import inspect
import pickle

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from plain_networks import token_noise  # noqa: E402
from tiny_transformers import POSITIONS, tiny_language_model, tiny_model, tiny_tokenizer  # noqa: E402
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers  # noqa: E402

import xstab  # noqa: E402
from xstab import EmbeddingNoiseWrapper, XstabWarning, as_predictor  # noqa: E402
from xstab.models import PromptClassifier  # noqa: E402
from xstab.noise import EmbeddingNoise  # noqa: E402

TEMPLATE = "the good film is fine . {text} ! the film is"
TEXTS = ["a good film", "dull", "", "not very good", "the good film"]
LABELS = ["good", "very bad", "very very dull", "not fine"]
FAMILIES = ["gpt2", "llama", "t5", "bart"]


@pytest.fixture(autouse=True)
def _any_mass_will_do(monkeypatch):
    """A model with random weights has no reason to say the labels."""
    monkeypatch.setattr("xstab.models.networks.labels._LEAST_MASS", 0)


def by_hand(model, tokenizer, prompts, labels, *, perturb=lambda vectors: vectors, **options):
    """`perturb` edits the prompt's vectors."""
    model = copy.deepcopy(model).eval()
    rows = []
    for prompt in prompts:
        ids = tokenizer(prompt, return_tensors="pt", **options).input_ids
        encoder = model.get_encoder() if model.config.is_encoder_decoder else model
        vectors = perturb(encoder.get_input_embeddings()(ids))
        rows.append([log_likelihood(model, tokenizer, vectors, label) for label in labels])
    return torch.stack([torch.stack(row) for row in rows]).softmax(-1)


def log_likelihood(model, tokenizer, vectors, label):
    answer = tokenizer(label, return_tensors="pt", add_special_tokens=model.config.is_encoder_decoder).input_ids
    if model.config.is_encoder_decoder:
        return -model(inputs_embeds=vectors, labels=answer).loss * answer.numel()
    logits = model(inputs_embeds=torch.cat([vectors, model.get_input_embeddings()(answer)[:, :-1]], dim=1)).logits
    return logits[0, vectors.shape[1] - 1 :].log_softmax(-1).gather(1, answer.T).sum()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.detach(), rtol=1e-3, atol=1e-7)


def filled(texts, template=TEMPLATE):
    return [template.format(text=text) for text in texts]


@pytest.mark.parametrize("labels", [LABELS, ["good", "bad"]])
@pytest.mark.parametrize("family", FAMILIES)
def test_scores_equal_the_likelihood_after_each_whole_prompt(family, labels):
    model, tokenizer = tiny_language_model(family), tiny_tokenizer(family)
    for template in (TEMPLATE, "{text} is", "a {text} but {text} is"):
        classifier = PromptClassifier(model, tokenizer, template, labels)
        assert_close(classifier(TEXTS), by_hand(model, tokenizer, filled(TEXTS, template), labels))
    assert classifier.class_names == tuple(labels)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(classifier))(TEXTS), classifier(TEXTS))


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_shared_beginning_is_read_once_and_follows_new_weights(family):
    model, tokenizer = tiny_language_model(family), tiny_tokenizer(family)
    classifier = PromptClassifier(model, tokenizer, TEMPLATE, LABELS)
    shapes = []
    with model.get_input_embeddings().register_forward_pre_hook(lambda _, args: shapes.append(args[0].shape)):
        classifier(["a film", "a plot", "a dull", "fine"])
    # The template's six tokens; then each length of text with the four after it, and two branches of the answers.
    assert shapes == [(1, 6), (3, 6), (6, 2), (1, 5), (2, 2)]
    model.get_input_embeddings().weight.data *= 1.5
    assert_close(classifier(["plot"]), by_hand(model, tokenizer, filled(["plot"]), LABELS))


def test_the_past_is_passed_under_the_name_that_the_model_declares():
    model, names = tiny_language_model("llama"), set()
    model.register_forward_pre_hook(lambda _, args, kwargs: names.update(kwargs), with_kwargs=True)
    PromptClassifier(model, tiny_tokenizer("llama"), TEMPLATE, LABELS)(TEXTS)
    assert names & {"cache", "past_key_values"}
    assert names - {"return_dict"} <= set(inspect.signature(model.forward).parameters)


@pytest.mark.parametrize("settings", [{"family": "mistral", "sliding_window": 4}, {"family": "mamba"}])
def test_models_with_another_kind_of_past_give_the_same(settings):
    model, tokenizer = tiny_language_model(**settings), tiny_tokenizer("llama")
    classifier = PromptClassifier(model, tokenizer, TEMPLATE, LABELS)
    assert_close(classifier(TEXTS), by_hand(model, tokenizer, filled(TEXTS), LABELS))


@pytest.mark.parametrize("family", FAMILIES)
def test_noise_reaches_the_text_but_not_the_same_words_in_the_template_or_the_labels(family):
    model, tokenizer = tiny_language_model(family), tiny_tokenizer(family)
    text, start = "good film", 6 + model.config.is_encoder_decoder
    noise = token_noise(3, 16, [])[tokenizer(text, add_special_tokens=False).input_ids]

    def perturb(vectors):
        return vectors + torch.nn.functional.pad(0.5 * noise, (0, 0, start, vectors.shape[1] - start - 2))

    classifier = PromptClassifier(model, tokenizer, TEMPLATE, LABELS)
    noisy = EmbeddingNoiseWrapper(classifier, 0.25, rng=3)([text, ""])
    assert_close(noisy[:1], by_hand(model, tokenizer, filled([text]), LABELS, perturb=perturb))
    assert np.abs(noisy[0] - classifier([text])[0]).max() > 1e-5
    np.testing.assert_allclose(noisy[1], classifier([""])[0], atol=1e-6)
    for draw in ("shared", "independent"):
        together = EmbeddingNoise(draw=draw).predict_each(classifier, TEXTS, 0.25, range(len(TEXTS)))
        alone = [EmbeddingNoiseWrapper(classifier, 0.25, draw=draw, rng=i)([one])[0] for i, one in enumerate(TEXTS)]
        np.testing.assert_allclose(together, alone, atol=1e-5)


@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_gradients_are_those_of_the_texts_own_tokens(family):
    pytest.importorskip("captum")
    model, tokenizer = tiny_language_model(family), tiny_tokenizer(family)
    seen = []
    probabilities = by_hand(model, tokenizer, filled(["good film"]), LABELS, perturb=lambda v: seen.append(v) or v)
    (gradient,) = torch.autograd.grad(probabilities[0, 1], seen)
    start = 6 + model.config.is_encoder_decoder
    classifier = PromptClassifier(model, tokenizer, TEMPLATE, LABELS)
    scores = xstab.explain(classifier, "good film", xstab.CaptumAdapter("gradient_x_input"), label=1)
    assert_close(scores.values, (gradient * seen[0]).sum(-1)[0, start : start + 2])


def byte_tokenizer():
    """As in GPT-2, a word's token holds the space before it."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>", "<user>", "<bot>"], show_progress=False)
    backend.train_from_iterator(['yes yes no no\nno film film is: "a" it'], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = (
        "<s>{% for m in messages %}{{ '<user>' if m.role == 'user' else '<bot>' }}{{ m.content | trim }}</s>"
        "{% endfor %}{% if add_generation_prompt %}<bot>{% endif %}"
    )
    return tokenizer


@pytest.mark.parametrize(
    ("template", "prompt", "space"),
    [
        ("is {text}:", "is  film it :", " "),
        ("is {text}: ", "is  film it :", " "),
        ("{text}\n", " film it \n", ""),
        ('{text}: "', ' film it : "', ""),
        ([{"role": "user", "content": "{text}"}], "<s><user>film it</s><bot>", ""),
        (
            [{"role": "user", "content": "is {text}"}, {"role": "assistant", "content": "it is"}],
            "<s><user>is  film it</s><bot>it is",
            " ",
        ),
    ],
)
def test_spaces_and_chats_give_the_tokens_that_the_model_would_read(template, prompt, space):
    tokenizer = byte_tokenizer()
    model = tiny_language_model("gpt2", vocab_size=len(tokenizer))
    classifier = PromptClassifier(model, tokenizer, template, ["yes", "no"])
    assert_close(classifier([" film it "]), by_hand(model, tokenizer, [prompt], [space + "yes", space + "no"]))
    assert "<bot>" in classifier.function.special_tokens


def next_words(model, tokenizer, text):
    with torch.no_grad():
        chances = copy.deepcopy(model).eval()(tokenizer(text, return_tensors="pt").input_ids).logits[0, -1].softmax(-1)
    return {tokenizer.decode(token): chance for token, chance in enumerate(chances.tolist())}


@pytest.mark.parametrize("labels", [["1", "10"], ["1", "2"], ["1", "10", "100"], ["a", "a b"]])
def test_a_label_counts_only_where_it_ends(labels):
    characters = "012ab .\n"
    backend = Tokenizer(models.BPE({character: i for i, character in enumerate(characters)}, []))
    backend.decoder = decoders.Fuse()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
    model = tiny_language_model("gpt2", vocab_size=len(characters))

    def chance(label):
        spelt = np.prod([next_words(model, tokenizer, "ab\n" + label[:i])[label[i]] for i in range(len(label))])
        after = next_words(model, tokenizer, "ab\n" + label)
        return spelt * sum(after[end] for end in " .\n" if not any(one.startswith(label + end) for one in labels))

    expected = np.array([chance(label) for label in labels])
    np.testing.assert_allclose(
        PromptClassifier(model, tokenizer, "{text}\n", labels)(["ab"])[0], expected / expected.sum(), rtol=1e-4
    )


@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_labels_that_the_model_would_not_say_are_refused_with_what_it_would(family, monkeypatch):
    monkeypatch.undo()
    model, tokenizer = tiny_language_model(family), tiny_tokenizer("gpt2")
    film = 12.0 * (torch.arange(model.config.vocab_size) == tokenizer.convert_tokens_to_ids("film"))
    classifier = PromptClassifier(model, tokenizer, TEMPLATE, ["good", "bad"])

    def says_film():
        return model.lm_head.register_forward_hook(lambda module, args, logits: 0 * logits + film)

    message = r"get only 0.0012% of the probability .* would say 'film film"
    with says_film(), pytest.raises(ValueError, match=message):
        classifier(["dull"])
    with model.lm_head.register_forward_hook(lambda module, args, logits: 0 * logits):
        classifier(["dull"])
        classifier.verify(["dull"])
    with says_film(), pytest.raises(ValueError, match=message):
        xstab.explain(classifier, "a plot")


def test_a_pair_fills_two_places():
    model, tokenizer = tiny_language_model("gpt2"), tiny_tokenizer("gpt2")
    classifier = PromptClassifier(model, tokenizer, "a {text_pair} and {text} is", LABELS)
    pairs = [{"text": "film", "text_pair": "dull plot"}]
    assert_close(classifier(pairs), by_hand(model, tokenizer, ["a dull plot and film is"], LABELS))
    with pytest.raises(TypeError, match="goes with a template that has both"):
        classifier(["film"])


def test_a_long_text_is_cut_and_the_template_kept():
    model, tokenizer = tiny_language_model("gpt2"), tiny_tokenizer("gpt2")
    words, room = ["good", "film", "not"] * 20, POSITIONS - 10 - 2
    with pytest.warns(XstabWarning, match="truncated"):
        scores = PromptClassifier(model, tokenizer, TEMPLATE, ["good", "very very dull"])([" ".join(words)])
    expected = by_hand(model, tokenizer, filled([" ".join(words[:room])]), ["good", "very very dull"])
    assert_close(scores, expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"template": "the film is"}, "needs {text}"),
        ({"template": '{"text": {text}}'}, "Write any other brace twice"),
        ({"template": "good " * 40 + "{text}"}, "leave no room"),
        ({"template": [{"role": "user", "content": "{text}"}]}, "no chat template"),
        ({"template": ["{text}"]}, "or a chat such as"),
        ({"labels": "good"}, "at least two answers"),
        ({"labels": ["good", " good"]}, "the same tokens"),
        ({"labels": ["good", "superb"]}, "cannot spell the label 'superb'"),
        ({"model": "gpt2"}, "must be a transformers language model"),
        ({"tokenizer": "gpt2"}, "must be a fast one"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    arguments = {"model": tiny_language_model("gpt2"), "tokenizer": tiny_tokenizer("gpt2")}
    with pytest.raises((TypeError, ValueError), match=message):
        PromptClassifier(**arguments | {"template": TEMPLATE, "labels": LABELS} | changes)


@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_generators_and_classifiers_are_sent_to_each_others_door(family):
    model, tokenizer = tiny_language_model(family), tiny_tokenizer(family)
    calls = [lambda: xstab.explain(model, "a film"), lambda: as_predictor(model, tokenizer)]
    if family == "gpt2":
        calls.append(lambda: as_predictor(transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)))
    for call in calls:
        with pytest.raises(TypeError, match=r"xstab\.models\.PromptClassifier"):
            call()
    with pytest.raises(TypeError, match="A classifier goes to"):
        PromptClassifier(tiny_model(family), tokenizer, TEMPLATE, LABELS)
