"""Pairs, zero-shot pipelines, prompts, images and regression heads, against brute force over plain calls."""

import io
import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
attr = pytest.importorskip("captum.attr")
Image = pytest.importorskip("PIL.Image")
pytest.importorskip("skimage")

from plain_networks import Cnn, convnet, encode, seeded, token_noise, under_noise  # noqa: E402
from tiny_transformers import POSITIONS, VOCABULARY, tiny_language_model, tiny_model, tiny_pipeline, tiny_tokenizer  # noqa: E402

import xstab  # noqa: E402
from xstab import CaptumAdapter, EmbeddingNoiseWrapper, XstabWarning, as_predictor  # noqa: E402
from xstab.features import Pairs, Superpixels  # noqa: E402
from xstab.models import PromptClassifier  # noqa: E402

ENTAILMENT = {"id2label": {0: "contradiction", 1: "neutral", 2: "entailment"}}
ENTAILMENT["label2id"] = {name: i for i, name in ENTAILMENT["id2label"].items()}
TOPICS = ["film", "good plot", "dull"]
WORDS = ["not", "good", "film"]
# Three stripes of different colours, with some grain.
STRIPES = np.repeat(np.arange(3), 4)[None].repeat(8, axis=0)
PICTURE = (200 * np.eye(3)[STRIPES] + np.random.default_rng(0).integers(20, size=(8, 12, 3))).astype(np.uint8)
SEGMENTS = Superpixels(segments=STRIPES, fill=90)
pytestmark = pytest.mark.filterwarnings("ignore:.*(weakest input level flips|Setting forward)")


class Kind(NamedTuple):
    model: object
    x: object
    #: The explained output of a plain call, given which of the three features are kept.
    value: Callable[[tuple[bool, ...]], float]
    label: int | None = 1
    features: object = None


def kept(words, mask):
    return " ".join(itertools.compress(words, mask))


def score_of(label, answers):
    return next(answer["score"] for answer in answers if answer["label"] == label)


def pair(n_labels=3):
    tokenizer = tiny_tokenizer(model_input_names=["input_ids", "token_type_ids", "attention_mask"])
    pipe = transformers.TextClassificationPipeline(model=tiny_model(num_labels=n_labels).eval(), tokenizer=tokenizer)

    def value(mask):
        x = {"text": kept(WORDS[:1], mask), "text_pair": kept(WORDS[1:], mask[1:])}
        return score_of("LABEL_1" if n_labels > 1 else "LABEL_0", pipe(x, top_k=None))

    return Kind(pipe, {"text": "not", "text_pair": "good film"}, value)


def zero_shot_pipeline(family="bart", **options):
    model = tiny_model(family, **ENTAILMENT).eval()
    return transformers.ZeroShotClassificationPipeline(
        model=model, tokenizer=tiny_tokenizer(), hypothesis_template="the film is {} .", **options
    )


def zero_shot(**options):
    pipe = zero_shot_pipeline(candidate_labels=TOPICS, **options)

    def value(mask):
        answer = pipe(kept(WORDS, mask) or " ")
        return answer["scores"][answer["labels"].index(TOPICS[1])]

    return Kind(pipe, " ".join(WORDS), value)


def prompted():
    model, tokenizer = tiny_language_model("gpt2").eval(), tiny_tokenizer("gpt2")

    def value(mask):
        logits = model(tokenizer(f"the plot {kept(WORDS, mask)} is", return_tensors="pt").input_ids).logits
        return logits[0, -1, tokenizer("bad good").input_ids].softmax(-1)[1].item()

    return Kind(PromptClassifier(model, tokenizer, "the plot {text} is", ["bad", "good"]), " ".join(WORDS), value)


def regression():
    pipe = tiny_pipeline(model=tiny_model(num_labels=1, problem_type="regression").eval())
    return Kind(pipe, " ".join(WORDS), lambda mask: pipe(kept(WORDS, mask), function_to_apply="none")[0]["score"], None)


def masked(mask):
    return np.where(np.array(mask)[STRIPES][..., None], PICTURE, np.uint8(90))


