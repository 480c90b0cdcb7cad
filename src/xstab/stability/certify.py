"""Sample until it is settled which features are the top k."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from xstab._checks import one_of, real_number, whole_number
from xstab._seeds import Rng, as_seed, stream
from xstab.display import html
from xstab.explainers import ExactShapley, Explanation, Lime
from xstab.explainers.choice import ExplainerLike
from xstab.explainers.design import Budgeted, Design, Estimate, largest_budget, solve
from xstab.explainers.explain import Case
from xstab.features.words import Splitter
from xstab.game import Game, mask_keys
from xstab.metrics.measures import RANKINGS

_DEFAULT_MASKS = 4000
# Gaps below this share of the largest score are a float32 model's rounding, not an order.
_TIE = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """Which features are in the top k, at the stated confidence for all claims together.

    Attributes
    ----------
    certain : tuple of int
        Positions of the features that are in the top k, highest score first.
    undecided : tuple of int
        Positions of those that may or may not be. Every other feature is out.
    explanation : Explanation
        The scores from all queries made.
    """

    certain: tuple[int, ...]
    undecided: tuple[int, ...]
    explanation: Explanation
    k: int
    confidence: float

    @property
    def converged(self) -> bool:
        """Whether nothing is undecided."""
        return not self.undecided

    @property
    def n_queries(self) -> int:
        """How many inputs the model really evaluated."""
        return self.explanation.n_queries

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        return (
            html.view(f'<div class="verdict">{html.paragraphs(self._lines())}</div>') + self.explanation._repr_html_()
        )

    def _lines(self) -> list[str]:
        def listed(positions: tuple[int, ...]) -> str:
            names = ", ".join(f"“{self.explanation.features[i]}” ({i})" for i in positions[:20])
            return (names or "none") + f" and {len(positions) - 20} more" * (len(positions) > 20)

        lines = [
            f"{len(self.certain)} of the top {self.k} are certain at {100 * self.confidence:g}% confidence, "
            f"after {self.n_queries:,} queries.",
            f"Certain: {listed(self.certain)}",
        ]
        if self.undecided:
            advice = (
                "Raise max_queries to separate them, unless they tie." if self.explanation.stderr.any() else "They tie."
            )
            lines.append(f"Undecided: {listed(self.undecided)}. {advice}")
        return lines


def certify(
    model: Any,
    x: Any,
    explainer: ExplainerLike | None = None,
    *,
    k: int = 5,
    confidence: float = 0.95,
    max_queries: int | None = None,
    by: str = "value",
    label: Any = None,
    background: Any = None,
    split: Splitter | None = None,
    mask: str | bool | None = None,
    rng: Rng = None,
) -> Certificate:
    """Sample in doubling rounds until membership of the top k is settled, or the budget ends.

    The claims are about the ranking that the explainer reaches with unlimited samples. Each round reuses
    the earlier rounds' queries, and all masks are enumerated once that is about as cheap as a round.

    Parameters
    ----------
    explainer : optional
        A native explainer. Its `n_samples`, if given, is the size of the first round.
    k : int
    confidence : float
        The chance that no claim, in any round, is false.
    max_queries : int, optional
        The most inputs that the model may evaluate. For a table, each mask costs one for each row of the
        background. The default pays for 4,000 masks, or 20 a feature if that is more.
    by : {"value", "magnitude"}
        Rank by signed or by absolute score.
    model, x, label, background, split, mask, rng
        As in `explain`.

    Examples
    --------
    >>> model = lambda texts: [0.5 + 0.3 * ("good" in text) + 0.1 * ("film" in text) for text in texts]
    >>> certify(model, "a good film", k=2).certain
    (1, 2)
    """
    seed, by = as_seed(rng), one_of("by", by, RANKINGS)
    case = Case(model, x, explainer, background, split, mask)
    explainer = case.explainer
    if not isinstance(explainer, Budgeted | ExactShapley):
        raise TypeError(
            f"certify needs an explainer's masks and errors, which {explainer.name} does not give. "
            "Use xstab's own SurrogateShapley, KernelShap, SampleShapley or Lime."
        )
    risk = 1 - real_number("confidence", confidence, 0, 1, strict=True)
    d = len(case.features.names)
    k = min(whole_number("k", k), d)
    budgets = _rounds(explainer, d, max_queries, max(case.features.rows_per_mask, 1))
    # The last round can tell most, so it gets half of the risk.
    risks = [risk / 2 / max(len(budgets) - 1, 1)] * (len(budgets) - 1) + [risk / min(len(budgets), 2)]
    known: dict[Any, float] = {}
    with case.playing(label) as game:
        for budget, own_risk in zip(budgets, risks, strict=True):
            design = _design(explainer, d, budget, seed, known)
            estimate = solve(design, _values(game, design.masks, known))
            inside, outside = _settled(estimate, k, by, own_risk)
            if (inside | outside).all():
                break
    explanation = case.explanation(estimate.values, estimate.stderr, design.condition_number())
    inside, outside = inside[case.given_order], outside[case.given_order]
    order = np.argsort(-(np.abs(explanation.values) if by == "magnitude" else explanation.values), kind="stable")
    certain, undecided = (tuple(order[chosen[order]].tolist()) for chosen in (inside, ~inside & ~outside))
    return Certificate(certain, undecided, explanation, k, confidence)


def _rounds(explainer: Any, d: int, max_queries: int | None, rows_per_mask: int) -> list[int]:
    """The distinct masks that each round may have reached. A budget of 2 ** d means enumeration."""
    if isinstance(explainer, ExactShapley):
        explainer.check(d)
    given = 2**d if isinstance(explainer, ExactShapley) else explainer.n_samples
    # Below four masks a feature, errors are estimated too poorly to test with.
    least = min(2**d, 4 * d + 8) if isinstance(explainer, Budgeted) else given
    if max_queries is None:
        most = max(_DEFAULT_MASKS, min(20 * d, largest_budget(d)), given or 0)
    else:
        most = (whole_number("max_queries", max_queries) - 1) // rows_per_mask  # One query checks for a random model.
        if most < least:
            raise ValueError(
                f"max_queries must be at least {least * rows_per_mask + 1:,} for this input; got {max_queries}."
            )
    most = min(most, 2**d, largest_budget(d))
    budgets, size = [], max(least, given or 8 * d + 64)
    while 1.5 * size < most:
        budgets.append(size)
        size *= 2
    return [*budgets, most]


def _design(explainer: Any, d: int, n_distinct: int, seed: int, known: dict[Any, float]) -> Design:
    """About the largest design that keeps the distinct masks of all rounds within `n_distinct`.

    Repeated masks are free, so samplers that repeat get more samples. No value is looked at to decide this.
    """
    if n_distinct == 2**d:
        return explainer.exhaustive(d) if isinstance(explainer, Lime) else ExactShapley().design(d, stream(seed))
    best: Design | None = None
    n_samples, attempt = n_distinct, 1
    while True:
        design = replace(explainer, n_samples=n_samples).design(d, stream(seed))
        spare = n_distinct - len(known.keys() | set(mask_keys(design.masks).tolist()))
        best = design if spare >= 0 else best
        if best is not None and (spare <= n_distinct / 50 or attempt >= 8):
            return best
        n_samples, attempt = min(n_samples + spare, largest_budget(d)), attempt + 1


def _values(game: Game, masks: np.ndarray, known: dict[Any, float]) -> np.ndarray:
    """The value of each mask, querying only those that no earlier round had."""
    keys = mask_keys(masks).tolist()
    if new := {key: i for i, key in enumerate(keys) if key not in known}:
        known.update(zip(new, game(masks[list(new.values())]).tolist(), strict=True))
    return np.array([known[key] for key in keys])


def _settled(estimate: Estimate, k: int, by: str, risk: float) -> tuple[np.ndarray, np.ndarray]:
    """Who is in the top k, by surely beating all but k - 1 others, and who is out, by surely losing to k.

    A false claim needs a wrong order between one of the true top k and one of the rest, so the risk is
    divided among k (d - k) one-sided tests.
    """
    values, d = estimate.values, len(estimate.values)
    covariance = estimate.factor @ estimate.factor.T
    variances = covariance.diagonal()[:, None] + covariance.diagonal()
    signs = (1, -1) if by == "magnitude" else (1,)
    reach = -special.stdtrit(min(estimate.dof, 1e9), risk / max(k * (d - k), 1) / len(signs))
    own = np.sign(values)[:, None] if by == "magnitude" else 1
    beats = np.ones((d, d), bool)
    for sign in signs:  # |a| > |b| when a, made positive, exceeds both b and -b.
        error = np.sqrt((variances - 2 * own * sign * covariance).clip(min=0))
        beats &= own * values[:, None] - sign * values > reach * error + _TIE * np.abs(values).max()
    return beats.sum(axis=1) >= d - k, beats.sum(axis=0) >= k
