"""What an explanation shows, and that users' text stays text."""

import json
import re
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import xstab
from xstab.display.views import View
from xstab.features import FeatureSpace, Superpixels

HOSTILE = "<b>$\\x$"
TABLE = pd.DataFrame({"age": [50, 30], "city": ["Oslo", "Lima"], "pay": [np.nan, 1.0], "debt": [1234.5, 234.5]})


def approve(rows):
    return 0.3 + rows["age"] / 200 - 0.05 * (rows["city"] == "Oslo") + 0.02 * rows["pay"].isna() + rows["debt"] / 1e5


def plotted(explanation, **options):
    ax = explanation.plot(ax=Figure().subplots(), **options)
    ax.figure.draw_without_rendering()  # Text that is read as mathematics fails only here.
    return ax


def ticks(ax):
    return [tick.get_text() for tick in ax.get_yticklabels()]


def text_of(html):
    return unescape(re.sub(r"<style>.*?</style>|<[^>]*>", "", html, flags=re.DOTALL))


@pytest.fixture(scope="module")
def row():
    return xstab.explain(
        xstab.as_predictor(approve, task="classification"), TABLE[:1], xstab.ExactShapley(), background=TABLE[1:]
    )


def test_a_plot_shows_values_the_baseline_the_prediction_and_what_it_omits(row):
    ax = plotted(row, k=2)
    assert ticks(ax) == ["age = 50", "city = Oslo"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([0.1, -0.05])
    assert "Probability 0.5323, from a baseline of 0.4523" in ax.get_title("right")
    assert ax.get_xlabel().endswith("2 more features are not shown (+0.0300 in all).")
    assert "not shown" not in plotted(row).get_xlabel()


def test_scores_on_another_scale_lead_to_the_output_on_that_scale(row):
    title = plotted(replace(row, scale="log-odds", baseline=-1.0)).get_title("right")
    assert "Probability 0.5323; log-odds -0.9200, from a baseline of -1.0000" in title


def test_a_long_name_leaves_room_for_the_value():
    table = pd.DataFrame({"months " * 20: [7, 1]})
    (label,) = ticks(plotted(xstab.explain(lambda rows: rows.iloc[:, 0] / 10, table[:1], background=table)))
    assert label.endswith("… = 7")
    assert len(label) <= 40


def test_a_row_is_drawn_as_a_table(row):
    cells = [text_of(cell) for cell in re.findall(r"<td.*?</td>", row._repr_html_())]
    assert [cells[start : start + 3] for start in (0, 8)] == [["age", "50", "+0.1000"], ["pay", "missing", "+0.0200"]]


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (f"a {HOSTILE}", {"split": str.split}),
        (pd.DataFrame({HOSTILE: [f"a {HOSTILE}"], "b": ["c d"]}), {"split": str.split}),
        (pd.DataFrame({HOSTILE: [HOSTILE]}), {"background": pd.DataFrame({HOSTILE: ["a"]})}),
    ],
    ids=["text", "pair", "row"],
)
def test_markup_and_dollars_stay_text(x, options):
    def model(batch):
        items = batch.to_numpy().tolist() if isinstance(batch, pd.DataFrame) else batch
        return [0.6 + 0.3 * ("<b>" in str(item)) for item in items]

    explanation = xstab.explain(xstab.as_predictor(model, class_names=["no", HOSTILE]), x, rng=0, **options)
    html = explanation._repr_html_()
    assert "<b>" not in html
    assert not re.search(r"\$[^<]*\$", html)
    assert text_of(html).count(HOSTILE) >= 3
    assert ticks(plotted(explanation))[0].endswith("<b>\\$\\x\\$")


@pytest.mark.parametrize("sides", [("a b?", "(c)\nd"), ("", "c"), ("a\n", "?"), ("?", "\nc")])
def test_each_side_of_a_pair_is_drawn_whole(sides):
    view = FeatureSpace().of({"text": sides[0], "text_pair": sides[1]}).view()
    html = view.html(np.ones(len(view.names)))
    assert tuple(map(text_of, re.findall(r'<p class="scored".*?</p>', html, re.DOTALL))) == sides


def test_scores_are_drawn_over_the_image():
    image = np.full((8, 12, 3), 100, np.uint8)
    thirds = Superpixels(segments=np.indices((8, 12))[1] // 4, fill=0)
    explanation = xstab.explain(lambda x: 0.6 + (x[:, 0, 0, 0] / 500 - x[:, 0, -1, 0] / 800), image, features=thirds)
    drawn = np.asarray(plotted(explanation).images[0].get_array(), int)
    blueness = (drawn[..., 2] - drawn[..., 0])[100, [50, 160, 270]]
    assert np.sign(blueness).tolist() == [1, 0, -1]


@pytest.mark.parametrize("x", ["a <b>", {"text": "a", "text_pair": "b"}, TABLE[:1], np.arange(48.0).reshape(4, 4, 3)])
def test_a_view_survives_json(x):
    pytest.importorskip("skimage")
    view = FeatureSpace().of(x).view()
    assert View.from_plain(json.loads(json.dumps(view.to_plain()))) == view
