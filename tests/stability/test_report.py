import re
from html.parser import HTMLParser

import pytest
from reviews import TEXTS, quick_audit

import xstab


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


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
    assert report._repr_html_() in source
    assert not re.search(r"https?:|src=|@import", source)


def test_markup_and_dollars_stay_text():
    text = "<script>good</script> a&b $5 \\frac{ $6 <s>dull"

    def explainer(predict_proba, x, label, rng):
        return predict_proba([x])[0, label] * rng.normal(1, 0.01, size=len(x.split()))

    explainer.__name__ = r"<img>$\frac$"
    model = xstab.as_predictor(lambda texts: [0.6 + 0.003 * len(t) for t in texts], class_names=["<b>", "<video>"])
    report = quick_audit(model, text, [explainer, xstab.Lime(60)], split=str.split)
    page = Page(report.to_html())
    assert not page.tags & {"script", "s", "img", "video"}
    assert all(part in page.text for part in (text, "<video>", r"<img>$\frac$"))
    report.plot().canvas.draw()
    page = Page(xstab.certify(model, text, k=2, split=str.split, rng=0)._repr_html_())
    assert not page.tags & {"script", "s", "video"}


def test_results_cannot_be_changed():
    report = quick_audit(inputs=TEXTS[0])
    with pytest.raises(AttributeError):
        report.records = ()
    with pytest.raises(ValueError, match="read-only"):
        report.records[0].clean[0, 0, 0] = 1
    frame = report.to_frame()
    frame["kendall_tau"] = 7
    assert report.to_frame().kendall_tau.max() <= 1