def to_tensor(pixels):
    return torch.tensor(pixels).permute(2, 0, 1)[None] / 255


def image_module():
    model = seeded(convnet).eval()
    predictor = as_predictor(model, logits=True)
    return Kind(predictor, PICTURE, lambda mask: model(to_tensor(masked(mask))).softmax(-1)[0, 1].item(), 1, SEGMENTS)


def image_pipeline():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.ViTConfig(image_size=24, patch_size=8, initializer_range=0.1, **sizes)
    processor = transformers.ViTImageProcessor(size={"height": 24, "width": 24}, resample=0)
    model = seeded(lambda: transformers.ViTForImageClassification(config)).eval()
    pipe = transformers.ImageClassificationPipeline(model=model, image_processor=processor)

    def value(mask):
        return score_of("LABEL_1", pipe(Image.fromarray(masked(mask))))

    return Kind(pipe, Image.fromarray(PICTURE), value, 1, SEGMENTS)


KINDS = {
    "pair": pair,
    "cross-encoder": lambda: pair(1),
    "zero-shot": zero_shot,
    "multi-label zero-shot": lambda: zero_shot(multi_label=True),
    "prompted": prompted,
    "regression": regression,
    "image module": image_module,
    "image pipeline": image_pipeline,
}


def shapley_values(value):
    value = cache(value)
    orders = list(itertools.permutations(range(3)))
    values = np.zeros(3)
    for order, place in itertools.product(orders, range(3)):
        before, after = (tuple(j in order[:n] for j in range(3)) for n in (place, place + 1))
        values[order[place]] += (value(after) - value(before)) / math.factorial(3)
    return values


@pytest.mark.parametrize("name", KINDS)
def test_every_entry_point_equals_brute_force(name, tmp_path):
    model, x, value, label, features = KINDS[name]()
    expected, options = shapley_values(value), {"label": label, "features": features}
    exact = xstab.explain(model, x, xstab.ExactShapley(), **options)
    np.testing.assert_allclose(exact.values, expected, atol=1e-5)
    assert np.ptp(expected) > 1e-3
    assert xstab.certify(model, x, k=1, rng=0, **options).certain == (expected.argmax(),)
    gradients = xstab.explain(model, x, CaptumAdapter("gradient_x_input"), **options)
    cosine = expected @ gradients.values / np.linalg.norm(expected) / np.linalg.norm(gradients.values)
    assert xstab.discrepancy(exact, gradients).cosine == pytest.approx(cosine, abs=1e-3)

    def audit(n_jobs):
        explainers = [xstab.ExactShapley(), CaptumAdapter("gradient_x_input")]
        quick = {"repeats": 2, "level": 0.01, "input_levels": [0.002, 0.01], "output_levels": [], "rng": 0}
        with joblib.parallel_config(backend="threading"):  # Threads get their copy of the model as processes do.
            return xstab.audit(model, [x], explainers, n_jobs=n_jobs, **quick, **options)

    report = audit(None)
    (record,) = report.records
    np.testing.assert_allclose(record.clean[:, 0], [expected, gradients.values], atol=1e-5)
    assert (np.abs(under_noise(record)[:, -1, 0] - record.clean[:, 0]).max(axis=1) > 1e-6).all()
    np.testing.assert_allclose(under_noise(audit(2).records[0]), under_noise(record), atol=1e-6)
    assert ("Embedding" in report.settings.input_noise) == (features is None)
    if name in ("pair", "image pipeline"):
        report.to_html(tmp_path / "report.html", values=True)
        assert ("<img" if features else ">good<") in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_table_of_pairs_and_a_separator_inside_a_text():
    pipe, x, *_ = pair()
    table = pd.DataFrame([x, {"text": "a", "text_pair": "dull"}])
    np.testing.assert_array_equal(as_predictor(pipe)(table), as_predictor(pipe)(table.to_dict("records")))
    assert xstab.explain(pipe, "good </s> a film", xstab.ExactShapley()).features == ("good", "a", "film")


