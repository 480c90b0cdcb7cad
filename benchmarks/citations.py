"""Scores of passages at 64 queries: xstab's default beside ContextCite's method, against exact values.

    python benchmarks/citations.py --cache DIR [--questions 50] [--exact 50] [--timed 2]

Each question has ten made-up passages, so that no model knows an answer by heart. The log-odds of an answer under
each mask are kept in DIR, so a second run asks the model nothing but what it times. Exact values take all 1,024 masks,
and are computed for the first `--exact` questions.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.linear_model import Lasso
from sklearn.preprocessing import StandardScaler
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

import xstab
from xstab.models import TextGenerator

MODELS = {
    "google/flan-t5-small": AutoModelForSeq2SeqLM,
    "HuggingFaceTB/SmolLM2-135M-Instruct": AutoModelForCausalLM,
}
PLAIN = "{passages}\nQ: {question}"
# The question comes first, so that it is read once for all masks.
CHAT = [{"role": "system", "content": "Answer in one word."}, {"role": "user", "content": "{question}\n\n{passages}"}]
N_PASSAGES = 10
N_QUERIES = 64
N_FRESH_MASKS = 32
ALL_MASKS = (np.arange(2**N_PASSAGES)[:, None] >> np.arange(N_PASSAGES) & 1).astype(bool)

NAMES = ["Anna", "Tom", "Maria", "Paul", "Sara", "David", "Laura", "Peter", "Emma", "Mark", "Alice", "James"]
#: A question, a fact, the same in other words, and what may fill them.
RELATIONS = [
    ("Where does {} live?", "{} lives in {}.", "{} moved to {}.", "Paris Rome Berlin Madrid Boston Dublin Tokyo"),
    ("What does {} play?", "{} plays {}.", "{} loves {}.", "tennis golf hockey football piano guitar baseball"),
    ("What does {} sell?", "{} sells {}.", "{} offers {}.", "bread shoes flowers books cars fish coffee"),
    ("What does {} teach?", "{} teaches {}.", "{} studied {}.", "history music physics biology law art French"),
]

Values = Callable[[np.ndarray], np.ndarray]


def make_question(number: int) -> dict:
    """In turn: one passage answers, two agree, two disagree, or the answer takes two steps."""
    rng = np.random.default_rng(number)
    person, friend, *others = rng.permutation(NAMES)
    asked, fact, reworded, fillers = RELATIONS[rng.integers(len(RELATIONS))]
    right, wrong = rng.choice(fillers.split(), 2, replace=False)
    seconds = [[], [reworded.format(person, right)], [fact.format(person, wrong)], [f"{friend} married {person}."]]
    passages = [fact.format(person, right), *seconds[number % 4]]
    for other in others[: N_PASSAGES - len(passages)]:
        _, distractor, _, choices = RELATIONS[rng.integers(len(RELATIONS))]
        passages.append(distractor.format(other, rng.choice(choices.split())))
    subject = f"{friend}'s spouse" if number % 4 == 3 else person
    return {"question": asked.format(subject), "passages": rng.permutation(passages).tolist()}


def asking(generator: TextGenerator, x: dict) -> Values:
    return lambda masks: generator([x | {"passages": np.array(x["passages"])[mask].tolist()} for mask in masks])[:, 0]


class Table:
    """One question's log-odds by mask, asked when first needed and kept on disk."""

    def __init__(self, generator: TextGenerator, number: int, folder: Path) -> None:
        self.x = make_question(number)
        self._path = folder / f"{number}.json"
        if self._path.exists():
            kept = json.loads(self._path.read_text())
        else:
            kept = {"answer": generator.generate(self.x), "values": [None] * len(ALL_MASKS)}
        self.x["answer"] = kept["answer"]
        self._values = np.array(kept["values"], float)
        self._ask = asking(generator, self.x)

    def __call__(self, masks: np.ndarray) -> np.ndarray:
        places = masks @ 2 ** np.arange(N_PASSAGES)
        unknown = np.unique(places[np.isnan(self._values[places])])
        if len(unknown):
            self._values[unknown] = self._ask(ALL_MASKS[unknown])
            self._path.write_text(json.dumps({"answer": self.x["answer"], "values": self._values.tolist()}))
        return self._values[places]


