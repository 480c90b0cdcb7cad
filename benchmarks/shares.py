"""On planted cases: how often the blame is right, its interval covers, and a recommended budget is enough."""

import argparse
import warnings
from dataclasses import replace
from itertools import product

import pandas as pd
import planted

import xstab


def verdicts(n_trials: int) -> pd.DataFrame:
    rows = []
    for cell, (kind, many, verdict) in enumerate(product(planted.WORLDS, (False, True), planted.VERDICTS)):
        for trial in range(n_trials):
            which = trial % 3
            chosen = range(planted.N_INPUTS) if many else range(trial % 6, trial % 6 + 1)
            explainer, level, share = planted.plant(kind, verdict, chosen, which)
            report = planted.run(kind, chosen, explainer, level, seed=1000 * cell + trial)
            low, high = report.model_share_interval
            row = {"kind": kind, "inputs": len(chosen), "planted": verdict, "true share": share, "said": report.verdict}
            row |= {"right": report.verdict == verdict, "covered": low <= share <= high}
            for repeats in () if many else (2, 6):  # Too few draws to vary, as for each input of a large audit.
                low, high = planted.run(
                    kind, chosen, explainer, level, 1000 * cell + trial, repeats=repeats
                ).model_share_interval
                row[f"covered with {repeats} seeds"] = float(low <= share <= high)
            if verdict == "explainer":
                row["promise kept"] = float(promise_kept(kind, chosen, explainer, report, trial))
            rows.append(row)
    return pd.DataFrame(rows)


def promise_kept(kind: str, chosen: range, explainer: object, report: xstab.Audit, trial: int) -> bool:
    """Whether two fresh runs at the recommended budget differ by no more than the tolerance."""
    world = planted.WORLDS[kind]
    better = replace(explainer, n_samples=next(iter(report.recommended_n_samples.values())))
    change = size = 0.0
    for i in chosen:
        a, b = (
            xstab.explain(world.model, world.inputs[i], better, rng=2 * trial + j, **world.options).values
            for j in (0, 1)
        )
        change, size = change + (a - b) @ (a - b), size + a @ a
    return change <= report.settings.tolerance**2 * size


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=30, help="for each of the 16 kinds of case")
    warnings.simplefilter("ignore", xstab.XstabWarning)  # The planted noise may flip labels.
    frame = verdicts(parser.parse_args().trials)
    for keys in (["planted", "inputs"], "kind", "inputs"):
        print(frame.groupby(keys).mean(numeric_only=True).round(3).to_string(), end="\n\n")
    print(pd.crosstab(frame.planted, frame.said), end="\n\n")
    print(
        f"{len(frame)} audits:", frame.drop(columns=["inputs", "true share"]).mean(numeric_only=True).round(3).to_dict()
    )
