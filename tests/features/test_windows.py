"""Windows of a time series, against Shapley values by their definition."""

import numpy as np
import pandas as pd
import pytest
from by_definition import shapley

import xstab
from xstab.features import TimeWindows, feature_space

WINDOWS = np.random.default_rng(0).normal(size=(12, 4, 3)).astype(np.float32)
STEP_AT, CHANNEL_AT = np.indices((4, 3))


def forecast(windows):
    assert (windows.shape[1:], windows.dtype) == ((4, 3), np.float32)
    return 20 + windows[:, -1, 0] * windows[:, 0, 1] + windows[:, :, 2].max(axis=1)


def truth(owners):
    return shapley(lambda mask: forecast(np.where(mask[owners], WINDOWS[0], WINDOWS[1:])).mean(), owners.max() + 1)


@pytest.mark.parametrize(("features", "owners"), [(None, CHANNEL_AT), (TimeWindows("step"), STEP_AT)])
def test_channels_or_steps_are_the_features(features, owners):
    found = xstab.explain(forecast, WINDOWS[0], xstab.ExactShapley(), background=WINDOWS[1:], features=features)
    np.testing.assert_allclose(found.values, truth(owners), atol=1e-5)


def test_channels_may_come_first_and_have_names():
    turned = WINDOWS.swapaxes(1, 2)
    features = TimeWindows(names=["heat", "load", "wind"], channel_axis=0)
    found = xstab.explain(
        lambda batch: forecast(batch.swapaxes(1, 2)), turned[0], background=list(turned[1:]), features=features
    )
    assert found.features == ("heat", "load", "wind")
    np.testing.assert_allclose(found.values, truth(CHANNEL_AT), atol=1e-5)


def test_the_names_of_a_frame_one_channel_and_cells():
    space = feature_space(background=WINDOWS)
    assert space.of(pd.DataFrame(WINDOWS[0], columns=[*"xyz"])).names == ("x", "y", "z")
    assert feature_space(background=WINDOWS[..., :1]).of(WINDOWS[0, :, :1]).names[-1] == "step 3"
    assert (
        feature_space(background=WINDOWS, features=TimeWindows("cell")).of(WINDOWS[0]).names[4] == "channel 1 at step 1"
    )


def test_an_audit_takes_a_stack_of_windows_for_what_it_is():
    report = xstab.audit(forecast, WINDOWS[:3], background=WINDOWS, rng=0)
    assert 0 < report.sources().set_index("source").change["input"] < 0.1
    assert "channel's spread" in report.to_html().replace("&#39;", "'")


def test_without_a_background_the_advice_names_one():
    with pytest.raises(ValueError, match=r"\(windows, steps, channels\)"):
        xstab.explain(forecast, WINDOWS[0])
