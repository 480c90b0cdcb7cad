"""Models inside torch.compile, PEFT and offloading, and models that threads or workers share."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from plain_networks import Bag, Cnn, encode, mlp, seeded, token_noise, under_noise  # noqa: E402
from tiny_transformers import (  # noqa: E402
    POSITIONS,
    VOCABULARY,
    logits_one_by_one,
    tiny_language_model,
    tiny_model,
    tiny_pipeline,
    tiny_tokenizer,
)

import xstab  # noqa: E402
from xstab import EmbeddingNoiseWrapper, XstabWarning, as_predictor  # noqa: E402
from xstab.explainers import CaptumAdapter  # noqa: E402
from xstab.models import PromptClassifier  # noqa: E402
from xstab.noise import EmbeddingNoise  # noqa: E402

TEXTS = ["a good film", "a bad plot", "not very dull", "dull", "good", "a film"]
QUICK = {"level": 0.1, "input_levels": [0.1], "output_levels": [], "repeats": 2, "rng": 0}
MULTI_LABEL = {"problem_type": "multi_label_classification", "id2label": {0: "sad", 1: "joy", 2: "fear"}}
pytestmark = pytest.mark.filterwarnings("ignore:.*(changed no score|weakest input level flips)")


def noisy(model, tokenizer, texts=TEXTS):
    return EmbeddingNoiseWrapper(model, 0.25, tokenizer=tokenizer, rng=3)(texts)


def compiled_whole(model):
    return torch.compile(model, backend="eager")


def compiled_in_place(model):
    model.compile(backend="eager")
    return model


def compiled_forward(model):
    model.forward = torch.compile(model.forward, backend="eager")
    return model


@pytest.mark.parametrize("wrap", [compiled_whole, torch.nn.DataParallel])
def test_a_wrapper_does_not_hide_the_config(wrap):
    model, tokenizer = tiny_model(**MULTI_LABEL), tiny_tokenizer()
    predictor = as_predictor(wrap(model), tokenizer)
    np.testing.assert_allclose(predictor(TEXTS), logits_one_by_one(model, tokenizer, TEXTS).sigmoid(), atol=1e-5)
    assert predictor.class_names == ("sad", "joy", "fear")
    with pytest.warns(XstabWarning, match=f"model's {POSITIONS} tokens"):
        predictor(["good " * 99])


@pytest.mark.parametrize("compile_", [compiled_whole, compiled_in_place, compiled_forward])
def test_noise_reaches_every_row_of_a_compiled_model_that_has_run(compile_):
    plain = seeded(Cnn).eval()
    compiled = torch.nn.Sequential(compile_(copy.deepcopy(plain)))
    with torch.no_grad():
        before = compiled(encode(TEXTS[:3]))
    state = dict(vars(compiled[0]))
    clean, expected = (as_predictor(model, encode, logits=True) for model in (compiled, plain))
    np.testing.assert_allclose(noisy(clean, None), noisy(expected, None), atol=1e-6)
    assert vars(compiled[0]) == state
    with torch.no_grad():
        assert torch.equal(compiled(encode(TEXTS[:3])), before)


@pytest.mark.parametrize("where", ["cpu", "disk"])
def test_an_offloaded_model_gives_what_it_gives_in_memory(where, tmp_path):
    accelerate = pytest.importorskip("accelerate")
    pytest.importorskip("captum")
    model, tokenizer = tiny_model(), tiny_tokenizer()
    offloaded = copy.deepcopy(model)
    if where == "cpu":
        accelerate.cpu_offload(offloaded, "cpu")
    else:
        accelerate.dispatch_model(
            offloaded, {"bert": "disk", "classifier": "cpu", "dropout": "cpu"}, offload_dir=tmp_path
        )

    def results(module):
        clean = as_predictor(module, tokenizer)
        gradients = xstab.explain(clean, TEXTS[0], CaptumAdapter()).values
        return np.r_[
            clean(TEXTS).ravel(), EmbeddingNoiseWrapper(clean, 1, relative=True, rng=0)(TEXTS).ravel(), gradients
        ]

    np.testing.assert_allclose(results(offloaded), results(model), atol=1e-6)


@pytest.mark.parametrize("mode", ["mean", "sum", "max"])
def test_noise_on_a_bag_equals_an_edited_table(mode):
    model, texts = seeded(partial(Bag, mode)), [*TEXTS, "", "good <pad>"]
    edited = copy.deepcopy(model)
    edited.words.weight.data += 0.5 * token_noise(3, 8, [1])
    clean = as_predictor(model, Bag.encode, logits=True)
    np.testing.assert_allclose(noisy(clean, None, texts), edited(*Bag.encode(texts)).softmax(-1).detach(), atol=1e-6)
    together = EmbeddingNoise().predict_each(clean, TEXTS, 0.25, [3] * len(TEXTS))
    np.testing.assert_allclose(together, noisy(clean, None), atol=1e-6)
    assert xstab.audit(clean, TEXTS[0], xstab.ExactShapley(), **QUICK).settings.input_noise == "EmbeddingNoise"


@pytest.mark.parametrize(
    "options",
    [{"target_modules": ["word_embeddings"]}, {"target_modules": ["query"], "modules_to_save": ["word_embeddings"]}],
)
def test_noise_on_tuned_embeddings_equals_that_on_the_merged_model(options):
    peft = pytest.importorskip("peft")
    tuned, tokenizer = (
        peft.get_peft_model(tiny_model(), peft.LoraConfig(task_type="SEQ_CLS", **options)),
        tiny_tokenizer(),
    )
    for weight in (weight for weight in tuned.parameters() if weight.requires_grad):
        weight.data += 0.1 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    merged = copy.deepcopy(tuned).merge_and_unload()
    np.testing.assert_allclose(noisy(tuned, tokenizer), noisy(merged, tokenizer), atol=1e-5)
    levels = [EmbeddingNoise().default_level(as_predictor(model, tokenizer)) for model in (tuned, merged)]
    assert levels == pytest.approx([0.01 * merged.get_input_embeddings().weight.var().item()] * 2, rel=1e-4)
    report = xstab.audit(as_predictor(tuned, tokenizer), TEXTS[0], xstab.ExactShapley(), **QUICK)
    assert report.settings.input_noise == "EmbeddingNoise"


def test_a_model_whose_embedding_is_unclear_gets_typos():
    model = seeded(Cnn)
    model.other = torch.nn.Embedding(3, 3)

    def encode_with_typos(texts):
        return encode([" ".join(word if word in VOCABULARY else "<unk>" for word in text.split()) for text in texts])

    predictor = as_predictor(model, encode_with_typos, logits=True)
    assert xstab.audit(predictor, TEXTS[0], xstab.ExactShapley(), **QUICK).settings.input_noise == "Typos"


def prompt_tuned(model, task):
    peft = pytest.importorskip("peft")
    return seeded(lambda: peft.get_peft_model(model, peft.PromptTuningConfig(task_type=task, num_virtual_tokens=5)))


@pytest.mark.parametrize(
    ("make", "family", "n_words"),
    [
        (lambda: prompt_tuned(tiny_model(), "SEQ_CLS"), "bert", POSITIONS - 7),
        (lambda: tiny_model("mpt"), "gpt2", POSITIONS),
    ],
)
def test_virtual_tokens_and_other_names_for_the_window_cut_a_long_text(make, family, n_words):
    model, tokenizer, words = make(), tiny_tokenizer(family), ["good", "film", "not"] * 20
    with pytest.warns(XstabWarning, match="truncated"):
        scores = as_predictor(model, tokenizer)([" ".join(words)])
    expected = logits_one_by_one(model, tokenizer, [" ".join(words[:n_words])]).softmax(-1)
    np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_a_prompt_tuned_language_model_is_a_classifier_too():
    model, tokenizer = prompt_tuned(tiny_language_model("gpt2"), "CAUSAL_LM"), tiny_tokenizer("gpt2")
    scores = PromptClassifier(model, tokenizer, "the {text} is", ["good", "bad"])(["film"])
    logits = logits_one_by_one(model, tokenizer, ["the film is"])[:, -1, tokenizer("good bad").input_ids]
    np.testing.assert_allclose(scores, logits.softmax(-1), atol=1e-5)


def test_a_gradient_function_never_meets_dropout():
    model, modes = seeded(mlp), []

    def gradient(predict_proba, x, label, rng):
        modes.append(model[2].training)
        point = torch.tensor(np.asarray(x, np.float32), requires_grad=True)
        return torch.autograd.grad(model(point)[label], point)[0]

    table = np.random.default_rng(0).normal(size=(5, 3))
    options = QUICK | {"output_levels": [0.01], "background": table}
    with pytest.warns(XstabWarning, match="never calls predict_proba"):
        xstab.audit(as_predictor(model, logits=True), table[:1], gradient, **options)
    assert len(modes) > 2
    assert not any(modes)
    assert model[2].training


IMPORTED = seeded(Cnn)


def gradient_of(predict_proba, x, label, rng, model=None):
    model = model or IMPORTED
    (table,) = torch.autograd.grad(model(encode([x]))[label], model.words.weight)
    return table[encode([x])[0]].sum(-1)


def test_a_function_that_finds_its_own_model_on_a_worker_is_refused():
    def audit(explainer, n_jobs):
        # Threads get their copy of the audit's model just as processes do.
        with joblib.parallel_config(backend="threading"):
            report = xstab.audit(
                as_predictor(IMPORTED, encode, logits=True), TEXTS[:2], explainer, n_jobs=n_jobs, **QUICK
            )
        return np.array([under_noise(record) for record in report.records])

    with pytest.raises(RuntimeError, match="runs a separate copy of the model"):
        audit(gradient_of, 2)
    np.testing.assert_array_equal(audit(partial(gradient_of, model=IMPORTED), 2), audit(gradient_of, None))


def test_threads_that_share_a_model_get_what_they_get_alone():
    pytest.importorskip("captum")
    model, tokenizer = tiny_model(hidden_dropout_prob=0.5), tiny_tokenizer()
    clean = as_predictor(model, tokenizer)
    # Another module around the same layers must wait its turn too.
    outer = as_predictor(torch.nn.DataParallel(model), tokenizer)
    wrappers = [clean, outer, *(EmbeddingNoiseWrapper(one, 0.1, draw="independent", rng=0) for one in (clean, outer))]
    explainers = [xstab.ExactShapley(), CaptumAdapter("gradient_x_input")]
    jobs = [(wrapper, text, explainer) for text in TEXTS[:4] for explainer in explainers for wrapper in wrappers]
    expected = [xstab.explain(*job).values for job in pickle.loads(pickle.dumps(jobs))]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda job: xstab.explain(*job).values, jobs))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_allclose(np.concatenate(results), np.concatenate(expected), atol=1e-5)
    assert all(part.training and not part._forward_hooks for part in model.modules())


def test_noise_does_not_leak_into_a_thread_that_calls_the_model_itself():
    model, seen = seeded(Cnn).eval(), []
    expected = model(encode(TEXTS))

    def call_from_another_thread(*_):
        hook.remove()
        with ThreadPoolExecutor(1) as pool:
            seen.append(pool.submit(model, encode(TEXTS)).result())

    # This runs in the middle of the noisy pass.
    hook = model.head.register_forward_pre_hook(call_from_another_thread)
    noisy(as_predictor(model, encode, logits=True), None)
    assert torch.equal(seen[0], expected)


def test_an_explainer_may_ask_from_threads_of_its_own():
    def in_threads(predict_proba, x, label, rng):
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda word: predict_proba([word])[0, label], x.split(), timeout=20))

    wrapper, same = (EmbeddingNoiseWrapper(tiny_pipeline(), 0.1, rng=0) for _ in range(2))
    scores = xstab.explain(wrapper, TEXTS[0], in_threads, label=0).values
    np.testing.assert_allclose(scores, same(TEXTS[0].split())[:, 0], atol=1e-6)
