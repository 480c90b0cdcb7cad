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

pytest.importorskip("shap")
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


@pytest.mark.parametrize("case", CASES)
def test_partition_converges_to_owen_values(case):
    def orders(features):
        if len(features) == 1:
            return [features]
        left, right = orders(features[: len(features) // 2]), orders(features[len(features) // 2 :])
        return [order for a in left for b in right for order in (a + b, b + a)]

    arguments, game, d = CASES[case]
    result = xstab.explain(**arguments, explainer=ShapAdapter("partition"), rng=0)
    np.testing.assert_allclose(result.values, mean_contributions(game, d, orders(list(range(d)))), atol=1e-12)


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
def test_row_28_shap_keeps_within_its_budget_and_refuses_too_little(algorithm, minimum):
    with pytest.raises(ValueError, match=f"at least {minimum} for 7 features"):
        xstab.explain(text_model, TEXT, ShapAdapter(algorithm, minimum - 1))
    for n_samples in (minimum, minimum + 1, 61):
        model = Counted(text_model)
        result = xstab.explain(model, TEXT, ShapAdapter(algorithm, n_samples), rng=0)
        assert result.n_queries == len(model.inputs)
        assert len(set(model.inputs)) <= n_samples


@pytest.mark.filterwarnings("ignore:Linear regression equation is singular")
def test_a_singular_draw_of_kernel_shap_is_refused(monkeypatch):
    monkeypatch.setattr(ShapAdapter, "minimum", lambda *_: 2)
    with pytest.raises(ValueError, match="cannot tell all features apart"):
        xstab.explain(text_model, TEXT, ShapAdapter("kernel", 10), rng=0)


@pytest.mark.parametrize("explainer", [ShapAdapter(), LimeAdapter(), xstab.KernelShap(), xstab.Lime()], ids=repr)
def test_row_25_no_real_effect_is_selected_away(explainer):
    slopes = np.linspace(0.005, 0.04, 15) * 1e-5

    def model(texts):
        return [0.6 + sum(slopes[int(word)] for word in text.split()) for text in texts]

    text = " ".join(map(str, range(15)))
    np.testing.assert_allclose(xstab.explain(model, text, explainer, rng=0).values, slopes, atol=0.3 * slopes[0])


def test_row_25_features_that_lime_is_asked_to_drop_are_unknown():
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
    np.testing.assert_allclose(xstab.explain(text_model, TEXT, LimeAdapter(80, **options)).values, expected)


def test_lime_adapter_can_run_with_the_packages_defaults(monkeypatch):
    lime_seed(monkeypatch, lime_text.LimeTextExplainer)
    text = TEXT + ", and I don't say so twice: fun!"
    package = lime_text.LimeTextExplainer().explain_instance(text, text_model, num_samples=80)
    explainer = LimeAdapter(80, num_features=10, split_expression=r"\W+", bow=True)
    result = xstab.explain(text_model, text, explainer, label=1)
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
    package = lime_tabular.LimeTabularExplainer(data, feature_selection="none", **options)
    expected = weights(package.explain_instance(data[4], model, num_samples=80))
    result = xstab.explain(model, data[4], LimeAdapter(80, **options), background=data, label=1)
    np.testing.assert_allclose(result.values, expected)


def test_lime_adapter_gives_the_model_its_own_columns_and_categories():
    background = BACKGROUND.assign(pay=[1.0, np.nan, 0.5], kind=pd.Categorical(["x", "y", "x"]))
    seen = []

    def model(rows):
        seen.append(rows)
        return 0.6 + 0.3 * (rows["city"] == "Oslo").to_numpy(float)

    result = xstab.explain(model, ROW.assign(kind="y"), LimeAdapter(300), background=background, rng=0)
    assert all(rows.dtypes.equals(seen[0].dtypes) for rows in seen)
    assert set(pd.concat(seen)["city"]) == {"Oslo", "Lima"}
    np.testing.assert_allclose(result.values, [0, 0.3, 0, 0, 0], atol=0.02)


def test_row_08_a_bag_of_words_weight_is_divided_among_its_positions():
    result = xstab.explain(says_good, "good, not good at all", LimeAdapter(1000, bow=True), rng=0)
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
