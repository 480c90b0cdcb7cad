"""What holds for every explainer, through each entry point."""

import copy
import dataclasses
import io
import os
import pickle
import random
import subprocess
import sys
import zlib
from html.parser import HTMLParser
from importlib.util import find_spec

import numpy as np
import pytest
from explainer_cases import BACKGROUND, ROW, TEXT, Counted, small_audit, table_model, text_model
from matplotlib import rc_context
from matplotlib.figure import Figure

import xstab
from xstab import ExactShapley, KernelShap, Lime, LimeAdapter, SampleShapley, ShapAdapter, SurrogateShapley

NATIVE = [Lime(60), KernelShap(60), SampleShapley(60), SurrogateShapley(60)]
ADAPTERS = [LimeAdapter(60), *(ShapAdapter(name, 60) for name in ("kernel", "sampling", "permutation", "partition"))]
EXPLAINERS = NATIVE + ADAPTERS * bool(find_spec("lime") and find_spec("shap"))
every_explainer = pytest.mark.parametrize("explainer", EXPLAINERS, ids=repr)


def three_classes(texts):
    p = np.array([0.5 + 0.2 * ("dull" in text) + 0.1 * ("film" in text) for text in texts])
    return np.c_[p, (1 - p) / 4, 3 * (1 - p) / 4]


@every_explainer
def test_the_predicted_class_is_explained_and_recorded(explainer):
    model = xstab.as_predictor(three_classes, class_names=["bad", "fair", "good"])
    predicted = xstab.explain(model, "dull film", explainer, rng=0)
    assert (predicted.label, predicted.label_name, predicted.probability) == (0, "bad", pytest.approx(0.8))
    assert predicted.values[0] > predicted.values[1] > 0
    for label in (2, "good"):
        chosen = xstab.explain(model, "dull film", explainer, label=label, rng=0)
        assert (chosen.label, chosen.label_name) == (2, "good")
        np.testing.assert_allclose(chosen.values, -0.75 * predicted.values)


def test_audit_and_certify_explain_the_predicted_class():
    (record,) = small_audit(three_classes, "a dull film", ExactShapley()).records
    assert record.label == 0
    np.testing.assert_allclose(record.clean[0, 0], [0, 0.2, 0.1])
    assert xstab.certify(three_classes, "a dull film", k=1).certain == (1,)
    assert xstab.certify(three_classes, "a dull film", k=1, label=2).certain == (0,)


def test_a_function_must_answer_for_the_class_it_was_given():
    def other_class(predict_proba, x, label, rng):
        return xstab.explain(predict_proba, x, label=1)

    with pytest.raises(ValueError, match="different classes: 0 and 1"):
        xstab.explain(three_classes, "dull film", other_class)


def test_each_occurrence_of_a_word_has_its_own_score():
    def model(texts):
        return [0.6 + 0.3 * ("," in text and "good" in text.split(",")[1]) for text in texts]

    text, expected = "good, not good", [0, 0, 0.3]
    result = xstab.explain(model, text)
    assert result.features == ("good", "not", "good")
    np.testing.assert_allclose(result.values, expected)
    np.testing.assert_allclose(small_audit(model, text, ExactShapley()).records[0].clean[0, 0], expected)
    assert xstab.certify(model, text, k=1).certain == (2,)
    assert xstab.explain(model, text, lambda *_: {"not": 1, "good": 4}).values.tolist() == [2, 1, 2]


def test_a_functions_sub_word_scores_are_aligned_or_refused():
    def pieces(predict_proba, x, label, rng):
        return [("[CLS]", 9), (x[:2], 1), ("##" + x[2:4], 2), (x[5:], predict_proba([x])[0, label])]

    np.testing.assert_allclose(xstab.explain(three_classes, "dull film", pieces).values, [3, 0.8])
    np.testing.assert_allclose(small_audit(three_classes, "dull film", pieces).records[0].clean[0, 0], [3, 0.8])
    for run in (xstab.explain, small_audit):
        with pytest.raises(ValueError, match="2 and 4 scores"):
            run(three_classes, "dull film", lambda *_: [9, 1, 2, 3])
    with pytest.raises(TypeError, match="certify needs"):
        xstab.certify(three_classes, "dull film", pieces)


def test_certify_keeps_every_small_effect():
    slopes = np.linspace(0.001, 0.02, 15)
    result = xstab.certify(lambda rows: 0.6 + rows @ slopes, np.ones(15), KernelShap(), background=np.zeros(15), rng=0)
    np.testing.assert_allclose(result.explanation.values, slopes)


