"""`CaptumAdapter`, against captum called by hand."""

import copy

import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
attr = pytest.importorskip("captum.attr")

from plain_networks import Bag, Cnn, Lstm, encode, mlp, seeded, token_noise, under_noise  # noqa: E402
from tiny_transformers import FAMILIES, VOCABULARY, tiny_model, tiny_pipeline, tiny_tokenizer  # noqa: E402
from tokenizers import Regex, pre_tokenizers  # noqa: E402

import xstab  # noqa: E402
from xstab import EmbeddingNoiseWrapper, as_predictor  # noqa: E402
from xstab.explainers import CaptumAdapter  # noqa: E402
from xstab.features import Groups  # noqa: E402

nn = torch.nn
METHODS = ["integrated_gradients", "gradient_x_input", "saliency", "deeplift"]
# DeepLIFT has no rules for a transformer.
FOR_TRANSFORMERS = METHODS[:3]
TEXT = "not good good , but fine"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:captum", "ignore:.*(Setting forward|required grad)")


def by_hand(method, logits, point, baseline, label):
    """captum's attributions for a module that gives logits."""

    def probability(x):
        return logits(x).softmax(-1)

    point = point.detach().requires_grad_()
    if method == "integrated_gradients":
        result = attr.IntegratedGradients(probability).attribute(point, baseline.detach(), target=label)
    elif method == "deeplift":
        result = attr.DeepLift(logits).attribute(point, baseline.detach(), target=label)
    else:
        result = (attr.Saliency if method == "saliency" else attr.InputXGradient)(probability).attribute(
            point, target=label
        )
    return result[0].detach().numpy()


class FromVectors(nn.Module):
    def __init__(self, model, **fixed):
        super().__init__()
        self.model = copy.deepcopy(model).eval()
        self.fixed = fixed

    def forward(self, vectors):
        fixed = {name: value.expand(len(vectors), -1) for name, value in self.fixed.items()}
        return self.model(inputs_embeds=vectors, **fixed).logits


def tokens_by_hand(method, model, ids, explained, label, baseline_id=VOCABULARY["<pad>"], **fixed):
    """One score for each of the `explained` positions."""
    table, ids = model.get_input_embeddings(), torch.tensor([ids])
    baseline = ids.clone()
    baseline[0, explained] = baseline_id
    return by_hand(method, FromVectors(model, **fixed), table(ids), table(baseline), label).sum(-1)[explained]


@pytest.mark.parametrize("method", FOR_TRANSFORMERS)
@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_words_equal_captum_on_the_embeddings(family, method):
    model, tokenizer = tiny_model(family, num_labels=3), tiny_tokenizer(family)
    expected = tokens_by_hand(method, model, tokenizer(TEXT).input_ids, [1, 2, 3, 5, 6], 2)
    explanation = xstab.explain(as_predictor(model, tokenizer), TEXT, CaptumAdapter(method), label=2)
    np.testing.assert_allclose(explanation.values, expected, atol=1e-5)
    assert np.abs(expected).max() > 1e-3
    assert model.training
    assert all(weight.grad is None for weight in model.parameters())
    assert not any(part._forward_hooks or part._forward_pre_hooks or part._backward_hooks for part in model.modules())


@pytest.mark.parametrize("family", FAMILIES)
def test_integrated_gradients_add_up_in_every_family(family):
    model, tokenizer = tiny_model(family), tiny_tokenizer(family)
    predictor = as_predictor(model, tokenizer)
    adapter = CaptumAdapter(baselines="dull", n_steps=100)
    whole, baseline = predictor([TEXT, "dull dull dull , dull dull"])[:, 1]
    assert xstab.explain(predictor, TEXT, adapter, label=1).values.sum() == pytest.approx(whole - baseline, abs=3e-3)


