"""`TextGenerator` on transformers models, against the likelihood of each prompt alone."""

import copy
import itertools
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import special

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from tiny_transformers import POSITIONS, tiny_language_model, tiny_model, tiny_tokenizer  # noqa: E402

import xstab  # noqa: E402
from xstab.features import Sentences  # noqa: E402
from xstab.models import TextGenerator  # noqa: E402

TEMPLATE = "{passages} but {question}"
CHAT = "<s>{% for m in messages %} {{ m.content | trim }} !{% endfor %}{% if add_generation_prompt %} and{% endif %}"
PASSAGES = ["a good film .", "the plot is very very dull and not fine , a bad film !", "fine .", "a bad plot ."]
X = {"question": "the film is", "passages": PASSAGES, "answer": "not very good"}


def log_odds(model, tokenizer, prompt, answer, *, add_special_tokens=True):
    model = copy.deepcopy(model).eval().double()
    ids = tokenizer(prompt, return_tensors="pt", add_special_tokens=add_special_tokens).input_ids
    with torch.no_grad():
        if model.config.is_encoder_decoder:
            target = tokenizer(answer, return_tensors="pt").input_ids[:, :-1]
            logits = model(input_ids=ids, labels=target).logits
        else:
            target = tokenizer(answer, return_tensors="pt").input_ids
            logits = model(input_ids=torch.cat([ids, target], dim=1)).logits[:, ids.shape[1] - 1 : -1]
    return special.logit(logits[0].softmax(-1).gather(1, target.T).prod().item())


def shapley(value, n):
    """The mean gain over all orders of arrival."""
    table = {kept: value(kept) for size in range(n + 1) for kept in itertools.combinations(range(n), size)}
    gains = [
        [
            table[tuple(sorted(order[: order.index(j) + 1]))] - table[tuple(sorted(order[: order.index(j)]))]
            for j in range(n)
        ]
        for order in itertools.permutations(range(n))
    ]
    return np.mean(gains, axis=0)


def roomy(family, **settings):
    key = {"gpt2": "n_positions", "t5": "unused"}.get(family, "max_position_embeddings")
    return tiny_language_model(family, **{key: 256}, **settings)


@pytest.mark.parametrize("is_chat", [False, True])
@pytest.mark.parametrize("family", ["gpt2", "llama", "t5", "bart"])
def test_scores_are_the_shapley_values_of_the_likelihood(family, is_chat):
    model, tokenizer = roomy(family), tiny_tokenizer(family)
    tokenizer.chat_template = CHAT if is_chat else None

    def value(kept):
        prompt = " ".join([*(PASSAGES[j] for j in kept), "but the film is"])
        prompt = f"<s> {prompt} ! and" if is_chat else prompt
        return log_odds(model, tokenizer, prompt, X["answer"], add_special_tokens=not is_chat)

    explanation = xstab.explain(TextGenerator(model, tokenizer, template=TEMPLATE, max_new_tokens=2), X)
    expected = shapley(value, 4)
    np.testing.assert_allclose(explanation.values, expected, atol=1e-4)
    assert np.abs(expected).max() > 0.01
    assert (explanation.features, explanation.answer) == (tuple(PASSAGES), X["answer"])
    assert explanation.prediction == pytest.approx(value(range(4)), abs=1e-4)
    assert model.training


@pytest.mark.parametrize(
    ("family", "settings", "is_shared"),
    [("gpt2", {}, True), ("llama", {}, True), ("mistral", {"sliding_window": 9}, True), ("mamba", {}, False)],
)
def test_shared_beginnings_are_read_once_and_change_no_value(family, settings, is_shared):
    model, tokenizer = roomy(family, **settings), tiny_tokenizer("gpt2")
    rng = np.random.default_rng(0)
    passages = [" ".join(rng.choice(["a", "good", "dull", "film"], size)) for size in (40, 25, 33, 3, 30)]
    subsets = [list(itertools.compress(passages, mask)) for mask in itertools.product([0, 1], repeat=5)]
    generator, n_read = TextGenerator(model, tokenizer, template=TEMPLATE), []
    with model.get_input_embeddings().register_forward_pre_hook(lambda _, args: n_read.append(args[0].numel())):
        values = generator([X | {"passages": kept} for kept in subsets])[:, 0]
    prompts = [" ".join([*kept, "but the film is"]) for kept in subsets]
    expected = [log_odds(model, tokenizer, prompt, X["answer"]) for prompt in prompts[::3]]
    np.testing.assert_allclose(values[::3], expected, atol=1e-3)
    if is_shared:
        assert sum(n_read) < 0.75 * sum(len(prompt.split()) for prompt in prompts)


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_the_answer_is_the_greedy_one_and_sampling_is_seeded(family):
    model, tokenizer = roomy(family, initializer_factor=3.0), tiny_tokenizer(family)
    model.generation_config.suppress_tokens = tokenizer.all_special_ids
    generator = TextGenerator(model, tokenizer, template=TEMPLATE, max_new_tokens=4, temperature=50)
    x = {"question": "the film is", "passages": PASSAGES}
    ids = tokenizer(generator.prompt(x), return_tensors="pt").input_ids
    greedy = copy.deepcopy(model).eval().generate(ids, max_new_tokens=4, do_sample=False)[0, -4:]
    state = torch.get_rng_state()
    assert xstab.explain(generator, x).answer == tokenizer.decode(greedy)
    assert generator.generate(x, seed=1) == pickle.loads(pickle.dumps(generator)).generate(x, seed=1)
    assert len({generator.generate(x, seed=seed) for seed in range(4)}) > 1
    assert torch.equal(torch.get_rng_state(), state)