def test_a_table_of_pairs_may_name_its_columns():
    pipe, x, *_ = pair()
    table = pd.DataFrame({"query": [x["text"]], "passage": [x["text_pair"]]})
    expected = xstab.explain(pipe, x, xstab.ExactShapley()).values
    np.testing.assert_allclose(xstab.explain(pipe, table, xstab.ExactShapley()).values, expected, atol=1e-6)


@pytest.mark.parametrize("fixed", ["text", "text_pair"])
@pytest.mark.parametrize("is_prompted", [False, True])
def test_noise_spares_the_fixed_side_of_a_pair(is_prompted, fixed):
    if is_prompted:
        model, tokenizer = tiny_language_model("llama"), tiny_tokenizer("llama")
        predictor = PromptClassifier(model, tokenizer, "the {text_pair} and {text} is", ["bad", "good"])
    else:
        pipe = pair().model
        model, predictor = pipe.model, as_predictor(pipe)
    x = {"text": "film", "text_pair": "film"}
    noisy = EmbeddingNoiseWrapper(predictor, 0.25, rng=3, fixed=fixed)([x])
    report = xstab.audit(predictor, [x], xstab.ExactShapley(), features=Pairs(fixed=fixed), repeats=2, rng=0)
    # The word "a" stands for the free side's "film" with its noise.
    weight = model.get_input_embeddings().weight.data
    weight[VOCABULARY["a"]] = weight[VOCABULARY["film"]] + 0.5 * token_noise(3, 16, [])[VOCABULARY["film"]]
    np.testing.assert_allclose(noisy, predictor([dict.fromkeys(x, "a") | {fixed: "film"}]), atol=1e-5)
    same = xstab.audit(
        predictor,
        [x],
        xstab.ExactShapley(),
        features=Pairs(fixed=fixed),
        input_noise=xstab.noise.EmbeddingNoise(fixed=fixed),
        level=report.settings.level,
        repeats=2,
        rng=0,
    )
    np.testing.assert_allclose(under_noise(report.records[0]), under_noise(same.records[0]), atol=1e-6)


def test_a_plain_module_cannot_tell_the_sides_apart():
    with pytest.raises(ValueError, match=r"Typos\(fixed='text'\)"):
        EmbeddingNoiseWrapper(Cnn(), 1, tokenizer=encode, fixed="text")


def test_zero_shot_labels_can_be_given_as_class_names():
    pipe = zero_shot_pipeline("bert")
    for labels in (TOPICS, TOPICS[:1]):
        answer = pipe("a film", labels)
        scores = dict(zip(answer["labels"], answer["scores"], strict=True))
        predictor = as_predictor(pipe, class_names=labels)
        np.testing.assert_allclose(predictor(["a film"])[0, -len(labels) :], [scores[one] for one in labels], atol=1e-6)
    with pytest.raises(ValueError, match="needs its labels"):
        as_predictor(pipe)


def test_zero_shot_cuts_the_text_and_keeps_the_hypothesis():
    predictor = as_predictor(zero_shot_pipeline("bert"), class_names=["film", "dull"])
    with pytest.warns(XstabWarning, match="truncated"):
        scores = predictor(["good " * 99])
    np.testing.assert_allclose(scores, predictor(["good " * (POSITIONS - 3 - 5)]), atol=1e-6)
    assert xstab.explain(predictor, "good " * 26, xstab.Lime(60), rng=0).unread == (24, 25)


