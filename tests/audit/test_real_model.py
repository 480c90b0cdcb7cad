import pytest
from pandas.testing import assert_frame_equal

import xstab

transformers = pytest.importorskip("transformers")
SENTENCES = ["Slow but a real joy", "Clever idea, dull people"]


@pytest.fixture(scope="module")
def pipe():
    return transformers.pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")


def test_distilbert_is_audited_under_embedding_noise(pipe):
    pytest.importorskip("captum")
    before = pipe(SENTENCES)
    explainers = [xstab.ExactShapley(), xstab.CaptumAdapter("gradient_x_input")]
    report = xstab.audit(pipe, SENTENCES, explainers, repeats=6, output_levels=[], progress=False, rng=0)
    assert pipe(SENTENCES) == before
    assert [record.label_name for record in report.records] == ["POSITIVE", "NEGATIVE"]

    # Punctuation stays when every word is removed.
    without_words = pipe(["", ","], top_k=None)
    for record, answer, scores in zip(report.records, before, without_words, strict=True):
        empty = {score["label"]: score["score"] for score in scores}
        assert record.clean[0, 0].sum() == pytest.approx(answer["score"] - empty[answer["label"]], abs=1e-4)

    curve = report.to_frame().query("explainer == 'ExactShapley()' and source == 'input'")
    assert 0.9 < curve.cosine.iloc[1] < curve.cosine.iloc[0]
    # Gradients move far more than the model's Shapley values, so the fault is the method's.
    assert report.blame().method_share[1] > 0.5


def test_a_network_gives_the_same_audit_in_workers():
    from tiny_transformers import tiny_pipeline

    texts = ["a very good film but not fine", "the plot is dull and very bad"]
    options = {"level": 1e-4, "output_levels": [0.01], "repeats": 2, "progress": False, "rng": 0}
    alone, spread = (xstab.audit(tiny_pipeline(), texts, xstab.Lime(40), n_jobs=n, **options) for n in (None, 2))
    # Workers use fewer threads, which may round differently.
    assert_frame_equal(spread.to_frame(), alone.to_frame(), atol=1e-4)
