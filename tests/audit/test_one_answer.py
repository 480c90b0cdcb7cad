"""The verdict, the tables, the gate and the page always agree."""

import numpy as np
import pytest
from pages import Page
from scipy.special import expit

import xstab
from xstab.display.words import percent

pytestmark = pytest.mark.filterwarnings("ignore::xstab.XstabWarning")


def random_call(seed):
    """A smooth, stepped or rippled model, with some of the sources, on a table of any size."""
    rng = np.random.default_rng(seed)
    d = rng.integers(2, 6)
    X = rng.normal(size=(rng.choice([4, 30]), d))
    weights = rng.normal(size=d)
    shape = [np.asarray, np.sign, lambda rows: rows + np.sin(30 * rows)][seed % 3]

    def fit(drift):
        moved = weights + drift * rng.normal(size=d)
        return lambda rows: expit(shape(rows) @ moved)

    explainers = [None, xstab.Lime(30), [xstab.ExactShapley(), xstab.Lime(300)]]
    return {
        "model": fit(0),
        "inputs": X[: rng.choice([1, 2, 4])],
        "explainer": explainers[rng.integers(3)],
        "background": X[: rng.choice([2, 30])],
        "retrained": [None, [fit(0)], [fit(0.01), fit(0.01)], [fit(0.5) for _ in range(4)]][rng.integers(4)],
        "tolerance": rng.choice([0.1, 0.5, 3]),
        "repeats": [None, 4, 6][rng.integers(3)],
        "k": rng.integers(1, 4),
        "progress": False,
        "rng": seed,
    }


def passes(report):
    try:
        report.require()
    except AssertionError:
        return False
    return True


@pytest.fixture(scope="module")
def audits():
    return [(call, xstab.audit(**call)) for call in map(random_call, range(14))]


def test_a_bare_gate_passes_exactly_when_the_verdict_is_stable(audits):
    assert {"stable", "inconclusive"} < {report.verdict for _, report in audits}
    for _, report in audits:
        assert passes(report) == (report.verdict == "stable")
        assert report.verdict in report.headline.splitlines()[0]


def test_every_figure_for_a_source_is_the_same_wherever_it_is_given(audits):
    for _, report in audits:
        table = report.sources().set_index(["explainer", "source"])
        curves = (
            report.to_frame().query("source != 'input' or level == @report.level").set_index(["explainer", "source"])
        )
        for end in ("", "_low", "_high"):
            assert curves[f"relative_l2{end}"][table.index].tolist() == table[f"change{end}"].tolist()
            assert curves[f"top_k_overlap{end}"][table.index].tolist() == table[f"top_k_overlap{end}"].tolist()
        blame = report.blame().set_index("explainer")
        for name, changes in table.change.unstack().iterrows():
            assert (blame.reseed_change[name], blame.fixed_seed_change[name]) == (changes.reseed, changes.input)
        assert report.ranking().set_index("explainer").change.to_dict() == blame.change.to_dict()
        printed = {line.split()[0]: line.split()[1] for line in str(report).splitlines() if line.startswith("  ")}
        for source, changes in table.change.groupby("source"):
            assert printed[source] in map(percent, changes)


def test_the_page_has_the_figures_of_the_table(audits):
    for _, report in audits[:3]:
        text = " ".join(Page(report.to_html()).text.split())
        for row in report.sources().query("change_high > 1.5 * change_low").itertuples():
            assert f"{percent(row.change)} ({percent(row.change_low)} to {percent(row.change_high)})" in text


def test_neither_the_levels_of_the_curves_nor_true_labels_change_a_figure(audits):
    for seed, (call, report) in enumerate(audits):
        settings = report.settings
        others = [
            {"input_levels": settings.input_levels, "output_levels": settings.output_levels},
            {"input_levels": [0.3], "output_levels": [], "y": [1] * len(call["inputs"])},
        ]
        again = xstab.audit(**call, **others[seed % 2])
        assert again.verdict == report.verdict
        assert again.sources().equals(report.sources())


def test_refits_that_equal_the_model_test_nothing():
    X = np.random.default_rng(0).normal(size=(10, 3))

    def model(rows):
        return expit(rows @ [1, 2, 3])

    report = xstab.audit(model, X, background=X[:2], retrained=[lambda rows: model(rows)] * 8, repeats=2, rng=0)
    assert report.untested == ("background", "retraining")
    assert "retraining" not in report.sources().source.tolist()
    assert "Not tested: retraining. Every retrained model answers exactly as this one does." in report.headline
    with pytest.raises(AssertionError, match="Not tested: retraining"):
        report.require(sources="retraining")
    assert "k=5 tests nothing" in str(report)
    with pytest.raises(AssertionError, match="k=5 tests nothing"):
        report.require(max_top_k_changed=0.5)
