"""Time beside the real lime and shap in one run, and see how an audit scales. Run it on an idle machine."""

import argparse
import resource
import subprocess
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xstab

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(title: str, peer: Callable[[], object], ours: Callable[[], object], rounds: int) -> None:
    """Alternate the two, after a warm-up, and compare their medians."""
    times = np.median([(seconds(peer), seconds(ours)) for _ in range(rounds + 1)][1:], axis=0)
    print(
        f"{title}: peer {times[0] * 1e3:.1f} ms, xstab {times[1] * 1e3:.1f} ms, {times[0] / times[1]:.1f} times faster"
    )


def tfidf(sst2: Path) -> tuple[object, list[str]]:
    train = pd.read_csv(sst2 / "train.csv")
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(train.text, train.label)
    return model, pd.read_csv(sst2 / "test.csv").text.tolist()


def lime_on_tfidf(sst2: Path) -> None:
    from lime.lime_text import LimeTextExplainer

    model, texts = tfidf(sst2)
    peer = LimeTextExplainer(bow=False, mask_string="", feature_selection="none", random_state=0)
    race(
        "LIME, 5,000 samples, TF-IDF, ten sentences",
        lambda: [peer.explain_instance(text, model.predict_proba, num_samples=5000) for text in texts[:10]],
        lambda: [xstab.explain(model, text, xstab.Lime(5000), rng=0) for text in texts[:10]],
        rounds=9,
    )


def kernel_shap(sst2: Path) -> None:
    import shap

    X, y = load_breast_cancer(return_X_y=True)
    X = StandardScaler().fit_transform(X)
    model, background, budget = LogisticRegression().fit(X, y), X.mean(axis=0, keepdims=True), 2 * 30 + 2048
    peer = shap.KernelExplainer(model.predict_proba, background)
    race(
        "Kernel SHAP, 30 columns, 2,108 samples, ten rows",
        lambda: [peer.shap_values(x, nsamples=budget, l1_reg=False, silent=True) for x in X[:10]],
        lambda: [xstab.explain(model, x, xstab.KernelShap(budget + 3), background=background, rng=0) for x in X[:10]],
        rounds=41,
    )


def sweep(sst2: Path) -> None:
    """The paper's sweep with two seeds. The loop reuses its clean run as level 0 on both sides."""
    import torch
    from lime.lime_text import LimeTextExplainer
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(DISTILBERT)
    model = AutoModelForSequenceClassification.from_pretrained(DISTILBERT)
    texts, levels, rng = (
        pd.read_csv(sst2 / "test.csv").text[:4].tolist(),
        xstab.noise.PAPER_LEVELS,
        np.random.default_rng(0),
    )

    def predict(batch: list[str], input_variance: float, output_variance: float) -> np.ndarray:
        def add_noise(module: object, ids: object, vectors: torch.Tensor) -> torch.Tensor:
            return vectors + input_variance**0.5 * torch.randn_like(vectors) if input_variance else vectors

        with torch.no_grad(), model.get_input_embeddings().register_forward_hook(add_noise):
            chunks = (tokenizer(batch[i : i + 64], padding=True, return_tensors="pt") for i in range(0, len(batch), 64))
            answers = torch.cat([model(**chunk).logits.softmax(-1) for chunk in chunks]).numpy()
        answers = answers + output_variance**0.5 * rng.normal(size=answers.shape)
        return answers / answers.sum(axis=1, keepdims=True)

    def loop() -> None:
        arms = [(level, 0) for level in levels.input] + [(0, level) for level in levels.output[1:]]
        for text, seed, arm in ((text, seed, arm) for text in texts for seed in (0, 1) for arm in arms):
            peer = LimeTextExplainer(bow=False, mask_string="", feature_selection="none", random_state=seed)
            peer.explain_instance(text, lambda batch, arm=arm: predict(batch, *arm), num_samples=200)

    predict(texts, 0, 0)
    peer_time, inside = seconds(loop), []
    model.register_forward_pre_hook(lambda *_: inside.append(-time.perf_counter()))
    model.register_forward_hook(lambda *_: inside.append(time.perf_counter()), always_call=True)  # Aborted passes too.
    options = {"input_levels": "paper", "output_levels": "paper", "repeats": 2, "progress": False, "rng": 0}
    ours = seconds(lambda: xstab.audit(xstab.as_predictor(model, tokenizer), texts, xstab.Lime(200), **options))
    print(
        f"The paper's sweep, DistilBERT, four sentences: lime loop {peer_time:.0f} s, xstab {ours:.0f} s, "
        f"{peer_time / ours:.1f} times faster, {sum(inside) / ours:.0%} of it inside the model"
    )


def scaling(sst2: Path) -> None:
    model, texts = tfidf(sst2)

    def audit(n: int) -> xstab.Audit:
        # The same sentences at both sizes. Nothing is cached from one input to the next.
        return xstab.audit(
            model, texts[:50] * (n // 50), xstab.Lime(200), input_levels=[0.1, 0.2], progress=False, rng=0
        )

    audit(50)
    for n in (50, 500):
        elapsed = seconds(lambda n=n: audit(n))
        tracemalloc.start()
        result = audit(n)
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(f"{len(result.records)} texts: {elapsed:.1f} s, {kept / 1e6:.1f} MB kept, peak {peak / 1e6:.1f} MB")


def long_text(sst2: Path) -> None:
    model, texts = tfidf(sst2)
    text = " ".join([word for word in " ".join(texts).split() if word.isalpha()][:2000])
    for explainer in (None, xstab.Lime(), xstab.SampleShapley()):
        start = time.perf_counter()
        result = xstab.explain(model, text, explainer, rng=0)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
        elapsed = time.perf_counter() - start
        print(f"{len(result.values):,} words, {result.explainer}: {elapsed:.0f} s, process peak {peak:.2f} GB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (lime_on_tfidf, kernel_shap, scaling, long_text, sweep)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with sst2/train.csv and sst2/test.csv")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Even the weakest input level")  # Fixed levels may flip labels; only time counts.
    if arguments.only:
        parts[arguments.only](arguments.data / "sst2")
    else:
        for name in parts:  # A process each, so that peak memory is the part's own.
            subprocess.run([sys.executable, __file__, "--data", arguments.data, "--only", name], check=True)
