"""Audit pretrained language and vision models at default settings, and save each report as a page.

    python examples/language_and_vision.py reranker --out reports

It needs the extras ``xstab[torch,captum,image]``, and downloads each model once. The inputs are few and short, so
that each audit takes minutes on a CPU. A real audit takes 30 inputs or more.
"""

import argparse
import time
from pathlib import Path

import pandas as pd
from PIL import Image
from skimage import data
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

import xstab
from xstab.features import Pairs, Superpixels
from xstab.models import PromptClassifier

REVIEWS = ["Slow but a real joy", "Clever idea, dull people"]
SENTIMENTS = ["negative", "positive"]


def gradients():
    """Is it the model or the method? Gradient × input beside exact Shapley values, under the same noise."""
    pipe = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    return xstab.audit(pipe, REVIEWS, [xstab.ExactShapley(), xstab.CaptumAdapter("gradient_x_input")], rng=0)


def reranker():
    """Which words of a passage make it relevant to a query that stays as it is?"""
    pipe = pipeline("text-classification", "cross-encoder/ms-marco-MiniLM-L6-v2")
    pairs = pd.DataFrame(
        {
            "text": ["capital of Peru", "when do bears hibernate"],
            "text_pair": ["Lima is Peru's capital", "Bears sleep through the winter"],
        }
    )
    # A reranker is trained on its raw score. The sigmoid of that is all but 0 or 1.
    relevance = xstab.as_predictor(pipe, task="regression")
    return xstab.audit(relevance, pairs, features=Pairs(fixed="text"), rng=0)


def chat():
    """A causal model behind its chat template."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name).float()  # Most CPUs are slow in bfloat16.
    template = [
        {"role": "user", "content": "Is this film review positive or negative?\n\n{text}"},
        {"role": "assistant", "content": "The review is"},
    ]
    classifier = PromptClassifier(model, AutoTokenizer.from_pretrained(name), template, SENTIMENTS)
    return xstab.audit(classifier, REVIEWS, rng=0)


def flan():
    """An encoder-decoder model behind an instruction."""
    name = "google/flan-t5-small"
    model = AutoModelForSeq2SeqLM.from_pretrained(name)
    template = "Review: {text}\nIs this review positive or negative?"
    classifier = PromptClassifier(model, AutoTokenizer.from_pretrained(name), template, SENTIMENTS)
    return xstab.audit(classifier, REVIEWS, rng=0)


def picture():
    """ResNet-50 on scikit-image's cup of coffee, in a few large segments."""
    pipe = pipeline("image-classification", "microsoft/resnet-50")
    return xstab.audit(pipe, Image.fromarray(data.coffee()), features=Superpixels(n_segments=6), rng=0)


AUDITS = {audit.__name__: audit for audit in (gradients, reranker, chat, flan, picture)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", choices=AUDITS)
    parser.add_argument("--out", type=Path, default=Path("reports"), help="the folder for the pages")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        start = time.process_time()
        report = AUDITS[name]()
        report.to_html(arguments.out / f"{name}.html")
        report.save(arguments.out / f"{name}.json")
        print(f"{name}: {report.n_queries:,} queries, {time.process_time() - start:.0f} s of CPU\n\n{report}\n")


if __name__ == "__main__":
    main()
