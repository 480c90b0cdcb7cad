"""How often default verdicts on the zoo are right, and how often two seeds contradict each other.

The true change comes from a plain loop over many unforced draws of the noise, not from an audit. Each case is
audited at the default tolerance, and at three more that put the truth at the hardest places.
"""

import argparse
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import zoo
from scipy.special import expit, logit

import xstab
from xstab.explainers.choice import default_explainer
from xstab.game import Game

TOLERANCE = 0.1
BLAMES = {"model", "explainer", "both"}
# The true change as a multiple of the tolerance.
PLACES = {"half": 0.5, "at": 1.0, "twice": 2.0}


class Drift:
    """Noise for the stored games, whose words cannot take typos: each word shifts the log-odds a little."""

    default_level = 0.1
    is_smooth = True

    def __call__(self, model, x, level, rng):
        shifts = dict(zip(x.split(), level * rng.normal(size=len(x.split())), strict=True))

        def shifted(texts):
            return expit(logit(model(texts)[:, 1]) + [sum(shifts[word] for word in text.split()) for text in texts])

        return xstab.as_predictor(shifted, batch_size=2**14), x


class Truth(NamedTuple):
    change: float
    model_share: float


def noise_for(family: str, case: zoo.Case):
    if family.startswith("games"):
        return Drift()
    return xstab.noise.Typos() if case.reference is None else xstab.noise.GaussianNoise(case.reference)


def true_change(case: zoo.Case, noise, n_draws: int) -> Truth:
    rng = np.random.default_rng(12345)
    total = lasting = size = 0.0
    for position in range(len(case.inputs)):
        game = case.game(position)
        explainer = default_explainer(game.predictor, game.features)
        level = noise.default_level(game.predictor) if callable(noise.default_level) else noise.default_level
        n_seeds = 1 if explainer.is_seedless(game) else 12
        clean = [explainer.explain(game, np.random.default_rng(seed)).values for seed in range(n_seeds)]
        for draw in range(n_draws // len(case.inputs)):
            model, x = noise(game.predictor, game.features.x, level, rng)
            noisy = Game(xstab.as_predictor(model), game.features.like(x), game.label)
            is_judged = np.array(noisy.features.names) == np.array(game.features.names)
            s, t = draw % n_seeds, (draw + 1 + draw // n_seeds % max(n_seeds - 1, 1)) % n_seeds
            if model is game.predictor and not game.features.differs_from(noisy.features).any():
                after = {seed: clean[seed] for seed in (s, t)}
            else:
                after = {seed: explainer.explain(noisy, np.random.default_rng(seed)).values for seed in {s, t}}
            after = {seed: np.where(is_judged, scores, clean[seed]) for seed, scores in after.items()}
            total += np.sum((after[t] - clean[s]) ** 2)
            lasting += (after[s] - clean[s]) @ (after[t] - clean[t])
            size += clean[s] @ clean[s]
    return Truth(np.sqrt(total / size) if size else np.nan, lasting / total if total else 0.0)


def right_verdicts(truth: Truth, tolerance: float) -> set[str]:
    """Empty where the truth is between half and twice the tolerance."""
    if truth.change <= tolerance / 2 * 1.0001:
        return {"stable"}
    if truth.change < 2 * tolerance / 1.0001:
        return set()
    if 0.25 < truth.model_share < 0.75:
        return {"both", "model" if truth.model_share > 0.5 else "explainer"}
    return {"model"} if truth.model_share > 0.5 else {"explainer"}


def study(family: str, case: zoo.Case, n_seeds: int, n_draws: int) -> list[dict]:
    noise = noise_for(family, case)
    truth = true_change(case, noise, n_draws)
    if np.isnan(truth.change):
        return []
    # Round-off is no change to place a tolerance around.
    hard = {place: truth.change / factor for place, factor in PLACES.items() if truth.change > 1e-3}
    rows = []
    for place, tolerance in ({"default": TOLERANCE} | hard).items():
        options = {"background": case.background, "label": case.label, "input_noise": noise, "output_levels": []}
        reports = [
            xstab.audit(case.model, case.inputs, tolerance=tolerance, progress=False, rng=seed, **options)
            for seed in range(n_seeds)
        ]
        said = Counter(report.verdict for report in reports)
        right = right_verdicts(truth, tolerance)
        ends = [(report.overall.change_low, report.overall.change_high) for report in reports]
        rows.append(
            {
                "family": family,
                "place": place,
                "true change": truth.change,
                "audits": n_seeds,
                "clear": n_seeds if right else 0,
                "right": sum(said[verdict] for verdict in right),
                "wrong": n_seeds - said["inconclusive"] - sum(said[verdict] for verdict in right) if right else 0,
                "pairs": n_seeds * (n_seeds - 1) // 2,
                "opposite": said["stable"] * sum(said[verdict] for verdict in BLAMES),
                "covered": sum(low - 1e-9 <= truth.change <= high + 1e-9 for low, high in ends),
                "draws": np.mean([len(report.settings.draws) * len(case.inputs) for report in reports]),
            }
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds games/")
    parser.add_argument("--held-out", action="store_true", help="run the families that took no part in tuning")
    parser.add_argument("--families", nargs="*")
    parser.add_argument("--features", type=int, default=8, help="up to 11, the default explainer is exact on tables")
    parser.add_argument("--models", type=int, default=2, help="for each family; odd ones are audited on one input")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--draws", type=int, default=3000, help="behind each true change")
    options = parser.parse_args()
    warnings.simplefilter("ignore", xstab.XstabWarning)
    rows = []
    for family in options.families or zoo.families(held_out=options.held_out):
        for seed in range(options.models):
            cases = zoo.cases(family, seed, options.features, options.data)
            for case in cases[seed % len(cases) :][:1] if cases else []:
                inputs = case.inputs[-1:] if seed % 2 else case.inputs
                rows += (own := study(family, case._replace(inputs=inputs), options.seeds, options.draws))
                print(pd.DataFrame(own).round(3).to_string(header=len(rows) == len(own), index=False), flush=True)
    frame = pd.DataFrame(rows).drop(columns=["true change", "draws"])
    print(frame.drop(columns="family").groupby("place", sort=False).sum().to_string())


if __name__ == "__main__":
    main()
