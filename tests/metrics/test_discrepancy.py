import dataclasses
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import xstab
from xstab import XstabWarning, discrepancy

WORDS = ("I", "love", "classical", "music")
CLEAN, NOISY = [2.0, 4.0, 3.0, 1.0], [1.0, 2.0, 4.0, 3.0]


def explained(text, values, label=1, class_names=None):
    """An `Explanation` with the given scores."""
    model = xstab.as_predictor(lambda texts: [0.6] * len(texts), class_names=class_names)
    return xstab.explain(model, text, lambda *_: values, label=label)


def explained_row(values):
    row = pd.Series(1.0, index=list(values))
    return xstab.explain(lambda rows: [0.6] * len(rows), row, lambda *_: values)


def same(result):
    return result.relative_l2 == pytest.approx(0, abs=1e-12) and result.kendall_tau == 1


NAMED = {
    "explanation": lambda values: explained(" ".join(WORDS), values),
    "dict": lambda values: dict(sorted(zip(WORDS, values, strict=True))),
    "items": lambda values: dict(zip(WORDS, values, strict=True)).items(),
    "pairs": lambda values: sorted(zip(WORDS, values, strict=True), key=lambda pair: -pair[1]),
    "zip": lambda values: zip(WORDS, values, strict=True),
    "series": lambda values: pd.Series(values, WORDS).sort_values(),
    "nullable series": lambda values: pd.Series(values, WORDS).astype("Int64"),
    "frame": lambda values: pd.DataFrame([values], columns=WORDS).iloc[:, ::-1],
}
POSITIONAL = {
    "explanation": NAMED["explanation"],
    "list": list,
    "tuple": tuple,
    "array": lambda values: np.array(values, int),
    "row": lambda values: np.array([values], np.float32),
    "series": pd.Series,
}


@pytest.mark.parametrize("forms", [NAMED, POSITIONAL], ids=["named", "positional"])
def test_figure_1_holds_for_any_mix_of_forms(forms):
    for first, second in product(forms, repeat=2):
        result = discrepancy(forms[first](CLEAN), forms[second](NOISY), k=2)
        assert (result.kendall_tau, result.top_k_overlap, result.n_features) == (0, 0.5, 4), (first, second)
        assert result.relative_l2 == pytest.approx(np.sqrt(10 / 30))


def test_every_field_is_the_measure_of_that_name():
    a, b = np.random.default_rng(0).normal(size=(2, 9))
    frame = discrepancy(a, b, k=3, by="magnitude").to_frame()
    for name, (value,) in frame.items():
        options = {"k": 3, "by": "magnitude"}
        function = getattr(xstab.metrics, name)
        assert value == function(a, b, **{key: options[key] for key in function.__kwdefaults__ or ()})
    assert frame.shape == (1, 10)


def test_k_above_the_length_means_all_features():
    result = discrepancy(CLEAN, NOISY, k=50)
    assert (result.k, result.top_k_overlap, result.chance_overlap, result.notes) == (4, 1, 1, ())


def test_constant_scores_have_no_correlation_and_chance_overlap():
    result = discrepancy([0.2] * 4, CLEAN, k=1)
    assert np.isnan([result.kendall_tau, result.spearman]).all()
    assert result.top_k_overlap == result.chance_overlap == 0.25
    assert "undefined" in repr(result)


def test_one_feature():
    result = discrepancy([0.3], [-0.1])
    assert (result.top_k_overlap, result.sign_agreement, result.cosine) == (1, 0, -1)
    assert np.isnan(result.kendall_tau)


@pytest.mark.parametrize(
    ("text", "values", "listed"),
    [
        ("Good good film fun", [4, 3, 3, 1], {"good": 2.0, "Good": 5.0, "film": 2.0, "fun": 0.1}),
        ("good 😀 film fun", [4, 3, 2, 1], {"good": 3.0, "film": 1.0, "fun": 2.0}),
        ("good 😀 film", [4, 3, 2], {"good": 3.0, "film": 1.0, "😀": 2.0}),
    ],
)
def test_the_order_of_a_dict_changes_nothing(text, values, listed):
    ours = explained(text, values)
    results = {discrepancy(ours, dict(order), k=2) for order in permutations(listed.items())}
    (result,) = results
    by_word = dict(zip(ours.features, values, strict=True))
    assert result.kendall_tau == pytest.approx(stats.kendalltau([by_word[w] for w in listed], [*listed.values()])[0])
    assert result.n_features == len(values)


