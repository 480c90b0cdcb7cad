import numpy as np
import pandas as pd
import pytest
from explainer_cases import (
    BACKGROUND,
    ROW,
    TEXT,
    Counted,
    mean_contributions,
    small_audit,
    table_game,
    table_model,
    text_game,
    text_model,
)

import xstab
from xstab import LimeAdapter, ShapAdapter
from xstab.explainers.adapters import shap as adapter
from xstab.explainers.adapters.base import seeded
from xstab.features import Groups, Pairs, Sentences, Superpixels

shap = pytest.importorskip("shap")
lime_text = pytest.importorskip("lime.lime_text")
lime_tabular = pytest.importorskip("lime.lime_tabular")

ALGORITHMS = ["kernel", "sampling", "permutation", "partition"]
CASES = {
    "text": ({"model": text_model, "x": TEXT}, text_game, 7),
    "table": ({"model": table_model, "x": ROW, "background": BACKGROUND}, table_game, 4),
}


def lime_seed(monkeypatch, cls):
    """Make the package's explainer use the seed 0, whatever it is given."""
    original = cls.__init__
    monkeypatch.setattr(cls, "__init__", lambda *args, **given: original(*args, **given | {"random_state": 0}))


def weights(result):
    return [weight for _, weight in sorted(result.local_exp[1])]


def says_good(texts):
    return [0.6 + 0.1 * text.count("good") for text in texts]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("algorithm", "n_samples", "tolerance"),
    [("kernel", 128, 1e-9), ("sampling", 8000, 0.015), ("permutation", 9000, 0.015)],
)
def test_shap_converges_to_exact_shapley_values(case, algorithm, n_samples, tolerance):
    arguments, game, d = CASES[case]
    result = xstab.explain(**arguments, explainer=ShapAdapter(algorithm, n_samples), rng=0)
    np.testing.assert_allclose(result.values, mean_contributions(game, d), atol=tolerance)
    assert np.isnan(result.stderr).all()


WIDE = np.random.default_rng(0).normal(size=(130, 12)) @ np.random.default_rng(1).normal(size=(12, 12)) / 4


def of_wide(rows):
    return np.tanh(rows @ np.linspace(-1, 1, 12) + rows[:, 0] * rows[:, 5] * rows[:, 7])


@pytest.mark.parametrize(
    ("algorithm", "n_rows", "package"),
    [
        ("kernel", 3, lambda rows: shap.KernelExplainer(of_wide, rows)),
        ("sampling", 130, lambda rows: shap.SamplingExplainer(of_wide, rows)),
        ("permutation", 130, lambda rows: shap.PermutationExplainer(of_wide, rows, seed=np.random.randint(2**31))),
        ("partition", 130, lambda rows: shap.PartitionExplainer(of_wide, shap.maskers.Partition(rows))),
    ],
)
def test_without_options_shap_gives_what_it_gives_by_hand(algorithm, n_rows, package, monkeypatch):
    monkeypatch.setattr(adapter, "seeded", lambda _: seeded(np.random.default_rng(0)))
    background, row = WIDE[:n_rows], WIDE[0] + 1
    with seeded(np.random.default_rng(0)):
        expected = package(background)(row[None]).values[0]
    model = xstab.as_predictor(of_wide, task="regression")
    result = xstab.explain(model, row, ShapAdapter(algorithm), background=background)
    np.testing.assert_allclose(result.values, expected, atol=1e-7)


def test_partition_takes_shaps_tree_over_a_texts_words():
    def model(texts):
        return np.array([0.1 * text.count("o") ** 2 * ("but" in text) + 0.2 * ("long" in text) for text in texts])

    text = "too long, but a good story and a fine cast"
    masker = shap.maskers.Text(mask_token=" ")
    expected = shap.PartitionExplainer(model, masker)([text]).values[0]
    result = xstab.explain(xstab.as_predictor(model, task="regression"), text, ShapAdapter("partition"))
    np.testing.assert_allclose(result.values, expected, atol=1e-9)


def test_partition_gives_shapley_values_where_features_interact_only_in_pairs():
    def game(rows):
        return 0.5 + 0.1 * rows[:, 0] * rows[:, 4] - 0.2 * rows[:, 1] * rows[:, 2] + 0.15 * rows[:, 3]

    result = xstab.explain(game, np.ones(5), ShapAdapter("partition"), background=np.zeros((1, 5)), label=1)
    np.testing.assert_allclose(result.values, mean_contributions(game, 5), atol=1e-12)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_one_word_and_words_without_effect(algorithm):
    assert xstab.explain(says_good, "good", ShapAdapter(algorithm)).values == pytest.approx([0.1])
    values = xstab.explain(says_good, "a good and good film", ShapAdapter(algorithm), rng=0).values
    assert values.tolist() == [0, pytest.approx(0.1), 0, values[1], 0]  # Round-off must rank nothing.