def test_a_decoder_without_padding_starts_from_the_mean_word_vector():
    model, tokenizer = tiny_model("llama", pad_token_id=VOCABULARY["<pad>"]), tiny_tokenizer("llama")
    table = model.get_input_embeddings()
    vectors = table(tokenizer("not good film", return_tensors="pt").input_ids)
    expected = by_hand(METHODS[0], FromVectors(model), vectors, table.weight.mean(0).expand_as(vectors), 1).sum(-1)
    scores = xstab.explain(as_predictor(model, tokenizer), "not good film", CaptumAdapter(), label=1)
    np.testing.assert_allclose(scores.values, expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*weakest input level flips")
def test_worker_processes_equal_captum_and_feel_the_noise():
    model, tokenizer, texts = tiny_model(), tiny_tokenizer(), ["not good film", "a dull plot"]
    options = {"label": 1, "level": 0.01, "input_levels": [0.01], "output_levels": [], "repeats": 2, "rng": 0}
    adapters = [CaptumAdapter(method) for method in FOR_TRANSFORMERS]
    alone, spread = (xstab.audit(as_predictor(model, tokenizer), texts, adapters, n_jobs=n, **options) for n in (1, 2))
    for text, serial, parallel in zip(texts, alone.records, spread.records, strict=True):
        expected = [
            tokens_by_hand(method, model, tokenizer(text).input_ids, [1, 2, 3], 1) for method in FOR_TRANSFORMERS
        ]
        np.testing.assert_allclose(parallel.clean[:, 0], expected, atol=1e-5)
        np.testing.assert_allclose(under_noise(parallel), under_noise(serial), atol=1e-5)
        assert np.abs(under_noise(parallel)[:, -1, 0] - expected).max(axis=1).min() > 1e-4


def test_sub_words_are_summed_and_a_token_over_two_features_is_divided():
    model, tokenizer = tiny_model(), tiny_tokenizer()
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("not|good|film"), "removed", invert=True)
    predictor, adapter = as_predictor(model, tokenizer), CaptumAdapter("gradient_x_input")
    first, second, third = tokens_by_hand(adapter.method, model, tokenizer("notgood film").input_ids, [1, 2, 3], 0)
    words = xstab.explain(predictor, "notgood film", adapter, label=0)
    np.testing.assert_allclose(words.values, [first + second, third], atol=1e-6)
    pieces = xstab.explain(predictor, "notgood film", adapter, label=0, split="notg|ood|film")
    np.testing.assert_allclose(pieces.values, [first + second / 4, 3 * second / 4, third], atol=1e-6)


@pytest.mark.parametrize("method", FOR_TRANSFORMERS)
def test_embedding_noise_equals_captum_on_an_edited_table(method):
    model, tokenizer = tiny_model(), tiny_tokenizer()
    edited = copy.deepcopy(model)
    edited.get_input_embeddings().weight.data += 0.1 * token_noise(3, 16, tokenizer.all_special_ids)
    noisy = EmbeddingNoiseWrapper(model, 0.01, tokenizer=tokenizer, rng=3)
    expected = tokens_by_hand(method, edited, tokenizer(TEXT).input_ids, [1, 2, 3, 5, 6], 1)
    np.testing.assert_allclose(xstab.explain(noisy, TEXT, CaptumAdapter(method), label=1).values, expected, atol=1e-5)


def test_a_pair_with_one_output_and_both_classes():
    model = tiny_model(num_labels=1)
    tokenizer = tiny_tokenizer(model_input_names=["input_ids", "token_type_ids"])
    pair = {"text": "good film", "text_pair": "a dull plot"}
    encoded = tokenizer(**pair, return_tensors="pt")
    network = FromVectors(model, token_type_ids=encoded["token_type_ids"])
    vectors = model.get_input_embeddings()(encoded["input_ids"]).detach().requires_grad_()
    expected = attr.InputXGradient(lambda x: network(x).sigmoid()).attribute(vectors)[0].sum(-1)[[1, 2, 4, 5, 6]]
    for label, sign in [(1, 1), (0, -1)]:
        scores = xstab.explain(as_predictor(model, tokenizer), pair, CaptumAdapter("gradient_x_input"), label=label)
        np.testing.assert_allclose(scores.values, sign * expected.detach(), atol=1e-6)


def padded(texts, side="right"):
    rows = [[VOCABULARY[word] for word in text.split()] for text in texts]
    return torch.tensor([(row + [1] * 8)[:8] if side == "right" else ([1] * 8 + row)[-8:] for row in rows])


