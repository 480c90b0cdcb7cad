"""Measure whether the reasons of `explain_by_analogy` are true, general and quick.

    python benchmarks/analogy_reasons.py --data DIR

Every reason is checked here afresh, by editing the rows with pandas and asking the model.
"""

import argparse
import re
import resource
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from analogy_tables import MODELS, TABLES, fitted, load
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline

from xstab import XstabWarning, explain_by_analogy
from xstab.analogy import Reason, Reasons

NOISE_COLUMNS = 10
DEFAULT_COLUMNS = 3
MORE_COLUMNS = 5
MASKS_A_CALL = 50  # With a thousand rivals, some tens of megabytes.
MONKS_RULES = {
    "monks1": {"head_shape", "body_shape", "jacket_color"},
    "monks3": {"body_shape", "holding", "jacket_color"},
}
CHANGEABLE = {
    "german_credit": ["duration_months", "amount", "savings", "instalment_rate", "other_debtors"],
    "telco": ["Contract", "PaymentMethod", "PaperlessBilling", "TechSupport", "OnlineSecurity", "MonthlyCharges"],
}
FIRST_CUSTOMER = 73_100_001
NUMBER = r"\d[\d,]*(?:\.\d+)?"
# Numbers that are nobody's values: counts of pairs and of cases, shares, and the digits of labels and tags.
COUNTS = r"Of [\d,]+ known|\d+%|\b[A-Za-z]+\d+"
# Queries on one split or one shuffle share its luck, so there are many of those with a few queries each.
QUERIES_A_DRAW = 4

Row = dict[str, object]


def holds(reason: Reason, query: pd.DataFrame, X: pd.DataFrame, model: Pipeline) -> bool:
    """Whether the query gets c's class with c's values, true or as printed, and b gets a's with a's."""
    a, b, c = (X.iloc[[row]] for row in (reason.a, reason.b, reason.c))
    for target, donor, printed in ((query, c, {}), (query, c, reason.counterfactual), (b, a, {})):
        mixed = target.assign(**{name: donor[name].to_numpy() for name in reason.columns} | printed)
        before, after, wanted = model.predict(pd.concat([target, mixed, donor]))
        if not before != after == wanted:
            return False
    return True