@every_explainer
def test_a_seed_gives_the_same_numbers_and_leaves_global_state_alone(explainer):
    def run(rng, batch_size=None):
        return xstab.explain(xstab.as_predictor(text_model, batch_size=batch_size), TEXT, explainer, rng=rng).values

    first = run(3)
    np.random.random()
    before = pickle.dumps((np.random.get_state(), random.getstate()))
    for batch_size in (None, 1, 7):
        np.testing.assert_array_equal(run(3, batch_size), first)
    np.testing.assert_array_equal(run(np.random.default_rng(1)), run(np.random.default_rng(1)))
    if getattr(explainer, "algorithm", None) != "partition":  # It draws only to break ties.
        assert not np.array_equal(run(4), first)
        assert not np.array_equal(run(None), run(None))
    assert pickle.dumps((np.random.get_state(), random.getstate())) == before


def test_global_state_is_restored_after_a_failure():
    pytest.importorskip("shap")
    before = pickle.dumps(np.random.get_state())
    with pytest.raises(ZeroDivisionError):
        xstab.explain(lambda texts: [0.7 + 0 / len(text) for text in texts], TEXT, ShapAdapter(), rng=0)
    assert pickle.dumps(np.random.get_state()) == before


def test_audit_and_certify_repeat_and_give_each_repeat_its_own_seed():
    samplers = [one for one in EXPLAINERS if getattr(one, "algorithm", None) != "partition"]
    first, second = (small_audit(text_model, TEXT, samplers).records[0] for _ in range(2))
    np.testing.assert_array_equal(first.clean, second.clean)
    assert (first.clean[:, 0] != first.clean[:, 1]).any(axis=1).all()
    one, two = (xstab.certify(text_model, TEXT, KernelShap(), max_queries=60, rng=0) for _ in range(2))
    np.testing.assert_array_equal(one.explanation.values, two.explanation.values)


def test_pickled_explainers_give_the_same_numbers_in_a_new_process():
    jobs = [
        {**case, "explainer": explainer, "rng": 5}
        for explainer in EXPLAINERS
        for case in ({"model": text_model, "x": TEXT}, {"model": table_model, "x": ROW, "background": BACKGROUND})
    ]
    expected = [xstab.explain(**job) for job in jobs]
    script = (
        "import pickle, sys, xstab;"
        "pickle.dump([xstab.explain(**job) for job in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(jobs), env=environment)
    for theirs, ours in zip(pickle.loads(output), expected, strict=True):
        np.testing.assert_array_equal(theirs.values, ours.values)


def test_explainers_pickle_after_use_and_serve_audit_and_certify():
    expected = small_audit(text_model, TEXT, EXPLAINERS).records[0].clean
    copies = pickle.loads(pickle.dumps(EXPLAINERS))
    np.testing.assert_array_equal(small_audit(text_model, TEXT, copies).records[0].clean, expected)
    first, second = (xstab.certify(text_model, TEXT, one[1], k=2, rng=0) for one in (EXPLAINERS, copies))
    assert pickle.loads(pickle.dumps(first)).certain == second.certain


def test_a_functions_axes_are_not_guessed():
    by_class = [np.array([1.0, 2]), np.array([3.0, 4]), np.array([5.0, 6])]
    assert xstab.explain(three_classes, "dull film", lambda *_: by_class, label=2).values.tolist() == [5, 6]
    like_shap = np.transpose(by_class)[None]
    assert xstab.explain(three_classes, "dull film", lambda *_: like_shap, label=2).values.tolist() == [5, 6]
    for run in (xstab.explain, small_audit):
        with pytest.raises(ValueError, match="ambiguous"):
            run(three_classes, "dull film", lambda *_: np.ones((1, 2, 4)))


@every_explainer
def test_n_queries_is_what_the_model_evaluated(explainer):
    text, table = Counted(text_model), Counted(table_model)
    assert xstab.explain(text, TEXT, explainer, rng=0).n_queries == len(text.inputs) <= 61
    assert xstab.explain(table, ROW, explainer, background=BACKGROUND, rng=0).n_queries == len(table.inputs)


def test_audit_and_certify_count_real_queries():
    audited, certified = Counted(text_model), Counted(text_model)
    assert small_audit(audited, TEXT, NATIVE[:3]).n_queries == len(audited.inputs)
    assert xstab.certify(certified, TEXT, max_queries=50, rng=0).n_queries == len(certified.inputs) <= 50
    with pytest.raises(ValueError, match=r"max_queries must be at least \d+"):
        xstab.certify(certified, TEXT, max_queries=5)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


MARKUP = r"<s> a&b <blink>x</blink> &lt; $5 $\frac$ a\$b$"


def markup_model():
    def model(texts):  # Any typo moves it, so that an audit has something to show.
        return [0.5 + zlib.crc32(text.encode()) % 40 / 100 for text in texts]

    return xstab.as_predictor(model, class_names=["no", "<u>$x^$"])


@pytest.mark.parametrize("run", [xstab.explain, xstab.certify, small_audit])
def test_markup_is_shown_as_text(run):
    page = Page(run(markup_model(), MARKUP, ExactShapley(), split=str.split)._repr_html_())
    assert not page.tags & {"s", "blink", "u"}
    assert MARKUP in page.text


def test_dollar_signs_in_plot_labels_are_not_mathematics():
    result = xstab.explain(markup_model(), MARKUP, ExactShapley(), split=str.split)
    ax = result.plot(ax=Figure().subplots())
    svg = io.StringIO()
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    shown = Page(svg.getvalue()).text
    assert all(word in shown for word in [*MARKUP.split(), "<u>$x^$"])


def test_views_show_the_scores():
    result = xstab.explain(three_classes, "a dull film", lambda *_: [-3, 2, np.nan])
    assert result.top() == [("dull", 2), ("a", -3)]
    assert result.top(1, by="magnitude") == [("a", -3)]
    assert list(result.to_frame()["feature"]) == ["a", "dull", "film"]
    assert "for class 0 (p = 0.800)" in repr(result)
    ax = result.plot(ax=Figure().subplots())
    assert [bar.get_width() for bar in ax.patches] == [-3, 2]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "dull"]


