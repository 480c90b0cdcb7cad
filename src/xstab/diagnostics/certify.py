"""Sample until it is settled which features are the top k."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from xstab._utils.checks import one_of, real_number, whole_number
from xstab._utils.seeds import Rng, as_seed, stream
from xstab._utils.types import Input, Label, Model, TableLike
from xstab.display import html
from xstab.explainers import Explanation
from xstab.explainers.choice import ExplainerLike, as_explainer
from xstab.explainers.design import fewest_masks_for_errors, largest_budget, solve
from xstab.explainers.explain import Case
from xstab.explainers.ledger import Ledger, OverBudget
from xstab.explainers.protocol import Design, Estimate, Explainer, OffersDesign, Refinable
from xstab.features import Cutter, Features, Splitter
from xstab.game import mask_keys
from xstab.metrics.measures import RANKINGS

_MOST_LISTED = 20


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
    k : int
        The size of the top.
    confidence : float
        The chance that no claim is false.
    blind_spot : float
        A rule of the model that fires on a smaller share of all masks than this may have been missed, and the
        claims do not allow for it. It is 0 if every mask was asked.
    n_background : int
        The rows of the background for which the claims hold, or 0 if there is none.

    Examples
    --------
    >>> import xstab
    >>> model = lambda texts: [0.5 + 0.3 * ("good" in text) for text in texts]
    >>> xstab.certify(model, "a good film", k=1)
    1 of the top 1 are certain at 95% confidence, after 9 queries.
    Certain: “good” (1)
    """

    certain: tuple[int, ...]
    undecided: tuple[int, ...]
    explanation: Explanation
    k: int
    confidence: float
    blind_spot: float = 0.0
    n_background: int = 0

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
        verdict = html.view(f'<div class="verdict">{html.paragraphs(self._lines())}</div>')
        return verdict + self.explanation._repr_html_()

    def _lines(self) -> list[str]:
        lines = [
            f"{len(self.certain)} of the top {self.k} are certain at {100 * self.confidence:g}% confidence, "
            f"after {self.n_queries:,} queries.",
            f"Certain: {self._listed(self.certain)}",
        ]
        if self.undecided:
            is_sampled = self.explanation.stderr.any()
            advice = "Raise max_queries to separate them, unless they tie." if is_sampled else "They tie."
            lines.append(f"Undecided: {self._listed(self.undecided)}. {advice}")
        if self.blind_spot:
            lines.append(
                f"A rule of the model that fires on fewer than 1 mask in {round(1 / self.blind_spot):,} could have "
                "been missed."
            )
        if self.n_background:
            lines.append(self._on_background())
        return lines

    def _listed(self, positions: tuple[int, ...]) -> str:
        names = ", ".join(f"“{self.explanation.features[i]}” ({i})" for i in positions[:_MOST_LISTED])
        if len(positions) > _MOST_LISTED:
            return f"{names} and {len(positions) - _MOST_LISTED} more"
        return names or "none"

    def _on_background(self) -> str:
        rows = "one row" if self.n_background == 1 else f"{self.n_background:,} rows"
        scope = f"The claims hold for this background of {rows}."
        errors = self.explanation.background_stderr
        size = np.linalg.norm(self.explanation.values)
        if errors is None or np.isnan(errors).any() or not size:
            return scope
        return f"{scope} Its own sampling error is {np.linalg.norm(errors) / size:.0%} of the scores."


# Gaps below this share of the largest score are a float32 model's rounding, not an order.
_TIE = 1e-6
_N_RULES = 500  # Of each kind, which gives the chance of a hit to about 1%.
_MAX_RULE_FEATURES = 20
_MAX_MASKS = 2**16  # Leaving out later ones only overstates the blind spot.


class Claims(NamedTuple):
    """Which features are surely in the top k, and which surely out."""

    inside: np.ndarray
    outside: np.ndarray

    @property
    def are_complete(self) -> bool:
        return bool((self.inside | self.outside).all())


