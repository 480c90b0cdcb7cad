"""Shapley values from their definition, with nothing of xstab's."""

from itertools import product
from math import comb

import numpy as np


def shapley(value, n_features):
    """`value` maps a Boolean mask of the kept features to a number."""
    values = {mask: value(np.array(mask)) for mask in product([False, True], repeat=n_features)}
    scores = np.zeros(n_features)
    for mask, without in values.items():
        for j in np.flatnonzero(~np.array(mask)):
            gain = values[(*mask[:j], True, *mask[j + 1 :])] - without
            scores[j] += gain / (n_features * comb(n_features - 1, sum(mask)))
    return scores


def shapley_of_row(output, row, background):
    """`output` is asked for one frame at a time, each a copy of the one-row frame `row` with some cells replaced."""

    def value(mask):
        mixed = (row.assign(**other[~mask].to_dict()) for _, other in background.iterrows())
        return np.mean([np.asarray(output(frame))[0] for frame in mixed])

    return shapley(value, row.shape[1])
