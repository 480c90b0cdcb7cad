"""Embedding noise, against a copy of the model whose embedding table was edited."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from plain_networks import Cnn, Lstm, encode, seeded, token_noise, under_noise  # noqa: E402
from tiny_transformers import (  # noqa: E402
    FAMILIES,
    SPECIAL,
    VOCABULARY,
    logits_one_by_one,
    tiny_model,
    tiny_pipeline,
    tiny_tokenizer,
)

import xstab  # noqa: E402
from xstab import EmbeddingNoiseWrapper, XstabWarning, as_predictor  # noqa: E402
from xstab.noise import EmbeddingNoise, calibrate  # noqa: E402

# Five texts of five tokens and three of three, so that a batch is as long as it is wide.
TEXTS = ["a good film", "a bad plot", "not very dull", "the fine film", "film is bad", "dull", "good", "plot", "a film"]
QUICK = {"level": 0.1, "input_levels": [0.1], "output_levels": [], "repeats": 2, "rng": 0}
DRAWS = ["shared", "independent"]
nn = torch.nn
# The audits here run at one fixed level, which need not suit each model.
pytestmark = pytest.mark.filterwarnings("ignore:.*(changed no score|weakest input level flips)")


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_shared_noise_equals_an_edited_embedding_table(family, tied):
    model, tokenizer = tiny_model(family, tie_word_embeddings=tied), tiny_tokenizer(family)
    edited = copy.deepcopy(model)
    tables = [m for m in edited.modules() if isinstance(m, nn.Embedding) and m.num_embeddings == len(VOCABULARY)]
    for table in {id(table.weight): table for table in reversed(tables)}.values():
        noise = token_noise(3, table.embedding_dim, tokenizer.all_special_ids)
        table.weight.data += 0.5 * noise / float(getattr(table, "embed_scale", 1))
    noisy = EmbeddingNoiseWrapper(model, 0.25, tokenizer=tokenizer, rng=3)(TEXTS)
    np.testing.assert_allclose(noisy, logits_one_by_one(edited, tokenizer, TEXTS).softmax(-1), atol=1e-4)
    assert np.abs(noisy - as_predictor(model, tokenizer)(TEXTS)).max() > 1e-3


@pytest.mark.parametrize("family", FAMILIES)
def test_variance_zero_is_the_plain_model_and_batched_equals_single(family):
    clean = as_predictor(tiny_model(family), tiny_tokenizer(family))
    for draw in DRAWS:
        np.testing.assert_array_equal(EmbeddingNoiseWrapper(clean, 0, draw=draw)(TEXTS), clean(TEXTS))
        together, alone = (EmbeddingNoiseWrapper(clean, 0.1, draw=draw, rng=0) for _ in range(2))
        np.testing.assert_allclose(together(TEXTS), [alone([text])[0] for text in TEXTS], atol=1e-5)


def test_the_tokenizer_and_the_variance_come_in_any_order():
    model, tokenizer = tiny_model(), tiny_tokenizer()
    expected = EmbeddingNoiseWrapper(as_predictor(model, tokenizer), 0.01, rng=0)(TEXTS)
    for noisy in (
        EmbeddingNoiseWrapper(model, tokenizer, variance=0.01, rng=0),
        EmbeddingNoiseWrapper(model, tokenizer, 0.01, rng=0),
        EmbeddingNoiseWrapper(model, 0.01, tokenizer=tokenizer, rng=0),
        EmbeddingNoiseWrapper(model=model, tokenizer=tokenizer, variance=0.01, rng=0),
    ):
        np.testing.assert_array_equal(noisy(TEXTS), expected)
    for arguments in [(tokenizer,), (0.1, 0.2), ("bert-base-uncased", 0.1)]:
        with pytest.raises(TypeError, match="one variance"):
            EmbeddingNoiseWrapper(model, *arguments)


def test_one_embedding_called_twice():
    model, tokenizer = tiny_model("bart"), tiny_tokenizer("bart")
    expected = EmbeddingNoiseWrapper(model, 0.1, tokenizer=tokenizer, rng=0)(TEXTS)
    model.set_input_embeddings(model.get_input_embeddings())
    np.testing.assert_array_equal(EmbeddingNoiseWrapper(model, 0.1, tokenizer=tokenizer, rng=0)(TEXTS), expected)


class Spy(nn.Module):
    """Keeps what its embedding returns."""

    def __init__(self, dtype=torch.float32):
        super().__init__()
        self.words = nn.Embedding(len(VOCABULARY), 4000, padding_idx=1, dtype=dtype)
        self.words.weight.data[:] = torch.tensor([3.0, -3.0]).repeat(2000)

    def forward(self, ids):
        self.ids, self.vectors = ids, self.words(ids)
        return torch.full((len(ids),), 0.5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(("relative", "spread"), [(False, 0.5), (True, 1.5)])
@pytest.mark.parametrize("draw", DRAWS)
def test_noise_lands_on_embeddings_in_their_dtype(draw, relative, spread, dtype):
    spy, texts = Spy(dtype), ["good good <pad>", "bad good film"]
    EmbeddingNoiseWrapper(spy, 0.25, tokenizer=encode, relative=relative, draw=draw, rng=0)(texts)
    assert torch.equal(spy.ids, encode(texts))
    assert spy.vectors.dtype == dtype
    noise = (spy.vectors.double() - spy.words(spy.ids).double()).detach().numpy().reshape(6, -1)
    np.testing.assert_allclose(noise.std(axis=1), spread * np.array([1, 1, 0, 1, 1, 1]), rtol=0.05)
    same = float(draw == "shared")
    np.testing.assert_allclose(np.corrcoef(noise[[0, 1, 4, 5]])[0], [1, same, same, 0], atol=0.06)


@pytest.mark.parametrize("family", ["bart", "gemma"])
def test_relative_variance_is_in_units_of_the_scaled_embeddings(family):
    model = tiny_model(family)
    clean = as_predictor(model, tiny_tokenizer(family))
    # What the layer puts out, which is its weights times 4, unless an older Gemma scales them after it.
    layer = model.get_input_embeddings()
    variance = layer(torch.arange(layer.num_embeddings)).var().item()
    assert family == "gemma" or variance == pytest.approx(16 * layer.weight.var().item())
    np.testing.assert_allclose(
        EmbeddingNoiseWrapper(clean, 0.1, relative=True, rng=0)(TEXTS),
        EmbeddingNoiseWrapper(clean, 0.1 * variance, rng=0)(TEXTS),
        atol=1e-4,
    )


@pytest.mark.parametrize("family", ["bert", "gemma", "t5"])
def test_a_bfloat16_transformer_takes_noise(family):
    model, tokenizer = tiny_model(family), tiny_tokenizer(family)
    expected = EmbeddingNoiseWrapper(model, 0.25, tokenizer=tokenizer, rng=0)(TEXTS)
    noisy = EmbeddingNoiseWrapper(model.to(torch.bfloat16), 0.25, tokenizer=tokenizer, rng=0)
    np.testing.assert_allclose(noisy(TEXTS), expected, atol=0.05)


@pytest.mark.parametrize(
    "settings", [{"num_labels": 1}, {"num_labels": 3, "problem_type": "multi_label_classification"}]
)
def test_sigmoid_models_take_noise(settings):
    model, tokenizer = tiny_model(**settings), tiny_tokenizer()
    noisy = EmbeddingNoiseWrapper(model, 1, tokenizer=tokenizer, rng=0)(TEXTS)
    model.get_input_embeddings().weight.data += token_noise(0, 16, range(len(SPECIAL)))
    expected = logits_one_by_one(model, tokenizer, TEXTS).sigmoid()
    np.testing.assert_allclose(noisy[:, -settings["num_labels"] :], expected, atol=1e-5)


def one_by_one(model, texts):
    with torch.no_grad():
        return np.array([model.eval()(encode([text])).reshape(2).softmax(-1).numpy() for text in texts])


@pytest.mark.parametrize("kind", [Cnn, Lstm])
def test_plain_networks(kind):
    model = seeded(kind)
    edited = copy.deepcopy(model)
    edited.words.weight.data += 2 * token_noise(5, 8, [1])
    clean = as_predictor(model, encode, logits=True)
    np.testing.assert_allclose(clean(TEXTS), one_by_one(copy.deepcopy(model), TEXTS), atol=1e-6)
    np.testing.assert_allclose(EmbeddingNoiseWrapper(clean, 4, rng=5)(TEXTS), one_by_one(edited, TEXTS), atol=1e-6)
    together, alone = (EmbeddingNoiseWrapper(clean, 1, draw="independent", rng=0) for _ in range(2))
    np.testing.assert_allclose(together(TEXTS[:3]), [alone([text])[0] for text in TEXTS[:3]], atol=1e-6)
    assert xstab.audit(clean, TEXTS[:2], xstab.ExactShapley(), **QUICK).settings.input_noise == "EmbeddingNoise"


@pytest.mark.parametrize(
    "enter",
    [
        lambda model, name: EmbeddingNoiseWrapper(model, 1, embedding=name)(TEXTS),
        lambda model, name: xstab.explain(EmbeddingNoiseWrapper(model, 1, embedding=name), TEXTS[0]),
        lambda model, name: xstab.certify(EmbeddingNoiseWrapper(model, 1, embedding=name), TEXTS[0]),
        lambda model, name: xstab.audit(model, TEXTS[0], input_noise=EmbeddingNoise(embedding=name), **QUICK),
    ],
)
def test_noise_that_cannot_reach_the_model_raises(enter):
    model = seeded(Cnn)
    model.unused = nn.Embedding(3, 3)
    clean = as_predictor(model, encode, logits=True)
    with pytest.raises(RuntimeError, match="never reached the model"):
        enter(clean, "unused")
    with pytest.raises(ValueError, match=r"the model has \['words', 'unused'\]"):
        enter(clean, None)
    with pytest.raises(TypeError, match="needs the torch model itself"):
        enter(lambda texts: clean(texts), None)
    assert not model.unused._forward_hooks


def test_two_wrappers_on_one_model_do_not_disturb_each_other():
    pipe = tiny_pipeline("distilbert")

    def wrappers():
        return [as_predictor(pipe), EmbeddingNoiseWrapper(pipe, 0.1, rng=0), EmbeddingNoiseWrapper(pipe, 1, rng=1)]

    expected = [wrapper(TEXTS) for wrapper in wrappers()]
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(
            list(pool.map(lambda wrapper: wrapper(TEXTS), wrappers() + wrappers())), expected * 2
        )

    def explainer(predict_proba, x, label, rng):
        np.testing.assert_array_equal([wrapper(TEXTS) for wrapper in wrappers()], expected)
        return predict_proba(x.split())[:, label]

    assert len(xstab.explain(EmbeddingNoiseWrapper(pipe, 4, rng=2), TEXTS[0], explainer).values) == 3


def test_a_gradient_explainer_sees_the_noise():
    model = seeded(Cnn)
    edited = copy.deepcopy(model).eval()
    edited.words.weight.data += token_noise(0, 8, [1])

    def gradients(network, x, label):
        (table,) = torch.autograd.grad(network(encode([x]))[label], network.words.weight)
        return table[encode([x])[0]].sum(-1)

    noisy = EmbeddingNoiseWrapper(as_predictor(model, encode, logits=True), 1, rng=0)
    explanation = xstab.explain(noisy, TEXTS[0], lambda _, x, label, rng: gradients(model, x, label), label=1)
    np.testing.assert_allclose(explanation.values, gradients(edited, TEXTS[0], 1), atol=1e-6)


def test_an_explainer_that_the_noise_cannot_reach_is_reported():
    pipe = tiny_pipeline()
    other = as_predictor(pipe)
    with pytest.warns(XstabWarning, match="changed no score"):
        xstab.audit(pipe, TEXTS[0], lambda _, x, label, rng: other(x.split())[:, label], **QUICK)


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("family", ["bert", "xlnet"])
def test_many_draws_in_one_batch_equal_one_wrapper_each(family, draw):
    clean, seeds = as_predictor(tiny_pipeline(family)), list(range(len(TEXTS)))
    together = EmbeddingNoise(draw=draw).predict_each(clean, TEXTS, 0.1, seeds)
    alone = [EmbeddingNoiseWrapper(clean, 0.1, draw=draw, rng=seed)([TEXTS[seed]])[0] for seed in seeds]
    np.testing.assert_allclose(together, alone, atol=1e-5)
    assert clean.n_queries == 2 * len(TEXTS)


# XLNet puts time first, BART looks its words up twice, and GPT-2 has no special tokens.
@pytest.mark.parametrize(
    ("family", "draw"), [("bert", "shared"), ("xlnet", "independent"), ("bart", "shared"), ("gpt2", "independent")]
)
def test_levels_that_share_passes_equal_one_audit_each(family, draw):
    def leave_one_in(predict_proba, x, label, rng):
        return predict_proba(x.split())[:, label]

    def audit(levels):
        options = QUICK | {
            "level": levels[0],
            "input_levels": levels,
            "input_noise": EmbeddingNoise(draw=draw, relative=True),
        }
        return xstab.audit(pipe, "not very good", [xstab.ExactShapley(), leave_one_in], **options).records[0]

    pipe, levels = tiny_pipeline(family), [0.01, 0.1, 1]
    together, alone = audit(levels), [audit([level]) for level in levels]
    np.testing.assert_allclose(under_noise(together), np.hstack([under_noise(record) for record in alone]), atol=1e-5)
    assert np.abs(np.diff(under_noise(together), axis=1)).max(axis=(2, 3)).min() > 1e-4
    assert together.n_queries >= (1 + len(levels)) * 2**3


def test_calibrated_levels_follow_the_scale_of_the_embeddings():
    model = seeded(Cnn)
    small = copy.deepcopy(model)
    small.words.weight.data /= 10
    small.conv.weight.data *= 10
    usual, scaled = (calibrate(as_predictor(m, encode, logits=True), TEXTS, rng=0).input for m in (model, small))
    np.testing.assert_allclose(np.array(scaled) * 100, usual, rtol=0.5)


@pytest.mark.parametrize("family", ["gpt2", "bart"])
def test_the_wrapper_pickles(family):
    noisy = EmbeddingNoiseWrapper(tiny_pipeline(family), 0.1, relative=True)
    expected = noisy(TEXTS)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(noisy))(TEXTS), expected)


@pytest.mark.parametrize("options", [{"variance": -1}, {"variance": np.nan}, {"draw": "same"}, {"relative": "no"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        EmbeddingNoiseWrapper(Cnn(), **{"variance": 1, **options}, tokenizer=encode)