def test_the_logit_link():
    explainer = ShapAdapter(link="logit")
    for text in ("good", "good film"):
        assert xstab.explain(says_good, text, explainer).values[0] == pytest.approx(np.log(7 / 3) - np.log(6 / 4))
    with pytest.raises(ValueError, match="strictly between 0 and 1"):
        xstab.explain(lambda texts: [0.7 * ("good" in text) for text in texts], "good film", explainer)


@pytest.mark.parametrize(("algorithm", "minimum"), list(zip(ALGORITHMS, [28, 30, 15, 14], strict=True)))
def test_shap_keeps_within_its_budget_and_refuses_too_little(algorithm, minimum):
    with pytest.raises(ValueError, match=f"at least {minimum} for 7 features"):
        xstab.explain(text_model, TEXT, ShapAdapter(algorithm, minimum - 1))
    for n_samples in (minimum, minimum + 1, 61):
        model = Counted(text_model)
        result = xstab.explain(model, TEXT, ShapAdapter(algorithm, n_samples), rng=0)
        assert result.n_queries == len(model.inputs)
        assert len(set(model.inputs)) <= n_samples


@pytest.mark.filterwarnings("ignore:Linear regression equation is singular")
def test_a_singular_draw_of_kernel_shap_is_refused(monkeypatch):
    monkeypatch.setattr(ShapAdapter, "validate", lambda *_: None)
    with pytest.raises(ValueError, match="cannot tell all features apart"):
        xstab.explain(text_model, TEXT, ShapAdapter("kernel", 10), rng=0)


@pytest.mark.parametrize(
    "explainer",
    [ShapAdapter(l1_reg=False), LimeAdapter(750, feature_selection="none"), xstab.KernelShap(), xstab.Lime()],
    ids=repr,
)
def test_no_real_effect_is_selected_away(explainer):
    slopes = np.linspace(0.005, 0.04, 15) * 1e-5

    def model(texts):
        return [0.6 + sum(slopes[int(word)] for word in text.split()) for text in texts]

    text = " ".join(map(str, range(15)))
    np.testing.assert_allclose(xstab.explain(model, text, explainer, rng=0).values, slopes, atol=0.3 * slopes[0])


def test_features_that_lime_is_asked_to_drop_are_unknown():
    explainer = LimeAdapter(100, num_features=3, feature_selection="highest_weights")
    result = xstab.explain(text_model, TEXT, explainer, rng=0)
    assert np.isfinite(result.values).sum() == len(result.top(5)) == 3
    report = small_audit(text_model, TEXT, explainer, k=2, by="magnitude")
    assert np.isnan(report.records[0].clean).sum(axis=-1).tolist() == [[4, 4]]


@pytest.mark.parametrize("options", [{}, {"kernel_width": 10, "mask_string": "UNK"}, {"split_expression": r"\s"}])
def test_lime_adapter_gives_the_packages_text_weights(options, monkeypatch):
    lime_seed(monkeypatch, lime_text.LimeTextExplainer)
    package = lime_text.LimeTextExplainer(bow=False, feature_selection="none", **options)
    expected = weights(package.explain_instance(TEXT, text_model, num_samples=80))
    np.testing.assert_allclose(
        xstab.explain(text_model, TEXT, LimeAdapter(80, bow=False, feature_selection="none", **options)).values,
        expected,
    )


def test_without_options_lime_gives_what_it_gives_by_hand(monkeypatch):
    lime_seed(monkeypatch, lime_text.LimeTextExplainer)
    text = TEXT + ", and I do say so twice: fun!"
    package = lime_text.LimeTextExplainer().explain_instance(text, text_model)
    result = xstab.explain(text_model, text, LimeAdapter(), label=1)
    assert result.to_frame().dropna(subset="value").groupby("feature")["value"].sum().to_dict() == pytest.approx(
        dict(package.as_list())
    )


@pytest.mark.parametrize("options", [{}, {"discretize_continuous": False}, {"categorical_features": np.array([0, 2])}])
def test_lime_adapter_gives_the_packages_table_weights(options, monkeypatch):
    def model(rows):
        p = 0.6 + 0.1 * np.tanh(rows @ [1, -2, 0.5])
        return np.c_[1 - p, p]

    lime_seed(monkeypatch, lime_tabular.LimeTabularExplainer)
    data = np.random.default_rng(0).normal(size=(30, 3))
    data[:, [0, 2]] = np.arange(30)[:, None] % [2, 3]  # Coded in order of appearance, as the adapter codes them.
    package = lime_tabular.LimeTabularExplainer(data, **options)
    expected = weights(package.explain_instance(data[4], model, num_samples=80))
    result = xstab.explain(model, data[4], LimeAdapter(80, **options), background=data, label=1)
    np.testing.assert_allclose(result.values, expected)


