"""Small models whose explanations are known, and Shapley values by their definition."""

import warnings
from itertools import permutations

import numpy as np
import pandas as pd
from scipy import special

import xstab

TEXT = "a not very good film but fun"
WORDS = TEXT.split()
EFFECTS = np.array([0.1, -0.9, 0.5, 1.2, -0.3, -0.6, 0.8])
BACKGROUND = pd.DataFrame({"age": [20, 35, 61], "city": ["Oslo", "Lima", "Lima"], "pay": [1.0, 2.5, 0.5], "pets": 0})
ROW = pd.DataFrame({"age": [50], "city": ["Oslo"], "pay": [3.0], "pets": [2]})


def text_game(masks):
    """Rounding is the same for any number of masks, as a matrix product's need not be."""
    return special.expit((masks * EFFECTS).sum(axis=1) + 1.5 * masks[:, 1] * masks[:, 3] * (1 - 2 * masks[:, 2]) + 1)


def masks_of(texts):
    return np.array([[word in text.split() for word in WORDS] for text in texts])


def text_model(texts):
    p = text_game(masks_of(texts))
    return np.c_[1 - p, p]


def table_model(rows):
    north = (rows["city"] == "Oslo").to_numpy(float)
    age, pay, pets = (rows[name].to_numpy(float) for name in ("age", "pay", "pets"))
    return special.expit(0.03 * age + north * pay * (1 - pets / 3) + 0.4 * pets - 2)


def table_game(masks):
    mixed = (BACKGROUND.assign(**ROW.loc[0, mask].to_dict()) for mask in masks)
    return np.array([table_model(rows).mean() for rows in mixed])


def mean_contributions(game, d, orders=None):
    """Each feature's marginal contribution, averaged over all orders or over the given ones."""
    values = game(np.array([[bool(i >> j & 1) for j in range(d)] for i in range(2**d)]))
    totals, orders = np.zeros(d), list(permutations(range(d)) if orders is None else orders)
    for order in orders:
        kept = 0
        for j in order:
            totals[j] += values[kept | 1 << j] - values[kept]
            kept |= 1 << j
    return totals / len(orders)


def small_audit(model, inputs, explainer, **options):
    with warnings.catch_warnings():
        # Its advice on the levels is beside the point where only the explanations are looked at.
        warnings.simplefilter("ignore", xstab.XstabWarning)
        return xstab.audit(
            model, inputs, explainer, input_levels=[0.1], output_levels=[0.01], repeats=2, rng=0, **options
        )


class Counted:
    """A model that keeps what it was asked."""

    def __init__(self, model):
        self.model, self.inputs = model, []

    def __call__(self, batch):
        self.inputs += batch if isinstance(batch, list) else list(batch.itertuples(index=False))
        return self.model(batch)
