"""A perturbed or retrained model's classes, matched to the clean one's by name or refused."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.tree import DecisionTreeClassifier

import xstab
from xstab import as_predictor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 3))
Y = np.array(["high", "low", "mid"])[X.argmax(axis=1)]
CLEAN = LogisticRegression().fit(X, Y)
QUICK = {"background": X[:4], "input_levels": [0.1], "output_levels": [], "repeats": 2, "rng": 0}
pytestmark = pytest.mark.filterwarnings("ignore:.*changed no score")


def in_reverse(rows):
    return CLEAN.predict_proba(rows)[:, ::-1]


REVERSED = {
    "class_names": lambda: as_predictor(in_reverse, class_names=CLEAN.classes_[::-1].tolist()),
    "a frame": lambda: lambda rows: pd.DataFrame(in_reverse(rows), columns=CLEAN.classes_[::-1]),
    "labelled scores": lambda: (
        lambda rows: [
            [{"label": name, "score": p} for name, p in zip(CLEAN.classes_[::-1], row, strict=True)]
            for row in in_reverse(rows)
        ]
    ),
}


def perturbed(clean, other):
    report = xstab.audit(clean, X[:5], xstab.ExactShapley(), input_noise=lambda _, x, level, rng: (other, x), **QUICK)
    return report.to_frame().query("source == 'input' and level > 0").iloc[0]


def retrained(clean, other, **options):
    report = xstab.audit(clean, X[:5], xstab.ExactShapley(), retrained=[other], **QUICK | options)
    return report.to_frame().query("source == 'retraining'").iloc[0]


either = pytest.mark.parametrize("compare", [perturbed, retrained])


@pytest.mark.parametrize("make", REVERSED.values(), ids=REVERSED)
def test_the_same_model_with_its_classes_in_another_order_changes_nothing(make):
    row = perturbed(CLEAN, make())
    assert (row.relative_l2, row.flip_rate) == pytest.approx((0, 0), abs=1e-9)
    np.testing.assert_array_equal(as_predictor(make()).matching(as_predictor(CLEAN))(X), CLEAN.predict_proba(X))


def test_classes_that_the_user_renamed_are_matched_by_the_models_names():
    row = perturbed(as_predictor(CLEAN, class_names=["H", "L", "M"]), REVERSED["class_names"]())
    assert (row.relative_l2, row.flip_rate) == pytest.approx((0, 0), abs=1e-9)


@either
@pytest.mark.parametrize(
    ("clean", "other", "message"),
    [
        (CLEAN, LogisticRegression().fit(X[Y != "high"], Y[Y != "high"]), r"\['low', 'mid'\], but the clean"),
        (CLEAN, LogisticRegression().fit(X, np.where(Y == "mid", "other", Y)), "'other'], but the clean"),
        (CLEAN, lambda rows: CLEAN.predict_proba(rows)[:, 1:], "has 2 classes, but the clean"),
        (LogisticRegression().fit(X, Y == "low"), DecisionTreeClassifier().fit(X, [False] * 90), r"\[False\], but"),
        (CLEAN, LinearRegression().fit(X, np.abs(X) / 9), "is for regression, but the clean"),
    ],
    ids=["one lacking", "one other", "fewer columns", "only one", "a regression"],
)
def test_other_classes_are_refused(compare, clean, other, message):
    with pytest.raises(ValueError, match=message):
        compare(clean, other)


def test_a_retrained_models_own_threshold_decides_its_flips_and_accuracy():
    y = Y == "low"
    clean, other = (FixedThresholdClassifier(LogisticRegression(C=t), threshold=t).fit(X, y) for t in (0.9, 0.05))
    row = retrained(clean, other, y=y[:5])
    assert row.flip_rate == np.mean(clean.predict(X[:5]) != other.predict(X[:5])) > 0
    assert row.accuracy == other.score(X[:5], y[:5])


def test_a_frames_columns_name_the_classes_and_keep_their_places():
    def by_first_score(rows):
        frame = pd.DataFrame(CLEAN.predict_proba(rows), columns=CLEAN.classes_)
        return frame.sort_values(0, axis=1)

    for names in (None, ["mid", "high", "low"]):
        model = as_predictor(by_first_score, batch_size=1, class_names=names)
        answers = pd.DataFrame(model(X[:9]), columns=model.class_names)
        np.testing.assert_allclose(answers[CLEAN.classes_], CLEAN.predict_proba(X[:9]))
    assert model.class_names == ("mid", "high", "low")


def test_a_model_of_one_class_alone_is_called_constant():
    with pytest.warns(xstab.XstabWarning, match="constant"):
        xstab.explain(DecisionTreeClassifier().fit(X, ["a"] * 90), X[0], xstab.ExactShapley(), background=X[:3])
