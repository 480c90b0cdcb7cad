"""Torch and transformers models, against what they give for each text alone."""

import pickle

import numpy as np
import pytest
from scipy import sparse

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from tiny_transformers import (  # noqa: E402
    DECODERS,
    FAMILIES,
    POSITIONS,
    VOCABULARY,
    logits_one_by_one,
    tiny_model,
    tiny_pipeline,
    tiny_tokenizer,
)

import xstab  # noqa: E402
from xstab import XstabWarning, as_predictor  # noqa: E402

TEXTS = ["a good film", "dull", "a bad plot", "the film is not very good !", "fine", "a </s> plot", "zzz a film"]
QUICK = {"level": 0.01, "input_levels": [0.01], "output_levels": [0.01], "repeats": 2, "rng": 0}
# The audits here run at one fixed level, which need not suit each model.
pytestmark = pytest.mark.filterwarnings("ignore:.*(changed no score|weakest input level flips)")


def truth(model, tokenizer, texts):
    return logits_one_by_one(model, tokenizer, texts).softmax(-1).numpy()


def by_the_pipeline(pipe, texts):
    pipe.model.eval()
    rows = [{pair["label"]: pair["score"] for pair in row} for row in pipe(texts, top_k=None)]
    return np.array([[row[label] for label in pipe.model.config.id2label.values()] for row in rows])


def record_shapes(model):
    shapes = []
    model.register_forward_pre_hook(lambda _, a, kw: shapes.append(tuple(kw["input_ids"].shape)), with_kwargs=True)
    return shapes


@pytest.mark.parametrize("family", FAMILIES)
def test_batched_equals_single(family):
    model, tokenizer = tiny_model(family, num_labels=3), tiny_tokenizer(family)
    expected, config, shapes = truth(model, tokenizer, TEXTS), model.config.to_dict(), record_shapes(model)
    np.testing.assert_allclose(as_predictor(model, tokenizer)(TEXTS), expected, atol=1e-5)
    assert max(rows for rows, _ in shapes) > 1
    assert model.config.to_dict() == config
    assert (tokenizer.pad_token is None) == (family in DECODERS)


@pytest.mark.parametrize("pad", [None, VOCABULARY["</s>"]])
@pytest.mark.parametrize("family", DECODERS)
def test_a_decoder_takes_the_empty_text(family, pad):
    model, tokenizer = tiny_model(family, pad_token_id=pad), tiny_tokenizer(family)
    both, first, second, none = truth(model, tokenizer, ["fine film", "fine", "film", "<s>"])[:, 1]
    predictor = as_predictor(model, tokenizer)
    np.testing.assert_allclose(predictor(["", " ", "fine"])[:, 1], [none, none, first], atol=1e-5)
    expected = np.array([both - second + first - none, both - first + second - none]) / 2
    explanation = xstab.explain(predictor, "fine film", xstab.ExactShapley(), label=1)
    np.testing.assert_allclose(explanation.values, expected, atol=1e-5)
    assert xstab.certify(predictor, "fine film", k=1, label=1, rng=0).certain == (expected.argmax(),)


@pytest.mark.parametrize("family", ["distilbert", "gpt2", "bart"])
def test_an_audit_runs_on_a_pipeline_and_counts_its_queries(family):
    pipe = tiny_pipeline(family)
    shapes = record_shapes(pipe.model)
    report = xstab.audit(pipe, ["fine film", "a dull plot"], xstab.ExactShapley(), **QUICK)
    assert report.n_queries == sum(rows for rows, _ in shapes)
    assert not report.omissions


def test_bfloat16_and_tensors_that_need_grad():
    def model(texts):
        return torch.tensor([[0.25, 0.5 + 0.25 * ("good" in t)] for t in texts], dtype=torch.bfloat16).requires_grad_()

    for function in (model, lambda texts: list(model(texts))):
        assert as_predictor(function)(["good", "a"]).tolist() == [[0.25, 0.75], [0.25, 0.5]]
        assert xstab.explain(function, "a good", xstab.ExactShapley()).values.tolist() == [0, 0.25]
        assert xstab.certify(function, "a good", k=1, rng=0).certain == (1,)
        assert not xstab.audit(function, "a good", xstab.ExactShapley(), **QUICK).omissions