def test_lime_adapter_gives_the_model_its_columns_and_categories():
    background = BACKGROUND.assign(pay=[1.0, np.nan, 0.5], kind=pd.Categorical(["x", "y", "x"]))
    seen = []

    def model(rows):
        seen.append(rows)
        return 0.6 + 0.3 * (rows["city"] == "Oslo").to_numpy(float)

    result = xstab.explain(model, ROW.assign(kind="y"), LimeAdapter(300), background=background, rng=0)
    assert all(rows.dtypes.equals(seen[0].dtypes) for rows in seen)
    assert set(pd.concat(seen)["city"]) == {"Oslo", "Lima"}
    np.testing.assert_allclose(result.values, [0, 0.3, 0, 0, 0], atol=0.02)


def test_a_bag_of_words_weight_is_divided_among_its_positions():
    result = xstab.explain(says_good, "good, not good at all", LimeAdapter(1000), rng=0)
    assert result.features == ("good", "not", "good", "at", "all")
    assert result.values[0] == result.values[2] == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize(
    ("options", "features"),
    [
        ({"split_expression": r"(,| )+"}, ("so", "good!")),
        ({"split_expression": str.split}, ("so,", "good!")),
        ({"char_level": True}, tuple("so,good!")),
    ],
)
def test_lime_options_choose_the_words(options, features):
    assert xstab.explain(says_good, "so, good!", LimeAdapter(50, **options), rng=0).features == features


