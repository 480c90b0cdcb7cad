"""Squared error of Shapley estimators at an equal number of queries, beside shap and shapiq.

    python benchmarks/query_accuracy.py --data DIR

DIR/games holds exact tables of sentences and DIR/sst2 the SST-2 files; a part without its data is skipped.
The first run makes about 20,000 DistilBERT queries, which are kept in .cache/ for later ones.
"""

import argparse
import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import shap
import shapiq
from games import count_words, load_games, look_up
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split
from zoo import N_TUNING_GAMES

from xstab.explainers.design import Estimate, Native, all_masks
from xstab.explainers.exact import ExactShapley
from xstab.explainers.kernel import KernelShap
from xstab.explainers.surrogate import SurrogateShapley
from xstab.models.wrap import as_predictor

CHECKPOINT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CACHE = Path(__file__).resolve().parents[1] / ".cache" / "query_accuracy"
REFERENCE_SEED = 10**6
PARTS = ("games", "games_held_out", "long_sentences", "wine", "breast_cancer")

Game = Callable[[np.ndarray], np.ndarray]


class Case(NamedTuple):
    game: Game
    truth: Estimate


class Bare(NamedTuple):
    """As much of xstab's game as a native explainer uses."""

    function: Game
    n_features: int

    def __call__(self, masks: np.ndarray, rows: None = None) -> np.ndarray:
        return self.function(masks)


def run_native(explainer: Native, game: Game, d: int, seed: int) -> Estimate:
    return explainer.explain(Bare(game, d), np.random.default_rng(seed))


def run_shap(budget: int, game: Game, d: int, seed: int) -> np.ndarray:
    np.random.seed(seed)  # shap draws from the global generator.
    explainer = shap.KernelExplainer(lambda rows: game(rows.astype(bool)), np.zeros((1, d)))
    return explainer.shap_values(np.ones(d), nsamples=budget, l1_reg=False, silent=True)


def run_shapiq(budget: int, game: Game, d: int, seed: int) -> np.ndarray:
    approximator = shapiq.KernelSHAP(d, pairing_trick=True, random_state=seed)
    result = approximator.approximate(budget, lambda masks: game(np.atleast_2d(masks).astype(bool)))
    return np.array([result[(j,)] for j in range(d)])


def exact_case(table: np.ndarray) -> Case:
    game = partial(look_up, table)
    return Case(game, run_native(ExactShapley(), game, count_words(table), 0))


@cache
def load_distilbert() -> Game:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(CHECKPOINT)
    return as_predictor(model, AutoTokenizer.from_pretrained(CHECKPOINT))


def sentence_game(words: list[str]) -> Game:
    """DistilBERT's probability of a positive review on subsets of the words, remembered on disk."""
    path = CACHE / f"{hashlib.sha256(' '.join([CHECKPOINT, *words]).encode()).hexdigest()[:16]}.npz"
    known: dict[int, float] = {}
    if path.exists():
        with np.load(path) as stored:
            known = dict(zip(stored["subsets"].tolist(), stored["values"].tolist(), strict=True))

    def game(masks: np.ndarray) -> np.ndarray:
        subsets = (masks @ (1 << np.arange(len(words)))).tolist()
        if new := sorted(set(subsets) - known.keys()):
            texts = [" ".join(word for j, word in enumerate(words) if subset >> j & 1) for subset in new]
            known.update(zip(new, load_distilbert()(texts)[:, 1].tolist(), strict=True))
            CACHE.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(".draft.npz")
            np.savez(draft, subsets=list(known), values=list(known.values()))
            draft.replace(path)
        return np.array([known[subset] for subset in subsets])

    return game


def sentence_cases(path: Path, n_sentences: int, n_words: int = 24) -> Iterator[Case]:
    """The file's first sentences of that length, against Kernel SHAP at 4,000 queries."""
    sentences = ([word for word in text.split() if word.isalpha()] for text in pd.read_csv(path)["text"])
    for words in [words for words in sentences if len(words) == n_words][:n_sentences]:
        game = sentence_game(words)
        yield Case(game, run_native(KernelShap(4000), game, n_words, REFERENCE_SEED))