@pytest.mark.parametrize("family", ["bert", "llama", "t5"])
def test_a_bfloat16_model_keeps_its_dtype(family):
    model, tokenizer = tiny_model(family).to(torch.bfloat16), tiny_tokenizer(family)
    np.testing.assert_allclose(as_predictor(model, tokenizer)(TEXTS), truth(model, tokenizer, TEXTS), atol=0.02)
    assert model.dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"id2label": {0: "sad", 1: "joy", 2: "fear"}}, {}),
        ({"num_labels": 3}, {"top_k": 1}),
        ({"num_labels": 3, "problem_type": "multi_label_classification"}, {}),
        ({"num_labels": 3}, {"function_to_apply": "sigmoid"}),
        ({"problem_type": "multi_label_classification"}, {"function_to_apply": "softmax"}),
        ({}, {"add_special_tokens": False}),
        ({}, {"padding": "max_length", "max_length": 20, "truncation": True}),
    ],
)
def test_a_pipeline_gives_its_own_scores_in_its_own_order(settings, options):
    pipe = tiny_pipeline(model=tiny_model(**settings), **options)
    predictor = as_predictor(pipe)
    np.testing.assert_allclose(predictor(TEXTS), by_the_pipeline(pipe, TEXTS), atol=1e-5)
    assert predictor.class_names == tuple(pipe.model.config.id2label.values())


class Shouting(transformers.TextClassificationPipeline):
    def preprocess(self, inputs, **options):
        return super().preprocess(inputs + " !", **options)


@pytest.mark.parametrize("n_labels", [1, 2])
@pytest.mark.parametrize("kind", [transformers.TextClassificationPipeline, Shouting])
def test_one_output_subclasses_and_new_names(kind, n_labels):
    pipe = kind(model=tiny_model(num_labels=n_labels).eval(), tokenizer=tiny_tokenizer(), device="cpu")
    expected = by_the_pipeline(pipe, TEXTS)[:, -1]
    pipe.model.train()
    for names in (None, ["no", "yes"]):
        np.testing.assert_allclose(
            as_predictor(pipe, class_names=names)(TEXTS), np.c_[1 - expected, expected], atol=1e-5
        )


@pytest.mark.parametrize(
    ("settings", "options"), [({"problem_type": "regression"}, {}), ({}, {"function_to_apply": "none"})]
)
def test_a_pipeline_of_raw_scores_gets_no_softmax_in_silence(settings, options):
    pipe = tiny_pipeline(model=tiny_model(**settings), **options)
    if options:
        with pytest.raises(ValueError, match="logits=True"):
            as_predictor(pipe)
    regression = as_predictor(pipe, task="regression" if options else None)
    assert regression.task.name == "regression"
    np.testing.assert_allclose(regression(TEXTS), logits_one_by_one(pipe.model, pipe.tokenizer, TEXTS), atol=1e-5)
    expected = truth(pipe.model, pipe.tokenizer, TEXTS)
    np.testing.assert_allclose(as_predictor(pipe, logits=True)(TEXTS), expected, atol=1e-5)


def test_models_of_tokens_or_without_a_head_are_refused():
    model, tokenizer = tiny_model(), tiny_tokenizer()
    with pytest.raises(ValueError, match=r"sent 1, got shape \(1, 5, 2\)"):
        xstab.explain(as_predictor(transformers.BertForTokenClassification(model.config), tokenizer), TEXTS[0])
    with pytest.raises(TypeError, match="classification head"):
        as_predictor(model.bert, tokenizer)(TEXTS)
    with pytest.raises(TypeError, match="needs its tokenizer"):
        as_predictor(model)
    with pytest.raises(TypeError, match="loaded tokenizer"):
        as_predictor(model, "bert-base-uncased")


