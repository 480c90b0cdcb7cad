"""Every setting of each of xstab's objects reaches its fingerprint, so that no checkpoint resumes under another."""

import inspect
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from xstab import explainers, features, noise
from xstab.audit.storage.identity import fingerprint

TABLE = pd.DataFrame({"pay": [1.5, 2.25, 4.0], "zone": ["a", "b", "a"]})
WIDE = np.zeros((60, 60), int)  # Too large for its repr to show every cell.
OTHER_WIDE = np.where(np.arange(3600).reshape(60, 60) == 1830, 1, WIDE)
BUDGETS = [{}, {"n_samples": 64}]
# The first is the plainest call, and each further one changes it.
CALLS = {
    explainers.BackgroundShapley: [*BUDGETS, {"max_samples": 64}],
    explainers.CaptumAdapter: [{}, {"method": "saliency"}, {"baselines": WIDE}, {"baselines": OTHER_WIDE}],
    explainers.ExactShapley: [{}],
    explainers.KernelShap: BUDGETS,
    explainers.Lime: [*BUDGETS, {"kernel_width": 25.001}, {"alpha": 2}],
    explainers.LimeAdapter: [*BUDGETS, {"kernel_width": 3}],
    explainers.LinearShap: [{}],
    explainers.SampleShapley: BUDGETS,
    explainers.ShapAdapter: [*BUDGETS, {"algorithm": "tree"}, {"algorithm": "tree", "model_output": "probability"}],
    explainers.SurrogateShapley: BUDGETS,
    explainers.TreeShap: [{}],
    features.Groups: [{"groups": {"g": ["a", "b"]}}, {"groups": {"g": ["a", "c"]}}, {"groups": {"h": ["a", "b"]}}],
    features.NonZeros: [{}, {"names": ["a", "b"]}],
    features.Pairs: [
        {},
        {"fixed": "text"},
        {"pieces": features.Sentences()},
        {"pieces": features.Sentences(language="de")},
    ],
    features.Sentences: [{}, {"language": "de"}],
    features.Superpixels: [
        {},
        {"n_segments": 9},
        {"fill": [0, 0, 1]},
        {"segments": WIDE},
        {"segments": OTHER_WIDE},
        {"channel_axis": 0},
    ],
    features.TimeWindows: [{}, {"by": "channel"}, {"names": ["a", "b"]}, {"channel_axis": 0}],
    noise.EmbeddingNoise: [{}, {"embedding": "words"}, {"relative": True}, {"draw": "independent"}, {"fixed": "text"}],
    noise.GaussianNoise: [
        {"reference": TABLE},
        {"reference": TABLE.assign(pay=50 * TABLE.pay)},
        {"reference": TABLE.assign(zone=["a", "b", "b"])},
        {"reference": TABLE, "categorical": ["pay"]},
    ],
    noise.PixelNoise: [{}],
    noise.Typos: [{}, {"fixed": "text"}],
}
PROTOCOLS = {explainers.Explainer, explainers.Native, features.Cutter, features.FeatureSpace, noise.Source}


def test_the_calls_cover_every_object_and_every_argument():
    public = {
        getattr(module, name)
        for module in (explainers, features, noise)
        for name in module.__all__
        if name[1].islower()
    }
    assert {kind for kind in public if hasattr(kind, "fingerprint")} - PROTOCOLS == set(CALLS)
    for kind, calls in CALLS.items():
        named = {
            name
            for name, one in inspect.signature(kind).parameters.items()
            if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)
        }
        assert named <= {name for call in calls for name in call}, kind


@pytest.mark.parametrize("kind", CALLS, ids=lambda kind: kind.__name__)
def test_equal_settings_give_one_fingerprint_and_others_another(kind):
    found = [fingerprint(kind(**call)) for call in CALLS[kind]]
    assert found == [fingerprint(kind(**call)) for call in CALLS[kind]]
    assert not any(one.opaque for one in found)
    assert all(a != b for a, b in combinations(found, 2))


def test_kinds_with_equal_settings_differ():
    assert len({fingerprint(kind(**calls[0])) for kind, calls in CALLS.items()}) == len(CALLS)


def test_a_function_inside_an_object_is_left_to_the_probes():
    assert fingerprint(features.Superpixels(segments=lambda image: WIDE)).opaque == ("<lambda>",)
