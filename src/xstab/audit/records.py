"""What an audit measured, as plain data. Every verdict, table and plot is derived from these."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from xstab.metrics.comparison import MEASURES

RESEED, INPUT, OUTPUT, SHARED_OUTPUT = "reseed", "input", "output (independent)", "output (shared)"
BACKGROUND, RETRAINING, MODEL_SAMPLING = "background", "retraining", "model sampling"


class Arm(NamedTuple):
    """One source at one level. A source without levels has the level 0."""

    source: str
    level: float = 0.0


@dataclass(frozen=True)
class SourceNote:
    """A source that `Audit.sources` lists beside the seed and the input noise."""

    name: str
    #: What to do if it moves the scores too far, as a sentence.
    remedy: str
    #: Whether draw i is the same for every input, as a retrained model is. Intervals must then cover the draws too.
    shares_draws: bool


@dataclass(frozen=True)
class Settings:
    """What an audit was asked to do, and the levels and draws that it chose. It is `Audit.settings`."""

    explainers: tuple[str, ...]
    #: Whether each explainer becomes exact at a budget of 2 ** features.
    enumerates: tuple[bool, ...]
    input_noise: str
    input_levels: tuple[float, ...]
    output_levels: tuple[float, ...]
    clip: bool
    #: Seeds for each input.
    repeats: int
    k: int
    by: str
    tolerance: float
    seed: int
    #: What came before the inputs, such as choosing the levels, cost and warned of.
    n_queries: int
    warnings: tuple[str, ...]
    #: The input level of the verdict. None takes the strongest that flips at most 5% of labels.
    level: float | None = None
    #: Each input level in words, such as "noise of 2% of each column's spread". Empty if the noise has no words.
    level_words: tuple[str, ...] = ()
    sources: tuple[SourceNote, ...] = ()
    task: str = "classification"
    #: The model in a few words. Another name for the same model makes no other audit.
    model: str = field(default="", compare=False)
    n_background: int = 0
    #: The class that the user fixed, as text, or None for each input's predicted class.
    label: str | None = None
    xstab_version: str = "0.1.0"
    #: Small changes grow as ``level ** (1 / level_power)``.
    level_power: float = 1.0
    #: What output variances are measured in the square of: 1, or for regression the predictions' spread.
    output_unit: float = 1.0
    #: How many of the seeds also serve the curves, which is every arm that the verdict cannot be taken at.
    curve_repeats: int | None = None
    #: How many draws over all inputs estimate each input level's flip rate.
    flip_draws: int = 100
    #: The level at which draws were screened for rare jumps, and how many for each input.
    screen_level: float | None = None
    screen_draws: int = 0
    #: How many draws for each input were previewed at `level`, those that were explained included.
    preview_draws: int = 0
    #: Whether the model's own Shapley values were computed beside explainers that do not follow the game.
    has_reference: bool = False
    #: Whether `repeats` grew until the verdict was settled, rather than being the user's.
    draws_in_rounds: bool = False

    @property
    def arms(self) -> list[Arm]:
        """Each (source, level) that is compared with the clean run."""
        inputs = [Arm(INPUT, level) for level in self.input_levels]
        outputs = [Arm(source, level) for source in (OUTPUT, SHARED_OUTPUT) for level in self.output_levels]
        return [Arm(RESEED), *inputs, *outputs, *(Arm(source.name) for source in self.sources)]

    @property
    def draws(self) -> list[np.ndarray]:
        """The seeds that share each draw of the noise: two a draw, and three for one if `repeats` is odd."""
        return np.array_split(np.arange(self.repeats), self.repeats // 2)


@dataclass(frozen=True, eq=False)
class Runs:
    """Perturbed explanations of one input. Run r is compared with the clean run of ``seeds[r]``."""

    scores: np.ndarray  # (explainer, run, feature); all NaN where the source cannot reach an explainer
    seeds: np.ndarray  # (run,)
    draws: np.ndarray  # (run,), which draw of the source
    #: A rare edit is forced, and weighted by its chance. Within one seed of one draw the weights sum to at most 1,
    #: and the rest is the chance that nothing changes.
    weights: np.ndarray  # (run,)
    #: Features that were replaced outright. Their scores should move, so they are not judged.
    edited: np.ndarray  # (run, feature)

    def __post_init__(self) -> None:
        _make_read_only(self)

    def judged(self, clean: np.ndarray) -> np.ndarray:
        """The scores, with the `clean` ones in place of those of edited features."""
        return np.where(self.edited, clean[:, self.seeds], self.scores)

    @classmethod
    def joined(cls, parts: Sequence["Runs"]) -> "Runs":
        return cls(
            np.concatenate([part.scores for part in parts], axis=1),
            np.concatenate([part.seeds for part in parts]),
            np.concatenate([part.draws for part in parts]),
            np.concatenate([part.weights for part in parts]),
            np.concatenate([part.edited for part in parts]),
        )


@dataclass(frozen=True, eq=False)
class Outcome:
    """What one arm did to one input."""

    #: By the measure's name, one mean over runs for each explainer.
    measures: dict[str, np.ndarray]
    flip_rate: float = np.nan
    accuracy: float = np.nan
    #: Not kept for output noise, nor for a new seed, whose runs are the clean ones.
    runs: Runs | None = None
    #: The model's own Shapley values in the same runs.
    reference: Runs | None = None
    #: For many more draws than were explained, a cheap gauge of how far each moves the model.
    screen: np.ndarray | None = None  # (draw,)
    #: For more draws than were explained, the part of each squared change that a few masks show.
    preview: np.ndarray | None = None  # (explainer, draw)


@dataclass(frozen=True, eq=False)
class Record:
    """Everything about one input, in `Audit.records`. Scores are NaN where an explainer left a feature out."""

    position: int
    features: tuple[str, ...]
    text: str | None
    spans: np.ndarray | None
    label: int
    label_name: object
    constant: bool
    clean: np.ndarray  # (explainer, seed, feature)
    #: In the order of `Settings.arms`.
    outcomes: dict[Arm, Outcome]
    budgets: np.ndarray  # (explainer,)
    condition_numbers: np.ndarray  # (explainer,)
    n_queries: int
    warnings: tuple[str, ...]
    #: The input's index label and its segment, as text.
    name: str | None = None
    segment: str | None = None
    prediction: float = np.nan
    #: How to draw the input: `xstab.display.views.View.to_plain()`.
    view: dict[str, object] | None = None
    #: The units of each explainer's scores; None for those of the model's output.
    scales: tuple[str | None, ...] = ()
    #: The queries that one clean explanation takes, for each explainer.
    explainer_queries: np.ndarray | None = None
    #: By name, one value for each explainer. Names that start with ``random_`` are those of random rankings.
    faithfulness: dict[str, np.ndarray] = field(default_factory=dict)
    #: The model's own Shapley values, on the clean input. See `Settings.has_reference`.
    reference_clean: np.ndarray | None = None  # (1, seed, feature)
    follows_game: tuple[bool, ...] = ()
    #: Whether the input noise changed the input or the model at all, and the features that it cannot change.
    perturbed: bool | None = None
    unperturbed: tuple[str, ...] = ()
    #: `Settings.arms`, which repeats an arm where two matched levels are equal. Empty stands for those of `outcomes`.
    arms: tuple[Arm, ...] = ()

    def __post_init__(self) -> None:
        _make_read_only(self)

    @property
    def _in_order(self) -> list[Outcome]:
        return [self.outcomes[arm] for arm in self.arms or self.outcomes]

    @property
    def measures(self) -> np.ndarray:
        """By (explainer, arm, measure)."""
        by_arm = [[outcome.measures[name] for name in MEASURES] for outcome in self._in_order]
        return np.moveaxis(np.array(by_arm), 2, 0)

    @property
    def flip_rates(self) -> np.ndarray:
        return np.array([outcome.flip_rate for outcome in self._in_order])

    @property
    def accuracies(self) -> np.ndarray:
        return np.array([outcome.accuracy for outcome in self._in_order])

    @property
    def noisy(self) -> np.ndarray:
        """Scores under input noise, by (explainer, input level, seed, feature). NaN for a seed that was not run."""
        levels = [outcome.runs for arm, outcome in self.outcomes.items() if arm.source == INPUT]
        scores = np.full((len(self.clean), len(levels), *self.clean.shape[1:]), np.nan)
        for i, runs in enumerate(levels):
            if runs is None:  # Level 0.
                scores[:, i] = self.clean
            else:
                scores[:, i, runs.seeds] = runs.scores
        return scores


@dataclass(frozen=True)
class Omission:
    """An input without results: `skipped` if it has nothing to explain, and otherwise it failed."""

    position: int
    reason: str
    skipped: bool


def _make_read_only(data: Runs | Record) -> None:
    for value in vars(data).values():
        if isinstance(value, np.ndarray):
            value.setflags(write=False)


def mean_of_known(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """The mean without NaN; NaN, and no warning, where nothing is known."""
    known = (~np.isnan(values)).sum(axis=axis)
    return np.where(known, np.nansum(values, axis=axis) / np.maximum(known, 1), np.nan)