def claims_of(estimate: Estimate, k: int, by: str, risk: float) -> Claims:
    """A feature is in by surely beating all but k - 1 others, and out by surely losing to k.

    A false claim needs a wrong order between one of the true top k and one of the rest, so the risk is
    divided among k (d - k) one-sided tests.
    """
    values = estimate.values
    d = len(values)
    covariance = estimate.factor @ estimate.factor.T
    variances = covariance.diagonal()[:, None] + covariance.diagonal()
    signs = (1, -1) if by == "magnitude" else (1,)
    n_tests = max(k * (d - k), 1) * len(signs)
    reach = -special.stdtrit(min(estimate.dof, 1e9), risk / n_tests)
    own = np.sign(values)[:, None] if by == "magnitude" else 1
    beats = np.ones((d, d), bool)
    for sign in signs:  # |a| > |b| when a, made positive, exceeds both b and -b.
        error = np.sqrt((variances - 2 * own * sign * covariance).clip(min=0))
        beats &= own * values[:, None] - sign * values > reach * error + _TIE * np.abs(values).max()
    return Claims(inside=beats.sum(axis=1) >= d - k, outside=beats.sum(axis=0) >= k)


def blind_spot(masks: np.ndarray, chance: float, rng: np.random.Generator) -> float:
    """The rarest kind of rule that the masks hit with at least this chance, as the share of masks on which it fires.

    A rule on m features asks that each be kept or removed, so it fires on 1 mask in ``2 ** m``. Random rules are
    tried on the masks themselves, which suits any way of choosing them.
    """
    d = masks.shape[1]
    order = min(d, _MAX_RULE_FEATURES)
    removed = np.packbits(~masks[:_MAX_MASKS].T, axis=1)
    kept = np.packbits(masks[:_MAX_MASKS].T, axis=1)
    chosen = rng.random((_N_RULES, d)).argsort(axis=1)[:, :order]
    # Rules that keep all their features, that remove all, and that do so in turn.
    firing = np.full((3, _N_RULES, kept.shape[1]), 255, np.uint8)
    for m, features in enumerate(chosen.T):
        firing[0] &= kept[features]
        firing[1] &= removed[features]
        firing[2] &= removed[features] if m % 2 else kept[features]
        if firing.any(axis=2).mean(axis=1).min() < chance:
            return 0.5**m
    return 0.5**order


_DEFAULT_MASKS = 4000
_DEFAULT_ROWS = 100  # What each of those masks may cost, for an explainer that samples the background.
# A smaller round misses so many rules that it could not end the search.
_FIRST_MASKS = 256
_FIRST_MASKS_A_FEATURE = 10
_MIN_WALKS = 20  # With fewer, errors are estimated too poorly to test with.
_MIN_REPLICATES = 8
_MAX_ATTEMPTS = 8
_SPARE_SHARE = 0.02  # Of a round, that may stay unspent.


def default_cap(explainer: Explainer, features: Features) -> int:
    d = len(features.names)
    n_masks = max(_DEFAULT_MASKS, min(20 * d, largest_budget(d)))
    if not explainer.averages_background:
        return int(max(n_masks * min(features.rows_per_mask, _DEFAULT_ROWS), explainer.cost(features)))
    own = explainer.budget(d) if getattr(explainer, "n_samples", True) else 0
    return int(np.fmax(n_masks, own)) * max(features.rows_per_mask, 1)


def rounds_for(explainer: Explainer, ledger: Ledger, seed: int) -> Refining | Replicating:
    if isinstance(explainer, Refinable):
        return Refining(explainer, ledger, seed)
    assert isinstance(explainer, OffersDesign)
    return Replicating(explainer, ledger, seed)


class TooFewQueries(Exception):
    """Its argument is the least number of queries that would do."""


def _doubling(first: int, most: int) -> list[int]:
    sizes = []
    size = first
    while 1.5 * size < most:  # A last round that added little would waste its share of the risk.
        sizes.append(size)
        size *= 2
    return [*sizes, most]