@pytest.mark.parametrize("family", ["bert", "bart", "xlnet"])
def test_noise_on_a_zero_shot_text_spares_the_same_word_in_the_hypothesis(family):
    pipe = zero_shot_pipeline(family, candidate_labels=TOPICS)
    noisy = EmbeddingNoiseWrapper(pipe, 0.25, rng=3)(["film"])
    # No hypothesis has the word "a", so it can stand for the text's "film" with its noise.
    film, spare = pipe.tokenizer.convert_tokens_to_ids(["film", "a"])
    table = pipe.model.get_input_embeddings()
    table.weight.data[spare] = table.weight[film] + 0.5 * token_noise(3, 16, [])[film] / getattr(
        table, "embed_scale", 1
    )
    np.testing.assert_allclose(noisy, as_predictor(pipe)(["a"]), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        *itertools.product([image_module, image_pipeline], ["IntegratedGradients", "InputXGradient", "Saliency"]),
        (image_module, "DeepLift"),
    ],
)
def test_gradients_on_an_image_are_captums_summed_by_segment(kind, method):
    model, x, *_ = kind()
    if kind is image_module:
        logits, prepare, stripes = model.estimator, to_tensor, STRIPES
    else:
        logits, stripes = Logits(model.model), np.repeat(np.arange(3), 8)[None].repeat(24, axis=0)

        def prepare(pixels):
            return model.image_processor(Image.fromarray(pixels), return_tensors="pt")["pixel_values"]

    baselines = {"baselines": prepare(masked([False] * 3))} if method in ("IntegratedGradients", "DeepLift") else {}
    cells = getattr(attr, method)(logits).attribute(prepare(PICTURE).requires_grad_(), target=1, **baselines)
    expected = np.bincount(stripes.ravel(), cells[0].detach().sum(0).ravel())
    name = {"IntegratedGradients": "integrated_gradients", "InputXGradient": "gradient_x_input"}.get(method)
    adapter = CaptumAdapter(name or method.lower(), model_output="raw")
    np.testing.assert_allclose(xstab.explain(model, x, adapter, label=1, features=SEGMENTS).values, expected, atol=1e-4)


@pytest.mark.parametrize("orientation", [2, 3, 6])
def test_a_photo_is_turned_as_the_pipeline_turns_it(orientation):
    pipe, file, exif = image_pipeline().model, io.BytesIO(), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PICTURE).save(file, "PNG", exif=exif)
    photo = Image.open(file)
    explanation = xstab.explain(pipe, photo, label=1, features=SEGMENTS)
    assert explanation.prediction == pytest.approx(score_of("LABEL_1", pipe(photo)), abs=1e-5)
    bare = as_predictor(pipe.model, pipe.image_processor)
    np.testing.assert_allclose(bare([photo]), bare([PICTURE]), atol=1e-6)
    assert abs(explanation.prediction - bare([photo])[0, 1]) > 1e-4


def test_gradients_follow_a_photo_that_is_turned():
    pipe, photo = image_pipeline().model, Image.fromarray(PICTURE)
    photo.getexif()[0x0112] = 2
    photo.info["exif"] = photo.getexif().tobytes()
    turned, mirrored = (
        xstab.explain(pipe, x, CaptumAdapter("gradient_x_input"), label=1, features=SEGMENTS).values
        for x in (photo, PICTURE[:, ::-1])
    )
    np.testing.assert_allclose(turned, mirrored[::-1], atol=1e-4)


def test_a_model_of_embeddings_is_told_how_to_explain_a_similarity():
    encoder = type("SentenceTransformer", (torch.nn.Sequential,), {"__module__": "sentence_transformers"})()
    encoder.similarity = torch.matmul
    headless = as_predictor(tiny_model(head=transformers.AutoModel), tiny_tokenizer())
    for model in (encoder, headless):
        with pytest.raises(TypeError, match=r'similarity to a query.*task="regression"'):
            xstab.explain(model, "a film")


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixels):
        return self.model(pixel_values=pixels).logits


def test_an_image_gives_the_same_in_any_form():
    forms = [Image.fromarray(PICTURE), PICTURE / 255, np.moveaxis(PICTURE / 255, -1, 0)]
    for model in (image_module().model, as_predictor(image_pipeline().model)):
        for form in forms:
            np.testing.assert_allclose(model([form]), model([PICTURE]), atol=1e-6)


def test_a_module_that_reads_images_as_they_are_gets_them_so():
    model = seeded(lambda: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(PICTURE.size, 2)))
    expected = model(torch.tensor(PICTURE[None] / 255).float()).softmax(-1).detach()
    np.testing.assert_allclose(as_predictor(model, logits=True)([PICTURE / 255]), expected, atol=1e-6)
