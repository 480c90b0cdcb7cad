"""A toy kind for each of the four protocols, written outside the package, against answers worked out by hand."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import xstab
from xstab.explainers.design import Native
from xstab.explainers.protocol import Design, Estimate, Explainer
from xstab.features import Cutter, Features
from xstab.game import Game
from xstab.models import Task

WINDOW = 4
SLOPES = np.array([0.004, -0.002, 0.008, 0.001, -0.006])
SIGNALS = 1 + np.random.default_rng(0).random((6, len(SLOPES) * WINDOW))
ROWS = np.random.default_rng(1).normal(size=(40, 4))
COEFFICIENTS = np.array([0.05, -0.03, 0.02, 0.01])


def linear(rows):
    return 0.5 + rows @ COEFFICIENTS


def alarm(signals):
    return 0.6 + signals @ np.repeat(SLOPES, WINDOW)


def scale_signal(model, x, level, rng):
    return model, x * (1 + level * rng.choice([-1, 1]))


scale_signal.default_level = 0.03


class Windows(Features):
    """A signal in windows, each of which is silenced to remove it."""

    def __init__(self, signal):
        self.signal = np.asarray(signal)
        self.names = tuple(f"from {start}" for start in range(0, len(self.signal), WINDOW))

    @property
    def x(self):
        return self.signal

    def build(self, masks):
        return np.repeat(masks, WINDOW, axis=1) * self.signal

    def like(self, x):
        return Windows(x)

    def default_noise(self, others):
        return scale_signal


class InWindows(Cutter):
    def cut(self, x, space):
        return Windows(x)


def test_a_kind_of_input_is_explained():
    explanation = xstab.explain(alarm, SIGNALS[0], features=InWindows(), rng=0)
    assert explanation.features[1] == "from 4"
    assert explanation.values == pytest.approx(SLOPES * SIGNALS[0].reshape(-1, WINDOW).sum(axis=1))


def test_a_kind_of_input_is_certified():
    certificate = xstab.certify(alarm, SIGNALS[0], k=2, features=InWindows(), rng=0)
    assert sorted(certificate.certain) == [0, 2]


def test_a_kind_of_input_is_audited_under_its_own_noise(tmp_path):
    report = xstab.audit(alarm, SIGNALS, features=InWindows(), rng=0)
    assert (report.verdict, report.level) == ("stable", 0.03)
    assert report.blame().change.item() == pytest.approx(0.03)
    assert report.radius == pytest.approx(0.1)
    report.save(tmp_path / "audit.json")
    assert "from 4" in xstab.Audit.load(tmp_path / "audit.json").to_html()


class Counts(Task):
    """Expected numbers of events: never negative, and the busiest kind is explained."""

    name = "counts"

    def check(self, outputs, batch):
        if (outputs < 0).any():
            raise ValueError("A count is negative.")
        return outputs

    def default_target(self, outputs_row, names):
        return int(outputs_row.argmax())


def visits(rows):
    return np.column_stack([10 * linear(rows), 100 * linear(rows)])


def test_a_task_is_explained_and_certified():
    model = xstab.as_predictor(visits, task=Counts())
    expected = 100 * COEFFICIENTS * (ROWS[0] - ROWS.mean(axis=0))
    explanation = xstab.explain(model, ROWS[0], background=ROWS, rng=0)
    assert explanation.label == 1
    assert explanation.values == pytest.approx(expected)
    assert list(xstab.certify(model, ROWS[0], k=1, background=ROWS, rng=0).certain) == [expected.argmax()]


def test_a_task_checks_the_outputs():
    with pytest.raises(ValueError, match="A count is negative"):
        xstab.explain(xstab.as_predictor(lambda rows: -visits(rows), task=Counts()), ROWS[0], background=ROWS)


def test_a_task_is_audited():
    report = xstab.audit(xstab.as_predictor(visits, task=Counts()), ROWS[:6], background=ROWS, rng=0)
    assert (report.blame().verdict[0], report.settings.task) == ("stable", "counts")
    assert np.isnan(report.flip_rate)


class Occlusion(Explainer):
    """The drop in the output when one feature is removed."""

    is_linear = True

    def explain(self, game, rng):
        values = game(~np.eye(game.n_features + 1, game.n_features, dtype=bool))
        return Estimate.exact(values[-1] - values[:-1])


class Flips(Design):
    """Random masks, each beside its copies with one feature switched."""

    def __init__(self, bases):
        self.bases = bases
        self.masks = (bases[:, None] ^ np.eye(bases.shape[1] + 1, bases.shape[1], dtype=bool)).reshape(
            -1, bases.shape[1]
        )

    def solve(self, values):
        values = values.reshape(len(self.bases), -1)
        gains = np.where(self.bases, 1, -1) * (values[:, -1:] - values[:, :-1])
        n = len(gains)
        return Estimate(gains.mean(axis=0), (gains - gains.mean(axis=0)).T / np.sqrt(n * (n - 1)), n - 1)


@dataclass(frozen=True)
class Banzhaf(Native):
    n_samples: int = 60

    def budget(self, n_features):
        return self.n_samples

    def design(self, n_features, rng):
        return Flips(rng.random((max(self.n_samples // (n_features + 1), 2), n_features)) < 0.5)


@pytest.mark.parametrize("explainer", [Occlusion(), Banzhaf()], ids=lambda explainer: explainer.name)
def test_an_explainer_is_explained_and_audited(explainer):
    explanation = xstab.explain(linear, ROWS[0], explainer, background=ROWS[:5], label=1, rng=0)
    assert explanation.values == pytest.approx(COEFFICIENTS * (ROWS[0] - ROWS[:5].mean(axis=0)))
    report = xstab.audit(linear, ROWS[:6], explainer, background=ROWS, rng=0)
    assert (report.blame().verdict[0], report.settings.explainers) == ("stable", (explainer.name,))


def test_an_explainer_with_a_design_is_certified():
    def with_interaction(rows):
        return linear(rows) + 0.01 * rows[:, 2] * rows[:, 3]

    options = {"background": np.zeros((1, 4)), "label": 1, "rng": 0}
    certificate = xstab.certify(with_interaction, np.ones(4), explainer=Banzhaf(), k=2, **options)
    assert sorted(certificate.certain) == [0, 2]


def test_an_explainer_without_a_design_cannot_be_certified():
    with pytest.raises(TypeError, match="masks and errors"):
        xstab.certify(linear, ROWS[0], explainer=Occlusion(), background=ROWS)


class Shrinkage(xstab.noise.Source):
    name = "shrinkage"
    remedy = "Calibrate the model once."
    n_draws = 2

    def perturb(self, game, draw, rng):
        shrunk = xstab.as_predictor(lambda batch: 0.5 + 0.7 * (game.predictor(batch) - 0.5))
        return Game(shrunk, game.features, game.label)


def test_a_source_perturbs_what_is_explained_and_joins_the_audit():
    report = xstab.audit(linear, ROWS[:6], background=ROWS[-1:], sources=[Shrinkage()], rng=0)
    assert report.sources().set_index("source").change["shrinkage"] == pytest.approx(0.3)
    assert "shrinkage" in report.headline
    assert "Calibrate the model once." in report.headline


@pytest.mark.parametrize("name", ["stable", "inconclusive", "model", "explainer", "both", "constant", "memory"])
def test_a_fragile_source_cannot_pass_for_another_verdict(name):
    source = Shrinkage()
    source.name = name
    with pytest.raises(ValueError, match=f"'{name}' is a verdict"):
        xstab.audit(linear, ROWS[:6], background=ROWS[-1:], sources=[source], rng=0)


def test_a_source_needs_a_name_of_its_own():
    with pytest.raises(ValueError, match="already called 'shrinkage'"):
        xstab.audit(linear, ROWS, background=ROWS, sources=[Shrinkage(), Shrinkage()])


KINDS_BY_FOLDER = {
    "features": "Words|Columns|GroupedColumns|Pairs|Sentences|Groups|Superpixels",
    "models": "Classification|Regression|MultiLabel",
    "explainers": r"Native|Lime|KernelShap|\w+Shapley|\w*Adapter",
    "noise": "Retraining|ModelSampling|InputSource",
}


@pytest.mark.parametrize("folder", KINDS_BY_FOLDER)
def test_no_code_outside_a_protocols_folder_asks_which_kind_it_has(folder):
    package = Path(xstab.__file__).parent
    asks = re.compile(rf"isinstance\(.*\b({KINDS_BY_FOLDER[folder]})\b")
    outside = [path for path in package.rglob("*.py") if path.relative_to(package).parts[0] != folder]
    assert [path.name for path in outside if asks.search(path.read_text("utf-8"))] == []
