"""Pairs, sentences, groups and images go through every entry point, and equal brute force over plain calls."""

from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import xstab
from xstab.features import Groups, Pairs, Sentences, Superpixels


class Example(NamedTuple):
    model: object
    inputs: list
    options: dict
    names: tuple
    #: The model's batch for the first input when only the features in a set are kept, built without xstab.
    by_hand: object
    #: Another way to cut the same inputs.
    other_features: object
    #: What the report must show of the input.
    drawn: str


def words_kept(words, kept, offset=0):
    return " ".join(word for j, word in enumerate(words, offset) if j in kept)


def pairs(fixed=None):
    def model(batch):
        sides = [(set(pair["text"].split()), set(pair["text_pair"].split())) for pair in batch]
        return [0.6 + 0.2 * len(a & b) + 0.05 * ({"Lima", "in"} <= b) + 0.01 * len(a) for a, b in sides]

    query, answer = ["capital", "Peru"], ["Lima", "in", "Peru"]

    def by_hand(kept):
        if fixed:
            return [{"text": "capital Peru", "text_pair": words_kept(answer, kept)}]
        return [{"text": words_kept(query, kept), "text_pair": words_kept(answer, kept, 2)}]

    inputs = [{"text": "capital Peru", "text_pair": "Lima in Peru"}, {"text": "big city", "text_pair": "a city"}]
    options = {"features": Pairs(fixed=fixed)} if fixed else {}
    return Example(
        model, inputs, options, (*([] if fixed else query), *answer), by_hand, Pairs(fixed="text_pair"), "Lima"
    )


def sentences():
    pytest.importorskip("sentencex")

    def model(texts):
        return [0.6 + 0.2 * ("Lee" in t) * (1 + ("good" in t) / 2) + len(t) / 1000 for t in texts]

    parts = ("Dr. Lee paid $3.50.", "It was good!", "We left.")
    inputs = [" ".join(parts), "Lee came. Then it rained."]
    options = {"features": Sentences()}
    return Example(model, inputs, options, parts, lambda kept: [words_kept(parts, kept)], None, "Dr. Lee paid")


def groups():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"age": rng.normal(40, 9, 8), "city": [*"abcabcaa"], "pay": rng.normal(3, 1, 8)})
    table = pd.get_dummies(people)[["city_a", "age", "city_b", "pay", "city_c"]]
    members = [["city_a", "city_b", "city_c"], ["age"], ["pay"]]

    def model(rows):
        assert (rows.filter(like="city_").sum(axis=1) == 1).all()
        return 0.6 + 0.3 * np.tanh(rows["age"] / 50 * rows["city_b"] + rows["pay"] / 20)

    def by_hand(kept):
        return table.assign(**{column: table[column][1] for j in kept for column in members[j]})

    options = {"background": table, "features": Groups({"city": members[0]})}
    other = Groups({"place": members[0]})
    return Example(model, [table.iloc[1], table.iloc[4]], options, ("city", "age", "pay"), by_hand, other, "city = b")


def images(form=np.asarray):
    def model(batch):
        pixels = np.array([np.asarray(image) for image in batch]) / 255
        return 0.5 + 0.4 * pixels[:, :4, :4, 0].mean((1, 2)) * (1 + pixels[:, 4:, :, 2].mean((1, 2)) / 5)

    image = np.random.default_rng(0).integers(0, 120, (8, 8, 3), np.uint8)
    image[:4, :4, 0] += 130
    quarters = np.kron([[0, 1], [2, 3]], np.ones((4, 4), int))

    def by_hand(kept):
        painted = image.copy()
        painted[~np.isin(quarters, list(kept))] = image.mean((0, 1)).round()
        return [painted]

    names = tuple(f"segment {j} (x {x}, y {y})" for j, (x, y) in enumerate([(2, 2), (6, 2), (2, 6), (6, 6)]))
    options = {"features": Superpixels(segments=quarters)}
    other = Superpixels(segments=quarters, fill=0)
    return Example(model, [form(image), form(image[:, ::-1])], options, names, by_hand, other, "data:image/jpeg")


def pil_images():
    return images(pytest.importorskip("PIL.Image").fromarray)


def one_side_fixed():
    return pairs("text")


@pytest.fixture(scope="module", params=[pairs, one_side_fixed, sentences, groups, images, pil_images])
def example(request):
    return request.param()


@pytest.fixture(scope="module")
def exact(example):
    orders = list(permutations(range(len(example.names))))
    worth = {}
    values = np.zeros(len(example.names))
    for order in orders:
        kept = [frozenset(order[:size]) for size in range(len(order) + 1)]
        worth |= {own: np.mean(example.model(example.by_hand(own))) for own in kept if own not in worth}
        values[list(order)] += np.diff([worth[own] for own in kept])
    return values / len(orders)


def audit(example, **options):
    options = {"repeats": 2, "rng": 0, "k": 2, **example.options, **options}
    return xstab.audit(example.model, example.inputs, xstab.ExactShapley(), **options)


@pytest.fixture(scope="module")
def report(example):
    return audit(example)


@pytest.mark.parametrize("explainer", [xstab.ExactShapley(), None], ids=["exact", "default"])
def test_an_explanation_equals_brute_force(example, exact, explainer):
    explanation = xstab.explain(example.model, example.inputs[0], explainer, rng=0, **example.options)
    assert explanation.features == example.names
    np.testing.assert_allclose(explanation.values, exact, atol=1e-9)
    assert explanation.baseline == pytest.approx(np.mean(example.model(example.by_hand(()))))
    assert explanation.prediction == pytest.approx(explanation.baseline + exact.sum())


def test_a_certificate_names_the_true_leader(example, exact):
    certificate = xstab.certify(example.model, example.inputs[0], k=1, rng=0, **example.options)
    assert certificate.certain == (exact.argmax(),)


def test_a_discrepancy_pairs_the_features(example, exact):
    first, second = (
        xstab.explain(example.model, example.inputs[0], explainer, rng=0, **example.options)
        for explainer in (xstab.ExactShapley(), xstab.Lime(100))
    )
    found = xstab.discrepancy(first, second, k=2)
    assert found.n_features == len(exact)
    assert found.relative_l2 == pytest.approx(np.linalg.norm(exact - second.values) / np.linalg.norm(exact))


def test_an_audit_equals_brute_force_and_its_default_noise_reaches_the_input(example, exact, report):
    assert not report.omissions
    record = report.records[0]
    assert record.features == example.names
    np.testing.assert_allclose(record.clean[0, 0], exact, atol=1e-9)
    assert record.perturbed


def test_a_saved_audit_draws_the_same_report(example, tmp_path):
    # With no tolerance to speak of, the report shows the inputs that moved.
    report = audit(example, tolerance=1e-6, level=0.3, retrained=[lambda batch: np.square(example.model(batch))])
    report.save(tmp_path / "audit.json")
    page = xstab.Audit.load(tmp_path / "audit.json").to_html(values=True)
    assert page == report.to_html(values=True)
    assert example.drawn in page


def test_a_checkpoint_resumes_and_knows_the_features(example, report, tmp_path):
    path = tmp_path / "audit.jsonl"
    audit(example, checkpoint=path)
    pd.testing.assert_frame_equal(audit(example, checkpoint=path).to_frame(), report.to_frame())
    with pytest.raises(ValueError, match="features"):
        audit(example, checkpoint=path, features=example.other_features)


def test_two_workers_give_the_same_audit(example, report):
    pd.testing.assert_frame_equal(audit(example, n_jobs=2).to_frame(), report.to_frame())
