"""Models that fail now and then, or on large batches."""

import numpy as np
import pandas as pd
import pytest

import xstab
from xstab import XstabWarning, as_predictor

WORDS = ["good", "dull", "plot", "fine", "a", "the", "film", "not"]
TEXTS = [" ".join(np.random.default_rng(seed).choice(WORDS, 5)) for seed in range(30)]
QUICK = {"level": 0.2, "input_levels": [0.2], "output_levels": [], "repeats": 2, "progress": False, "rng": 0}


def steady(texts):
    return np.array([0.5 + 0.4 * np.sin(len(text) + text.count("o")) for text in texts])


def failing(how, seed):
    rng = np.random.default_rng(seed)

    def model(texts):
        fails = rng.random(1 if how == "a call" else len(texts)) < 0.03
        if how == "None":
            return np.where(fails, None, steady(texts)).tolist()
        if fails.any():
            raise ConnectionError("503")
        return steady(texts)

    return model


kinds = pytest.mark.parametrize("how", ["a call", "an input", "None"])


@kinds
@pytest.mark.filterwarnings("ignore:.*but took smaller ones")
def test_an_audit_loses_nothing_to_a_model_that_fails_on_three_percent_of_calls(how):
    report = xstab.audit(failing(how, 0), TEXTS, xstab.ExactShapley(), **QUICK)
    assert not report.failed
    pd.testing.assert_frame_equal(
        report.to_frame(), xstab.audit(steady, TEXTS, xstab.ExactShapley(), **QUICK).to_frame()
    )


@kinds
@pytest.mark.filterwarnings("ignore:.*but took smaller ones")
def test_the_very_first_batch_survives_whatever_the_luck(how):
    texts = ["o" * length for length in range(64)]
    for seed in range(60):
        model = as_predictor(failing(how, seed))
        np.testing.assert_array_equal(model(texts)[:, 1], steady(texts))
        assert model.batch_size is None


def test_a_limit_on_the_batch_is_found_and_named():
    def limited(texts):
        if len(texts) > 10:
            raise ValueError("At most 10 texts a request.")
        return steady(texts)

    with pytest.warns(XstabWarning, match=r"ValueError on a batch of 15.*batch_size=7"):
        np.testing.assert_array_equal(as_predictor(limited)([*map(str, range(30))])[:, 1], steady(map(str, range(30))))


def test_a_model_that_is_down_is_given_up_on():
    calls = []

    def down(texts):
        calls.append(len(texts))
        raise ConnectionError("503")

    with pytest.raises(ConnectionError):
        as_predictor(xstab.ProbabilityPerturber(down, 0.1), batch_size=64)(map(str, range(1000)))
    assert calls == [size for size in (64, 32, 16, 8, 4, 2) for _ in range(3)] + [1] * 5
