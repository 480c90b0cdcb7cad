"""Whether an audit sees through planted explainers, and how often its intervals over inputs cover the truth.

    python benchmarks/ranking.py [--audits 12] [--held-out] [--intervals]

Each audit sets one real explainer beside three that are perfectly stable and cost nothing or little: one that never
asks the model, exact Shapley values in a fixed shuffle, and exact Shapley values with their signs flipped.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import zoo
from review_coverage import part_of

import xstab
from xstab.explainers.protocol import Estimate, Explainer
from xstab.game import Game

N_FEATURES = 8
N_INPUTS = (2, 3, 6, 20)
REAL = (xstab.ExactShapley(), xstab.Lime(30), xstab.KernelShap(30))
TUNING = ("linear", "forest", "word_counts")
HELD_OUT = ("neighbours", "network", "tfidf")


class Planted(Explainer):
    def __init__(self, kind: str, seed: int) -> None:
        self.kind = kind
        self.order = np.random.default_rng(seed).permutation(N_FEATURES)

    @property
    def name(self) -> str:
        return self.kind

    def is_seedless(self, game: Game) -> bool:
        return True

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        if self.kind == "blind":
            return Estimate.exact(self.order + 1.0)
        values = xstab.ExactShapley().explain(game, rng).values
        if self.kind == "flipped":
            return Estimate.exact(-values)
        # Each feature gets the next one's score, so that none keeps its own.
        return Estimate.exact(values[np.roll(self.order, 1)[self.order.argsort()]])


def inputs_of(case: zoo.Case, n_inputs: int, rng: np.random.Generator) -> object:
    if case.reference is not None:
        return case.reference[rng.choice(len(case.reference), n_inputs, replace=False)]
    words = sorted({word for text in case.inputs for word in text.split()})
    return [" ".join(rng.choice(words, N_FEATURES, replace=False)) for _ in range(n_inputs)]


def audited(family: str, seed: int, n_inputs: int, explainers: list[Explainer]) -> xstab.Audit:
    (case,) = zoo.cases(family, seed, N_FEATURES)
    inputs = inputs_of(case, n_inputs, np.random.default_rng(seed))
    return xstab.audit(
        case.model, inputs, explainers, background=case.background, input_levels=[0.02], output_levels=[], repeats=2,
        rng=seed, progress=False,
    )  # fmt: skip


def planted_audit(family: str, seed: int) -> dict[str, object]:
    n_inputs = N_INPUTS[seed % len(N_INPUTS)]
    real = REAL[seed % len(REAL)]
    planted = [Planted(kind, seed) for kind in ("blind", "shuffled", "flipped")]
    report = audited(family, seed, n_inputs, [*planted, real])
    chosen = report.recommended_explainer
    flagged = {sentence.split()[0] for sentence in report.headline.splitlines() if "random" in sentence}
    return {
        "inputs": n_inputs,
        "audits": 1,
        "real recommended": chosen == real.name,
        "planted recommended": chosen not in (real.name, None),
        "real flagged": real.name in flagged,
        **{f"{one.name} flagged": one.name in flagged for one in planted},
    }


def coverage(family: str, n_inputs: int, n_samples: int = 300) -> pd.Series:
    """The truth is the figure on 400 inputs, from which small audits are drawn."""
    whole = audited(family, 0, 400, [xstab.KernelShap(60), xstab.Lime(30)])
    truth = whole.ranking()
    rng = np.random.default_rng(0)
    hits = []
    for _ in range(n_samples):
        table = part_of(whole, rng.choice(len(whole.records), n_inputs, replace=False)).ranking()
        sign = 1 if table.explainer[0] == truth.explainer[0] else -1
        own = table.set_index("explainer").loc[truth.explainer[0]]
        covered = {"faithfulness": own.faithfulness_low <= truth.faithfulness[0] <= own.faithfulness_high}
        for gap in ("faithfulness_gap", "change_gap"):
            covered[gap] = table[f"{gap}_low"][1] <= sign * truth[gap][1] <= table[f"{gap}_high"][1]
        hits.append(covered)
    return pd.DataFrame(hits).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--audits", type=int, default=12, help="for each family")
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--intervals", action="store_true", help="measure the coverage at 20 inputs instead")
    options = parser.parse_args()
    warnings.simplefilter("ignore", xstab.XstabWarning)  # The planted explainers earn some.
    families = HELD_OUT if options.held_out else TUNING
    if options.intervals:
        print(pd.DataFrame({family: coverage(family, 20) for family in families}).round(2))
        return
    rows = pd.DataFrame([planted_audit(family, seed) for family in families for seed in range(options.audits)])
    print(rows.groupby("inputs").sum().to_string())


if __name__ == "__main__":
    main()
