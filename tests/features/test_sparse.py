"""Sparse rows, against models that are asked with scipy's matrices directly."""

import tracemalloc

import numpy as np
import pytest
from by_definition import shapley
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeRegressor

import xstab
from xstab.features import NoFeatures, NonZeros, feature_space

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(400, 6)) * (RNG.random((400, 6)) < 0.6)
X = sparse.csr_matrix(DENSE)
TARGET = DENSE[:, 0] * DENSE[:, 1] + 2 * (DENSE[:, 2] == 0) + DENSE[:, 3]
TEXTS = ["a good film", "good fun for all", "a dull film", "dull plot, dull cast", "fine cast", "no plot at all"]


def truth(predict, row, background):
    columns = np.flatnonzero(row)

    def value(mask):
        mixed = np.tile(row, (len(background), 1))
        mixed[:, columns[~mask]] = background[:, columns[~mask]]
        return predict(sparse.csr_matrix(mixed)).mean()

    return shapley(value, len(columns))


@pytest.mark.parametrize("explainer", [xstab.ExactShapley(), None], ids=["exact", "default"])
def test_xgboost_sees_absent_values_as_absent(explainer):
    model = pytest.importorskip("xgboost").XGBRegressor(n_estimators=10, n_jobs=1).fit(X, TARGET)
    assert (model.predict(X) != model.predict(DENSE)).mean() > 0.3
    found = xstab.explain(model, X[9], explainer, background=X[:5], rng=0)
    assert found.features == tuple(f"x{j}" for j in np.flatnonzero(DENSE[9]))
    np.testing.assert_allclose(found.values, truth(model.predict, DENSE[9], DENSE[:5]), atol=1e-5)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_any_format_will_do_with_or_without_a_background(form):
    tree = DecisionTreeRegressor(max_depth=5, random_state=0).fit(X, TARGET)

    def model(rows):
        assert sparse.issparse(rows)
        assert sparse.isspmatrix(rows) == sparse.isspmatrix(form(X))
        return 9 + tree.predict(rows)

    for background, replacements in ((form(X[:5]), DENSE[:5]), (None, np.zeros((1, 6)))):
        found = xstab.explain(model, form(X[9]), xstab.ExactShapley(), background=background)
        np.testing.assert_allclose(found.values, truth(tree.predict, DENSE[9], replacements), atol=1e-9)


def test_a_hundred_thousand_columns_stay_sparse():
    columns = (RNG.zipf(1.3, (2000, 30)) % 100_000).ravel()
    wide = sparse.csr_matrix((RNG.random(len(columns)), (np.arange(2000).repeat(30), columns)), (2000, 100_000))
    weights = RNG.normal(size=100_000)
    model = xstab.as_predictor(lambda rows: rows @ weights, task="regression")
    tracemalloc.start()
    found = xstab.explain(model, wide[0], background=wide, rng=0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200e6  # The background alone would take 1.6 GB.
    expected = (weights * (wide[0] - wide.mean(axis=0)).A1)[wide[0].indices]
    assert np.linalg.norm(found.values - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("vectorizer", [TfidfVectorizer(), CountVectorizer()], ids=["weights", "counts"])
def test_an_audit_names_the_words_and_keeps_counts_whole(vectorizer, tmp_path):
    rows = vectorizer.fit_transform(TEXTS)
    estimator = LogisticRegression().fit(rows, [1, 1, 0, 0, 1, 0])

    def model(batch):
        assert batch.dtype == rows.dtype
        return estimator.predict_proba(batch)

    words = NonZeros(vectorizer.get_feature_names_out())
    assert xstab.explain(model, rows[0], features=words, rng=0).top(1)[0][0] == "good"
    options = {"features": words, "background": rows, "checkpoint": tmp_path / "run.jsonl", "repeats": 2, "rng": 0}
    report = xstab.audit(model, rows[:3], **options)
    assert 0 < report.sources().set_index("source").change["input"] < 0.1
    assert xstab.audit(model, rows[:3], **options).sources().equals(report.sources())
    assert "non-zero" in report.to_html()


def test_a_row_of_zeros_has_nothing_to_explain():
    with pytest.raises(NoFeatures, match="all zeros"):
        feature_space().of(sparse.csr_matrix((1, 5)))
