"""shap's explainers of any function. They see the mask as their input, and the explained output as their own."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import NamedTuple, TypeAlias

import numpy as np

from xstab.explainers.design import root_condition

Value: TypeAlias = Callable[[np.ndarray], np.ndarray]
Options: TypeAlias = Mapping[str, object]


class Algorithm(NamedTuple):
    #: ``(shap, value, n_features, budget, options) -> scores``
    run: Callable[[ModuleType, Value, int, int, Options], np.ndarray]
    #: The least budget for a number of features.
    minimum: Callable[[int], int]
    #: Each option's valid values, or None for any.
    options: Mapping[str, tuple[object, ...] | None]


def kernel(shap: ModuleType, value: Value, d: int, budget: int, options: Options) -> np.ndarray:
    explainer = shap.KernelExplainer(value, np.zeros((1, d)), link=options.get("link", "identity"))
    # The whole input and the empty one come on top of shap's samples.
    scores = explainer.shap_values(
        np.ones((1, d)), nsamples=budget - 2, silent=True, l1_reg=options.get("l1_reg", False)
    )
    # shap solves a singular system without a word. The scores' sum is one more equation.
    if d > 1 and np.isinf(root_condition(explainer.maskMatrix.T @ explainer.maskMatrix + 1)):
        raise ValueError(f"The {budget} masks that shap drew cannot tell all features apart. Raise n_samples.")
    return scores


def sampling(shap: ModuleType, value: Value, d: int, budget: int, options: Options) -> np.ndarray:
    explainer = shap.SamplingExplainer(value, np.zeros((1, d)))
    # Each of its samples is two masks.
    return explainer.shap_values(np.ones((1, d)), nsamples=(budget - 2) // 2, silent=True, **options)


def permutation(shap: ModuleType, value: Value, d: int, budget: int, options: Options) -> np.ndarray:
    # Without a seed, this explainer reseeds the global generator from the operating system.
    explainer = shap.PermutationExplainer(value, np.zeros((1, d)), seed=np.random.randint(2**31))
    return explainer(np.ones((1, d)), max_evals=budget, silent=True).values


def partition(shap: ModuleType, value: Value, d: int, budget: int, options: Options) -> np.ndarray:
    masker = shap.maskers.Partition(np.zeros((1, d)), clustering=_neighbour_tree(d))
    # It evaluates masks in pairs, and would overrun an odd budget.
    even_budget = budget - budget % 2
    return shap.PartitionExplainer(value, masker)(np.ones((1, d)), max_evals=even_budget, silent=True, **options).values


ALGORITHMS = {
    # Masks come in complementary pairs, so fewer than 4 a feature often leave the system singular.
    "kernel": Algorithm(kernel, lambda d: min(4 * d, 2**d), {"l1_reg": None, "link": ("identity", "logit")}),
    "sampling": Algorithm(sampling, lambda d: 4 * d + 2, {"min_samples_per_feature": None}),
    "permutation": Algorithm(permutation, lambda d: 2 * d + 1, {}),
    "partition": Algorithm(partition, lambda d: 2 * d, {"fixed_context": (None, 0, 1)}),
}


def _neighbour_tree(n_features: int) -> np.ndarray:
    """A scipy linkage matrix that halves the features, then each half, and so on."""
    merges: list[tuple[int, int, int, int]] = []

    def node(start: int, end: int) -> int:
        if end - start == 1:
            return start
        middle = (start + end) // 2
        merges.append((node(start, middle), node(middle, end), end - start, end - start))
        return n_features + len(merges) - 1

    node(0, n_features)
    return np.array(merges, float)