def test_the_tokenizers_own_mask():
    pipe = tiny_pipeline()
    whole, masked = truth(pipe.model, pipe.tokenizer, ["good film", "<mask> <mask>"])[:, 0]
    for model in (pipe, xstab.ProbabilityPerturber(pipe, 0), xstab.EmbeddingNoiseWrapper(pipe, 0)):
        explanation = xstab.explain(model, "good film", xstab.ExactShapley(), mask=True, label=0)
        assert explanation.values.sum() == pytest.approx(whole - masked, abs=1e-5)
    with pytest.raises(ValueError, match="needs a tokenizer with a mask token"):
        xstab.certify(tiny_pipeline("gpt2"), "good film", mask=True)


@pytest.mark.parametrize(
    ("family", "options", "n_words"),
    [
        ("bert", {}, POSITIONS - 2),
        ("bert", {"model_max_length": 10}, 8),
        ("bert", {"model_max_length": 512}, POSITIONS - 2),
        ("roberta", {}, POSITIONS - 4),
        ("gpt2", {}, POSITIONS),
        ("bart", {}, POSITIONS - 2),
    ],
)
def test_a_long_text_is_truncated_with_one_warning(family, options, n_words):
    model, tokenizer = tiny_model(family), tiny_tokenizer(family, **options)
    words, predictor = ["good", "film", "not"] * 200, as_predictor(model, tokenizer)
    fitting = " ".join(words[:n_words])
    expected = truth(model, tokenizer, [fitting, "dull"])
    np.testing.assert_allclose(predictor([fitting]), expected[:1], atol=1e-5)
    with pytest.warns(XstabWarning, match="truncated. Words beyond score 0"):
        np.testing.assert_allclose(predictor([" ".join(words), "dull"]), expected, atol=1e-5)
    np.testing.assert_allclose(predictor([" ".join(words[: n_words + 1])]), expected[:1], atol=1e-5)


@pytest.mark.parametrize(
    "run",
    [
        lambda *args: xstab.explain(*args, xstab.ExactShapley()),
        lambda *args: xstab.certify(*args, k=1, rng=0),
        lambda *args: xstab.audit(*args, xstab.ExactShapley(), **QUICK),
    ],
)
def test_every_entry_point_warns_once_of_truncation(run):
    with pytest.warns(XstabWarning) as caught:
        run(tiny_pipeline(max_length=5, truncation=True), "a good film but dull")
    assert sum("model's 5 tokens" in str(warning.message) for warning in caught) == 1


def test_a_pipelines_max_length_cannot_pass_the_models():
    with pytest.warns(XstabWarning, match=f"model's {POSITIONS} tokens"):
        as_predictor(tiny_pipeline(max_length=512, truncation=True))(["good " * 600])


@pytest.mark.parametrize("family", ["t5", "xlnet"])
def test_a_model_without_a_limit_reads_the_whole_text(family):
    model, tokenizer, texts = tiny_model(family), tiny_tokenizer(family), ["good " * 300 + "dull " * 300]
    assert tokenizer.model_max_length > 1e20
    np.testing.assert_allclose(as_predictor(model, tokenizer)(texts), truth(model, tokenizer, texts), atol=1e-5)


def test_batches_are_filled_by_token_count_without_gradients():
    model, rng = tiny_model("distilbert"), np.random.default_rng(0)
    texts = [" ".join(rng.choice(["a", "good", "dull", "film"], n)) for n in [8] * 400 + [30] * 200]
    shapes, gradients = record_shapes(model), []
    model.register_forward_pre_hook(lambda *_: gradients.append(torch.is_grad_enabled()))
    as_predictor(model, tiny_tokenizer())(texts)
    assert all(1024 < rows * length <= 2048 for rows, length in shapes)
    assert not any(gradients)


def test_batch_size_caps_every_forward_pass():
    pipe = tiny_pipeline()
    shapes = record_shapes(pipe.model)
    for predictor in (as_predictor(pipe, batch_size=8), as_predictor(as_predictor(pipe), batch_size=8)):
        xstab.audit(predictor, "a good film", xstab.ExactShapley(), **QUICK)
    assert max(rows for rows, _ in shapes) == 8