def tree_cases(load: Callable, n_rows: int = 4) -> Iterator[Case]:
    """Test rows of a boosted-tree model, whose removed columns are averaged over ten training rows."""
    train, test, labels, _ = train_test_split(*load(return_X_y=True), random_state=0)
    model = HistGradientBoostingClassifier(max_iter=50, random_state=0).fit(train, labels)
    d = train.shape[1]

    def game(row: np.ndarray, label: int, masks: np.ndarray) -> np.ndarray:
        rows = np.where(masks[:, None], row, train[:10]).reshape(-1, d)
        return model.predict_proba(rows)[:, label].reshape(len(masks), -1).mean(axis=1)

    for row, label in zip(test[:n_rows], model.predict(test[:n_rows]), strict=True):
        of_row = partial(game, row, label)
        if d <= 14:
            yield exact_case(of_row(all_masks(d)))
        else:
            yield Case(of_row, run_native(KernelShap(30_000), of_row, d, REFERENCE_SEED))


def cases_of(part: str, data: Path | None, n_sentences: int) -> Iterable[Case]:
    if part in ("wine", "breast_cancer"):
        return tree_cases(load_wine if part == "wine" else load_breast_cancer)
    if data is None:
        return []
    if part == "long_sentences":
        path = data / "sst2" / "test.csv"
        return sentence_cases(path, n_sentences) if path.exists() else []
    tables = load_games(data)
    return map(exact_case, tables[:N_TUNING_GAMES] if part == "games" else tables[N_TUNING_GAMES:])


def measure(case: Case, budget: int, n_seeds: int) -> dict[str, float]:
    """Each method's mean squared error on one case, and the coverage of SurrogateShapley's intervals."""
    truth, runs = case.truth, []
    for seed in range(n_seeds):
        arguments = (case.game, len(truth.values), seed)
        surrogate = run_native(SurrogateShapley(budget), *arguments)
        scores = {
            "SurrogateShapley": surrogate.values,
            "shap": run_shap(budget, *arguments),
            "shapiq": run_shapiq(budget, *arguments),
            "KernelShap": run_native(KernelShap(budget), *arguments).values,
        }
        covered = np.abs(surrogate.values - truth.values) <= 1.96 * np.hypot(surrogate.stderr, truth.stderr)
        errors = {name: np.square(values - truth.values).sum() for name, values in scores.items()}
        runs.append(errors | {"coverage": covered.mean()})
    means = pd.DataFrame(runs).mean().to_dict()
    return means | {"reference": np.square(truth.factor).sum(), "size": np.square(truth.values).sum()}


def summarise(cases: list[Case], budget: int, n_seeds: int) -> dict[str, str]:
    table = pd.DataFrame([measure(case, budget, n_seeds) for case in cases])
    error = table["SurrogateShapley"]
    row = {
        "cases": f"{len(cases)} x {n_seeds}",
        "error": f"{np.exp(np.log(error / table['size']).mean()):.5f}",
    }
    for peer in ("shap", "shapiq", "KernelShap"):
        ratios = table[peer] / error
        row[peer] = f"{np.exp(np.log(ratios).mean()):.1f}x ({ratios.min():.1f})"
    row["coverage"] = f"{table['coverage'].mean():.1%}"
    row["reference"] = f"{(table['reference'] / error).mean():.0%}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="the folder that holds games/ and sst2/")
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=20, help="runs a case; a quarter of it on DistilBERT")
    parser.add_argument("--sentences", type=int, default=4, help="how many sentences of 24 words")
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    options = parser.parse_args()

    rows = {}
    for part in options.parts:
        n_seeds = max(1, options.seeds // 4) if part == "long_sentences" else options.seeds
        if cases := list(cases_of(part, options.data, options.sentences)):
            rows[part] = summarise(cases, options.queries, n_seeds)
        else:
            print(f"Skipped for want of data: {part}")
    print(f"SurrogateShapley at {options.queries} queries")
    print(pd.DataFrame(rows).T.to_string())
    print(
        "\ncases: inputs x seeds. error: squared error over the true values' squared norm (geometric mean).\n"
        "shap, shapiq, KernelShap: their squared error over SurrogateShapley's; geometric mean (least).\n"
        "coverage: of 95% intervals. reference: the share of SurrogateShapley's error that is the\n"
        "reference's own. It is not subtracted, so it draws the ratios towards 1."
    )


if __name__ == "__main__":
    main()
