"""Sample until it is settled which features are the top k."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from xstab._utils.checks import one_of, real_number, whole_number
from xstab._utils.seeds import Rng, as_seed, stream
from xstab._utils.types import Input, Label, Model, TableLike
from xstab.display import html
from xstab.explainers.background import MAX_SCANNED_ROWS, QUERIES_A_SCANNED_ROW, EveryMaskDesign
from xstab.explainers.cached_game import CachedGame, OverBudget
from xstab.explainers.choice import ExplainerLike, as_explainer
from xstab.explainers.design import fewest_masks_for_errors, largest_budget, solve
from xstab.explainers.explain import Case, run, with_unread
from xstab.explainers.explanation import Explanation
from xstab.explainers.protocol import Design, Estimate, Explainer, OffersDesign, Refinable
from xstab.explainers.whole_tables import ExplainsTables
from xstab.features import Cutter, Features, Splitter
from xstab.game import MAX_AVERAGED_ROWS, Game, mask_keys, queries_per_mask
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
    advice : str
        What would settle the undecided features, or why nothing can.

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
    advice: str = ""

    @property
    def converged(self) -> bool:
        """Whether nothing is undecided."""
        return not self.undecided

    @property
    def n_queries(self) -> int:
        """How many inputs the model really evaluated."""
        return self.explanation.n_queries

    def __repr__(self) -> str:
        return "\n".join([*self._lines(), *self.explanation.notes])

    def _repr_html_(self) -> str:
        headline, *details = self._lines()
        summary = html.view(html.paragraphs([headline], "verdict"), html.paragraphs(details))
        return summary + self.explanation._repr_html_()

    def _lines(self) -> list[str]:
        lines = [
            f"{len(self.certain)} of the top {self.k} are certain at {100 * self.confidence:g}% confidence, "
            f"after {self.n_queries:,} {'query' if self.n_queries == 1 else 'queries'}.",
            f"Certain: {self._listed(self.certain)}",
        ]
        if self.undecided:
            lines.append(f"Undecided: {self._listed(self.undecided)}. {self.advice}")
        if self.explanation.scale:
            lines.append(f"The ranking is by the scores of {self.explanation.explainer}, in {self.explanation.scale}.")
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
        return f"{scope} Its sampling error is {np.linalg.norm(errors) / size:.0%} of the scores."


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
        return not self.undecided.any()

    @property
    def undecided(self) -> np.ndarray:
        return ~(self.inside | self.outside)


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
    positive = np.sign(values)[:, None] if by == "magnitude" else 1
    beats = np.ones((d, d), bool)
    for sign in signs:  # |a| > |b| when a, made positive, exceeds both b and -b.
        error = np.sqrt((variances - 2 * positive * sign * covariance).clip(min=0))
        beats &= positive * values[:, None] - sign * values > reach * error + _TIE * np.abs(values).max()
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
# For an explainer that samples the background: what each of those masks may cost, and the least for a feature.
_DEFAULT_ROWS = 100
_DEFAULT_QUERIES_A_FEATURE = 400
# A smaller round misses so many rules that it could not end the search.
_FIRST_MASKS = 256
_FIRST_MASKS_A_FEATURE = 10
_LEAST_QUERIES_A_FEATURE = 40  # With fewer, the errors of a sampled background are known too poorly to test with.
_MIN_REPLICATES = 8
_MAX_ATTEMPTS = 8
_SPARE_SHARE = 0.02  # Of a round, that may stay unspent.


def _default_cap(explainer: Explainer, features: Features) -> int:
    d = len(features.names)
    n_masks = max(_DEFAULT_MASKS, min(20 * d, largest_budget(d)))
    named = explainer.budget(d) if getattr(explainer, "n_samples", True) else 0
    if explainer.averages_background:
        return int(np.fmax(n_masks, named)) * queries_per_mask(features)
    return int(np.nanmax([n_masks * min(features.rows_per_mask, _DEFAULT_ROWS), _DEFAULT_QUERIES_A_FEATURE * d, named]))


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

    def __init__(self, explainer: Refinable, game: CachedGame, seed: int) -> None:
        self._explainer = explainer
        self._game = game
        self._seed = seed
        d = game.n_features
        n_rows = game.features.rows_per_mask
        first = max(_FIRST_MASKS, _FIRST_MASKS_A_FEATURE * d)
        if explainer.averages_background:
            self.unit = queries_per_mask(game.features)
            self._n_all = 2**d
            least = min(self._n_all, fewest_masks_for_errors(d))
            first = explainer.n_samples or first
        else:
            self.unit = 1
            self._n_all = 2**d * n_rows
            least = min(self._n_all, _LEAST_QUERIES_A_FEATURE * d, explainer.maximum(d))
            first = explainer.n_samples or first * min(n_rows, _DEFAULT_ROWS)
            if n_rows <= MAX_SCANNED_ROWS:
                first = max(first, QUERIES_A_SCANNED_ROW * n_rows)  # So that every round knows the same rare rows.
        if game.max_queries < least * self.unit:
            raise TooFewQueries(least * self.unit)
        #: The largest size that any cap could buy. A size costs `unit` queries.
        self.largest: float = min(self._n_all, explainer.maximum(d))
        self.ends_exact = self.largest == self._n_all
        self.sizes = _doubling(max(least, first), int(min(game.max_queries // self.unit, self.largest)))

    def design(self, size: int) -> Design:
        """About the largest design that keeps the distinct masks of all rounds within `size`.

        Repeated masks are free, so samplers that repeat get more samples.
        """
        d = self._game.n_features
        if size == self._n_all:
            return self._explainer.limit(self._game)
        best = None
        n_samples = size
        for attempt in range(size):
            try:
                design = self._explainer.refined(self._game, n_samples, stream(self._seed))
            except OverBudget:  # It chose masks by querying, and did not reuse the earlier ones.
                n_samples = int(0.75 * n_samples)
                continue
            if design.clean_values is not None:
                return design  # Its queries are spent already.
            spare = size - self._game.queries_with(design.masks, design.rows) // self.unit
            best = design if spare >= 0 else best
            if best is not None and (spare <= max(_SPARE_SHARE * size, 2 * d) or attempt >= _MAX_ATTEMPTS):
                break
            n_samples = min(n_samples + spare, self._explainer.maximum(d))
        assert best is not None
        return best


class Replicating:
    """For an explainer whose budget xstab cannot change: each round averages more runs, with new seeds."""

    ends_exact = False

    def __init__(self, explainer: OffersDesign, game: CachedGame, seed: int) -> None:
        self._explainer = explainer
        self._game = game
        self._seed = seed
        try:
            self._runs = [explainer.design_for(game, stream(seed))]
        except OverBudget:
            raise TooFewQueries(int(game.max_queries) + 1) from None
        first = self._runs[0]
        self.unit = len(first.masks) * (queries_per_mask(game.features) if first.rows is None else 1)
        if self.unit > game.max_queries:
            raise TooFewQueries(self.unit)
        most = int(game.max_queries // self.unit)
        repeats = most > 1 and self._repeats()
        self.largest = 1 if repeats else np.inf
        self.sizes = [1] if most < _MIN_REPLICATES or repeats else _doubling(_MIN_REPLICATES, most)

    def design(self, size: int) -> Design:
        for number in range(len(self._runs), size):
            self._runs.append(self._explainer.design_for(self._game, stream(self._seed, number)))
        return self._runs[0] if size == 1 else _Mean(self._runs[:size])

    def _repeats(self) -> bool:
        """Whether another seed asks the same, so that the spread of runs says nothing."""
        self.design(2)
        first, second = self._runs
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
        `TreeShap`, or any that offers a design, as xstab's samplers do. Its `n_samples`, if given, is the size of the
        first round.
    k : int
        The size of the top.
    confidence : float
        The chance that no claim, in any round, is false.
    max_queries : int, optional
        The most inputs that the model may evaluate. The default pays for 4,000 masks, or 20 a feature if that is
        more, against each background row. Where the background is sampled it pays for 100 rows, and at least 400
        queries a feature.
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
        _require_errors(explainer)
    case = Case(model, x, explainer, background, split, mask, features, max_queries, may_exceed=True)
    k = min(k, len(case.features.names))
    with case.playing(label) as game:
        game.require_background()
        outcome = _outcome(case, game, _Question(k, by, risk), seed)
    explanation = case.explanation(game, outcome.estimate, outcome.design)
    inside = outcome.claims.inside[game.features.given_order]
    undecided = outcome.claims.undecided[game.features.given_order]
    if game.features.from_memory:  # Some passage ranks first even then, but it is no source of the answer.
        inside = undecided = np.zeros_like(inside)
    order = np.argsort(-(np.abs(explanation.values) if by == "magnitude" else explanation.values), kind="stable")
    positions = order if game.features.whole is None else game.features.whole[1][order]
    chance = min(confidence, _CHANCE_TO_SEE_IT)
    return Certificate(
        certain=tuple(positions[inside[order]].tolist()),
        undecided=tuple(positions[undecided[order]].tolist()),
        explanation=with_unread(explanation, game.features),
        k=k,
        confidence=confidence,
        blind_spot=0.0 if outcome.design is None else _blind_spot(outcome.design, chance, seed),
        n_background=0 if case.features.background is None else case.features.rows_per_mask,
        advice="" if outcome.claims.are_complete else outcome.advice,
    )


def _require_errors(explainer: ExplainerLike) -> None:
    chosen = as_explainer(explainer)
    if not isinstance(chosen, OffersDesign | ExplainsTables):
        raise TypeError(
            f"certify needs an explainer's masks and errors, which {chosen.name} does not give. Leave the explainer "
            "out, or use SurrogateShapley, KernelShap, SampleShapley, Lime or a subclass of xstab.explainers.Native."
        )


class _Question(NamedTuple):
    k: int
    by: str
    risk: float


class _Outcome(NamedTuple):
    design: Design | None
    estimate: Estimate
    claims: Claims
    advice: str


def _outcome(case: Case, game: Game, question: _Question, seed: int) -> _Outcome:
    explainer = case.explainer
    if not isinstance(explainer, OffersDesign):
        estimate, _ = run(game, explainer, stream(seed))
        return _Outcome(None, estimate, claims_of(estimate, *question), _THEY_TIE)
    has_cap = np.isfinite(case.max_queries)
    cap = case.queries_left if has_cap else _default_cap(explainer, case.features)
    checks = case.max_queries - cap if has_cap else case.n_queries
    cached = CachedGame.of(game, cap / queries_per_mask(case.features), cap)
    try:
        rounds = (Refining if isinstance(explainer, Refinable) else Replicating)(explainer, cached, seed)
    except TooFewQueries as error:
        given = f"got {case.max_queries}" if has_cap else f"its default is {cap:,}"
        raise ValueError(f"max_queries must be at least {error.args[0] + checks:,.0f} here; {given}.") from None
    design, claims = _search(rounds, cached, question, seed)
    estimate = cached.estimate(design)
    if claims.are_complete:
        return _Outcome(design, estimate, claims, "")
    return _Outcome(design, estimate, claims, _advice(rounds, cached, design, estimate, question, checks))


def _search(rounds: Refining | Replicating, game: CachedGame, question: _Question, seed: int) -> tuple[Design, Claims]:
    """Stop early only when a round, half of whose masks are fresh, comes to the same top k as the one before."""
    k, by, risk = question
    n_early = len(rounds.sizes) - 1
    # The last round can tell most, so it gets half of the risk.
    risks = [*[risk / 2 / max(n_early, 1)] * n_early, risk / 2 if n_early else risk]
    earlier = None
    for size, risk_of_round in zip(rounds.sizes, risks, strict=True):
        design = rounds.design(size)
        claims = claims_of(game.estimate(design, with_spread=False), k, by, risk_of_round)
        is_confirmed = claims.are_complete and earlier is not None and np.array_equal(claims, earlier)
        if is_confirmed and _blind_spot(design, _CHANCE_TO_SEE_IT, seed) <= _RAREST_RULE:
            break
        earlier = claims
    return design, claims


_THEY_TIE = "They tie."
# The gaps are estimates, so the advice pays for a half of each.
_ADVICE_MARGIN = 4
_MOST_DOUBLINGS = 12


def _advice(
    rounds: Refining | Replicating,
    game: CachedGame,
    design: Design,
    estimate: Estimate,
    question: _Question,
    checks: float,
) -> str:
    """A budget is named only if it can be spent, and if the errors would then be small enough."""
    if not estimate.stderr.any():
        return _THEY_TIE
    k, by, risk = question
    size = rounds.sizes[-1]
    if design.rows is None and game.features.rows_per_mask > MAX_AVERAGED_ROWS:
        return (
            f"This explainer averages over a sample of {MAX_AVERAGED_ROWS:,} background rows, whose error no budget "
            "lowers. Leave the explainer out, and all rows count."
        )
    if game.predictor.is_random and (rounds.ends_exact or np.isnan(estimate.stderr).any()):
        return "The model is random, so more masks may not settle them. Turn off its sampling, or fix its seed."
    if np.isnan(estimate.stderr).any():
        if size == rounds.largest:
            return "This explainer gives no errors, and asks the same with every seed. Leave the explainer out."
        return f"Errors take several runs. Pass max_queries={_MIN_REPLICATES * rounds.unit + checks:_.0f} or more."

    def settles(growth: float) -> bool:
        return claims_of(estimate._replace(factor=estimate.factor / np.sqrt(growth)), k, by, risk / 2).are_complete

    growths = (2.0**n for n in range(_MOST_DOUBLINGS) if size * 2**n <= rounds.largest)
    needed = size * next(filter(settles, growths), np.inf)
    wanted = min(_ADVICE_MARGIN * needed, rounds.largest)
    if rounds.ends_exact and wanted == rounds.largest:
        budget = _rounded_up(wanted * rounds.unit + checks)
        return f"With max_queries={budget:_} the scores are exact, and only a tie would remain."
    if size < rounds.largest and needed < np.inf:
        return f"With max_queries={_rounded_up(wanted * rounds.unit + checks):_} they should separate, unless they tie."
    return "They lie too close for any budget that xstab can spend. Treat them as tied: show all of them or none."


def _rounded_up(budget: float) -> int:
    """To two significant digits."""
    step = 10 ** max(int(math.log10(budget)) - 1, 0)
    return math.ceil(budget / step) * step


def _blind_spot(design: Design, chance: float, seed: int) -> float:
    n_masks, d = design.masks.shape
    is_whole = design.rows is None and n_masks >= 2**d and len(np.unique(mask_keys(design.masks))) == 2**d
    if is_whole or isinstance(design, EveryMaskDesign):
        return 0.0
    return blind_spot(design.masks, chance, stream(seed, 0, 0))