def test_batches_shrink_after_running_out_of_memory():
    model, tokenizer, failures = tiny_model(), tiny_tokenizer(), []
    texts = [f"{a} {b}" for a in ("a", "the", "not", "very") for b in ("good", "bad", "fine", "dull")]
    expected = truth(model, tokenizer, texts)

    def limit(_, args, kwargs):
        if kwargs["input_ids"].numel() > 16:
            failures.append(1)
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")

    model.register_forward_pre_hook(limit, with_kwargs=True)
    predictor = as_predictor(model, tokenizer)
    np.testing.assert_allclose(predictor(texts), expected, atol=1e-5)
    assert predictor.n_queries == 16
    with pytest.raises(torch.cuda.OutOfMemoryError):
        predictor(["good " * 20, "bad " * 20])
    failures.clear()
    predictor.forget()
    shapes = record_shapes(model)
    predictor(texts)
    assert (failures, shapes) == ([], [(4, 4)] * 4)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("family", ["bert", "gpt2"])
@pytest.mark.parametrize("wrap", [as_predictor, lambda m, t: xstab.EmbeddingNoiseWrapper(m, 0.1, tokenizer=t, rng=0)])
def test_the_model_and_tokenizer_are_left_as_found(wrap, family, fails):
    model, tokenizer = tiny_model(family), tiny_tokenizer(family)
    model.get_input_embeddings().eval()
    backend = tokenizer.backend_tokenizer
    if family == "bert":
        backend.enable_truncation(7, direction="left")
        backend.enable_padding(length=9)

    def explode(*_):
        raise ArithmeticError

    def state():
        parts = [(part.training, len(part._forward_hooks)) for part in model.modules()]
        return parts, backend.to_str(), model.config.to_dict(), torch.get_rng_state().tolist(), torch.is_grad_enabled()

    if fails:
        model.register_forward_hook(explode)
    before = state()
    if fails:
        with pytest.raises(ArithmeticError):
            wrap(model, tokenizer)(TEXTS)
    else:
        np.testing.assert_array_equal(wrap(model, tokenizer)(TEXTS), wrap(model, tokenizer)(TEXTS))
    assert state() == before


def test_dropout_left_on_is_not_taken_for_signal():
    pipe = tiny_pipeline(model=tiny_model(hidden_dropout_prob=0.5))
    pipe.model.train()
    first, second = (xstab.explain(pipe, TEXTS[0], xstab.ExactShapley()).values for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert xstab.certify(pipe, TEXTS[0], k=1, rng=0).certain == (first.argmax(),)
    assert not xstab.audit(pipe, TEXTS[0], xstab.ExactShapley(), **QUICK).warnings
    assert pipe.model.training


class Around(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = tiny_model()

    def forward(self, **inputs):
        return self.inner(inputs["input_ids"], inputs["attention_mask"])


def test_a_module_around_a_transformer_gets_all_fields_and_must_declare_logits():
    model, tokenizer = Around(), tiny_tokenizer()
    with pytest.raises(ValueError, match="Around returns logits"):
        as_predictor(model, tokenizer)(TEXTS)
    expected = truth(model.inner, tokenizer, TEXTS)
    np.testing.assert_allclose(as_predictor(model, tokenizer, logits=True)(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_plain_module_takes_rows_of_numbers(dtype):
    model, rows = torch.nn.Linear(2, 1, bias=False, dtype=dtype), np.array([[1, 2], [0, -1]])
    model.weight.data[:] = torch.tensor([1.0, -0.5])
    np.testing.assert_allclose(as_predictor(model, logits=True)(rows)[:, 1], 1 / (1 + np.exp([0, -0.5])))
    with pytest.raises(TypeError, match="needs a function from a list of texts"):
        as_predictor(model)(["good"])


def test_a_wrapped_pipeline_pickles():
    predictor = as_predictor(tiny_pipeline("gpt2"))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(predictor))(TEXTS), predictor(TEXTS))


def test_a_plain_module_takes_sparse_rows():
    module, table = torch.nn.Linear(40, 1), sparse.random_array((6, 40), density=0.1, format="csr", rng=0)
    explanation = xstab.explain(as_predictor(module, task="regression"), table[[0]], background=table, rng=0)
    terms = module.weight.detach().numpy()[0] * (table[[0]].toarray()[0] - table.mean(axis=0))
    np.testing.assert_allclose(
        explanation.values, terms[[int(name.lstrip("x")) for name in explanation.features]], atol=1e-5
    )
