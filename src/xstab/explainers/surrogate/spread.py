"""An order of complementary pairs of masks in which every prefix says much about Shapley values."""

import numpy as np

from xstab.explainers.kernel import draw_pairs

# Neither count may depend on the budget, or a larger budget would not extend a smaller one's masks.
N_CANDIDATES = 2000
N_CHOSEN = 500
# A mask's value and its complement's are assumed to have the correlation exp(-ROUGHNESS).
ROUGHNESS = 7.0


def spread_pairs(d: int, n_pairs: int, n_queried: int, rng: np.random.Generator) -> np.ndarray:
    """One mask of each of `n_pairs` pairs, ordered so that the first `n_queried` are the best to query.

    Every prefix has Kernel SHAP's mix of sizes. For one seed, larger counts extend the same prefix.
    """
    halves = draw_pairs(d, n_pairs, rng)[0]
    sizes = halves.sum(axis=1)
    rank_in_size = np.arange(len(sizes)) - np.searchsorted(sizes, sizes)
    halves = halves[np.argsort((rank_in_size + 0.5) / size_mass(sizes, d), kind="stable")]
    candidates = halves[:N_CANDIDATES]
    candidates[:] = candidates[_greedy_order(candidates, min(n_queried, N_CHOSEN, len(candidates)))]
    return halves


def size_mass(sizes: np.ndarray, d: int) -> np.ndarray:
    """The Shapley kernel's total weight on the pairs whose smaller mask has this size."""
    return np.where(2 * sizes == d, 1, 2) / (sizes * (d - sizes))


def _greedy_order(halves: np.ndarray, n_chosen: int) -> np.ndarray:
    """Give each of the first places to the pair of its size that most lowers the Shapley values' variance.

    The variance is that under a Gaussian process whose correlation falls by a fixed factor with each
    differing feature. Only the difference between a mask's value and its complement's bears on Shapley
    values, so the process is that of the differences, conditioned on one pair after another.
    """
    n, d = halves.shape
    sizes, signs = halves.sum(axis=1), np.where(halves, 1.0, -1.0)
    decay = np.exp(-ROUGHNESS / d)
    by_distance = decay ** np.arange(d + 1) - decay ** np.arange(d, -1, -1)
    with_shapley = _covariance_with_shapley(halves, decay)
    variance = np.full(n, by_distance[0] + 0.01)
    root = np.empty((n_chosen, n))
    order = np.arange(n)
    for place in range(n_chosen):
        rivals = place + np.flatnonzero(sizes[order[place:]] == sizes[order[place]])
        gain = np.square(with_shapley[order[rivals]]).sum(axis=1) / variance[order[rivals]]
        # Symmetry makes exact ties, which rounding must not decide.
        best = rivals[np.argmax(gain >= gain.max() * (1 - 1e-6))]
        order[[place, best]] = order[[best, place]]
        pick = order[place]
        prior = by_distance[((d - signs @ signs[pick]) / 2).astype(int)]
        deviation = np.sqrt(variance[pick])
        root[place] = (prior - root[:place, pick] @ root[:place]) / deviation
        with_shapley -= np.outer(root[place], with_shapley[pick] / deviation)
        variance -= root[place] ** 2
    return order


def _covariance_with_shapley(halves: np.ndarray, decay: float) -> np.ndarray:
    """For each mask x, the Shapley values of the game ``decay ** distance(x, ·)``, less their mean."""
    d = halves.shape[1]
    # Owen's formula: a marginal contribution, integrated over the chance t that each other feature is kept.
    nodes, weights = np.polynomial.legendre.leggauss(16)
    t = (nodes + 1) / 2
    if_kept, if_removed = t + (1 - t) * decay, t * decay + 1 - t
    sizes = halves.sum(axis=1, keepdims=True)
    product = if_kept**sizes * if_removed ** (d - sizes)
    gap = (1 - decay) * (product * (1 / if_kept + 1 / if_removed)) @ weights / 2
    return (halves - sizes / d) * gap[:, None]