def with_noise(X: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Half of the added columns are numbers, and half labels."""
    draws = (rng.normal(size=len(X)) if j % 2 else rng.choice(list("pqr"), len(X)) for j in range(NOISE_COLUMNS))
    return X.assign(**{f"noise_{j}": values for j, values in enumerate(draws)})


def rows_of(X: pd.DataFrame, count: int) -> Iterator[pd.DataFrame]:
    return (X.iloc[[i]] for i in range(min(count, len(X))))


def split_and_fit(args: argparse.Namespace, name: str) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series, Pipeline]:
    """The known rows, the held-out ones, and the known rows' labels and model."""
    X, y = load(args.data, name)
    known, new, y_known, _ = train_test_split(X, y, test_size=0.3, stratify=y, random_state=args.seed)
    return known, new, y_known, fitted(known, y_known, args.model)


def verified(args: argparse.Namespace) -> Iterator[Row]:
    """Held-out rows are explained by the training rows. Target: a reason for 95% of those that a full scan turns."""
    for name in args.tables:
        yield answered(args, name, only=None)


def changeable(args: argparse.Namespace) -> Iterator[Row]:
    """The same, with only the columns that a customer can change. Target: no other is named."""
    for name, only in CHANGEABLE.items():
        yield answered(args, name, only)


def answered(args: argparse.Namespace, name: str, only: list[str] | None) -> Row:
    known, new, y_known, model = split_and_fit(args, name)
    ask = partial(explain_by_analogy, X=known, y=y_known, model=model, only=only)
    answers = [(ask(query), query) for query in rows_of(new, args.queries)]
    reasons = [(reason, query) for found, query in answers for reason in found]
    unanswered = [query for found, query in answers if not found]
    classes = model.predict(known)
    allowed = only or list(known)
    return {
        "table": name,
        "queries": len(answers),
        "answered": len(answers) - len(unanswered),
        "missed": sum(
            any_turns(query, known[(classes == y_known) & (classes != model.predict(query))], model, allowed)
            for query in unanswered
        ),
        f"answered_with_{MORE_COLUMNS}_columns": sum(
            bool(ask(query, max_columns=MORE_COLUMNS)) for query in unanswered
        ),
        "columns": np.mean([len(found[0].columns) for found, _ in answers if found]),
        "reasons": len(reasons),
        "refuted": sum(not holds(reason, query, known, model) for reason, query in reasons),
        "naming_another": sum(not set(reason.columns) <= set(allowed) for reason, _ in reasons),
        "best_hides_a_value": sum(
            len(found[0].counterfactual) < len(found[0].columns) for found, _ in answers if found
        ),
    }


def any_turns(query: pd.DataFrame, rivals: pd.DataFrame, model: Pipeline, allowed: list[str]) -> bool:
    """Whether the values of any rival, in up to three of the allowed columns, change the query's class."""
    # The pipeline encodes each column by itself, so rows can be mixed after encoding, which is much quicker.
    encode = model[0].transform
    encoded = encode(query)
    theirs = encode(rivals)
    copies = query.iloc[[0] * len(rivals)]
    spans = [(encode(copies.assign(**{name: rivals[name].to_numpy()})) != encoded).any(axis=0) for name in allowed]
    sets = (chosen for size in range(1, DEFAULT_COLUMNS + 1) for chosen in combinations(spans, size))
    masks = np.array([np.any(chosen, axis=0) for chosen in sets])
    outcome = model.predict(query)
    # Rivals with the same values in a set of columns have the same sum of them with random weights.
    weights = np.random.default_rng(0).random(theirs.shape[1])
    for start in range(0, len(masks), MASKS_A_CALL):
        mixed = [
            np.where(mask, theirs[np.unique(theirs[:, mask] @ weights[mask], return_index=True)[1]], encoded)
            for mask in masks[start : start + MASKS_A_CALL]
        ]
        if (model[-1].predict(np.vstack(mixed)) != outcome).any():
            return True
    return False


def anonymous(args: argparse.Namespace) -> Iterator[Row]:
    """Tables with an index of customer numbers. Target: nothing shown has a label, or a value of one row alone."""
    for name in CHANGEABLE:
        known, new, y_known, model = split_and_fit(args, name)
        known.index = y_known.index = pd.RangeIndex(len(known)) + FIRST_CUSTOMER
        counts = dict.fromkeys(["default", "identify"], 0)
        for query in rows_of(new, args.queries):
            for wording in counts:
                found = explain_by_analogy(query, known, y_known, model=model, identify=wording == "identify")
                counts[wording] += leaks(found, query, known)
        yield {"table": name, "queries": args.queries, **{f"leaks_{wording}": n for wording, n in counts.items()}}


def leaks(found: Reasons, query: pd.DataFrame, known: pd.DataFrame) -> bool:
    """Whether a sentence, finding, view or plot has a label, or one row's value in a column that a reason names."""
    texts = [repr(found), *(f"{reason} {reason.finding}" for reason in found)]
    for result in (found, *found):
        texts.append(re.sub("<style>.*?</style>", "", result._repr_html_(), flags=re.DOTALL))
        texts += [text.get_text() for text in result.plot(Figure().subplots()).texts]
    shown = re.sub(COUNTS, "", " ".join(texts))
    numbers = {float(number.replace(",", "")) for number in re.findall(NUMBER, shown)}
    named = [known[name].dropna() for name in {name for reason in found for name in reason.columns}]
    common = {value for column in named for value in (*column[column.duplicated()], *query[column.name])}
    private = {*known.index, *(value for column in named for value in column)} - common
    return any(value in shown if isinstance(value, str) else value in numbers for value in private)


def noise(args: argparse.Namespace) -> Iterator[Row]:
    """Ten columns are added that the model ignores. Target: none is ever named."""
    for name in args.tables:
        X, y = load(args.data, name)
        model = fitted(X, y, args.model)
        table = with_noise(X, np.random.default_rng(args.seed))
        queries = rows_of(table.sample(frac=1, random_state=args.seed), args.queries // QUERIES_A_DRAW)
        reasons = [reason for query in queries for reason in explain_by_analogy(query, table, y, model=model, k=10)]
        named = sum(column.startswith("noise_") for reason in reasons for column in reason.columns)
        yield {"table": name, "reasons": len(reasons), "noise_named": named}


def monks(args: argparse.Namespace) -> Iterator[Row]:
    """No model, the standard training sets and all inputs. Target: 95% name only the columns of the rule."""
    for name, rule in MONKS_RULES.items():
        X, y = load(args.data, name)
        new = pd.read_csv(args.data / name / "test.csv")
        labels = new.pop("label")
        answers = [
            explain_by_analogy(query, X, y, label=label, categorical=X.columns)
            for query, label in zip(rows_of(new, len(new)), labels, strict=True)
        ]
        yield {
            "table": name,
            "queries": len(answers),
            "answered": np.mean([bool(found) for found in answers]),
            "only_the_rule": np.mean([bool(found) and all(set(r.columns) <= rule for r in found) for found in answers]),
        }


def support(args: argparse.Namespace) -> Iterator[Row]:
    """Support on one half of a table, against the share on the other. Target: 90% within the interval."""
    for name in args.tables:
        X, y = load(args.data, name)
        for with_model in (True, False):
            within, widths, answered = [], [], []
            for draw in range(args.queries // QUERIES_A_DRAW):
                half, rest, y_half, y_rest = train_test_split(X, y, test_size=0.5, random_state=args.seed + draw)
                model = fitted(half, y_half, args.model) if with_model else None
                for query in rows_of(half, QUERIES_A_DRAW):
                    found = explain_by_analogy(query, half, y_half, model=model)
                    answered.append(bool(found))
                    for reason in found[:1]:
                        low, high = reason.support.interval
                        again = reason.support_in(rest, y_rest)
                        if again.n_pairs:
                            within.append(low <= again.share <= high)
                            widths.append(high - low)
            yield {
                "table": name,
                "model": with_model,
                "answered": np.mean(answered),
                "reasons": len(within),
                "within": np.mean(within),
                "median_width": np.median(widths),
            }


def shuffled(args: argparse.Namespace) -> Iterator[Row]:
    """Labels in random order, alone and with a model fitted to them. Target: no good analogy for 90%."""
    rng = np.random.default_rng(args.seed)
    for name in args.tables:
        X, y = load(args.data, name)
        alone, with_model = [], []
        for _ in range(args.queries // QUERIES_A_DRAW):
            labels = y.sample(frac=1, random_state=rng).set_axis(y.index)
            model = fitted(X, labels, args.model)
            for query in rows_of(X.sample(QUERIES_A_DRAW, random_state=rng), QUERIES_A_DRAW):
                alone.append(not explain_by_analogy(query, X, labels))
                with_model.append(not explain_by_analogy(query, X, labels, model=model))
        yield {
            "table": name,
            "queries": len(alone),
            "none_alone": np.mean(alone),
            "none_with_model": np.mean(with_model),
        }


def speed(args: argparse.Namespace) -> Iterator[Row]:
    """A whole call, warm. Targets: a median of 0.5 s at 1,000 rows; 3 s and 500 MB on Adult tripled."""
    for name, copies in (("german_credit", 1), ("adult", 3)):
        X, y = load(args.data, name)
        model = fitted(X, y, args.model)
        X, y = (pd.concat([part] * copies, ignore_index=True) for part in (X, y))
        for given in ({"model": model}, {"model": model, "y": y}, {"y": y}):
            walls, cpus = [], []
            for query in rows_of(X, 1 + args.queries // QUERIES_A_DRAW):
                wall = time.perf_counter()
                cpu = time.process_time()
                explain_by_analogy(query, X, **given)
                walls.append(time.perf_counter() - wall)
                cpus.append(time.process_time() - cpu)
            yield {
                "table": name,
                "rows": len(X),
                "given": " and ".join(given),
                "median_s": np.median(walls[1:]),
                "median_cpu_s": np.median(cpus[1:]),
                "worst_cpu_s": max(cpus[1:]),
                "process_peak_mb": peak_megabytes(),
            }


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


# Speed comes first, because the peak of memory is that of the whole process.
PARTS: dict[str, Callable[[argparse.Namespace], Iterator[Row]]] = {
    part.__name__: part for part in (speed, verified, changeable, anonymous, noise, monks, support, shuffled)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="see docs/reasons-by-analogy.md")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--model", choices=MODELS, default="boosting")
    parser.add_argument("--queries", type=int, default=60, help="for each line")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    # The car table's "2", "4" and "more" are meant as labels.
    warnings.filterwarnings("ignore", ".* holds numbers written as text", XstabWarning)
    # A network that has not converged is still a model to explain.
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name in args.only:
        print(f"\n{name}: {PARTS[name].__doc__}")
        for row in PARTS[name](args):
            cells = (
                f"{key} {value:.3g}" if isinstance(value, float) else f"{key} {value}" for key, value in row.items()
            )
            print("  " + ", ".join(cells), flush=True)


if __name__ == "__main__":
    main()
