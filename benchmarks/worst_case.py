"""How often `worst_case` finds the exhaustive optimum at a quarter of the exhaustive cost.

    python benchmarks/worst_case.py [--cases 20] [--held-out] [--data DIR]

The exhaustive cost is what enumeration really asks of the model, with the cache on. The held-out families took no
part in tuning; the one on SST-2 needs ``DIR/sst2/{train,test}.csv``.
"""

import argparse
import zlib
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import zoo
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import xstab

N_WORDS = 7
N_CANDIDATES = 4
N_COLUMNS = 6
UNLIMITED = 10**9
Arguments = dict[str, object]


def planted(seed: int, _: Path | None) -> Arguments:
    """A saturating sum over words and neighbouring pairs. A candidate keeps a part of its word's effects."""

    @cache
    def effect(*words: str) -> float:
        stems = [word[:2] for word in words]
        shared, own = (np.random.default_rng([seed, zlib.crc32(repr(key).encode())]).normal() for key in (stems, words))
        return 0.85 * shared + 0.5 * own

    def model(texts: list[str]) -> np.ndarray:
        sentences = [text.split() for text in texts]
        return expit([sum(map(effect, s)) + 0.5 * sum(effect(*pair) for pair in pairwise(s)) for s in sentences])

    return {
        "model": model,
        "x": " ".join(f"w{j}x" for j in range(N_WORDS)),
        "candidates": lambda word: [f"{word}{i}" for i in range(N_CANDIDATES)],
    }


def table(family: str) -> Callable[[int, Path | None], Arguments]:
    def build(seed: int, _: Path | None) -> Arguments:
        (case,) = zoo.cases(family, seed, N_COLUMNS)
        return {"model": case.model, "x": case.inputs[0], "background": case.background, "level": 0.3}

    return build


@cache
def _sst2(data: Path) -> tuple[object, list[str], np.ndarray]:
    train, test = (pd.read_csv(data / "sst2" / f"{part}.csv") for part in ("train", "test"))
    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression(C=20)).fit(train.text, train.label)
    sentences = [text for text in test.text if len(xstab.features.FeatureSpace().of(text).names) == N_WORDS]
    common = train.text.str.findall("[a-z]{3,}").explode().value_counts().index[:1000].to_numpy()
    return model, sentences, common


def sst2(seed: int, data: Path) -> Arguments:
    """A model of words and bigrams, with common words as candidates."""
    model, sentences, common = _sst2(data)

    def candidates(word: str) -> list[str]:
        return np.random.default_rng(zlib.crc32(word.encode())).choice(common, N_CANDIDATES, replace=False).tolist()

    return {"model": model, "x": sentences[seed], "candidates": candidates}


TUNING = {"planted": planted, "linear": table("linear"), "forest": table("forest"), "network": table("network")}
HELD_OUT = {"sst2_tfidf": sst2} | {name: table(name) for name in ("boosting", "kernel_machine", "neighbours")}


def trial(arguments: Arguments, seed: int) -> dict[str, float]:
    explainer = xstab.ExactShapley()
    everything = xstab.worst_case(**arguments, explainer=explainer, max_queries=UNLIMITED, progress=False, rng=seed)
    assert everything.exhaustive
    searched = xstab.worst_case(
        **arguments, explainer=explainer, max_queries=everything.n_queries // 4, progress=False, rng=seed
    )
    optimum, found = (result.discrepancy.kendall_tau for result in (everything, searched))
    return {
        "found": float(found <= optimum + 1e-9),
        "optimum": optimum,
        "search": found,
        "edits": everything.n_tried,
        "cost": searched.n_queries / everything.n_queries,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=20)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    for name, build in (HELD_OUT if options.held_out else TUNING).items():
        if build is not sst2 or options.data:
            means = pd.DataFrame([trial(build(seed, options.data), seed) for seed in range(options.cases)]).mean()
            print(
                f"{name:<11} optimum found in {means.found:4.0%} of {options.cases} cases of {means.edits:.0f} edits, "
                f"at {means.cost:.0%} of the cost; mean τ {means.search:.3f} against {means.optimum:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
