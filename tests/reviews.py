"""A small sentiment model and texts for it. Worker processes import this too."""

from dataclasses import replace

import numpy as np
from pandas.testing import assert_frame_equal
from scipy.special import expit

import xstab

WEIGHTS = {"good": 1.5, "great": 2.0, "fun": 0.8, "warm": 0.5, "dull": -1.6, "bad": -2.1, "slow": -0.7, "long": -0.3}
TEXTS = [
    "a good and warm film with great fun in it",
    "the dull plot is slow and far too long",
    "great acting and good fun in a long film",
    "bad jokes make a slow and dull night out",
    "warm and fun though a bit long and good",
    "such a bad and dull and slow old film",
]


def sentiment(texts):
    scores = [sum(WEIGHTS.get(word, 0.01 * len(word)) for word in text.split()) for text in texts]
    return np.column_stack([expit(-np.array(scores)), expit(scores)])


class Counting:
    def __init__(self):
        self.seen = []

    def __call__(self, texts):
        self.seen += texts
        return sentiment(texts)


def drift(model, x, level, rng):
    """Input noise that moves the log-odds by a random amount for each word."""
    shifts = dict(zip(x.split(), level * rng.normal(size=len(x.split())), strict=True))

    def shifted(texts):
        p = model(texts)
        return expit(np.log(p[:, 1] / p[:, 0]) + [sum(shifts[word] for word in text.split()) for text in texts])

    return shifted, x


def quick_audit(model=sentiment, inputs=TEXTS, explainer=None, **options):
    defaults = {"input_noise": drift, "input_levels": [0, 0.1], "output_levels": [0, 0.01], "repeats": 2, "rng": 0}
    options = defaults | {"progress": False} | options
    if isinstance(options["input_levels"], list) and options["input_levels"]:
        options.setdefault("level", max(0, *options["input_levels"]) or None)
    return xstab.audit(model, inputs, explainer or xstab.Lime(60), **options)


def assert_same(a, b):
    assert_frame_equal(a.to_frame(by_input=True), b.to_frame(by_input=True), check_exact=True)
    assert_frame_equal(a.to_frame(), b.to_frame(), check_exact=True)
    assert_frame_equal(a.blame(["explainer", "level", "input"]), b.blame(["explainer", "level", "input"]))
    assert a.findings == b.findings
    assert [record.n_queries for record in a.records] == [record.n_queries for record in b.records]
    # A checkpoint spends a few queries on recognising the model.
    assert replace(a.settings, n_queries=0) == replace(b.settings, n_queries=0)