def test_sentences_are_scored_and_an_emptied_passage_leaves_the_prompt():
    pytest.importorskip("sentencex")
    model, tokenizer = roomy("llama"), tiny_tokenizer("llama")
    sentences = [(0, "a good film !"), (0, "the plot is dull !"), (1, "not bad !")]

    def template(question, passages):
        return " ".join([*(f"and {passage}" for passage in passages), question])

    def value(kept):
        passages = [" ".join(sentences[j][1] for j in kept if sentences[j][0] == number) for number in (0, 1)]
        return log_odds(model, tokenizer, template(X["question"], filter(None, passages)), X["answer"])

    x = X | {"passages": ["a good film !\n\nthe plot is dull !", "not bad !"]}
    explanation = xstab.explain(TextGenerator(model, tokenizer, template=template), x, features=Sentences())
    assert explanation.features == tuple(text for _, text in sentences)
    np.testing.assert_allclose(explanation.values, shapley(value, 3), atol=1e-4)


def test_certify_faithfulness_and_explain_all_take_a_generator():
    generator = TextGenerator(roomy("llama"), tiny_tokenizer("llama"), template=TEMPLATE, max_new_tokens=2)
    explanation = xstab.explain(generator, X)
    assert xstab.certify(generator, X, k=1, rng=0).certain == (explanation.values.argmax(),)
    whole, without = generator([X, X | {"passages": np.delete(PASSAGES, explanation.values.argmax())}])[:, 0]
    faithfulness = xstab.faithfulness(generator, X, explanation, k=1, rng=0)
    assert faithfulness.comprehensiveness == pytest.approx(whole - without, abs=1e-4)
    other = X | {"passages": PASSAGES[:2], "answer": "bad"}
    for inputs in ([X, other], pd.DataFrame([X, other]).assign(id=[7, 8], rewordings=None)):
        explanations = xstab.explain_all(generator, inputs, rng=0)
        np.testing.assert_allclose(explanations[0].values, explanation.values, atol=1e-5)
        assert (explanations[1].answer, explanations[1].features) == ("bad", tuple(PASSAGES[:2]))


def test_an_audit_is_the_same_on_workers_and_from_a_checkpoint(tmp_path):
    model = roomy("llama")
    model.generation_config.suppress_tokens = tiny_tokenizer("llama").all_special_ids
    generator = TextGenerator(model, tiny_tokenizer("llama"), template=TEMPLATE, max_new_tokens=2, temperature=1)
    inputs = [{"question": question, "passages": PASSAGES[:3]} for question in ("the film is", "not")]
    options = {"repeats": 2, "rng": 0}
    expected = xstab.audit(generator, inputs, checkpoint=tmp_path / "run", **options).sources()
    assert set(expected.source) == {"reseed", "order", "sampling"}
    with joblib.parallel_config(backend="threading"):  # Threads get their copy of the model as processes do.
        spread = xstab.audit(generator, inputs, n_jobs=2, **options)
    for report in (spread, xstab.audit(generator, inputs, checkpoint=tmp_path / "run", **options)):
        pd.testing.assert_frame_equal(report.sources(), expected, atol=1e-4)


@pytest.mark.parametrize("family", ["gpt2", "bart"])
@pytest.mark.parametrize("answer", [None, "good"])
def test_a_context_beyond_the_window_is_refused_with_its_length(family, answer):
    generator = TextGenerator(tiny_language_model(family), tiny_tokenizer(family), template=TEMPLATE)
    with pytest.raises(ValueError, match=rf"take 4\d tokens, and the model's window is {POSITIONS}"):
        xstab.explain(generator, X | {"passages": ["good film"] * 20, "answer": answer})


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ("a film", "takes a text and a list of texts"),
        ({"query": "a", "passages": ["a"]}, r"got the keys \['query', 'passages'\]"),
        (X | {"passages": "a film"}, "passages must be a list of texts"),
        (X | {"passages": [{"text": "a film"}]}, "holds a dict"),
        (X | {"passages": []}, "no passages"),
        (X | {"answer": " "}, "answer must be a text"),
        (X | {"rewordings": "a"}, "rewordings must be a list"),
    ],
)
def test_bad_inputs_are_refused(x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xstab.explain(TextGenerator(roomy("gpt2"), tiny_tokenizer("gpt2")), x)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"template": "{question}"}, "needs both"),
        ({"template": "{question} {context}"}, "may have the fields {question} and {passages}"),
        ({"template": [{"role": "user", "content": TEMPLATE}]}, "no chat template"),
        ({"model": "gpt2"}, "For a served model pass client="),
        ({"model": tiny_model("gpt2")}, "does not generate text"),
        ({"tokenizer": None}, "and its tokenizer"),
        ({"client": "http://localhost"}, "client must be"),
        ({"max_new_tokens": 0}, "max_new_tokens"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TextGenerator(**{"model": tiny_language_model("gpt2"), "tokenizer": tiny_tokenizer("gpt2")} | changes)


def test_an_answer_that_the_tokenizer_cannot_spell_is_refused():
    generator = TextGenerator(roomy("t5"), tiny_tokenizer("t5"), template=TEMPLATE)
    with pytest.raises(ValueError, match="cannot spell the answer"):
        xstab.explain(generator, X | {"answer": "very 李娜"})
