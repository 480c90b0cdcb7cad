"""Many more draws of a smooth noise on a costly classifier, at a fifth of an explanation's queries each.

A confident model hardly moves where it is sure. So a preview asks the perturbed model about those of the explainer's
masks on which the clean one is least sure, and takes the clean answers for the rest. The draws that are also
explained in full show how much that leaves out.
"""

import math

import numpy as np

from xstab.audit.plan import INPUT_NOISE, MASKS, Plan
from xstab.explainers.design import scores_of
from xstab.explainers.protocol import OffersDesign
from xstab.game import Game

# On DistilBERT, a fifth of the masks carry about 70% of the squared change.
_SHARE_ASKED = 0.2


def preview(plan: Plan, game: Game, position: int, level: float) -> np.ndarray:
    """A part of the squared change, by (explainer, draw). It is NaN for an explainer without masks of its own."""
    squares = np.full((len(plan.explainers), plan.settings.preview_draws), np.nan)
    seeds = [plan.seed(position, INPUT_NOISE, draw) for draw in range(squares.shape[1])]
    noisy_games = [plan.input_source.perturbations(game, [level], seed)[0][0].game for seed in seeds]
    for e, explainer in enumerate(plan.explainers):
        if not isinstance(explainer, OffersDesign):
            continue
        design = explainer.design_for(game, plan.stream(position, MASKS))
        if design.rows is not None:
            continue
        clean = game(design.masks)
        before = scores_of(design, clean)
        asked = _least_sure(design.masks, clean)
        for draw, noisy in enumerate(noisy_games):
            values = clean.copy()
            values[asked] = noisy(design.masks[asked])
            squares[e, draw] = np.sum((scores_of(design, values) - before) ** 2)
    return squares


def _least_sure(masks: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The places of the masks to ask. Those that keep or remove few features weigh most in a score."""
    n_kept = masks.sum(axis=1)
    priority = probabilities * (1 - probabilities) / (1 + np.minimum(n_kept, masks.shape[1] - n_kept))
    return np.argsort(-priority, kind="stable")[: math.ceil(_SHARE_ASKED * len(masks))]