def test_columns_align_by_name_or_by_position_where_they_have_only_numbers():
    ours = explained_row({"x1": 1, "x2": 2, "x3": 3})
    assert same(discrepancy(ours, explained_row({"x3": 3, "x1": 1, "x2": 2})))
    unnamed = discrepancy(ours, explained_row({"x0": 1, "x1": 2, "x2": 3}))
    assert same(unnamed)
    assert "matched by position" in repr(unnamed)
    with pytest.raises(ValueError, match="different inputs"):
        discrepancy(ours, explained_row({"x3": 3, "x4": 1, "x2": 2}))


def test_a_text_with_typos_aligns_by_position():
    assert same(discrepancy(explained("a very good film", CLEAN), explained("a vrey godo film", CLEAN)))


def test_repeated_words_are_keyed_by_position():
    ours = explained("good, not good", [0.5, -0.3, 0.1])
    swapped = discrepancy(ours, [("good", 0.1), ("not", -0.3), ("good", 0.5)], k=1)
    assert (swapped.n_features, swapped.top_k_overlap, swapped.kendall_tau) == (3, 0, pytest.approx(1 / 3))
    assert "text's order" in repr(swapped)


def test_a_bag_of_words_is_compared_with_the_sum():
    result = discrepancy(explained("so so so dull", [0.25, 0.25, 0.25, 0.5]), {"dull": 0.5, "so": 0.75})
    assert same(result)
    assert result.n_features == 2
    assert "summed" in repr(result)


def test_repeats_that_cannot_be_placed_are_refused():
    with pytest.raises(ValueError, match="which occurrence"):
        discrepancy(explained("good, not good", [0.5, -0.3, 0.1]), [("good", 0.5), ("good", 0.1), ("not", -0.3)])


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("An unwatchable film!", ["[CLS]", "an", "un", "##watch", "##able", "film", "!"]),
        ("An unwatchable film!", ["<s>", "An", "Ġun", "watch", "able", "Ġfilm", "</s>"]),
        ("Un dégoûtant film", ["[CLS]", "▁un", "▁de", "gout", "ant", "▁film", "[SEP]"]),
        ("ΕΝΑΣ ΑΝΥΠΟΦΟΡΟΣ film", ["[CLS]", "ενας", "αν", "##υπο", "##φορος", "film", "[SEP]"]),
    ],
)
def test_sub_word_scores_are_summed_into_words(text, tokens):
    ours, pieces = explained(text, [1, 9, 5]), list(zip(tokens, [7, 1, 2, 3, 4, 5, 8], strict=True))
    for result in (discrepancy(ours, pieces), discrepancy(pieces, ours)):
        assert same(result)
        assert (result.aligned_by, result.n_features) == ("span", 3)
        assert "left out: 2" in repr(result)
    assert explained(text, pieces).values.tolist() == [1, 9, 5]


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (explained("unwatchable", [1]), [1, 2, 3, 4, 5], "(1 and 5|5 and 1) scores"),
        (explained("a dull film", [1, 2, 3]), [("a", 1), ("[UNK]", 2), ("film", 3)], "are not among"),
        ({"a": 1, "unfit": 2, "film": 3}, [("a", 1), ("un", 1), ("##fit", 1), ("film", 3)], "cut or spell"),
        ({"A": 1, "dull": 2, "film": 3}, {"a": 1, "dull": 2, "film": 3}, "cut or spell"),
        (explained("a dull film", [1, 2, 3]), explained("the weather today", [1, 2, 3]), "different inputs"),
        ({"a": 1, "b": 2}, [1, 2], "bare array"),
        ({"a": 1}, {"b": 1}, "Cannot align"),
    ],
)
def test_what_cannot_be_aligned_is_refused(a, b, message):
    for pair in ((a, b), (b, a)):
        with pytest.raises(ValueError, match=message):
            discrepancy(*pair)