@pytest.mark.parametrize(
    ("kind", "encoder", "positions"),
    [
        (Cnn, encode, [0, 1, 2, 4, 5]),
        (Lstm, encode, [0, 1, 2, 4, 5]),
        (Cnn, padded, [0, 1, 2, 4, 5]),
        (Lstm, lambda texts: padded(texts, "left"), [2, 3, 4, 6, 7]),
    ],
)
def test_a_plain_module_equals_layer_integrated_gradients(kind, encoder, positions):
    model, ids = seeded(kind), encoder([TEXT])
    baseline = ids.clone()
    baseline[0, positions] = 1
    twin = copy.deepcopy(model).eval()
    layer = attr.LayerIntegratedGradients(lambda ids: twin(ids).reshape(-1, 2).softmax(-1), twin.words)
    expected = layer.attribute(ids, baseline, target=1, n_steps=60, internal_batch_size=1).sum(-1).ravel()[positions]
    scores = xstab.explain(as_predictor(model, encoder, logits=True), TEXT, CaptumAdapter(n_steps=60), label=1)
    np.testing.assert_allclose(scores.values, expected.detach(), atol=1e-5)


def test_a_bag_of_embeddings_gives_each_word_its_own_term():
    model, ids = seeded(Bag), encode([TEXT])[0]
    predictor = as_predictor(model, Bag.encode, logits=True)
    expected = (model.words.weight[ids] @ model.head.weight[1] / len(ids))[[0, 1, 2, 4, 5]].detach()
    for method in ("integrated_gradients", "gradient_x_input", "deeplift"):
        scores = xstab.explain(predictor, TEXT, CaptumAdapter(method, model_output="raw"), label=1)
        np.testing.assert_allclose(scores.values, expected, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_rows_equal_captum_with_the_backgrounds_mean(method):
    model = seeded(mlp)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)), columns=list("abc")).assign(b=0.5)
    point, mean = (torch.tensor([values.tolist()]) for values in (table.iloc[0], table.mean()))
    expected = by_hand(method, copy.deepcopy(model).eval(), point, mean, 0)

    def explain(predictor, x=table.iloc[0], **options):
        return xstab.explain(predictor, x, CaptumAdapter(method), label=0, background=table, **options).values

    predictor = as_predictor(model, logits=True)
    np.testing.assert_allclose(explain(predictor), expected, atol=1e-5)
    np.testing.assert_allclose(explain(predictor, table.iloc[0, ::-1]), expected[::-1], atol=1e-5)
    grouped = explain(predictor, features=Groups({"both": ["a", "c"]}))
    np.testing.assert_allclose(grouped, [expected[0] + expected[2], expected[1]], atol=1e-5)


def test_an_encoding_that_reorders_and_spreads_columns_is_followed():
    model = seeded(mlp)
    table = pd.DataFrame({"city": ["Oslo", "Lima", "Lima"], "age": [0.5, 1.0, 3.0]})

    def one_hot(rows):
        return torch.tensor(np.c_[rows["age"], rows["city"] == "Oslo", rows["city"] == "Lima"])

    encoded = one_hot(table).float()
    age, *city = by_hand(METHODS[0], copy.deepcopy(model).eval(), encoded[:1], encoded.mean(0, keepdim=True), 1)
    predictor = as_predictor(model, one_hot, logits=True)
    scores = xstab.explain(predictor, table.iloc[:1], CaptumAdapter(), label=1, background=table)
    np.testing.assert_allclose(scores.values, [sum(city), age], atol=1e-5)
    with pytest.raises(ValueError, match="takes background="):
        xstab.explain(predictor, table.iloc[:1], CaptumAdapter())


def test_a_linear_regression_gets_its_closed_form():
    model = seeded(lambda: nn.Linear(3, 1))
    predictor, x, weights = as_predictor(model, task="regression"), np.array([1.0, -2, 3]), model.weight.detach()[0]
    np.testing.assert_allclose(xstab.explain(predictor, x, CaptumAdapter()).values, weights.numpy() * x, atol=1e-5)
    scores = xstab.explain(predictor, x, CaptumAdapter(baselines=[1, 1, 1]))
    np.testing.assert_allclose(scores.values, weights.numpy() * (x - 1), atol=1e-5)


