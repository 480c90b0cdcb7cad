"""Functions and estimators as models: what is accepted, refused, cached and counted."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import xstab
from xstab import XstabWarning, as_predictor
from xstab.models import querying

TEXT = "a good film"
TEXTS = ["a good film", "good fun", "a dull film", "dull plot", "a plot", "the film"]
QUICK = {"input_levels": [0.3], "output_levels": [0.01], "repeats": 2, "rng": 0}
# The audits here run at one fixed level, which need not suit each model.
pytestmark = pytest.mark.filterwarnings("ignore:.*(changed no score|weakest input level flips)")
ENTRY_POINTS = {
    "as_predictor": lambda model: as_predictor(model)([TEXT, "a", ""]),
    "perturber": lambda model: xstab.ProbabilityPerturber(model, 0.1, rng=0)([TEXT, "a", ""]),
    "explain": lambda model: xstab.explain(model, TEXT, xstab.ExactShapley()),
    "certify": lambda model: xstab.certify(model, TEXT, k=1, rng=0),
    "audit": lambda model: xstab.audit(model, [TEXT], xstab.ExactShapley(), **QUICK),
}
everywhere = pytest.mark.parametrize("enter", ENTRY_POINTS.values(), ids=ENTRY_POINTS)


def positive(texts):
    return np.array([0.55 + 0.3 * ("good" in text) + 0.1 * ("film" in text) for text in texts])


class Recorder:
    def __init__(self, function=positive):
        self.function, self.batches = function, []

    def __call__(self, batch):
        self.batches.append(list(batch))
        return self.function(batch)

    @property
    def seen(self):
        return [item for batch in self.batches for item in batch]


def fitted(labels):
    return make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(TEXTS, labels)


def assert_explained_as_positive(model):
    np.testing.assert_allclose(as_predictor(model)([TEXT, "a"]), [[0.05, 0.95], [0.45, 0.55]])
    np.testing.assert_allclose(xstab.ProbabilityPerturber(model, 0)([TEXT]), [[0.05, 0.95]])
    np.testing.assert_allclose(ENTRY_POINTS["explain"](model).values, [0, 0.3, 0.1], atol=1e-12)
    assert ENTRY_POINTS["certify"](model).certain == (1,)
    pd.testing.assert_frame_equal(ENTRY_POINTS["audit"](model).to_frame(), ENTRY_POINTS["audit"](positive).to_frame())


@pytest.mark.parametrize(
    "form",
    [np.asarray, list, pd.Series, lambda p: p[:, None], np.squeeze],
    ids=["array", "list", "series", "column", "squeezed"],
)
def test_one_number_a_row_is_class_one(form):
    assert_explained_as_positive(lambda texts: form(positive(texts)))


@everywhere
@pytest.mark.parametrize("row", [[-2.0, 3.0], [0.2, 1.01], [-0.1, -2.3]])
def test_logits_are_refused(enter, row):
    with pytest.raises(ValueError, match=r"outside \[0, 1\].*logits"):
        enter(lambda texts: [row] * len(texts))


@pytest.mark.parametrize("name", ["explain", "certify", "audit"])
def test_hard_labels_are_warned_of(name):
    with pytest.warns(XstabWarning, match="hard labels"):
        ENTRY_POINTS[name](fitted([1, 1, 0, 0, 0, 0]).predict)


@everywhere
def test_string_labels_from_predict_are_refused(enter):
    with pytest.raises(ValueError, match="predict_proba rather than predict"):
        enter(fitted(list("ppnnnn")).predict)


def test_rounding_and_multi_label_rows_are_tolerated():
    model = as_predictor(lambda texts: [[-1e-7, 1 + 1e-7, 0.8]] * len(texts))
    assert model(["a"]).tolist() == [[0, 1, 0.8]]


@pytest.mark.parametrize("name", ["explain", "certify"])
def test_a_constant_output_is_flagged(name):
    with pytest.warns(XstabWarning, match="constant"):
        ENTRY_POINTS[name](lambda texts: np.full(len(texts), 0.7))


@pytest.mark.filterwarnings("ignore:.*constant")
def test_a_constant_model_is_not_called_stable():
    assert ENTRY_POINTS["audit"](lambda texts: np.full(len(texts), 0.7)).verdict == "constant"


def test_softmax_is_applied_only_on_request():
    two = as_predictor(lambda texts: [[0, np.log(3)]] * len(texts), logits=True)
    one = as_predictor(lambda texts: [np.log(3)] * len(texts), logits=True)
    np.testing.assert_allclose([two(["a"])[0], one(["a"])[0]], [[0.25, 0.75]] * 2)
    for model in (two, fitted(list("ppnnnn"))):
        with pytest.raises(ValueError, match="softmax to the probabilities"):
            as_predictor(model, logits=True)


@everywhere
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda texts: np.array([[0.4, 0.6]]), r"sent \d+, got 1"),
        (lambda texts: np.array([0.4, 0.6]), r"sent \d+, got 2"),
        (lambda texts: 0.4, r"sent \d+ inputs, got shape \(\)"),
        (lambda texts: np.full((len(texts), 5, 2), 0.5), r"got shape \(\d+, 5, 2\)"),
        (lambda texts: np.empty((len(texts), 0)), r"got shape \(\d+, 0\)"),
        (lambda texts: [[0.1] * (2 + len(text)) for text in texts], "as many for each input"),
    ],
)
def test_rank_and_row_count_are_checked(enter, model, message):
    with pytest.raises(ValueError, match=message):
        enter(model)


def test_later_batches_are_checked_too():
    model = as_predictor(lambda texts: np.full((len(texts), 2 + ("odd" in texts)), 0.3), batch_size=1)
    with pytest.raises(ValueError, match="returned 3 classes"):
        model(["a", "b", "odd"])


@pytest.mark.parametrize("form", [np.ndarray.tolist, pd.DataFrame, tuple, lambda p: p.astype(object)])
def test_lists_and_frames_are_accepted(form):
    assert_explained_as_positive(lambda texts: form(np.c_[1 - positive(texts), positive(texts)]))


def like_a_pipeline(texts, keep=None):
    rows = [[{"label": "no", "score": 1 - p}, {"label": "yes", "score": p}] for p in positive(texts)]
    return [sorted(row, key=lambda pair: -pair["score"])[:keep] for row in rows]


def test_scores_are_placed_by_label():
    assert_explained_as_positive(like_a_pipeline)
    np.testing.assert_allclose(as_predictor(like_a_pipeline, class_names=["yes", "no"])([TEXT]), [[0.95, 0.05]])
    with pytest.raises(ValueError, match="its own labels as class_names"):
        as_predictor(like_a_pipeline, class_names=["neg", "pos"])([TEXT])


def test_numbered_labels_keep_the_models_order():
    row = [{"label": f"LABEL_{j}", "score": j / 66} for j in reversed(range(12))]
    np.testing.assert_allclose(as_predictor(lambda texts: [row] * len(texts))(["a"])[0], np.arange(12) / 66)


@everywhere
@pytest.mark.parametrize("nested", [True, False])
def test_the_winner_alone_is_refused(enter, nested):
    with pytest.raises(ValueError, match="top_k=None"):
        enter(lambda texts: [row if nested else row[0] for row in like_a_pipeline(texts, 1)])


@everywhere
@pytest.mark.parametrize("bad", [np.nan, np.inf, None])
def test_the_input_that_gave_nan_is_named(enter, bad):
    with pytest.raises(ValueError, match=r"NaN or infinity for ''.*mask="):
        enter(lambda texts: [0.7 if text else bad for text in texts])


@everywhere
def test_the_input_that_raised_is_named(enter):
    with pytest.raises(ZeroDivisionError) as caught:
        enter(lambda texts: [1 / len(text) for text in texts])
    assert "failed on the input ''" in caught.value.__notes__[0]


def test_a_row_that_gave_nan_is_named():
    with pytest.raises(ValueError, match=r"\{'a': nan\}"):
        as_predictor(lambda rows: rows["a"])(pd.DataFrame({"a": [0.5, np.nan]}))


def test_a_function_of_texts_gets_small_batches():
    text = " ".join(f"w{i}" for i in range(12)) + " good"
    for run in (
        lambda model: xstab.explain(model, text, xstab.Lime(n_samples=1000), rng=0),
        lambda model: xstab.certify(model, text, xstab.KernelShap(n_samples=300), k=1, rng=0),
        lambda model: xstab.audit(model, text, xstab.Lime(n_samples=200), **QUICK),
    ):
        model = Recorder()
        assert run(model).n_queries == len(model.seen)
        assert max(map(len, model.batches)) == 64


def test_each_distinct_input_is_evaluated_once():
    def truth(texts):
        return np.array([int(text) / 100 for text in texts])

    recorder, rng = Recorder(truth), np.random.default_rng(0)
    model = as_predictor(recorder, batch_size=7)
    for size in (1, 30, 5, 200):
        texts = rng.integers(100, size=size).astype(str).tolist()
        np.testing.assert_array_equal(model(texts)[:, 1], truth(texts))
    assert model.n_queries == len(recorder.seen) == len(set(recorder.seen))
    assert max(map(len, recorder.batches)) == 7


@pytest.mark.parametrize("name", ["explain", "certify", "audit"])
@pytest.mark.parametrize("perturbed", [False, True])
def test_a_random_model_is_reported_and_not_cached(name, perturbed):
    rng = np.random.default_rng(0)
    model = as_predictor(lambda texts: positive(texts) + rng.uniform(0, 0.01, len(texts)))
    model = xstab.ProbabilityPerturber(model, 1e-6, rng=0) if perturbed else model
    with pytest.warns(XstabWarning, match="model is random"):
        ENTRY_POINTS[name](model)
    assert as_predictor(model).is_random
    assert len(set(model(["a"] * 5)[:, 1])) == 5


@pytest.mark.parametrize("limit", ["_MOST_ROWS", "_MOST_CELLS"])
def test_the_cache_is_bounded_and_stays_right(monkeypatch, limit):
    monkeypatch.setattr(querying, limit, 50)
    model = as_predictor(lambda rows: rows[:, 0])
    for rows in np.random.default_rng(0).integers(500, size=(100, 10, 1)) / 500:
        np.testing.assert_array_equal(model(rows)[:, 1], rows[:, 0])
        assert len(model._answers._cache._answers) <= 2 * 60


def test_neither_the_caller_nor_the_model_can_spoil_the_cache():
    def editing(rows):
        rows /= 2
        return rows[:, 0]

    model, rows = as_predictor(editing), np.array([[0.5]])
    model(rows)[:] = 9
    assert (rows.tolist(), model(rows).tolist()) == ([[0.5]], [[0.75, 0.25]])


def test_rows_that_look_alike_are_kept_apart():
    long = np.zeros(2000)
    for cells in (
        pd.Series([1, "1", None, np.nan], dtype=object),
        pd.Series([2**60, 2**60 + 1, None, 0], dtype="Int64"),
        pd.Series([2**60, 2**60 + 1, None], dtype=object).astype(pd.CategoricalDtype([2**60, 2**60 + 1])),
        pd.Series([True, False, None], dtype="boolean"),
        pd.Series([long, long + (np.arange(2000) == 1000)]),
    ):
        model = as_predictor(lambda rows: np.linspace(0, 1, len(rows)))
        assert len(set(model(pd.DataFrame({"a": cells}))[:, 1])) == len(cells)


def test_the_cache_tells_column_orders_apart():
    model, frame = as_predictor(lambda rows: rows.iloc[:, 0]), pd.DataFrame({"a": [0.25], "b": [0.5]})
    assert (model(frame)[0, 1], model(frame[["b", "a"]])[0, 1]) == (0.25, 0.5)


def test_a_refitted_model_is_not_explained_from_the_cache():
    estimator = fitted([1, 1, 0, 0, 0, 0])
    model = as_predictor(estimator)
    ENTRY_POINTS["explain"](model)
    estimator.fit(TEXTS, [0, 0, 1, 1, 0, 1])
    np.testing.assert_allclose(ENTRY_POINTS["explain"](model).values, ENTRY_POINTS["explain"](estimator).values)


def test_batches_shrink_after_running_out_of_memory():
    error = MemoryError()

    def small(texts):
        if len(texts) > 10 or "huge" in texts:
            raise error
        return [int(text) / 100 for text in texts]

    model = as_predictor(small)
    np.testing.assert_array_equal(model(map(str, range(100)))[:, 1], np.arange(100) / 100)
    assert (model.n_queries, model.batch_size) == (100, 8)
    with pytest.raises(type(error)):
        model(["huge", "01", "02"])
    assert model.batch_size == 8


@pytest.mark.parametrize("form", [list, tuple, iter, np.array, lambda t: pd.Series(t, index=[5, 3, 9, 1, 1, 0])])
def test_a_pipeline_gives_its_own_probabilities(form):
    estimator = fitted(["pos", "pos", "neg", "neg", "flat", "flat"])
    model = as_predictor(estimator)
    np.testing.assert_allclose(model.predict_proba(form(TEXTS)), estimator.predict_proba(TEXTS))
    assert model.class_names == ("flat", "neg", "pos")
    assert model([]).shape == (0, 3)


@pytest.mark.parametrize(
    ("classes", "label", "column"),
    [("cab", "c", 2), ("cab", 1, 1), ((10, 20, 30), 30, 2), ((1, 2, 3), "1", 0), ((True, False, False), True, 1)],
)
def test_a_class_is_chosen_by_column_or_name(classes, label, column):
    estimator = fitted(np.repeat(list(classes), 2))
    explanation = xstab.explain(estimator, TEXT, xstab.ExactShapley(), label=label)
    assert (explanation.label, explanation.label_name) == (column, estimator.classes_[column])
    whole, empty = estimator.predict_proba([TEXT, ""])[:, column]
    assert explanation.values.sum() == pytest.approx(whole - empty)


def test_a_label_that_is_one_column_and_another_class_is_warned_of():
    with pytest.warns(XstabWarning, match='column index, which is the class 2.*label="1"'):
        assert xstab.explain(fitted([1, 1, 2, 2, 2, 2]), TEXT, xstab.ExactShapley(), label=1).label == 1


@pytest.mark.parametrize("label", ["joy", 2, -1])
def test_an_unknown_label_is_refused(label):
    with pytest.raises(ValueError, match=r"below 2 or one of \['n', 'p'\]"):
        xstab.explain(fitted(list("ppnnnn")), TEXT, label=label)


def test_many_classes():
    names = [f"c{j}" for j in range(300)]
    model = as_predictor(lambda texts: np.outer(positive(texts), np.arange(300) / 300), class_names=names)
    values = xstab.explain(model, TEXT, xstab.ExactShapley(), label="c150").values
    np.testing.assert_allclose(values, [0, 0.15, 0.05], atol=1e-12)


def test_wrapping_again_keeps_the_predictor_or_changes_only_what_is_asked():
    model = as_predictor(fitted(list("ppnnnn")))
    assert as_predictor(model) is as_predictor(model.predict_proba) is model
    assert as_predictor(model, batch_size=2).class_names == ("n", "p")
    assert as_predictor(as_predictor(positive, class_names=[*"ab"]), task="classification").class_names == ("a", "b")
    literal = xstab.ProbabilityPerturber(model, 4, clip=False, rng=0)
    np.testing.assert_array_equal(as_predictor(literal, class_names=["x", "y"])(TEXTS), literal(TEXTS))


def test_a_predictor_pickles_without_its_cache():
    model = as_predictor(fitted(list("ppnnnn")))
    size, answers = len(pickle.dumps(model)), model(TEXTS)
    model(map(str, range(1000)))
    assert len(pickle.dumps(model)) < size + 200
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(TEXTS), answers)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: as_predictor(LinearSVC()), "CalibratedClassifierCV"),
        (lambda: as_predictor("model.pkl"), "Load it first"),
        (lambda: as_predictor(LogisticRegression), r"LogisticRegression\(\).fit"),
        (lambda: as_predictor(LogisticRegression())([[1], [2]]), "before using this estimator.$"),
        (lambda: as_predictor(positive, str.split), "tokenizer goes with a torch model"),
        (lambda: as_predictor(positive, batch_size=0), "batch_size must be"),
        (lambda: as_predictor(positive, logits="no"), "logits must be"),
        (lambda: as_predictor(positive, class_names="ab"), "class_names must be a list"),
        (lambda: as_predictor(positive, class_names={0: "a", 1: "b"}), "class_names must be a list"),
        (lambda: as_predictor(positive, class_names=[*"abc"])(["a"]), "returned 2 classes"),
        (lambda: as_predictor(positive)("good"), r"Pass \[text\]"),
        (lambda: as_predictor(positive)({"good": [1]}), "got a dict"),
        (lambda: as_predictor(positive)([1.0, 2.0]), r"pass \[row\]"),
    ],
)
def test_misuse_names_the_remedy(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
