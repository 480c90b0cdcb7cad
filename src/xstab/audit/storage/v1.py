"""Reads version 1 of the format, which xstab 0.1 wrote. It stores arms and measures by position.

The orders below describe files that exist. They never change, whatever the rest of the package does.
"""

import numpy as np

from xstab.audit.records import INPUT, OUTPUT, RESEED, SHARED_OUTPUT, Arm, Outcome, Record, Runs, Settings
from xstab.audit.storage.plain import Json

_MEASURES = (
    "kendall_tau",
    "top_k_overlap",
    "chance_overlap",
    "spearman",
    "sign_agreement",
    "rank_agreement",
    "signed_rank_agreement",
    "pairwise_agreement",
    "cosine",
    "relative_l2",
)


def read_settings(fields: Json) -> Settings:
    with_tuples: Json = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
    return Settings(**with_tuples, level=None, xstab_version="0.1.0")


def read_record(fields: Json, settings: Settings) -> Record:
    return Record(
        position=fields["position"],
        features=tuple(fields["features"]),
        text=fields["text"],
        spans=None if fields["spans"] is None else np.array(fields["spans"], int),
        label=fields["label"],
        label_name=fields["label_name"],
        constant=fields["constant"],
        clean=np.array(fields["clean"], float),
        outcomes=_outcomes(fields, settings),
        budgets=np.array(fields["budgets"], float),
        condition_numbers=np.array(fields["condition_numbers"], float),
        n_queries=fields["n_queries"],
        warnings=tuple(fields["warnings"]),
        arms=_arms(settings),
    )


def _arms(settings: Settings) -> tuple[Arm, ...]:
    return (
        Arm(RESEED),
        *(Arm(INPUT, level) for level in settings.input_levels),
        *(Arm(OUTPUT, level) for level in settings.output_levels),
        *(Arm(SHARED_OUTPUT, level) for level in settings.output_levels),
    )


def _outcomes(fields: Json, settings: Settings) -> dict[Arm, Outcome]:
    measures = np.array(fields["measures"], float)  # (explainer, arm, measure)
    noisy = np.array(fields["noisy"], float)  # (explainer, input level, seed, feature)
    flip_rates = np.array(fields["flip_rates"], float).tolist()
    accuracies = np.array(fields["accuracies"], float).tolist()
    runs = {Arm(INPUT, level): _runs(noisy[:, i]) for i, level in enumerate(settings.input_levels) if level}
    return {
        arm: Outcome(dict(zip(_MEASURES, measures[:, i].T, strict=True)), flip_rates[i], accuracies[i], runs.get(arm))
        for i, arm in enumerate(_arms(settings))
    }


def _runs(scores: np.ndarray) -> Runs:
    """Every seed was run once. Two seeds shared each draw, and three the first if their number was odd."""
    _, n_seeds, n_features = scores.shape
    seeds = np.arange(n_seeds)
    draws = np.maximum(seeds - n_seeds % 2, 0) // 2
    return Runs(scores, seeds, draws, weights=np.ones(n_seeds), edited=np.zeros((n_seeds, n_features), bool))
