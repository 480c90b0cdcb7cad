import re

import numpy as np
import pandas as pd
import pytest
from pages import Page
from reviews import TEXTS, quick_audit, sentiment

import xstab


def test_the_plot_draws_the_table():
    report = quick_audit(explainer=[xstab.Lime(60), xstab.KernelShap(40)], input_levels=[0, 0.1, 0.2])
    axes = report.plot().axes
    assert len(axes) == 4
    lines = {line.get_label(): list(line.get_ydata()) for line in axes[3].lines}
    frame = report.to_frame().query("explainer == 'KernelShap(n_samples=40)'").set_index("source").top_k_overlap
    assert lines["input noise"] == frame["input"].tolist()
    assert lines["output noise, shared"] == frame["output (shared)"].tolist()
    assert lines["new seed alone"] == [frame["reseed"]] * 2


def test_the_view_has_the_verdict_then_the_curves_then_the_inputs():
    view = quick_audit()._repr_html_()
    assert view.index("Verdict: ") < view.index("<svg") < view.index('<p class="scored"')
    assert 'unsure"' in view


def test_the_file_is_self_contained(tmp_path):
    report = quick_audit()
    report.to_html(tmp_path / "new folder" / "report.html")
    source = (tmp_path / "new folder" / "report.html").read_text("utf-8")
    assert report._repr_html_() in report.to_html(values=True)
    assert not re.search(r"https?:|src=|@import", source)


def test_markup_and_dollars_stay_text():
    text = "<script>good</script> a&b $5 \\frac{ $6 <s>dull"

    def explainer(predict_proba, x, label, rng):
        return predict_proba([x])[0, label] * rng.normal(1, 0.01, size=len(x.split()))

    explainer.__name__ = r"<img>$\frac$"
    model = xstab.as_predictor(lambda texts: [0.6 + 0.003 * len(t) for t in texts], class_names=["<b>", "<video>"])
    report = quick_audit(model, text, [explainer, xstab.Lime(60)], split=str.split)
    page = Page(report.to_html(values=True))
    assert not page.tags & {"script", "s", "img", "video"}
    assert all(part in page.text for part in (text, "<video>", r"<img>$\frac$"))
    report.plot().canvas.draw()
    page = Page(xstab.certify(model, text, k=2, split=str.split, rng=0)._repr_html_())
    assert not page.tags & {"script", "s", "video"}


def misleading(predict_proba, x, label, rng):
    """As steady as an explainer can be, with every sign wrong."""
    words = x.split()
    return (
        predict_proba([" ".join(np.delete(words, j)) for j in range(len(words))])[:, label]
        - predict_proba([x])[0, label]
    )


def test_an_explainer_no_better_than_random_is_never_called_just_stable():
    report = quick_audit(explainer=misleading, input_levels=[0.01], repeats=6)
    assert report.verdict == "stable"
    assert report.headline.splitlines()[0].startswith("Verdict: stable, but no better than random")
    assert "misleading is no better than random" in report.headline
    assert report.recommended_explainer is None


def test_several_explainers_are_ranked_in_print_and_on_the_page():
    report = quick_audit(explainer=[misleading, xstab.ExactShapley()], inputs=TEXTS[1:])
    assert report.ranking().explainer.tolist() == ["ExactShapley()", "misleading"]
    assert report.recommended_explainer == "ExactShapley()"
    assert report.recommendation in report.findings
    assert len(report.plot_ranking().get_legend().texts) == 2
    for shown in (" ".join(repr(report).split()), Page(report.to_html()).text):
        assert report.recommendation in shown
        assert "misleading is no better than random" in shown
        assert "favour" in shown


def test_results_cannot_be_changed():
    report = quick_audit(inputs=TEXTS[0])
    with pytest.raises(AttributeError):
        report.records = ()
    with pytest.raises(ValueError, match="read-only"):
        report.records[0].clean[0, 0, 0] = 1
    frame = report.to_frame()
    frame["kendall_tau"] = 7
    assert report.to_frame().kendall_tau.max() <= 1


def test_the_page_holds_no_word_label_or_error_of_an_input_unless_asked():
    def model(texts):
        if any("jokes" in text for text in texts):
            raise KeyError("jokes")
        return sentiment(texts)

    with pytest.warns(xstab.XstabWarning, match="Left out"):
        report = quick_audit(model, pd.Series(TEXTS, [f"case-{i}" for i in range(6)]), input_levels=[0.6], repeats=4)
    secrets = ("case-", "dull", "jokes")
    assert all(secret in report.to_html(values=True) for secret in secrets)
    assert not any(secret in report.to_html() for secret in (*secrets, "slow", "film"))


def test_the_importance_of_texts_is_that_of_the_words_that_recur():
    report = quick_audit(explainer=xstab.ExactShapley())
    found = report.importance().set_index("feature")
    assert set(found.index) == {"a", "and", "dull", "film", "fun", "good", "long", "slow"}
    scores = [record.clean[0, 0, record.features.index("dull")] for record in report.records[1::2]]
    assert (found.importance["dull"], found.n_inputs["dull"]) == (pytest.approx(np.abs(scores).mean()), 3)
    with pytest.raises(ValueError, match="No feature occurs in 3 of these inputs"):
        quick_audit(inputs=TEXTS[:2]).importance()