def test_absent_from_a_list_is_not_zero():
    whole = explained("a b c d e", [5, -4, 3, -2, -1])
    result = discrepancy(whole, {"a": 5, "b": -4, "c": 3}, k=3, by="magnitude")
    assert same(result)
    assert (result.k, result.top_k_overlap, result.n_features, result.chance_overlap) == (3, 1, 5, 0.6)
    assert "Only 3 features" in repr(result)


@pytest.mark.parametrize(
    "cut", [[5, -4, 3, np.nan], np.ma.masked_equal([5, -4, 3, 9], 9), pd.Series([5, -4, 3, None], dtype="Float64")]
)
def test_k_falls_to_what_a_cut_explanation_settles(cut):
    with pytest.warns(XstabWarning, match="only the top 2 by value"):
        result = discrepancy([5, -4, 3, 4], cut, k=3)
    assert (result.k, result.top_k_overlap) == (2, 0.5)


def test_a_list_of_negative_scores_settles_no_top_place():
    with pytest.warns(XstabWarning, match="k is 0"):
        assert np.isnan(discrepancy([1, -2, -3], [np.nan, -2, -3]).top_k_overlap)


def test_a_partly_listed_word_keeps_its_listed_part():
    cut = explained("good good dull film", [9, np.nan, 2, 1])
    result = discrepancy(cut, {"good": 9.5, "dull": 2, "film": 1}, k=1)
    assert (result.top_k_overlap, result.kendall_tau) == (1, 1)
    assert "lack a piece" in repr(result)


def test_explanations_of_different_classes_are_refused():
    zero, one = (explained("a film", [1, 2], label) for label in (0, 1))
    cat, dog = (explained("a film", [1, 2], 0, names) for names in (["cat", "dog"], ["dog", "cat"]))
    for a, b, label in [(zero, one, None), (zero, zero, 1), (cat, dog, None), (cat, cat, "dog"), (zero, one, "cat")]:
        with pytest.raises(ValueError, match="different classes"):
            discrepancy(a, b, label=label)
    assert same(discrepancy(cat, explained("a film", [1, 2], 1, ["dog", "cat"])))


def test_a_list_of_arrays_holds_classes_and_an_array_has_them_last():
    values = np.array([[[1.0, 4], [2, 3]]])
    by_class = [values[:, :, 0], values[:, :, 1]]
    assert same(discrepancy(values, [4, 3], label=1))
    assert same(discrepancy(by_class, values, label=0))
    assert same(discrepancy(by_class, explained("a film", [4, 3])))
    with pytest.raises(ValueError, match="Say which with label="):
        discrepancy(by_class, [4, 3])


@pytest.mark.parametrize(
    ("shape", "label"), [((2, 2, 2), 1), ((2, 2), 1), ((2, 2), None), ((1, 2, 2), None), ((2, 2, 1), 0)]
)
def test_an_ambiguous_axis_is_never_guessed(shape, label):
    with pytest.raises(ValueError, match="ambiguous"):
        discrepancy(np.ones(shape), explained("a film", [1, 2], label or 0), label=label)


def test_a_label_meant_for_the_other_side_picks_no_embedding_coordinate():
    with pytest.raises(ValueError, match="ambiguous"):
        discrepancy(np.ones((1, 3, 8)), [np.ones(3), np.ones(3)], label=1)


@pytest.mark.parametrize("source", [None, 0.5, "good", [], {}, [1, np.inf], {1, 2}, {"a": [1, 2]}, [np.nan] * 2])
def test_what_is_no_explanation_is_refused(source):
    with pytest.raises((TypeError, ValueError), match=r"Cannot read|one finite number"):
        discrepancy(source, source)


