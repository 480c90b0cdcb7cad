"""The paper's illustrations, on 172 mathematics journals."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from files import DataError, read_table
from matplotlib import pyplot

from xstab.analogy import AnalogyTable, analogical_proportion, explain_preference, find_analogies

LADDER = ["C", "B", "A", "A*"]
METRICS = ["cites", "impact_factor", "immediacy_index", "articles", "half_life"]
QUERY = "a151"  # The paper's journal with scores 0.03, 0.06, 0.08, 0.04 and 1.


def load(data: Path) -> tuple[pd.DataFrame, pd.Series]:
    path = data / "journals" / "journals.csv"
    table = read_table(path, ["id", "category"], METRICS).set_index("id")
    if unknown := set(table.category) - set(LADDER):
        raise DataError(f"{path} has the categories {sorted(unknown)}, but the ratings are {LADDER}.")
    if list(table.index).count(QUERY) != 1:
        raise DataError(f"{path} must have the paper's journal, with the id {QUERY}, exactly once.")
    return table[METRICS], table.category.astype(object).astype(pd.CategoricalDtype(LADDER, ordered=True))


def save(figure: Path) -> None:
    pyplot.savefig(figure, dpi=110)
    pyplot.close()


def reference_values(data: Path) -> pd.DataFrame:
    X, y = load(data)
    query = X.loc[QUERY]

    def best(**options: object) -> str:
        analogy = find_analogies(query, X, **options)[0]
        return f"({', '.join(X.index[[analogy.a, analogy.b, analogy.c]])}) at {analogy.degree:.6f}"

    quadruples = np.array(list(product([0, 1], repeat=4))).T[:, :, None]
    boolean, arithmetic = (analogical_proportion(*quadruples, kind=kind) for kind in ("boolean", "arithmetic"))
    triplets = (len(X) - 1) * (len(X) - 2) * (len(X) - 3)
    share = AnalogyTable(X).curves(query).to_frame().analogy[0.98]
    values = {
        "Boolean quadruples that hold": f"{boolean.sum():.0f} of {len(boolean)}",
        "Eq. 2 agrees on": f"{(boolean == arithmetic).sum()} of {len(boolean)}",
        f"best A:B::B:C for {QUERY}": best(y=y, pattern=("A", "B", "B")),
        f"best of all for {QUERY}": best(),
        "ordered triplets that reach 0.98": f"{share * triplets:,.0f} of {triplets:,}",
    }
    return pd.DataFrame(values.items(), columns=["quantity", "value"])


def explanations(data: Path, figure: Path) -> str:
    """Fig. 3, the explanation by similarity beside it, and a preference."""
    X, y = load(data)
    table = AnalogyTable(X, y)
    found = table.find_analogies(X.loc[QUERY], pattern=("A", "B", "B"))
    found.plot()
    save(figure)
    near = table.find_neighbors(X.loc[QUERY])
    better = y.index[y == "A"][0]
    preferred = explain_preference(X.loc[better], X.loc[QUERY], X, scores=y)
    return (
        f"# Why is {QUERY} rated C and not B?\n\n{found}\n\n# By similarity\n\n{near}\n\n"
        f"# Why is {better} preferred to {QUERY}?\n\n{preferred}"
    )


def curves(data: Path, figure: Path) -> pd.DataFrame:
    """Fig. 4, with every fourth journal as a query for the triplets."""
    X, _ = load(data)
    table = AnalogyTable(X)
    # Rows are few, so their curves can use every journal as a query; one triplet each is drawn and ignored.
    rows = table.curves(X, max_triplets=1, rng=0)
    measured = replace(table.curves(X[::4]), similarity=rows.similarity, similarity_summed=rows.similarity_summed)
    measured.plot()
    save(figure)
    return measured.to_frame().loc[[0.5, 0.7, 0.8, 0.9, 0.95]].reset_index()


def rival_evidence(data: Path) -> pd.DataFrame:
    """How much a best analogy proves: each journal in turn is explained by the others."""
    X, y = load(data)
    table = AnalogyTable(X, y)
    found = [table.find_analogies(X.loc[name], label=y[name], k=1) for name in X.index]
    degrees = pd.DataFrame([result.evidence.degree for result in found])
    favoured = degrees.idxmax(axis=1).to_numpy()
    singled_out = np.array(
        [
            table.find_analogies(X.loc[name], label=label, k=1).singles_out
            for name, label in zip(X.index, favoured, strict=True)
        ]
    )
    nearest = np.array([table.find_neighbors(X.loc[name], k=1).to_frame().label[0] for name in X.index])
    truth = y.to_numpy()
    values = {
        "median degree of the best analogy for the true class": np.median([r[0].degree for r in found]),
        "median degree of the best analogy for the least supported class": degrees.min(axis=1).median(),
        "share of journals whose best analogy points to the true class": (favoured == truth).mean(),
        "share whose nearest neighbour has the true class": (nearest == truth).mean(),
        "share with a class singled out": singled_out.mean(),
        "share of those in which it is the true class": pd.Series(favoured == truth)[singled_out].mean(),
    }
    return pd.DataFrame(values.items(), columns=["quantity", "value"])
