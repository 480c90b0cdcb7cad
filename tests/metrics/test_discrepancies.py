"""`discrepancies` against a loop over `discrepancy`, on every form of batch."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import xstab
from xstab.metrics import discrepancies, discrepancy

RNG = np.random.default_rng(0)
NAMES = ["age", "pay", "debt", "size", "term"]
OLD = pd.DataFrame(RNG.normal(size=(30, 5)), [f"id{i}" for i in range(30)], NAMES)
NEW = OLD + RNG.normal(0, 0.4, OLD.shape)


@pytest.mark.parametrize("by", ["value", "magnitude"])
def test_rows_and_summary_equal_a_plain_loop(by):
    result = discrepancies(OLD, NEW, k=2, by=by)
    loop = pd.concat(discrepancy(OLD.loc[i], NEW.loc[i], k=2, by=by).to_frame() for i in OLD.index).set_axis(OLD.index)
    pd.testing.assert_frame_equal(result.to_frame()[loop.columns], loop)
    keys = [side.abs() if by == "magnitude" else side for side in (OLD, NEW)]
    tops = [[tuple(row.nlargest(2).index) for _, row in side.iterrows()] for side in keys]
    assert [result.to_frame()[name].tolist() for name in ("top_a", "top_b")] == tops

    summary = result.summary().iloc[0]
    expected = {
        "change": np.linalg.norm(NEW - OLD) / np.linalg.norm(OLD),
        "top_k_overlap": loop["top_k_overlap"].mean(),
        "top_k_changed": np.mean([set(a) != set(b) for a, b in zip(*tops, strict=True)]),
    }
    for name, value in expected.items():
        assert getattr(result, name) == summary[name] == pytest.approx(value)
        assert summary[f"{name}_low"] < value < summary[f"{name}_high"]


def test_any_mix_of_forms_gives_the_same_result():
    def explanations(frame):
        row = pd.Series(1.0, NAMES)
        return [xstab.explain(lambda rows: [0.6], row, lambda *_, own=own: own) for own in frame.to_numpy()]

    old, new = OLD[:4], NEW[:4]
    named = [pd.DataFrame, lambda frame: frame.iloc[:, ::-1], lambda frame: frame.to_dict("records"), explanations]
    positional = [pd.DataFrame, np.asarray, sparse.csr_matrix, lambda frame: frame.to_numpy().tolist(), explanations]
    expected = discrepancies(old, new, k=2).summary()
    for a, b in [*product(named, repeat=2), *product(positional, repeat=2)]:
        pd.testing.assert_frame_equal(discrepancies(a(old), b(new), k=2).summary(), expected)


def test_polars_frames_align_by_name():
    pl = pytest.importorskip("polars")
    assert (
        discrepancies(pl.DataFrame(OLD.to_dict("list")), pl.DataFrame(OLD.to_dict("list")).select(NAMES[::-1])).change
        == 0
    )


def test_rows_are_matched_by_label():
    assert discrepancies(OLD, OLD[::-1]).change == 0
    by_label = pd.Series(OLD.to_dict("index"))
    assert discrepancies(by_label, by_label[::-1]).change == 0
    assert discrepancies(OLD, by_label[::-1]).change == 0
    with pytest.raises(ValueError, match="different row labels"):
        discrepancies(OLD, OLD.rename(index=str.upper))


def test_each_segment_equals_a_comparison_of_its_own_rows():
    segments = pd.Series(np.where(OLD["age"] > 0, "own", None), OLD.index)
    result = discrepancies(OLD, NEW, k=2, segments=segments)
    table = result.summary(by="segment")
    assert table["n"].sum() == len(OLD)
    own = segments == "own"
    expected = discrepancies(OLD[own], NEW[own], k=2).summary()
    pd.testing.assert_frame_equal(table[:1].drop(columns="segment"), expected)
    assert "own" in repr(result)
    with pytest.raises(ValueError, match="another order"):
        discrepancies(OLD, NEW, segments=segments[::-1])
    with pytest.raises(ValueError, match="one value for each of the 30"):
        discrepancies(OLD, NEW, segments="age")


def test_a_version_with_encoded_columns_is_summed_back():
    encoded = OLD.drop(columns="term").assign(term_short=OLD["term"] / 4, term_long=OLD["term"] * 3 / 4)
    result = discrepancies(encoded, OLD)
    assert result.change == pytest.approx(0, abs=1e-12)
    assert "summed" in result.notes[0]
    assert set(result.to_frame()["top_a"].iloc[0]) == set(NAMES)


def test_a_column_that_one_version_lacks_counts_as_a_score_of_0():
    for dropped in (NEW.drop(columns="pay"), NEW.drop(columns="pay").iloc[:, ::-1]):
        result = discrepancies(OLD, dropped, k=2)
        pd.testing.assert_frame_equal(result.summary(), discrepancies(OLD, NEW.assign(pay=0.0), k=2).summary())
        assert "['pay']" in result.notes[0]
    with pytest.raises(ValueError, match="different inputs"):
        discrepancies(OLD, NEW.rename(columns=str.upper))


def test_texts_of_different_lengths_keep_their_order():
    old = [{"a": 1, "b": 2, "c": 3}, {"d": 1, "e": 2}, {"f": 3, "g": 2, "h": 1}]
    new = [old[0], {"d": 2, "e": 1}, old[2]]
    table = discrepancies(old, new, k=1).to_frame()
    assert table["top_b"].tolist() == [("c",), ("d",), ("f",)]
    assert table["top_k_changed"].tolist() == [False, True, False]


def test_label_chooses_from_an_array_of_classes():
    old, new = (np.stack([-side, side], axis=-1) for side in (OLD, NEW))
    assert discrepancies(old, new, k=2, label=0).top_k_overlap == discrepancies(-OLD, -NEW, k=2).top_k_overlap
    with pytest.raises(ValueError, match="Say which with label="):
        discrepancies(old + 1, new + 1)


def test_shap_explanations_of_two_versions():
    shap = pytest.importorskip("shap")
    y = OLD["age"] > OLD["pay"]
    forest = shap.TreeExplainer(RandomForestClassifier(3, random_state=0).fit(OLD, y))(OLD)
    backwards = OLD.iloc[:, ::-1]
    boosting = shap.TreeExplainer(GradientBoostingClassifier(n_estimators=9).fit(backwards, y))(backwards)
    expected = discrepancies(forest.values[..., 1], boosting.values[:, ::-1], k=2).summary()
    for result in (discrepancies(forest, boosting, k=2, label=1), discrepancies(forest[..., 1], boosting, k=2)):
        pd.testing.assert_frame_equal(result.summary(), expected)
        assert "The scales differ" in result.notes[0]
    assert discrepancies(boosting, boosting).notes == discrepancies(forest, forest[..., 1]).notes == ()
    with pytest.warns(xstab.XstabWarning, match="single output is class 1"):
        discrepancies(forest, boosting, label=0)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (OLD, NEW[:5], "a has 30 explanations and b has 5"),
        ([1.0, 2.0], [1.0, 2.0], "use xstab.discrepancy"),
        ([], [], "at least one"),
        (OLD.reset_index(), NEW, r"\['index'\] of a hold no scores"),
        ([OLD.to_numpy()] * 2, NEW, "classes or inputs"),
        (OLD.to_numpy(), NEW.to_numpy()[:, :4], "5 and 4 scores"),
        (OLD.assign(age=np.inf), NEW, "finite"),
    ],
)
def test_what_is_no_batch_is_refused(a, b, message):
    with pytest.raises(ValueError, match=message):
        discrepancies(a, b)


def test_users_names_stay_text_in_html():
    page = discrepancies(OLD, NEW, segments=["<b>"] * len(OLD))._repr_html_()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
