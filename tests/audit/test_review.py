"""The views of an audit, on scores that are written down or simulated."""

import re
from dataclasses import replace

import numpy as np
import pytest
from review_coverage import SETTINGS, audit_of, coverage

import xstab
from xstab.audit.records import Omission

RNG = np.random.default_rng(0)
SCORES = RNG.normal(size=(40, 1, 6)) * [4, 2, 1, 0.5, 0.1, 0]
CLEAN = np.repeat(SCORES, 2, axis=1)
BY_20_ROWS = replace(SETTINGS, n_background=20)


def scaled(**changes):
    """An audit in which each source stretches the scores by its own share."""
    return audit_of(CLEAN, {source: CLEAN * (1 + change) for source, change in changes.items()})


def in_segments(segment_of):
    def edit(block):
        return replace(block, cases=tuple(replace(case, segment=segment_of(case.position)) for case in block.cases))

    return edit


def row_of(report, source):
    return report.sources().set_index("source").loc[source]


@pytest.mark.parametrize("explainer_error", [0, 0.3])
def test_a_sampling_model_is_not_held_against_the_seed(explainer_error):
    rng = np.random.default_rng(1)
    truth = rng.normal(size=(300, 1, 6))
    seeded = truth + rng.normal(0, explainer_error, (300, 2, 6))
    clean = seeded + rng.normal(0, 0.3, (300, 2, 6))
    asked_again = seeded[:, :1] + rng.normal(0, 0.3, (300, 4, 6))
    report = audit_of(clean, {"model sampling": asked_again})
    size = np.sqrt(np.mean(clean**2))
    reseed = row_of(report, "reseed")
    assert row_of(report, "model sampling").change == pytest.approx(np.sqrt(2) * 0.3 / size, rel=0.05)
    assert reseed.change_low - 1e-6 <= np.sqrt(2) * explainer_error / size <= reseed.change_high
    assert reseed.change == pytest.approx(np.sqrt(2) * explainer_error / size, abs=0.1)


def test_segments_are_pooled_apart():
    stretch = np.where(np.arange(40) < 10, 1.5, 1.1)[:, None, None]
    report = audit_of(CLEAN, {"retraining": CLEAN * stretch})
    with pytest.raises(ValueError, match="Pass segments="):
        report.sources(by="segment")
    split = audit_of(CLEAN, {"retraining": CLEAN * stretch}, edit=in_segments(lambda i: "young" if i < 10 else "old"))
    rows = split.sources(by="segment").query("source == 'retraining'")
    assert rows.segment.tolist() == ["old", "young"]
    assert rows.n_inputs.tolist() == [30, 10]
    assert rows.change.tolist() == pytest.approx([0.1, 0.5])
    assert report.sources(by="input").query("source == 'retraining'").change.tolist() == pytest.approx(
        stretch.ravel() - 1
    )


def test_importance_is_the_mean_absolute_score():
    ranking = audit_of(CLEAN[..., ::-1], {}).importance()
    assert ranking.feature.tolist() == ["x5", "x4", "x3", "x2", "x1", "x0"]
    assert ranking.importance.tolist() == pytest.approx(np.abs(SCORES).mean(axis=(0, 1)))
    assert ranking["rank"].tolist() == [1, 2, 3, 4, 5, 6]
    assert ranking.rank_low.tolist()[-2:] == ranking.rank_high.tolist()[-2:] == [5, 6]


def test_ranks_that_retraining_swaps_are_left_open():
    clean = np.tile([3.0, 2.9, 1, 1], (30, 2, 1))
    steady = audit_of(clean, {}).importance()
    assert list(zip(steady.rank_low, steady.rank_high, strict=True)) == [(1, 1), (2, 2), (3, 4), (3, 4)]
    swapped = audit_of(clean, {"retraining": clean[..., [1, 0, 2, 3]]}).importance()
    assert list(zip(swapped.rank_low, swapped.rank_high, strict=True)) == [(1, 2), (1, 2), (3, 4), (3, 4)]


def test_the_intervals_cover_both_the_inputs_and_the_models():
    found = coverage("normal", n_inputs=30, n_models=8, runs=50)
    assert min(found[name] for name in ("change", "top_k_overlap", "top_k_changed", "rank")) >= 0.92
    assert found["ranks spanned"] < 6


def test_a_source_that_may_be_beyond_the_tolerance_is_in_the_headline():
    stretch = np.array([1.01, 1.02, 1.11])[:, None]
    report = audit_of(CLEAN, {"retraining": SCORES * stretch})
    assert report.verdict == "inconclusive"
    assert "may move beyond the tolerance under retraining" in report.headline
    assert re.search(r"Retraining: Audit with about \d+ refits to settle it", report.headline)


def test_a_fragile_segment_is_not_hidden_by_the_rest():
    drifted = CLEAN * np.where(np.arange(40) < 4, 1.105, 1.0)[:, None, None]
    report = audit_of(CLEAN, {"drift": drifted}, edit=in_segments(lambda i: "(5, 10]" if i < 4 else "(10, 20]"))
    assert row_of(report, "drift").change < 0.1
    assert "stable, but fragile in the segment “(5, 10]”" in report.headline
    assert any("“(5, 10]” (4 inputs) fares worse" in finding for finding in report.findings)
    assert report.sources("segment").segment.unique().tolist() == ["(5, 10]", "(10, 20]"]