def test_explanations_are_immutable_even_as_copies():
    result = xstab.explain(text_model, TEXT, Lime(60), rng=0)
    for one in (result, copy.deepcopy(result), pickle.loads(pickle.dumps(result))):
        with pytest.raises(dataclasses.FrozenInstanceError):
            one.label = 0
        for array in (one.values, one.stderr, one.spans):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 0
    frame = result.to_frame()
    frame.loc[0, "value"] = 9
    assert result.values[0] != 9


@pytest.mark.parametrize("form", [lambda row: row, lambda row: row.iloc[0], lambda row: row.iloc[0].to_dict()])
def test_a_functions_scores_follow_their_columns_in_a_reordered_row(form):
    def own_values(predict_proba, x, label, rng):
        return np.ravel(list(x.values()) if isinstance(x, dict) else x)

    columns = ["age", "pay", "pets"]
    row = form(ROW[columns[::-1]])
    result = xstab.explain(lambda rows: [0.7] * len(rows), row, own_values, background=BACKGROUND[columns])
    assert dict(result.top()) == {"age": 50, "pay": 3, "pets": 2}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Lime(num_samples=9), "num_samples"),
        (lambda: Lime(alpha=0), "alpha"),
        (lambda: KernelShap(99.5), "n_samples"),
        (lambda: SampleShapley(0), "n_samples"),
        (lambda: ExactShapley(n_samples=9), "n_samples"),
        (lambda: LimeAdapter(kernal_width=9), "kernal_width"),
        (lambda: LimeAdapter(feature_selection="None"), "feature_selection"),
        (lambda: LimeAdapter(bow="False"), "bow"),
        (lambda: ShapAdapter("kernal"), "algorithm"),
        (lambda: ShapAdapter("sampling", l1_reg=False), "l1_reg"),
        (lambda: ShapAdapter("sampling", min_samples_per_feature=1), "min_samples_per_feature"),
        (lambda: ShapAdapter(link="logits"), "link"),
        (lambda: xstab.explain(text_model, TEXT, Lime), "brackets"),
        (lambda: xstab.explain(text_model, TEXT, "lime"), "explainer must be"),
        (lambda: xstab.explain(text_model, TEXT, label=2), "label"),
        (lambda: xstab.explain(text_model, TEXT, seed=0), "seed"),
        (lambda: xstab.explain(table_model, ROW), "needs background="),
    ],
)
def test_wrong_options_are_errors(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_subclass_that_says_it_is_linear_under_another_name_is_refused():
    with pytest.raises(TypeError, match="Name it is_linear"):
        type("Occlusion", (xstab.explainers.Explainer,), {"follows_game": True})
