"""Which explainer to use on DistilBERT: Lime, SurrogateShapley, integrated gradients or gradient × input.

    python benchmarks/choosing.py --data DIR [--sentences 20] [--checkpoint FILE] [--plot FILE]

It needs ``DIR/sst2/test.csv``. One audit ranks the four. With ``DIR/games``, which holds the model's output on every
subset of some other sentences, their five measures of faithfulness follow, with exact bounds.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import zoo
from games import load_games
from transformers import pipeline

import xstab
from xstab.features import FeatureSpace
from xstab.models import Predictor

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
WORDS = range(9, 16)
# About the arithmetic of integrated gradients' 50 steps, each forwards and backwards.
N_SAMPLES = 120
# The default level, as a variance: a standard deviation of 10% of the embeddings' own.
LEVEL = 0.01
EXPLAINERS = [
    xstab.Lime(N_SAMPLES),
    xstab.SurrogateShapley(N_SAMPLES),
    xstab.CaptumAdapter("integrated_gradients"),
    xstab.CaptumAdapter("gradient_x_input"),
]


def exact_measures(model: Predictor, data: Path) -> pd.DataFrame:
    """The means over the games. The explainers see the real model, and the tables only spare the measures' queries."""
    rows = []
    for seed, (path, table) in enumerate(zip(sorted(data.glob("games/*.npz")), load_games(data), strict=True)):
        text = " ".join(np.load(path)["words"])
        case = zoo.as_case(table)
        for explainer in EXPLAINERS:
            scores = xstab.explain(model, text, explainer, split=str.split, rng=seed).values
            result = xstab.faithfulness(case.model, case.inputs[0], scores, label=1, max_masks=len(table), rng=seed)
            measures = result.to_frame().set_index("measure")
            rows.append(measures["explanation"].rename(explainer.name))
        rows.append(measures["random"].drop("infidelity"))  # That of shuffled scores depends on the scores.
    return pd.DataFrame(rows).groupby(level=0, sort=False).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sentences", type=int, default=20)
    parser.add_argument("--checkpoint", type=Path, help="keep the audit here, so that a second run is quick")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    texts = pd.read_csv(options.data / "sst2" / "test.csv").text
    chosen = [text for text in texts if len(FeatureSpace().of(text).names) in WORDS][: options.sentences]
    model = xstab.as_predictor(pipeline("text-classification", model=CLASSIFIER))

    report = xstab.audit(
        model,
        chosen,
        EXPLAINERS,
        input_noise=xstab.noise.EmbeddingNoise(relative=True),
        level=LEVEL,
        input_levels=[LEVEL],
        output_levels=[],
        repeats=2,
        checkpoint=options.checkpoint,
        rng=0,
    )
    print(report, report.ranking().round(3).T.to_string(), sep="\n\n")
    if options.plot:
        report.plot_ranking().figure.savefig(options.plot, dpi=110)
    if (options.data / "games").exists():
        print(exact_measures(model, options.data).round(3).to_string())


if __name__ == "__main__":
    main()
