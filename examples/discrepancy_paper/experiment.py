"""Audit one trained classifier: Section 3.2 of the paper, and the perturbations that it lacks."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

import xstab
from xstab.models import Predictor
from xstab.noise import PAPER_LEVELS, EmbeddingNoise, Levels, calibrate

from .corpus import Corpus
from .networks import Classifier, WordNetwork
from .plan import Scope

EXPLAINERS = {"LIME": xstab.Lime, "Kernel Shapley": xstab.KernelShap, "Sample Shapley": xstab.SampleShapley}
NOISE = EmbeddingNoise(relative=False)  # Table 3's variances are absolute
_OUTPUT_DRAWS = 20
# Each cell is judged at the strongest level that flips at most this share of the labels. The rest is round-off.
_NEARLY_NO_FLIPS = 0.05 + 1e-12
_MEASURES = [
    *(f"{name}{end}" for name in ("kendall_tau", "top_k_overlap") for end in ("", "_low", "_high")),
    "chance_overlap",
    "flip_rate",
]
_BLAME = [
    "verdict",
    *("model_share", "model_share_low", "model_share_high"),
    *("fixed_seed_share", "fixed_seed_low", "fixed_seed_high"),
    *("change", "reseed_change"),
]


def run_experiment(classifier: Classifier, corpus: Corpus, scope: Scope, precision: str, folder: Path) -> pd.DataFrame:
    """One row for each explainer and condition. Finished texts are kept in `folder`, so a rerun resumes."""
    network = classifier.network
    if isinstance(network, WordNetwork):
        embedding = network.embedding
    else:
        embedding = network.to(getattr(torch, precision)).get_input_embeddings()
    model = xstab.as_predictor(network, classifier.tokenizer, logits=True)

    # Without y the two sides are matched by label flips. At gentle levels accuracy moves too little to match.
    dev = corpus.dev[: scope.level_texts]
    calibrated = calibrate(model, dev.text, input_noise=NOISE, split=str.split, rng=0)
    conditions = _conditions(calibrated, scope)
    scored = corpus.test[: scope.level_texts]
    conditions["accuracy"] = [
        _accuracy(model, scored, condition.source, condition.level, condition.clip)
        for condition in conditions.itertuples()
    ]

    audited = corpus.test[: scope.texts]
    tables = [_audit(model, audited, alike, scope.samples, folder) for _, alike in conditions.groupby("clip")]
    test = corpus.test[: scope.test_size]
    return pd.concat(tables, ignore_index=True).assign(
        n_scored=len(scored),
        test_accuracy=_accuracy(model, test),
        n_test=len(test),
        embedding_std=embedding.weight.detach().float().std().item(),
    )


def _conditions(calibrated: Levels, scope: Scope) -> pd.DataFrame:
    """Every perturbation to measure. Step 0 of a scale is no noise."""
    outputs = ("output (independent)", "output (shared)")
    rows = [("none", "reseed", True, 0, 0.0)]
    for scale, levels, steps in (
        ("table 3", PAPER_LEVELS, scope.table_3_steps),
        ("calibrated", calibrated, scope.calibrated_steps),
    ):
        rows += [(scale, "input", True, step, levels.input[step]) for step in (0, *steps)]
        rows += [(scale, source, True, *step) for source in outputs for step in enumerate(levels.output)]
    if scope.unclipped:
        rows += [("table 3", source, False, *step) for source in outputs for step in enumerate(PAPER_LEVELS.output)]
    return pd.DataFrame(rows, columns=["scale", "source", "clip", "step", "level"])


def _accuracy(
    model: Predictor, rows: pd.DataFrame, source: str = "input", level: float = 0.0, clip: bool = True
) -> float:
    texts = list(rows.text)
    if level == 0:
        draws = [model(texts)]
    elif source == "input":
        draws = [NOISE.predict_each(model, texts, level, seeds=range(len(texts)))]
    else:  # A text is one query here, so shared and per-query noise cost the same accuracy.
        draws = [xstab.ProbabilityPerturber(model, level, clip=clip, rng=i)(texts) for i in range(_OUTPUT_DRAWS)]
    return float(np.mean(np.argmax(draws, axis=-1) == rows.label.to_numpy()))


def _audit(model: Predictor, rows: pd.DataFrame, conditions: pd.DataFrame, samples: int, folder: Path) -> pd.DataFrame:
    """Put all conditions and explainers in one audit, so that they share the clean queries."""
    longest = int(rows.text.str.split().str.len().max())
    budgets = {name: max(samples, kind.minimum(longest)) for name, kind in EXPLAINERS.items()}
    is_input = conditions.source == "input"
    clip = bool(conditions["clip"].all())
    name = "clipped" if clip else "unclipped"
    audit = xstab.audit(
        model,
        list(rows.text),
        [kind(budgets[name]) for name, kind in EXPLAINERS.items()],
        input_noise=NOISE,
        input_levels=[0.0, *conditions.level[is_input]],
        output_levels=list(conditions.level[~is_input]),
        level=min(filter(None, conditions.level[is_input]), default=None),
        clip=clip,
        repeats=2,
        k=5,
        split=str.split,
        checkpoint=folder / f"{name}.jsonl",
        rng=0,
    )
    if audit.failed:
        raise RuntimeError(f"Some texts could not be audited; rerun to try them again: {audit.failed}")
    audit.save(folder / f"{name}.json")

    keys = ["explainer", "source", "level"]
    # Noise that clips a class to 0 everywhere leaves all scores equal, and such a text has no τ.
    counts = audit.to_frame(by_input=True).groupby(keys).kendall_tau.count().rename("n_ranked")
    curves = audit.to_frame()[[*keys, "n_inputs", *_MEASURES]].join(counts, on=keys)
    if clip:
        curves = curves.merge(_blame(audit).assign(source="input"), "left", keys)
    curves["explainer"] = curves.explainer.map(dict(zip(audit.settings.explainers, EXPLAINERS, strict=True)))
    curves.insert(1, "n_samples", curves.explainer.map(budgets))
    return conditions.merge(curves, on=["source", "level"])


def _blame(audit: xstab.Audit) -> pd.DataFrame:
    """The paper asks whose change it is, however small. So a cell's verdict rests on the model's share alone."""
    blame = audit.blame(by=["explainer", "level"])
    low, high = blame.model_share_low, blame.model_share_high
    is_shared = (low >= 0.2) & (high <= 0.8)
    blame["verdict"] = np.select([low > 0.5, high < 0.5, is_shared], ["model", "explainer", "both"], "inconclusive")
    # The change under the noise and a new seed at once. The model's part is the same in it and with the seed held.
    blame["change"] = blame.fixed_seed_change * np.sqrt(blame.fixed_seed_share / blame.model_share)
    level = max(blame.level[blame.flip_rate <= _NEARLY_NO_FLIPS], default=blame.level.min())
    return blame[["explainer", "level", *_BLAME]].assign(at_verdict=blame.level == level)
