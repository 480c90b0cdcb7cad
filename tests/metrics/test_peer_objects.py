"""`discrepancy` on objects made by the real lime, shap and captum."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, RandomForestRegressor

import xstab
from xstab import discrepancy

shap = pytest.importorskip("shap")
lime_text = pytest.importorskip("lime.lime_text")
lime_tabular = pytest.importorskip("lime.lime_tabular")

EFFECTS = {"good": 0.12, "not": -0.2, "fun": 0.18, "film": 0.05}
SLOPES = np.array([0.05, -0.2, 0.12])
TABLE = pd.DataFrame(np.random.default_rng(0).random((40, 3)).round(), columns=["age>=30", "city=Oslo", "pay"])
ROW = pd.DataFrame(1.0, [0], TABLE.columns)


def of_text(texts):
    p = np.array([0.4 + sum(effect * text.count(word) for word, effect in EFFECTS.items()) for text in texts])
    return np.c_[1 - p, p]


def of_rows(rows):
    p = 0.6 + np.asarray(rows, float) @ SLOPES
    return np.c_[1 - p, p]


def ours(text, label=1, class_names=None):
    return xstab.explain(xstab.as_predictor(of_text, class_names=class_names), text, xstab.ExactShapley(), label=label)


def lime_of(text, call=(), **settings):
    explainer = lime_text.LimeTextExplainer(random_state=0, **settings)
    return explainer.explain_instance(text, of_text, num_samples=300, **dict(call))


def shap_of(texts, output_names=None, **call):
    return shap.Explainer(of_text, shap.maskers.Text(r"\W+"), output_names=output_names)(texts, silent=True, **call)


def agree(result, n_features):
    return result.n_features == n_features and result.kendall_tau == 1 and result.cosine > 0.95


def test_any_mix_of_text_explanations_agrees_on_an_additive_model():
    text = " not good, fun film!"
    tokens, lime = shap_of([text]), lime_of(text)
    forms = [ours(text), lime, lime_of(text, bow=False), lime.as_list(), tokens, tokens[0], tokens[0, :, 1]]
    forms.append(lime_of(text, split_expression=r"(\W)+"))
    for (i, a), (j, b) in product(enumerate(forms), repeat=2):
        if {i, j} & {3} and {i, j} & {4, 5, 6}:
            continue  # shap's token "good," is not the word "good", and as_list() has no text to place it in.
        assert agree(discrepancy(a, b, label=1), 4), (i, j)


def test_any_mix_of_table_explanations_agrees_on_a_linear_model():
    names = {1: ["<=5", "a=b"], 2: ["no", "yes"]}
    explainer = lime_tabular.LimeTabularExplainer(
        TABLE.to_numpy(), feature_names=TABLE.columns, categorical_features=[0, 1, 2], random_state=0
    )
    coded = explainer.explain_instance(np.ones(3), of_rows, num_samples=300)
    explainer.categorical_names = {0: names[1], 2: names[2]}
    worded = explainer.explain_instance(np.ones(3), of_rows, num_samples=300)
    kernel = shap.KernelExplainer(of_rows, 0 * ROW)
    rows, sampled = kernel(ROW, silent=True), shap.SamplingExplainer(of_rows, 0 * ROW)(ROW, nsamples=60)
    exact = xstab.explain(of_rows, ROW, background=0 * ROW)
    named = [exact, coded, worded, rows, rows[0], rows[..., 1], sampled, sampled[0, :, 1]]
    for forms in ([*named, pd.Series(SLOPES, TABLE.columns)[::-1]], [*named, kernel.shap_values(ROW, silent=True)]):
        for (i, a), (j, b) in product(enumerate(forms), repeat=2):
            assert agree(discrepancy(a, b, label=1), 3), (i, j)


def test_lime_tables_align_by_column_not_by_bin():
    data = np.random.default_rng(0).random((50, 3))
    explainer = lime_tabular.LimeTabularExplainer(data, feature_names=["a", "b", "c"], random_state=0)
    result = explainer.explain_instance(np.full(3, 0.9), of_rows, num_samples=400)
    assert agree(discrepancy(result, dict(zip("abc", SLOPES, strict=True))), 3)
    with pytest.raises(ValueError, match="instead of as_list"):
        discrepancy(result, result.as_list())


def test_lime_regression_keeps_its_sign():
    explainer = lime_tabular.LimeTabularExplainer(
        TABLE.to_numpy(), mode="regression", discretize_continuous=False, random_state=0
    )
    assert agree(discrepancy(explainer.explain_instance(np.ones(3), lambda x: x @ SLOPES, num_samples=200), SLOPES), 3)


def test_lime_of_a_sparse_row():
    explainer = lime_tabular.LimeTabularExplainer(sparse.csr_matrix(TABLE.to_numpy()), random_state=0)
    result = explainer.explain_instance(
        sparse.csr_matrix([[1.0, 0, 1]]), lambda x: of_rows(x.toarray()), num_samples=50
    )
    weights = dict(result.local_exp[1])
    assert agree(discrepancy(result, [weights[j] for j in range(3)]), 3)


def test_the_only_class_of_a_lime_explanation_is_used():
    only = lime_of("not good film", {"top_labels": 1})
    assert list(only.local_exp) == [0]
    assert agree(discrepancy(only, only), 3)
    assert agree(discrepancy(only, shap_of(["not good film"])), 3)
    assert agree(discrepancy(ours("not good film", label=None), lime_of("not good film")), 3)


def test_beside_bare_scores_several_classes_need_a_label():
    both = lime_of("not fun", {"labels": (0, 1)}, class_names=["bad", "fine"])
    with pytest.raises(ValueError, match=r"\[0 \('bad'\), 1 \('fine'\)\]. Say which with label="):
        discrepancy(both, [0.2, -0.18])
    for label, sign in [(0, -1), ("fine", 1)]:
        assert agree(discrepancy(both, [-0.2 * sign, 0.18 * sign], label=label), 2)
        assert agree(discrepancy(shap_of(["not fun"]), both, label=label), 2)
    with pytest.raises(ValueError, match="'neutral' is not among them"):
        discrepancy(both, both, label="neutral")


@pytest.mark.parametrize("output_names", [None, ["bad", "fine"]])
@pytest.mark.parametrize("class_names", [None, ["bad", "fine"], ["NEG", "POS"]])
def test_a_slice_of_shap_values_remembers_its_class(output_names, class_names):
    tokens, one = shap_of(["not fun"], output_names), ours("not fun", 1, class_names)
    assert agree(discrepancy(one, tokens[0, :, 1]), 2)
    assert agree(discrepancy(one, tokens[0][:, 1]), 2)
    for other in (tokens[0, :, 0], tokens[0][:, 0], tokens[..., 0][0]):
        assert agree(discrepancy(one, other), 2)
        with pytest.raises(ValueError, match="different classes"):
            discrepancy(tokens[0, :, 1], other)


def test_class_names_come_before_columns():
    names = ["bad", "fine"]
    assert agree(discrepancy(ours("not fun", 1, names), shap_of(["not fun"], names)[0][:, ::-1]), 2)
    assert agree(discrepancy(ours("not fun", 0), shap_of(["not fun"], names), label="fine"), 2)
    assert agree(discrepancy(ours("not fun", 0, names), shap_of(["not fun"], names, outputs=[1])), 2)


def test_lime_bags_and_positions():
    text = "good, not good film"
    assert agree(discrepancy(ours(text), lime_of(text)), 3)
    assert agree(discrepancy(lime_of(text), shap_of([text])), 3)
    positions = discrepancy(ours(text), lime_of(text, bow=False))
    assert (positions.n_features, positions.cosine) == (4, pytest.approx(1, abs=0.01))
    with pytest.raises(ValueError, match="bag of words"):
        discrepancy(lime_of(text), [1, 2, 3])


def test_a_sorted_lime_list_is_not_taken_for_the_text():
    def ends_well(texts):
        p = np.array([0.1 + 0.5 * t.endswith("good") + 0.2 * ("not" in t) for t in texts])
        return np.c_[1 - p, p]

    explainer = lime_text.LimeTextExplainer(bow=False, random_state=0)
    listed = explainer.explain_instance("good not good", ends_well, num_samples=200).as_list()
    assert [word for word, _ in listed] == ["good", "not", "good"]  # In the text's order, but the last comes first.
    with pytest.raises(ValueError, match="which occurrence"):
        discrepancy(ours("good not good"), listed)


@pytest.mark.parametrize(
    "tokens",
    [["", "A ", "dull", ",  ", "un", "watch", "able", ""], ["", "A", " dull", ",", "  un", "watch", "able", ""]],
)
def test_shap_sub_words_align_by_span(tokens):
    pieces = shap.Explanation(np.array([9.0, 1, 2, 9, 3, 4, 5, 9]), data=np.array(tokens))
    words = xstab.explain(lambda texts: [0.6] * len(texts), "A dull,  unwatchable", lambda *_: [1, 2, 12])
    result = discrepancy(words, pieces)
    assert (result.aligned_by, result.n_features, result.relative_l2) == ("span", 3, 0)


def test_lime_top_features_leave_the_rest_unknown():
    text = "not good fun film"
    result = discrepancy(ours(text), lime_of(text, {"num_features": 2}), k=2, by="magnitude")
    assert agree(result, 4)
    assert (result.top_k_overlap, result.relative_l2) == (1, pytest.approx(0, abs=0.25))


def test_two_rows_two_features_two_classes():
    rows = np.array([[1.0, 2], [3, 1]])
    explainer = shap.KernelExplainer(lambda x: of_rows(np.c_[x, 0 * x[:, 0]]), np.zeros((1, 2)))
    both = explainer(pd.DataFrame(rows, columns=["age", "pay"]), silent=True)
    with pytest.raises(ValueError, match="holds 2 inputs"):
        discrepancy(both, both, label=1)
    with pytest.raises(ValueError, match="ambiguous"):
        discrepancy(both.values[0], [1, 2], label=1)
    for one in (both[1], both[1:], both[1, :, 1], both[1][:, 1], both.values[1:]):
        assert discrepancy(one, rows[1] * SLOPES[:2], label=1).relative_l2 < 1e-9


def test_texts_of_unequal_length_and_interactions():
    tokens = shap_of(["not fun", "not good fun"])
    assert agree(discrepancy(tokens[1], ours("not good fun")), 3)
    with pytest.raises(ValueError, match="holds 2 inputs"):
        discrepancy(tokens, tokens, label=1)
    interactions = shap.Explanation(np.outer(SLOPES, SLOPES)[None], np.zeros(1), np.ones((1, 3)))
    with pytest.raises(ValueError, match="interactions"):
        discrepancy(interactions, SLOPES, label=1)


def test_an_explainer_is_not_an_explanation():
    for explainer in (lime_text.LimeTextExplainer(), shap.KernelExplainer(of_rows, ROW)):
        with pytest.raises(TypeError, match="explanation"):
            discrepancy(explainer, SLOPES)


def test_captum_tensors():
    torch, attr = pytest.importorskip("torch"), pytest.importorskip("captum.attr")
    gradients = attr.IntegratedGradients(lambda x: x @ torch.tensor(SLOPES))
    row = torch.ones(1, 3, dtype=torch.float64, requires_grad=True)
    scores = gradients.attribute(row)
    exact = xstab.explain(of_rows, ROW, background=0 * ROW)
    pairs = list(zip(TABLE.columns, scores[0], strict=True))
    for form in (scores, scores[0].bfloat16(), gradients.attribute((row,)), pairs):
        assert agree(discrepancy(exact, form), 3)
    with pytest.raises(TypeError, match="pass the first"):
        discrepancy(exact, gradients.attribute(row, return_convergence_delta=True))
    with pytest.raises(ValueError, match="sum over the coordinates"):
        discrepancy(exact, torch.ones(1, 3, 2), label=1)


def test_shaps_single_output_against_class_0_is_warned_of():
    shap = pytest.importorskip("shap")
    options = {"x": np.ones(3), "background": np.zeros((1, 3))}
    ours = [xstab.explain(lambda rows: 0.1 + rows @ [0.1, 0.2, 0.3], label=label, **options) for label in (0, 1)]
    theirs = shap.Explanation(np.array([[0.1, 0.2, 0.3]]), data=np.ones((1, 3)))
    assert repr(xstab.discrepancy(ours[1], theirs)).startswith("Discrepancy for class 1 over 3 features")
    with pytest.warns(xstab.XstabWarning, match="single output is class 1"):
        assert xstab.discrepancy(ours[0], theirs).kendall_tau == -1


NUMBERS = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 4)), columns=["age", "pay", "debt", "size"])
SCORE = NUMBERS["age"] - 2 * NUMBERS["pay"] + NUMBERS["debt"] * NUMBERS["size"]
TREE = xstab.ShapAdapter("tree")


def forest(kind, y, table=NUMBERS):
    return kind(3, max_depth=4, random_state=0).fit(table, y)


@pytest.mark.parametrize("label", [0, 1])
def test_what_shaps_single_output_adds_up_to_settles_its_sign_and_scale(label):
    model = GradientBoostingClassifier(n_estimators=5).fit(NUMBERS, SCORE > 0)
    theirs = shap.TreeExplainer(model)(NUMBERS[:1])
    result = discrepancy(xstab.explain(model, NUMBERS[:1], TREE, label=label), theirs)
    assert result.relative_l2 < 1e-6
    assert ["negated" in note for note in result.notes] == [True] * (label == 0)
    in_probability = xstab.explain(model, NUMBERS[:1], xstab.KernelShap(), background=NUMBERS[:9], label=label)
    assert "log-odds against probability" in discrepancy(theirs, in_probability).notes[-1]


@pytest.mark.parametrize("n_features", [2, 3, 4])
def test_a_class_slice_that_lost_its_names_is_aligned_by_name(n_features):
    table = NUMBERS.iloc[:, :n_features]
    model = forest(RandomForestClassifier, pd.qcut(SCORE, n_features, labels=False), table)
    theirs = shap.TreeExplainer(model)(table[:2])
    for label in range(n_features):
        backwards = xstab.explain(model, table.iloc[:1, ::-1], TREE, label=label)
        assert discrepancy(backwards, theirs[0][:, label]).relative_l2 < 1e-6


def test_an_array_of_features_by_classes_is_read_beside_as_many_features():
    model = forest(RandomForestClassifier, SCORE > 0)
    theirs = shap.TreeExplainer(model).shap_values(NUMBERS.iloc[0])
    assert theirs.shape == (4, 2)
    exact = xstab.explain(model, NUMBERS[:1], TREE, label=1)
    assert discrepancy(exact, theirs, label=1).relative_l2 < 1e-6
    assert discrepancy(theirs, exact, label=1).relative_l2 < 1e-6


def test_a_regression_is_read_without_a_word_of_classes():
    model = forest(RandomForestRegressor, SCORE)
    result = discrepancy(xstab.explain(model, NUMBERS[:1], TREE), shap.TreeExplainer(model)(NUMBERS[:1]))
    assert result.relative_l2 < 1e-6
    assert (result.class_title, result.notes) == ("the prediction", ())


def test_one_of_a_regressions_outputs_is_chosen_by_the_other_side_or_by_label():
    model = forest(RandomForestRegressor, np.c_[SCORE, 5 * NUMBERS["debt"]])
    theirs = shap.TreeExplainer(model)(NUMBERS[:1])
    second = xstab.explain(model, NUMBERS[:1], TREE, label=1)
    for result in (discrepancy(second, theirs), discrepancy(theirs, second.values, label=1)):
        assert result.relative_l2 < 1e-6
        assert "for output 1" in repr(result)
    with pytest.raises(ValueError, match=r"covers the outputs \[0, 1\]"):
        discrepancy(theirs, theirs)
    with pytest.raises(ValueError, match="different outputs"):
        discrepancy(second, theirs[0, :, 0])


def test_limes_slopes_are_noted_beside_contributions():
    data = np.random.default_rng(0).random((50, 3))
    explainer = lime_tabular.LimeTabularExplainer(data, discretize_continuous=False, random_state=0)
    slopes = explainer.explain_instance(np.zeros(3), of_rows, num_samples=100)
    result = discrepancy(slopes, xstab.explain(of_rows, np.zeros(3), background=data))
    assert result.cosine < -0.9
    assert any("slopes" in note for note in result.notes)
    assert discrepancy(slopes, slopes).notes == ()


def test_shapiqs_first_order_values_are_read_and_higher_orders_refused():
    shapiq = pytest.importorskip("shapiq")
    computer = shapiq.ExactComputer(n_players=3, game=lambda masks: of_rows(masks)[:, 1])
    assert discrepancy(xstab.explain(of_rows, ROW, background=0 * ROW), computer("SV", order=1)).relative_l2 < 1e-9
    with pytest.raises(ValueError, match="up to order 2"):
        discrepancy(SLOPES, computer("k-SII", order=2))
