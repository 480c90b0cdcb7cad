"""Reads formats 1 and 2, which xstab 0.1 and 0.2 wrote. They hold one record for each input.

The names, orders and rules here describe files that exist. They never change, whatever the rest of the package does.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xstab.audit.records import (
    CONSTANT,
    INPUT,
    OUTPUT,
    RETRAINING,
    SHARED_OUTPUT,
    Block,
    Case,
    Condition,
    Runs,
    Scores,
)
from xstab.audit.settings import Settings, SourceNote
from xstab.audit.storage.format import Json, from_plain
from xstab.display.views import TextView, View
from xstab.noise.sources.builtin import Retraining

# Format 1 stored the measures by position.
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
# An audit that stored no level took the strongest at which at most this share of the labels flipped.
_NEARLY_NO_FLIPS = 0.05 + 1e-12


def read_settings(plain: Json) -> Settings:
    defaults = {"xstab_version": "0.1.0", "is_linear": [True] * len(plain["explainers"])}
    renamed = {"level": plain.get("level") or 0.0, "is_sized": plain.get("draws_in_rounds", False)}
    settings = from_plain(Settings, defaults | plain | renamed)
    if RETRAINING in [note.name for note in settings.sources]:
        return settings
    untried = SourceNote(RETRAINING, Retraining.remedy, shares_draws=True, how_to_test=Retraining.how_to_test)
    return replace(settings, sources=(*settings.sources, untried))


def completed(settings: Settings, blocks: Sequence[Block]) -> Settings:
    """With the level of the verdict, if the file left that to be read from its flip rates."""
    levels = [level for level in settings.input_levels if level]
    if settings.level or not levels or not blocks:
        return settings
    counted = [block for block in blocks if not block.cases[0].excluded] or blocks
    flips = np.concatenate([block.rates["flip_rate"] for block in counted]).mean(axis=0)
    calm = [level for level in levels if flips[settings.place(INPUT, level)] <= _NEARLY_NO_FLIPS]
    return replace(settings, level=max(calm, default=levels[0]))


def read_record(version: int, plain: Json, settings: Settings) -> tuple[Block, Settings]:
    """The record as a block of one input, and the settings with what only the records said of the explainers."""
    record = _as_format_2(plain, settings) if version == 1 else plain
    outcomes = {Condition(**outcome["key"]): outcome["value"] for outcome in record["outcomes"]}
    ordered = [outcomes.get(condition, {}) for condition in settings.conditions]
    clean = _array(record["clean"])
    unknown = np.full(len(clean), np.nan)
    costs = {
        "samples": _array(record["budgets"]),
        "queries": unknown if record.get("explainer_queries") is None else _array(record["explainer_queries"]),
        "condition_number": _array(record["condition_numbers"]),
    }
    measures = {
        name: np.transpose([
            _array(outcome["measures"][name]) if source in (OUTPUT, SHARED_OUTPUT) else unknown
            for (source, _), outcome in zip(settings.conditions, ordered, strict=True)
        ])[None]
        for name in _MEASURES
    }  # fmt: skip
    reference = record.get("reference_clean")
    block = Block(
        features=tuple(record["features"]),
        cases=(_case(record),),
        scores=_scores(clean, "runs", outcomes, settings),
        scales=tuple(record.get("scales") or [None] * len(clean)),
        costs={name: values[None] for name, values in costs.items()},
        rates={
            name: np.array([[float(one.get(name, "nan")) for one in ordered]]) for name in ("flip_rate", "accuracy")
        },
        moved=np.array([[_moved(*pair) for pair in zip(settings.conditions, ordered, strict=True)]]),
        faithfulness={name: _array(values)[None] for name, values in record.get("faithfulness", {}).items()},
        reference=reference and _scores(_array(reference), "reference", outcomes, settings),
        stored_measures=measures,
    )
    return block, replace(settings, is_linear=tuple(record.get("follows_game") or settings.is_linear))


def _case(record: Json) -> Case:
    view = record.get("view")
    if view is None:  # Format 1 holds a text, but no view.
        has_text = record["text"] is not None and record["spans"] is not None
        view = (
            TextView.of(record["text"], np.array(record["spans"])) if has_text else View(record["features"])
        ).to_plain()
    facts = {
        "view": view,
        "prediction": record.get("prediction", "nan"),
        "excluded": CONSTANT if record["constant"] else "",
        "is_perturbed": record.get("perturbed") is not False,
    }
    return from_plain(Case, record | facts)


def _moved(condition: Condition, outcome: Json) -> bool:
    """Unless the search for jumps showed that the model stood still, the noise is taken to have moved it."""
    if condition.source != INPUT:
        return float(outcome.get("flip_rate", 0)) > 0
    return outcome.get("screen") is None or bool(_array(outcome["screen"]).any())


def _scores(clean: np.ndarray, key: str, outcomes: dict[Condition, Json], settings: Settings) -> Scores:
    n_explainers, _, n_features = clean.shape
    none = np.empty(0, int)
    parts = [
        Runs(
            none,
            none,
            none,
            none,
            none,
            none,
            none,
            np.empty((0, n_features), bool),
            np.empty((0, n_explainers, n_features)),
        )
    ]
    for condition, outcome in outcomes.items():
        if runs := outcome.get(key):
            seeds, draws, chances, edited, scores = (
                _array(runs[name]) for name in ("seeds", "draws", "weights", "edited", "scores")
            )
            # Runs came draw by draw, and within a draw one branch after another, each with its seeds in rising order.
            starts_draw = np.diff(draws, prepend=-1) != 0
            branches = np.cumsum(starts_draw | (np.diff(seeds, prepend=-1) <= 0))
            branches -= np.maximum.accumulate(branches * starts_draw)
            zeros = np.zeros(len(seeds), int)
            n_seeds = np.bincount(draws, branches == 0)
            counts = n_seeds[draws] / n_seeds.min()
            place = zeros + settings.place(*condition)
            parts.append(Runs(zeros, place, draws, counts, branches, chances, seeds, edited, scores.swapaxes(0, 1)))
    return Scores(clean[None], Runs.joined(parts))


def _array(plain: Json) -> np.ndarray:
    return plain if isinstance(plain, np.ndarray) else from_plain(np.ndarray, plain)


def _as_format_2(record: Json, settings: Settings) -> Json:
    """Format 1 stored the conditions by position: a new seed, the input levels, and twice the output levels."""
    arrays = {name: np.array(record[name], float) for name in ("clean", "budgets", "condition_numbers")}
    measures = np.array(record["measures"], float)  # (explainer, condition, measure)
    noisy = np.array(record["noisy"], float)  # (explainer, input level, seed, feature)
    rates = np.array([record["flip_rates"], record["accuracies"]], float)
    # Every seed was run once. Two seeds shared each draw, and three the first if their number was odd.
    seeds = np.arange(noisy.shape[2])
    draws = np.maximum(seeds - len(seeds) % 2, 0) // 2
    plain_runs = {
        "seeds": seeds,
        "draws": draws,
        "weights": np.ones(len(seeds)),
        "edited": np.zeros(noisy.shape[2:], bool),
    }
    outcomes = []
    for c, (source, level) in enumerate(settings.conditions[: measures.shape[1]]):
        outcome = {
            "measures": dict(zip(_MEASURES, measures[:, c].T, strict=True)),
            "flip_rate": rates[0, c],
            "accuracy": rates[1, c],
            "runs": plain_runs | {"scores": noisy[:, c - 1]} if source == INPUT and level else None,
        }
        outcomes.append({"key": {"source": source, "level": level}, "value": outcome})
    return record | arrays | {"outcomes": outcomes}