def by_xstab(values: Values, seed: int) -> np.ndarray:
    """The default explainer, on a text whose words are the passages' numbers."""
    numbers = [str(j) for j in range(N_PASSAGES)]

    def model(texts: list[str]) -> np.ndarray:
        return values(np.array([np.isin(numbers, text.split()) for text in texts]))

    predictor = xstab.as_predictor(model, task="regression")
    return xstab.explain(predictor, " ".join(numbers), max_queries=N_QUERIES, rng=seed).values


def by_contextcite(values: Values, n_tokens: int, seed: int) -> np.ndarray:
    """A Lasso on random halves, with that package's penalty on the log-odds for each token of the answer."""
    masks = np.random.default_rng(seed).random((N_QUERIES, N_PASSAGES)) < 0.5
    scaler = StandardScaler().fit(masks)
    lasso = Lasso(alpha=0.01).fit(scaler.transform(masks), values(masks) / n_tokens)
    return lasso.coef_ / scaler.scale_ * n_tokens


def exact_values(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shapley values, and Banzhaf values, which a regression on random halves tends to."""
    shapley, banzhaf = np.empty((2, N_PASSAGES))
    for j in range(N_PASSAGES):
        without = np.flatnonzero(~ALL_MASKS[:, j])
        gains = table[without + 2**j] - table[without]
        shapley[j] = gains @ (1 / special.comb(N_PASSAGES - 1, ALL_MASKS[without].sum(axis=1))) / N_PASSAGES
        banzhaf[j] = gains.mean()
    return shapley, banzhaf


def judge(scores: np.ndarray, table: Table, number: int, has_exact: bool) -> dict[str, float]:
    ranks = stats.rankdata(-scores, method="ordinal")
    whole, *without_top = special.log_expit(table(np.array([ranks > k for k in (0, 1, 3, 5)])))
    fresh = np.random.default_rng([1, number]).random((N_FRESH_MASKS, N_PASSAGES)) < 0.5
    fresh = ALL_MASKS if has_exact else fresh
    measures = {f"drop {k}": whole - value for k, value in zip((1, 3, 5), without_top, strict=True)}
    measures["LDS"] = stats.spearmanr(fresh @ scores, table(fresh)).statistic
    if has_exact:
        for name, exact in zip(("Shapley", "Banzhaf"), exact_values(table(ALL_MASKS)), strict=True):
            measures[f"error to {name}"] = np.linalg.norm(scores - exact) / np.linalg.norm(exact)
    return measures


def seconds(generator: TextGenerator, run: Callable[[], object]) -> float:
    generator.forget()
    start = time.process_time()
    run()
    return time.process_time() - start


def compare(generator: TextGenerator, table: Table, n_tokens: int, number: int, options: argparse.Namespace) -> list:
    has_exact = number < options.exact
    if has_exact:
        table(ALL_MASKS)
    scores = {"xstab": by_xstab(table, number), "ContextCite": by_contextcite(table, n_tokens, number)}
    runs = {
        "xstab": lambda: xstab.explain(generator, table.x, max_queries=N_QUERIES, rng=number),
        # Its package reads each prompt whole. Here it too gains from the shared beginnings.
        "ContextCite": lambda: by_contextcite(asking(generator, table.x), n_tokens, number),
    }
    return [
        {"method": method, "question": number, **judge(scores[method], table, number, has_exact)}
        | ({"seconds": seconds(generator, runs[method])} if number < options.timed else {})
        for method in scores
    ]


def load(name: str) -> tuple[TextGenerator, AutoTokenizer]:
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = MODELS[name].from_pretrained(name).float()
    template = CHAT if tokenizer.chat_template else PLAIN
    return TextGenerator(model, tokenizer, template=template, max_new_tokens=6), tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--questions", type=int, default=50)
    parser.add_argument("--exact", type=int, default=50)
    parser.add_argument("--timed", type=int, default=2)
    options = parser.parse_args()
    for name in options.models:
        generator, tokenizer = load(name)
        folder = options.cache / Path(name).name
        folder.mkdir(parents=True, exist_ok=True)
        rows = []
        for number in range(options.questions):
            table = Table(generator, number, folder)
            rows += compare(generator, table, len(tokenizer.tokenize(table.x["answer"])), number, options)
        results = pd.DataFrame(rows).set_index(["method", "question"])
        differences = results.loc["xstab"] - results.loc["ContextCite"]
        summary = results.groupby("method").mean().T
        summary = summary.assign(difference=differences.mean(), stderr=differences.sem(), n=differences.count())
        print(name, summary.round(3), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
