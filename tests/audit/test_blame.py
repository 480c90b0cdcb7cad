import numpy as np
import pandas as pd
import planted
import pytest
import shares
from reviews import TEXTS, quick_audit, sentiment

import xstab

# The planted noise may flip labels.
pytestmark = pytest.mark.filterwarnings("ignore::xstab.XstabWarning")
ONE, MANY = range(1), range(planted.N_INPUTS)


@pytest.mark.parametrize("verdict", planted.VERDICTS)
@pytest.mark.parametrize(("kind", "chosen"), [("text", MANY), ("table", ONE)], ids=["texts", "one row"])
def test_planted_cases_get_their_verdict_and_share(kind, chosen, verdict):
    explainer, level, share = planted.plant(kind, verdict, chosen, 0)
    report = planted.run(kind, chosen, explainer, level, seed=0)
    low, high = report.model_share_interval
    assert report.verdict == verdict
    assert low <= share <= high


def test_the_recommended_budget_keeps_its_promise():
    explainer, level, _ = planted.plant("text", "explainer", ONE, 0)
    reports = [planted.run("text", ONE, explainer, level, seed) for seed in range(10)]
    assert sum(shares.promise_kept("text", ONE, explainer, report, i) for i, report in enumerate(reports)) >= 8
    assert f"Use n_samples={reports[0].recommended_n_samples[reports[0].settings.explainers[0]]}" in str(
        reports[0].findings
    )


def test_shares_match_a_case_that_can_be_worked_out():
    """Scores move by N(0, 4) with the model, and by N(0, 1) with the seed: the share is 4 / (4 + 2)."""

    def model(rows):
        return 1 / (1 + np.exp(-rows.sum(axis=1)))

    def explainer(predict_proba, x, label, rng):
        return x + rng.normal(size=len(x))

    def noise(model, x, level, rng):
        return model, x + level * rng.normal(size=len(x))

    options = {"input_noise": noise, "input_levels": [2], "output_levels": [], "repeats": 40}
    report = quick_audit(model, np.full((5, 30), 3.0), explainer, **options)
    assert report.model_share == pytest.approx(2 / 3, abs=0.02)
    assert report.fixed_seed_share == pytest.approx(1)  # The seed's part cancels when it is held.
    row = report.blame().iloc[0]
    assert (row.change, row.reseed_change) == pytest.approx((np.sqrt(4 / 10), np.sqrt(2 / 10)), abs=0.02)


def test_the_word_that_the_model_moves_is_named():
    def unsure_of_slow(model, x, level, rng):
        shift = level * rng.uniform(0.5, 1)
        return (lambda texts: model(texts)[:, 1] * [1 - shift * ("slow" in text) for text in texts]), x

    report = quick_audit(
        inputs=pd.Series([TEXTS[0], *["good fun if slow"] * 6], list("abcdefg")), explainer=xstab.ExactShapley(),
        input_noise=unsure_of_slow, input_levels=[0.35], repeats=10,
    )  # fmt: skip
    assert report.movers().feature[0] == "slow"
    assert report.movers().name.tolist() == ["abcdefg"[i] for i in report.movers().input]
    assert report.blame("input").verdict.tolist() == ["stable"] + ["model"] * 6
    assert any("above all “slow” and “good” in input c" in finding for finding in report.findings)


def test_the_models_share_grows_with_the_level():
    rows = quick_audit(input_levels=[0.005, 0.03, 0.2], repeats=8, explainer=xstab.KernelShap(60)).blame("level")
    assert rows.model_share.is_monotonic_increasing
    assert rows.verdict.iloc[-1] == "model"


def test_explainers_are_compared_with_each_other_and_themselves():
    def backwards(predict_proba, x, label, rng):
        return -xstab.explain(predict_proba, x, xstab.ExactShapley(), label=label).values

    report = quick_audit(inputs=TEXTS[:2], explainer=[xstab.ExactShapley(), backwards, xstab.Lime(30)])
    tau = report.agreement().to_numpy()
    assert tau[:2, :2] == pytest.approx(np.array([[1, -1], [-1, 1]]))
    assert tau[2, 2] == pytest.approx(report.to_frame().query("source == 'reseed'").kendall_tau.iloc[2])


def test_rare_large_moves_are_not_called_stable():
    """A typo seldom hits a word that counts, but when it does, the scores change by far more than a tenth.

    As a plain function, the noise does not tell which words it edits, so their own scores are judged too.
    """
    texts = ["good film", "bad film", "a dull film", "great good film"]
    options = {"input_noise": lambda *arguments: xstab.noise.Typos()(*arguments), "level": 0.03}
    reports = [xstab.audit(sentiment, texts, xstab.ExactShapley(), rng=seed, **options) for seed in range(8)]
    assert {report.verdict for report in reports} <= {"model", "inconclusive"}


def test_steady_explainers_do_not_hide_an_unsteady_one():
    def jittery(predict_proba, x, label, rng):
        return xstab.explain(predict_proba, x, xstab.ExactShapley(), label=label).values * rng.normal(1, 0.1, 4)

    explainers = [xstab.ExactShapley()] * 4 + [jittery]
    report = quick_audit(inputs="good fun if slow", explainer=explainers, input_levels=[1e-3], repeats=30)
    assert report.blame().verdict.tolist() == ["stable"] * 4 + ["explainer"]
    assert report.verdict == "explainer"


def test_constant_inputs_do_not_dilute_the_flip_rate():
    def model(texts):
        return [0.2 if "bad" in text else 0.7 for text in texts]

    report = quick_audit(model, ["bad film"] + ["the cat"] * 19, input_noise=xstab.noise.Typos(), input_levels=[0.5])
    in_table = report.to_frame().query("source == 'input'").flip_rate.item()
    assert report.flip_rate == report.blame().flip_rate.item() == in_table > 0.05