def test_a_column_that_arrives_as_an_index_is_refused():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.codes = nn.Embedding(2, 1)

        def forward(self, numbers, codes):
            return numbers + self.codes(codes)

    table = np.array([[0.5, 0], [1.5, 1]])
    predictor = as_predictor(
        Mixed(), lambda rows: (torch.tensor(rows[:, :1]), torch.tensor(rows[:, 1]).long()), logits=True
    )
    with pytest.raises(ValueError, match="as whole numbers"):
        xstab.explain(predictor, table[0], CaptumAdapter(), background=table)


def test_integrated_gradients_take_more_steps_until_they_add_up():
    model = nn.Linear(1, 1)
    model.weight.data[:], model.bias.data[:] = 600, -200  # A step that falls between captum's 50 points.
    predictor = as_predictor(model, logits=True)
    assert xstab.explain(predictor, np.ones(1), CaptumAdapter()).values == pytest.approx([1], abs=0.05)
    with pytest.raises(ValueError, match="not converged in 50 steps"):
        xstab.explain(predictor, np.ones(1), CaptumAdapter(n_steps=50))


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.first, self.last = nn.Linear(3, 6), nn.Linear(6, 1)

    def forward(self, x):
        return self.last(self.function(self.first(x)))


@pytest.mark.parametrize(
    ("method", "function", "offset"),
    [
        ("deeplift", nn.GELU(), 0),
        ("deeplift", nn.LayerNorm(6), 0),
        ("deeplift", torch.relu, 0),
        ("deeplift", torch.square, 0),
        ("deeplift", torch.relu, 1e4),
        ("integrated_gradients", torch.round, 0),
        ("integrated_gradients", lambda x: x + x.detach(), 1e4),
    ],
)
def test_scores_that_do_not_add_up_are_refused(method, function, offset):
    model = seeded(lambda: Applying(function))
    model.last.bias.data += offset
    with pytest.raises(ValueError, match=r"the scores add up to .*, but the output changes by"):
        xstab.explain(as_predictor(model, task="regression"), np.array([3.0, -4, 5]), CaptumAdapter(method))


@pytest.mark.parametrize("layer", [nn.ReLU(), nn.Tanh(), nn.Sigmoid(), nn.BatchNorm1d(6)])
def test_deeplift_adds_up_on_the_layers_that_it_knows(layer):
    predictor, x = as_predictor(seeded(lambda: Applying(layer)), task="regression"), np.array([3.0, -4, 5])
    whole, baseline = predictor(np.array([x, 0 * x]))[:, 0]
    assert xstab.explain(predictor, x, CaptumAdapter("deeplift")).values.sum() == pytest.approx(whole - baseline, 1e-4)


def test_deeplift_is_refused_on_a_transformer():
    with pytest.raises(ValueError, match="DeepLIFT has no rule"):
        xstab.explain(tiny_pipeline(), TEXT, CaptumAdapter("deeplift"))


def test_it_works_where_the_user_has_turned_gradients_off():
    pipe = tiny_pipeline()
    expected = xstab.explain(pipe, TEXT, CaptumAdapter("saliency")).values
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            np.testing.assert_array_equal(xstab.explain(pipe, TEXT, CaptumAdapter("saliency")).values, expected)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["gradcam"], {}, "method must be one of"),
        (["saliency"], {"n_steps": 5}, r"got the options \['n_steps'\]"),
        ([], {"n_steps": 10**9}, "at most 5,000"),
        ([], {"model_output": "logits"}, "model_output must be one of"),
        ([], {"baselines": "[PAD]"}, "not a token"),
        ([], {"baselines": [1, 2]}, "fits the module's input"),
    ],
)
def test_bad_options_are_refused(arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xstab.explain(tiny_pipeline(), TEXT, CaptumAdapter(*arguments, **options))


def test_a_function_has_no_gradients():
    with pytest.raises(TypeError, match="needs the torch model itself"):
        xstab.explain(lambda texts: [0.5] * len(texts), TEXT, CaptumAdapter())
