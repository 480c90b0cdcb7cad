from dataclasses import dataclass, replace

import numpy as np
import pytest
from review_coverage import part_of
from scipy import stats
from scipy.special import expit

import xstab
from xstab.diagnostics.faithfulness.result import REMOVAL_CAVEAT
from xstab.explainers import Estimate, Explainer

pytestmark = pytest.mark.filterwarnings("ignore:.*(changed no score|ill-conditioned):xstab.XstabWarning")

D = 8
RNG = np.random.default_rng(0)
WEIGHTS = np.resize([0.5, -0.5], D)  # Alike in size, or a fixed order could be right on average.
ROWS = RNG.normal(size=(40, D))
QUICK = {"input_levels": [0.02], "output_levels": [], "repeats": 2, "progress": False, "rng": 0}


def model(rows):
    return expit(rows @ WEIGHTS + 0.3 * rows[:, 0] * rows[:, 1])


@dataclass(frozen=True)
class Planted(Explainer):
    name: str = "blind"

    def is_seedless(self, game):
        return True

    def explain(self, game, rng):
        if self.name == "blind":
            return Estimate.exact(np.arange(D) + 1.0)
        values = xstab.ExactShapley().explain(game, rng).values
        return Estimate.exact({"shuffled": np.roll(values, 3), "flipped": -values, "true": values}[self.name])


def audited(explainers, n_inputs=30):
    return xstab.audit(model, ROWS[:n_inputs], explainers, background=np.zeros((1, D)), **QUICK)


@pytest.fixture(scope="module")
def planted():
    return audited([Planted("blind"), Planted("shuffled"), Planted("flipped"), xstab.Lime(20)])


@pytest.fixture(scope="module")
def real():
    return audited([xstab.Lime(12), xstab.KernelShap(60), xstab.ExactShapley()], 12)


def with_figures(report, **by_name):
    """The audit with planted figures, each by (input, explainer)."""
    return part_of(
        report, range(len(report.records)), lambda one: replace(one, faithfulness=one.faithfulness | by_name)
    )


def flags(report):
    return [line for line in report.headline.splitlines() if "random rankings" in line]


def test_a_noisy_real_explainer_is_recommended_over_steady_planted_ones(planted):
    table = planted.ranking()
    assert planted.recommended_explainer == table.explainer[0] == "Lime(n_samples=20)"
    assert table.change[0] == table.change.max()
    assert planted.recommendation.startswith("Use Lime(n_samples=20): it beats")


def test_no_subset_of_the_inputs_recommends_a_planted_explainer(planted):
    rng = np.random.default_rng(0)
    for size in [3, 5, 10] * 15:
        assert part_of(planted, rng.choice(30, size, replace=False)).recommended_explainer in (
            "Lime(n_samples=20)",
            None,
        )


def test_each_planted_explainer_is_flagged_in_the_headline(planted):
    assert [line.partition(" is no better")[0] for line in flags(planted)] == ["blind", "shuffled", "flipped"]
    assert "signed for the explained output" in flags(planted)[-1]
    assert REMOVAL_CAVEAT in planted.findings


def test_a_blind_explainer_alone_is_flagged_however_stable():
    report = audited(Planted("blind"))
    assert report.ranking().change[0] == 0
    assert "no better than random" in report.headline
    assert report.recommended_explainer is None


def test_the_intervals_are_paired_t_intervals_over_the_inputs(real):
    table = real.ranking().set_index("explainer")
    names = real.settings.explainers
    by_input = np.array([record.faithfulness["faithfulness"] for record in real.records])
    lime, leader = by_input[:, 0], by_input[:, names.index(table.index[0])]
    row = table.loc[names[0]]
    assert (row.faithfulness_low, row.faithfulness_high) == pytest.approx(
        stats.ttest_1samp(lime, 0).confidence_interval()
    )
    gap = stats.ttest_rel(lime, leader).confidence_interval()
    assert (row.faithfulness_gap_low, row.faithfulness_gap_high) == pytest.approx(gap)
    assert row.change_gap == pytest.approx(row.change - table.change.iloc[0], abs=1e-3)
    assert table.queries["ExactShapley()"] == 2**D


def test_leaders_that_cannot_be_told_apart_are_said_to_be_and_the_cheaper_wins(real):
    assert "cannot be told apart" in real.recommendation
    assert "cheaper" in real.recommendation
    assert real.recommended_explainer == "KernelShap(n_samples=60)"


def test_of_two_equally_faithful_explainers_the_steadier_wins(real):
    equal = with_figures(real, faithfulness=np.tile([0.3, 0.1, 0.3], (12, 1)), beats_random=np.ones((12, 3)))
    assert equal.recommended_explainer == "ExactShapley()"
    assert "steadier" in equal.recommendation


def test_a_clear_lead_is_not_traded_for_stability(real):
    ahead = with_figures(real, faithfulness=np.tile([0.4, 0.3, 0.3], (12, 1)), beats_random=np.ones((12, 3)))
    assert ahead.recommended_explainer == "Lime(n_samples=12)"
    assert "most faithful on 12 inputs, at 0.4 against 0.3" in ahead.recommendation


def test_one_input_proves_nothing_and_says_so():
    report = audited([Planted("true"), Planted("flipped")], 1)
    assert report.ranking().beats_random_low[0] < 0.5
    assert report.recommended_explainer == "true"
    assert "more inputs" in report.recommendation


def test_an_explainer_that_barely_beats_chance_is_flagged_too(planted):
    many = xstab.Audit(planted.settings, planted._estimates.all_blocks * 4)
    weak = with_figures(many, beats_random=np.tile([0.6, 1, 1, 1], (120, 1)))
    assert flags(weak) == [
        "blind is little better than random, however stable: it beats 60% of random rankings on 120 inputs. "
        "Do not rely on it."
    ]


def test_an_audit_without_faithfulness_recommends_nothing_and_says_why(real):
    bare = part_of(real, range(12), lambda block: replace(block, faithfulness={}))
    assert (bare.recommended_explainer, flags(bare)) == (None, [])
    assert "background=" in bare.recommendation
    assert bare.ranking().faithfulness.isna().all()
    with pytest.raises(ValueError, match="no ranking to plot"):
        bare.plot_ranking()


def test_the_ranking_survives_saving(real, tmp_path):
    real.save(tmp_path / "audit.json")
    assert xstab.Audit.load(tmp_path / "audit.json").ranking().equals(real.ranking())


def test_the_plot_has_a_point_for_each_explainer(real):
    table = real.ranking()
    points = [line.get_xydata()[0] for line in real.plot_ranking().lines if "queries" in line.get_label()]
    assert np.array(points) == pytest.approx(table[["change", "faithfulness"]].to_numpy())


def test_a_regression_is_ranked_in_its_own_units():
    prices = xstab.as_predictor(lambda rows: 1000 * rows @ WEIGHTS, task="regression")
    report = xstab.audit(prices, ROWS[:6], [Planted("flipped"), Planted("true")], background=np.zeros((1, D)), **QUICK)
    best = np.cumsum(-np.sort(-1000 * ROWS[:6] * WEIGHTS), axis=1).mean()
    assert report.recommended_explainer == "true"
    assert report.ranking().aopc[0] == pytest.approx(best)