@pytest.mark.parametrize("options", [{"k": 0}, {"k": 1.5}, {"by": "abs"}, {"top_k": 2}])
def test_wrong_options_are_errors(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        discrepancy(CLEAN, NOISY, **options)


def test_the_result_is_immutable_and_shows_itself():
    result = discrepancy(CLEAN, NOISY, k=2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.k = 3
    assert "top_k_overlap           0.500" in repr(result)
    assert "<td>top_k_overlap</td>" in result._repr_html_()


def test_one_row_polars_frames_align_by_name():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"age": [1.0], "pay": [2.0], "debt": [3.0]})
    for other in (frame.select("debt", "pay", "age"), pd.Series({"debt": 3, "age": 1, "pay": 2})):
        result = discrepancy(frame, other)
        assert same(result)
        assert result.aligned_by == "name"


@pytest.mark.parametrize(
    "names",
    [
        ["onehotencoder__plan_x", "onehotencoder__plan_y", "remainder__plan_cost", "remainder__age"],
        ["plan_x", "plan_y", "plan_cost", "age"],
        ["prepare__cat__plan_x", "prepare__cat__missingindicator_plan", "prepare__num__plan_cost", "prepare__num__age"],
    ],
)
def test_encoded_columns_are_summed_with_a_note(names):
    original = {"age": 1, "plan": 5, "plan_cost": 4}
    encoded = pd.Series([2, 3, 4, 1], names)
    for result in (discrepancy(explained_row(original), encoded), discrepancy(encoded, original)):
        assert same(result)
        assert result.n_features == 3
        assert "summed into the columns they came from" in result.notes[0]


def test_an_explanation_equals_its_own_frame():
    for explanation in (explained("good, not good film", [1, 2, 3, 4]), explained_row({"value": 1, "feature": 2})):
        assert same(discrepancy(explanation, explanation.to_frame()))
        assert same(discrepancy(explanation.to_frame(), explanation.to_frame()))
    explanation = explained("a fine film", [1, 3, 2])
    assert same(discrepancy(explanation, explanation.to_frame().sort_values("value")))


def explained_as(x, values, features=None):
    return xstab.explain(lambda inputs: [0.6] * len(inputs), x, lambda *_: values, features=features)


def test_pairs_align_by_span_so_a_word_on_both_sides_stays_apart():
    pair = {"text": "who won", "text_pair": "Lima won"}
    both = explained_as(pair, [1, 2, 3, 4])
    one_side = discrepancy(both, explained_as(pair, [3, 4], xstab.features.Pairs(fixed="text")))
    assert same(one_side)
    assert one_side.n_features == 2
    tokens = zip(["[CLS]", "who", "won", "[SEP]", "li", "##ma", "won", "[SEP]"], [9, 1, 2, 9, 1, 2, 4, 9], strict=True)
    assert same(discrepancy(both, tokens))


def test_words_are_summed_into_sentences():
    pytest.importorskip("sentencex")
    text = "Who won? Lima won."
    result = discrepancy(explained_as(text, [3, 7], xstab.features.Sentences()), explained_as(text, [1, 2, 3, 4]))
    assert same(result)
    assert "summed" in result.notes[0]


def test_groups_meet_their_columns_only_where_the_names_show_them():
    row = pd.Series(1.0, ["age", "city_Oslo", "city_Lima", "pay"])
    columns = explained_as(row, [1, 2, 3, 4])
    assert same(discrepancy(columns, explained_as(row, [1, 5, 4], xstab.features.Groups({"city": row.index[1:3]}))))
    for name in ("money", "age"):
        with pytest.raises(ValueError, match="same features="):
            discrepancy(columns, explained_as(row, [5, 2, 3], xstab.features.Groups({name: ["age", "pay"]})))


def test_images_need_the_same_segments():
    image = np.zeros((2, 2, 3))
    rows, columns = (xstab.features.Superpixels(segments=labels) for labels in ([[0, 0], [1, 1]], [[0, 1], [0, 1]]))
    assert same(discrepancy(explained_as(image, [1, 2], rows), explained_as(image + 1, [1, 2], rows)))
    with pytest.raises(ValueError, match="same features="):
        discrepancy(explained_as(image, [1, 2], rows), explained_as(image, [1, 2], columns))
    with pytest.raises(ValueError, match="pixels"):
        discrepancy(explained_as(image, [1, 2], rows), np.ones((2, 2, 3)))
