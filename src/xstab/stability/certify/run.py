"""Run the rounds, and decide when to stop."""

import numpy as np

from xstab._checks import one_of, real_number, whole_number
from xstab._seeds import Rng, as_seed, stream
from xstab._types import Input, Label, Model, TableLike
from xstab.explainers.case import Case
from xstab.explainers.choice import ExplainerLike, as_explainer
from xstab.explainers.design import solve
from xstab.explainers.ledger import Ledger
from xstab.explainers.protocol import Design, Estimate, OffersDesign
from xstab.features import Cutter, Splitter
from xstab.game import mask_keys
from xstab.metrics.measures import RANKINGS
from xstab.stability.certify.certificate import Certificate
from xstab.stability.certify.claims import Claims, blind_spot, claims_of
from xstab.stability.certify.rounds import Refining, Replicating, TooFewQueries, default_cap, rounds_for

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
