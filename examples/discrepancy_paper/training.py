"""Train a classifier, or load the weights of an earlier run."""

import copy
import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from transformers import get_linear_schedule_with_warmup

from .corpus import Corpus
from .networks import Classifier, build_classifier

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """Everything but the data that decides a model's weights."""

    architecture: str  # "cnn", "lstm" or a transformers checkpoint
    epochs: int
    learning_rate: float
    batch_size: int
    train_size: int | None = None  # None: every row
    precision: str = "bfloat16"


def trained_classifier(recipe: Recipe, corpus: Corpus, weights: Path) -> Classifier:
    """Return the classifier stored at ``weights``, training it first if it is not there."""
    torch.manual_seed(0)
    classifier = build_classifier(recipe.architecture, corpus)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network = classifier.network.to(device)
    if not weights.exists():
        partial = weights.with_suffix(".partial")  # a killed run must not leave half a file
        torch.save(_best_weights(classifier, recipe, corpus, device), partial)
        partial.replace(weights)
    network.load_state_dict(torch.load(weights, map_location=device))
    network.eval()
    return classifier


def _best_weights(
    classifier: Classifier, recipe: Recipe, corpus: Corpus, device: torch.device
) -> dict[str, torch.Tensor]:
    """Train with AdamW, and keep the epoch that is most accurate on the dev split."""
    network, rows = classifier.network, corpus.train[: recipe.train_size]
    steps = recipe.epochs * math.ceil(len(rows) / recipe.batch_size)
    optimizer = torch.optim.AdamW(network.parameters(), recipe.learning_rate, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=recipe.precision == "bfloat16")
    rng = np.random.default_rng(0)

    best, best_accuracy = network.state_dict(), -1.0
    for epoch in range(1, recipe.epochs + 1):
        network.train()
        for batch in _batches(rows, recipe.batch_size, rng):
            with autocast:
                logits = classifier.logits(list(batch.text))
            labels = torch.tensor(batch.label.to_numpy(), device=device)
            torch.nn.functional.cross_entropy(logits.float(), labels).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        if recipe.epochs == 1:  # nothing to choose between
            break
        network.eval()
        with autocast, torch.no_grad():
            correct = sum(
                (classifier.logits(list(batch.text)).argmax(1).cpu().numpy() == batch.label).sum()
                for batch in _batches(corpus.dev, recipe.batch_size, rng)
            )
        accuracy = correct / len(corpus.dev)
        log.info("epoch %d of %d: dev accuracy %.3f", epoch, recipe.epochs, accuracy)
        if accuracy > best_accuracy:
            best, best_accuracy = copy.deepcopy(network.state_dict()), accuracy
    return best


def _batches(rows: pd.DataFrame, size: int, rng: np.random.Generator) -> list[pd.DataFrame]:
    """Cut rows into batches of similar length, which need little padding, in random order."""
    jittered = rows.text.str.len() * rng.uniform(0.9, 1.1, len(rows))
    rows = rows.iloc[np.argsort(jittered.to_numpy())]
    return [rows[start : start + size] for start in rng.permutation(range(0, len(rows), size))]