@pytest.mark.parametrize(
    ("explainer", "arguments", "message"),
    [
        (LimeAdapter(bow=True), {"mask": "UNK"}, "ignores a mask"),
        (LimeAdapter(split_expression=","), {"split": str.split}, "Give the words once"),
        (LimeAdapter(), {"x": "goodness good", "split": r"\bgood\b"}, "cannot place"),
        (LimeAdapter(discretizer="decile"), {}, "not for this kind of input"),
        (LimeAdapter(bow=True), CASES["table"][0], "not for this kind of input"),
        (LimeAdapter(categorical_features=["town"]), CASES["table"][0], "got 'town'"),
        (LimeAdapter(categorical_features=[4]), CASES["table"][0], "below 4"),
        (LimeAdapter(), {"model": table_model, "x": ROW}, "needs background="),
        (LimeAdapter(10**9), {}, "at most 2,097,152 masks"),
        (ShapAdapter("sampling", 10**9), {}, "at most 2,097,152 masks"),
    ],
)
def test_options_that_cannot_be_honoured_are_errors(explainer, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xstab.explain(**{"model": text_model, "x": TEXT, **arguments}, explainer=explainer)


def test_lime_explains_a_text_of_one_word():
    result = xstab.explain(says_good, "good", LimeAdapter(20), rng=0)
    assert result.features == ("good",)
    assert result.values[0] > 0


def test_in_an_audit_limes_own_cut_changes_no_explainers_numbers():
    text = "it isn't good, don't go"
    explainers = [xstab.Lime(60), LimeAdapter(60, split_expression=r"\W+")]
    (both,) = small_audit(says_good, text, explainers).records
    assert both.features == ("it", "isn't", "good", "don't", "go")
    for position, explainer in enumerate(explainers):
        (alone,) = small_audit(says_good, text, explainer).records
        np.testing.assert_array_equal(both.clean[position], alone.clean[0])


def test_limes_own_pieces_are_summed_into_an_audits_words(monkeypatch):
    lime_seed(monkeypatch, lime_text.LimeTextExplainer)
    explainer = LimeAdapter(60, split_expression=r"\W+")
    pieces = xstab.explain(says_good, "so good's fine", explainer).values
    (record,) = small_audit(says_good, "so good's fine", explainer).records
    np.testing.assert_allclose(record.clean[0, 0], [pieces[0], pieces[1] + pieces[2], pieces[3]])


def test_lime_without_bins_records_that_its_scores_are_slopes():
    arguments = CASES["table"][0] | {"rng": 0}
    exact = xstab.explain(**arguments, explainer=xstab.ExactShapley())
    slopes = xstab.explain(**arguments, explainer=LimeAdapter(100, discretize_continuous=False))
    assert "slopes" in xstab.discrepancy(slopes, exact).notes[0]
    assert xstab.discrepancy(xstab.explain(**arguments, explainer=LimeAdapter(100)), exact).notes == ()


@pytest.mark.parametrize("n_copies", [None, 5])
def test_lime_refuses_a_background_without_spread(n_copies):
    table = BACKGROUND[["age", "pay"]]
    background = table.median() if n_copies is None else pd.DataFrame([table.median()] * n_copies)
    with pytest.raises(ValueError, match="background's spread"):
        xstab.explain(lambda rows: rows["age"] / 100, table.iloc[0], LimeAdapter(100), background=background)


def test_lime_counts_its_own_samples_against_max_queries():
    result = xstab.explain(**CASES["table"][0], explainer=LimeAdapter(100), max_queries=120, rng=0)
    assert result.n_queries <= 120


def of_pairs(pairs):
    return [0.3 + 0.2 * ("who" in pair["text"]) + 0.4 * ("Lima" in pair["text_pair"]) for pair in pairs]


def of_images(images):
    p = 0.1 + np.asarray(images)[:, 0, :, 0] @ [0.1, 0.0, 0.4, 0.3]
    return np.c_[1 - p, p]


STRIPES = np.tile(np.arange(4), (2, 1))
KINDS = {
    "pair": (of_pairs, {"text": "who won", "text_pair": "Lima won"}, None, [0.2, 0, 0.4, 0]),
    "one side": (of_pairs, {"text": "who won", "text_pair": "Lima won it all"}, Pairs(fixed="text"), [0.4, 0, 0, 0]),
    "sentences": (says_good, "It is good, good. It is long. So good!", Sentences(), [0.2, 0, 0.1]),
    "image": (of_images, np.ones((2, 4, 3)), Superpixels(segments=STRIPES, fill=0), [0.1, 0, 0.4, 0.3]),
}


@pytest.mark.parametrize("explainer", [ShapAdapter(), ShapAdapter("sampling", 60), LimeAdapter(600)], ids=repr)
@pytest.mark.parametrize("kind", KINDS)
def test_an_additive_model_is_recovered_on_any_kind_of_input(kind, explainer):
    if kind == "sentences":
        pytest.importorskip("sentencex")
    model, x, features, effects = KINDS[kind]
    result = xstab.explain(model, x, explainer, features=features, label=1, rng=0)
    np.testing.assert_allclose(result.values, effects, atol=0.03 if isinstance(explainer, LimeAdapter) else 1e-9)


def test_on_groups_shap_removes_a_group_whole_and_lime_sums_its_columns():
    arguments = CASES["table"][0] | {"features": Groups({"money": ["age", "pay"]}), "rng": 0}
    exact = xstab.explain(**arguments, explainer=xstab.ExactShapley())
    np.testing.assert_allclose(xstab.explain(**arguments, explainer=ShapAdapter()).values, exact.values)
    age, city, pay, pets = xstab.explain(**CASES["table"][0], explainer=LimeAdapter(100), rng=0).values
    np.testing.assert_allclose(xstab.explain(**arguments, explainer=LimeAdapter(100)).values, [age + pay, city, pets])


def test_lime_adapter_gives_the_packages_image_weights(monkeypatch):
    lime_image = pytest.importorskip("lime.lime_image")
    lime_seed(monkeypatch, lime_image.LimeImageExplainer)
    model, image, features, _ = KINDS["image"]
    package = lime_image.LimeImageExplainer(feature_selection="none").explain_instance(
        image, model, hide_color=0, num_samples=40, segmentation_fn=features.segments_of, random_seed=0
    )
    result = xstab.explain(model, image, LimeAdapter(40), features=features, label=1)
    np.testing.assert_allclose(result.values, weights(package))
    assert xstab.discrepancy(result, package).relative_l2 < 1e-9

    other = xstab.explain(model, image, features=Superpixels(segments=STRIPES[:, ::-1], fill=0), label=1)
    with pytest.raises(ValueError, match="same features="):
        xstab.discrepancy(other, package)
    package.segments = STRIPES + 1
    with pytest.raises(ValueError, match="numbered 0, 1, 2"):
        xstab.discrepancy(result, package)


@pytest.mark.parametrize("explainer", [ShapAdapter(), LimeAdapter(400, discretize_continuous=False)], ids=repr)
def test_one_of_a_regressions_outputs(explainer):
    background = np.random.default_rng(0).normal(size=(30, 2))
    model = xstab.as_predictor(lambda rows: rows @ [[5, 100], [-7, 300]], task="regression")
    result = xstab.explain(model, np.ones(2), explainer, background=background, label=1, rng=0)
    units = background.std(axis=0) if isinstance(explainer, LimeAdapter) else 1 - background.mean(axis=0)
    np.testing.assert_allclose(result.values, [100, 300] * units, rtol=0.02)