def test_growth_of_all_scores_alike_leaves_the_ranks_closed():
    clean = np.tile([3.0, 2.9, 1, 0.9], (30, 2, 1))
    ranking = audit_of(clean, {"retraining": clean * [[2], [0.5]]}).importance()
    assert ranking.rank_low.tolist() == ranking.rank_high.tolist() == [1, 2, 3, 4]


def test_the_gate_says_what_failed_and_by_how_much():
    report = scaled(retraining=0.3, background=0.05)
    report.require(max_change=0.31, min_top_k_overlap=0.9)
    report.require(sources=["background", "reseed"])
    with pytest.raises(AssertionError, match=r"retraining: the change is 0.300 .* 0.1 above max_change=0.2") as raised:
        report.require(max_change=0.2)
    assert "background" not in str(raised.value)
    with pytest.raises(AssertionError, match=r"above max_change=0\.1"):
        report.require()


def test_the_gate_needs_the_whole_interval():
    report = audit_of(CLEAN, {"retraining": CLEAN + RNG.normal(0, 0.3, CLEAN.shape)})
    row = row_of(report, "retraining")
    report.require(min_top_k_overlap=row.top_k_overlap_low)
    with pytest.raises(AssertionError, match=r"the top-3 overlap is .* the interval reaches"):
        report.require(min_top_k_overlap=row.top_k_overlap - 0.001)
    report.require(max_top_k_changed=row.top_k_changed_high)
    with pytest.raises(AssertionError, match="above max_top_k_changed"):
        report.require(max_top_k_changed=row.top_k_changed + 0.001)


def test_the_gate_does_not_pass_on_what_was_not_measured():
    report = scaled(background=0.01)
    with pytest.raises(ValueError, match="no source 'refits'"):
        report.require(sources="refits")
    with pytest.raises(ValueError, match="sources is empty"):
        report.require(sources=[])
    with pytest.raises(ValueError, match="min_top_k_overlap must be a number in"):
        report.require(min_top_k_overlap=90)
    with pytest.raises(AssertionError, match="after an error: input 40"):
        audit_of(CLEAN, {}, omissions=[Omission(40, "ConnectionError", False)]).require()


def test_enough_background_rows_follow_from_the_root_law():
    assert audit_of(CLEAN, {"background": CLEAN * 1.29}, BY_20_ROWS).recommended_background_rows == 510
    assert audit_of(CLEAN, {"background": CLEAN * 1.05}, BY_20_ROWS).recommended_background_rows is None


def on_first_column(function):
    rows = np.column_stack([np.linspace(0, 1, 201), np.linspace(0, 1, 201)[::-1] ** 2])
    far_from_the_middle = rows[np.abs(rows[:, 0] - 0.5) > 0.1][::10]
    report = xstab.audit(
        lambda batch: 0.1 + 0.6 * function(batch[:, 0]) + 0.2 * batch[:, 1],
        far_from_the_middle,
        xstab.ExactShapley(),
        background=rows[::25],
        label=1,
        rng=0,
    )
    return report.sources().set_index("source").loc["input"]


def test_the_input_interval_allows_for_a_step_that_no_audited_row_lies_beside():
    # Noise of 2% of a spread of 0.33 takes 0.5% of all rows across the step. That moves a score of about 0.3 by 0.6.
    truth = (0.005 * 0.6**2 / 0.3**2) ** 0.5
    figures = on_first_column(lambda column: column > 0.5)
    assert figures.change < 0.01
    assert figures.change_high > truth


def test_a_smooth_model_gets_no_allowance_for_steps():
    figures = on_first_column(lambda column: column)
    assert figures.change_high < 2 * figures.change


def test_a_forced_edit_counts_by_its_chance_and_the_edited_feature_not_at_all():
    def forced(block):
        runs = replace(block.scores.runs, chances=np.full(2, 0.1), edited=np.array([[True, False, False, False]] * 2))
        return replace(block, scores=replace(block.scores, runs=runs))

    clean = np.tile([4.0, 2, 1, 0], (2, 2, 1))
    row = row_of(audit_of(clean, {"typos": np.tile([99.0, 2, 1, 3], (2, 1, 1))}, edit=forced), "typos")
    assert [row.change, row.top_k_changed, row.top_k_overlap] == pytest.approx(
        [np.sqrt(0.1 * 9 / 21), 0.1, 1 - 0.1 / 3]
    )


def test_the_report_names_the_fragile_sources_largest_first_and_gives_no_figure_twice():
    sources = {"background": CLEAN * 1.2, "retraining": CLEAN + RNG.normal(0, 1, CLEAN.shape), "drift": CLEAN * 1.01}
    report = audit_of(CLEAN, sources, BY_20_ROWS)
    title, first, second = report.headline.splitlines()
    row = row_of(report, "retraining")
    assert report.verdict == "retraining"
    assert title == (
        f"Verdict: fragile under retraining, which changes the top 3 reasons in {row.top_k_changed:.0%} of cases, "
        "and under another background."
    )
    assert first == "Retraining: Mend retraining."
    assert "background rows instead of 20." in second
    assert "top 3 kept (50% by chance)" in repr(report)
    assert repr(report).count(f" {row.change:.0%}") == 1