class Refining:
    """Each round has a larger budget, and reuses the masks of the earlier ones."""

    def __init__(self, explainer: Refinable, ledger: Ledger, seed: int) -> None:
        self._explainer = explainer
        self._ledger = ledger
        self._seed = seed
        d = ledger.n_features
        n_rows = ledger.features.rows_per_mask
        averages_background = explainer.averages_background
        self._each = n_rows if averages_background else 1
        self._n_all = 2**d * n_rows // self._each
        least = min(self._n_all, fewest_masks_for_errors(d) if averages_background else _MIN_WALKS * 2 * d)
        most = int(min(ledger.max_queries // self._each, self._n_all, largest_budget(d)))
        if ledger.max_queries < least * self._each:
            raise TooFewQueries(least * self._each)
        first_masks = max(_FIRST_MASKS, _FIRST_MASKS_A_FEATURE * d)
        first = explainer.n_samples or first_masks * (1 if averages_background else min(n_rows, _DEFAULT_ROWS))
        self.sizes = _doubling(max(least, first), most)

    def design(self, size: int) -> Design:
        """About the largest design that keeps the distinct masks of all rounds within `size`.

        Repeated masks are free, so samplers that repeat get more samples.
        """
        d = self._ledger.n_features
        if size == self._n_all:
            return self._explainer.limit(self._ledger)
        best = None
        n_samples = size
        for attempt in range(size):
            try:
                design = self._explainer.refined(self._ledger, n_samples, stream(self._seed))
                spare = size - self._ledger.queries_with(design.masks, design.rows) // self._each
            except OverBudget:  # It chose masks by querying, and did not reuse the earlier ones.
                n_samples = int(0.75 * n_samples)
                continue
            best = design if spare >= 0 else best
            if best is not None and (spare <= max(_SPARE_SHARE * size, 2 * d) or attempt >= _MAX_ATTEMPTS):
                break
            n_samples = min(n_samples + spare, largest_budget(d))
        assert best is not None
        return best


class Replicating:
    """For an explainer whose budget is its own affair: each round averages more runs, with new seeds."""

    def __init__(self, explainer: OffersDesign, ledger: Ledger, seed: int) -> None:
        self._explainer = explainer
        self._ledger = ledger
        self._seed = seed
        try:
            self._runs = [explainer.design_for(ledger, stream(seed))]
        except OverBudget:
            raise TooFewQueries(int(ledger.max_queries) + 1) from None
        first = self._runs[0]
        cost = len(first.masks) * (ledger.features.rows_per_mask if first.rows is None else 1)
        if cost > ledger.max_queries:
            raise TooFewQueries(cost)
        most = int(ledger.max_queries // cost)
        self.sizes = [1] if most < _MIN_REPLICATES or self._repeats() else _doubling(_MIN_REPLICATES, most)

    def design(self, size: int) -> Design:
        for run in range(len(self._runs), size):
            self._runs.append(self._explainer.design_for(self._ledger, stream(self._seed, run)))
        return self._runs[0] if size == 1 else _Mean(self._runs[:size])

    def _repeats(self) -> bool:
        """Whether another seed asks the same, so that the spread of runs says nothing."""
        first = self._runs[0]
        self.design(2)
        second = self._runs[1]
        return np.array_equal(first.masks, second.masks) and np.array_equal(first.rows, second.rows)  # type: ignore[arg-type]


class _Mean(Design):
    """The mean of independent runs, with errors from their spread."""

    def __init__(self, runs: Sequence[Design]) -> None:
        self._runs = runs
        self.masks = np.concatenate([run.masks for run in runs])
        rows = [run.rows for run in runs if run.rows is not None]
        self.rows = np.concatenate(rows) if rows else None

    def solve(self, values: np.ndarray) -> Estimate:
        n = len(self._runs)
        parts = np.split(values, np.cumsum([len(run.masks) for run in self._runs])[:-1])
        scores = np.array([solve(run, part).values for run, part in zip(self._runs, parts, strict=True)])
        mean = scores.mean(axis=0)
        return Estimate(mean, (scores - mean).T / np.sqrt(n * (n - 1)), n - 1)


# Budget is left unspent only once a rule on six features would all but surely have shown itself.
_RAREST_RULE = 1 / 64
_CHANCE_TO_SEE_IT = 0.99


def certify(
    model: Model,
    x: Input,
    explainer: ExplainerLike | None = None,
    *,
    k: int = 5,
    confidence: float = 0.95,
    max_queries: int | None = None,
    by: str = "value",
    label: Label = None,
    background: TableLike | None = None,
    split: Splitter | None = None,
    mask: str | bool | None = None,
    rng: Rng = None,
    features: Cutter | None = None,
) -> Certificate:
    """Sample in doubling rounds until membership of the top k is settled and confirmed, or the budget ends.

    The claims are about the ranking that the explainer reaches with unlimited samples. Each round reuses
    the earlier rounds' queries, and all masks are enumerated once that is about as cheap as a round.

    Parameters
    ----------
    model, x : object
        As in `explain`.
    explainer : explainer, optional
        Any that offers a design, as xstab's own do. Its `n_samples`, if given, is the size of the first round.
    k : int
        The size of the top.
    confidence : float
        The chance that no claim, in any round, is false.
    max_queries : int, optional
        The most inputs that the model may evaluate. The default pays for 4,000 masks, or 20 a feature if that is
        more, against each background row; or against 100 rows, where the background is sampled.
    by : {"value", "magnitude"}
        Rank by signed or by absolute score.
    label, background, split, mask, rng, features : optional
        As in `explain`.

    Returns
    -------
    Certificate
        The features that are in, those that may be, and what the claims do not cover.

    Examples
    --------
    >>> model = lambda texts: [0.5 + 0.3 * ("good" in text) + 0.1 * ("film" in text) for text in texts]
    >>> certify(model, "a good film", k=2).certain
    (1, 2)
    """
    seed = as_seed(rng)
    one_of("by", by, RANKINGS)
    risk = 1 - real_number("confidence", confidence, 0, 1, strict=True)
    whole_number("k", k)
    if explainer is not None:
        _require_design(explainer)
    case = Case(model, x, explainer, background, split, mask, features, max_queries, may_exceed=True)
    k = min(k, len(case.features.names))
    with case.playing(label) as game:
        game.require_background()
        cap = default_cap(case.explainer, case.features) if max_queries is None else case.queries_left
        ledger = Ledger.of(game, cap / case.features.rows_per_mask, cap)
        try:
            rounds = rounds_for(case.explainer, ledger, seed)
        except TooFewQueries as error:
            least = error.args[0] + (max_queries or cap) - cap
            raise ValueError(f"max_queries must be at least {least:,.0f} for this input; got {max_queries}.") from None
        design, estimate, claims = _search(rounds, ledger, k, by, risk, seed)

    explanation = case.explanation(ledger, estimate, design)
    inside, outside = (chosen[case.features.given_order] for chosen in claims)
    order = np.argsort(-(np.abs(explanation.values) if by == "magnitude" else explanation.values), kind="stable")
    return Certificate(
        certain=tuple(order[inside[order]].tolist()),
        undecided=tuple(order[~inside[order] & ~outside[order]].tolist()),
        explanation=explanation,
        k=k,
        confidence=confidence,
        blind_spot=_blind_spot(design, min(confidence, _CHANCE_TO_SEE_IT), seed),
        n_background=0 if case.features.background is None else case.features.rows_per_mask,
    )


def _require_design(explainer: ExplainerLike) -> None:
    chosen = as_explainer(explainer)
    if not isinstance(chosen, OffersDesign):
        raise TypeError(
            f"certify needs an explainer's masks and errors, which {chosen.name} does not give. Use xstab's own "
            "SurrogateShapley, KernelShap, SampleShapley or Lime, or give yours a method design_for(game, rng)."
        )


def _search(
    rounds: Refining | Replicating, ledger: Ledger, k: int, by: str, risk: float, seed: int
) -> tuple[Design, Estimate, Claims]:
    """Stop early only when a round, half of whose masks are fresh, comes to the same top k as the one before."""
    n_early = len(rounds.sizes) - 1
    # The last round can tell most, so it gets half of the risk.
    risks = [*[risk / 2 / max(n_early, 1)] * n_early, risk / 2 if n_early else risk]
    earlier = None
    for size, own_risk in zip(rounds.sizes, risks, strict=True):
        design = rounds.design(size)
        estimate = solve(design, ledger(design.masks, design.rows))
        claims = claims_of(estimate, k, by, own_risk)
        is_confirmed = claims.are_complete and earlier is not None and np.array_equal(claims, earlier)
        if is_confirmed and _blind_spot(design, _CHANCE_TO_SEE_IT, seed) <= _RAREST_RULE:
            break
        earlier = claims
    return design, estimate, claims


def _blind_spot(design: Design, chance: float, seed: int) -> float:
    n_masks, d = design.masks.shape
    if design.rows is None and n_masks >= 2**d and len(np.unique(mask_keys(design.masks))) == 2**d:
        return 0.0
    return blind_spot(design.masks, chance, stream(seed, 0, 0))
