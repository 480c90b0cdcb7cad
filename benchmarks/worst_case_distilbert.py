"""`worst_case` against random edits, on SST-2 sentences with DistilBERT.

    python benchmarks/worst_case_distilbert.py --data DIR [--sentences 20] [--typos] [--cache FILE]

It needs ``DIR/sst2/test.csv``. At most two words are replaced by a masked language model's suggestions, or get a
typo. The sentences are short enough for exact Shapley values, so that no sampling error flatters either side.
The random edits all change two words, keep the prediction, and get the search's cap on queries and its cache.
"""

import argparse
import dbm.dumb
import json
from collections.abc import Callable, MutableMapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import stats
from transformers import pipeline

import xstab
from xstab.diagnostics.worst_case.edits import Candidates, edits_for
from xstab.features import FeatureSpace
from xstab.game import Game

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SUGGESTER = "distilbert/distilbert-base-uncased"
WORDS = range(6, 8)
MAX_EDITS = 2
#: The cap on queries, as a multiple of what one explanation takes.
EXPLANATIONS = 10
TextModel = Callable[[list[str]], np.ndarray]


def remembered(model: TextModel, answers: MutableMapping[str, bytes]) -> TextModel:
    """The model behind a file of its answers. xstab still counts each as a query."""

    def predict_proba(texts: list[str]) -> np.ndarray:
        if new := [text for text in dict.fromkeys(texts) if text not in answers]:
            for text, answer in zip(new, model(new), strict=True):
                answers[text] = json.dumps(answer.tolist()).encode()
        return np.array([json.loads(answers[text]) for text in texts])

    return predict_proba


def random_taus(model: TextModel, text: str, candidates: Candidates | None, max_queries: int, seed: int) -> list[float]:
    predictor = xstab.as_predictor(model)
    before = xstab.explain(predictor, text, xstab.ExactShapley())
    edits = edits_for(Game(predictor, FeatureSpace().of(text), before.label), candidates, MAX_EDITS, None, seed)
    pairs = [edit_set for edit_set in edits.space if len(edit_set) == MAX_EDITS]
    taus = []
    for i in np.random.default_rng(seed).permutation(len(pairs)):
        if predictor.n_queries >= max_queries:  # The last one may run over, which favours the random edits.
            break
        edited = edits.apply(pairs[i]).x
        if predictor([edited]).argmax() == before.label:
            after = xstab.explain(predictor, edited, xstab.ExactShapley())
            taus.append(stats.kendalltau(before.values, after.values)[0])
    return taus


def trial(model: TextModel, text: str, candidates: Candidates | None, seed: int) -> dict[str, float]:
    max_queries = EXPLANATIONS * 2 ** len(FeatureSpace().of(text).names)
    worst = xstab.worst_case(
        model,
        text,
        xstab.ExactShapley(),
        candidates=candidates,
        max_edits=MAX_EDITS,
        max_queries=max_queries,
        progress=False,
        rng=seed,
    )
    taus = random_taus(model, text, candidates, max_queries, seed)
    tau = worst.discrepancy.kendall_tau
    print(f"τ {tau:5.2f}, random {np.mean(taus):5.2f}, best {min(taus):5.2f}: {text} → {worst.x}", flush=True)
    return {"search": tau, "random": np.mean(taus), "best random": min(taus), "queries": worst.n_queries}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sentences", type=int, default=20)
    parser.add_argument("--typos", action="store_true")
    parser.add_argument("--cache", help="keep the classifier's answers here, so that a second run is quick")
    options = parser.parse_args()
    texts = pd.read_csv(options.data / "sst2" / "test.csv").text
    short = [text for text in texts if len(FeatureSpace().of(text).names) in WORDS][: options.sentences]
    candidates = None if options.typos else pipeline("fill-mask", model=SUGGESTER)
    classifier = xstab.as_predictor(pipeline("text-classification", model=CLASSIFIER))
    with TemporaryDirectory() as folder, dbm.dumb.open(options.cache or f"{folder}/answers") as answers:
        model = remembered(classifier, answers)
        table = pd.DataFrame([trial(model, text, candidates, seed) for seed, text in enumerate(short)])

    print(table.mean().round(3).to_string())
    lead = table["best random"] - table.search
    low, high = stats.ttest_1samp(lead, 0).confidence_interval()
    ratio = (1 - table.search).sum() / (1 - table.random).sum()
    print(f"The search lowers τ {ratio:.1f} times as far as one random edit.")
    print(f"Its τ is {lead.mean():.2f} ({low:.2f} to {high:.2f}) below that of the best random edit:")
    print(f"lower in {(lead > 1e-9).sum()} of {len(table)} sentences, and higher in {(lead < -1e-9).sum()}.")


if __name__ == "__main__":
    main()
