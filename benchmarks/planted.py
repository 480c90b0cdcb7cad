"""Audits whose right answer is known: brittle or robust models, with ample or starved explainers."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import expit

import xstab
from xstab.explainers.design import all_masks

N_FEATURES, N_INPUTS = 10, 12
VERDICTS = ("model", "explainer", "both", "stable")
STARVED = (xstab.SampleShapley(40), xstab.KernelShap(30), xstab.Lime(30))
AMPLE = (xstab.KernelShap(600), xstab.SampleShapley(1000), xstab.Lime(4000))
MASKS = all_masks(N_FEATURES)


@dataclass(frozen=True)
class Network:
    """A small random network on vectors. Noise moves the vectors of words, or the values of a row."""

    weights: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return expit(np.tanh(vectors @ self.weights).sum(axis=1) / 1.5 + 0.5)


class Texts:
    """Texts of numbered words, scored from the sum of their embeddings."""

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        self.embeddings = rng.normal(size=(N_INPUTS * N_FEATURES, 6)) / 2
        self.network = Network(rng.normal(size=(6, 8)) / 2)
        self.ids = np.arange(len(self.embeddings)).reshape(N_INPUTS, N_FEATURES)
        self.inputs = [" ".join(map(str, ids)) for ids in self.ids]
        self.model, self.options = self._model(self.embeddings), {}

    def _model(self, embeddings: np.ndarray) -> xstab.models.Predictor:
        def predict(texts: list[str]) -> np.ndarray:
            counts = np.zeros((len(texts), len(embeddings)))
            for row, text in zip(counts, texts, strict=True):
                row[list(map(int, text.split()))] = 1
            return self.network(counts @ embeddings)

        return xstab.as_predictor(predict, batch_size=4096)

    def noise(self, model: object, x: str, level: float, rng: np.random.Generator) -> tuple[object, str]:
        return self._model(self.embeddings + level * rng.normal(size=self.embeddings.shape)), x

    def table(self, i: int, level: float, rng: np.random.Generator) -> np.ndarray:
        """The probability of class 1 under every mask, for one draw of the noise."""
        return self.network(MASKS @ (self.embeddings[self.ids[i]] + level * rng.normal(size=(N_FEATURES, 6))))


class Rows:
    """Rows of numbers, removed against a background of three."""

    def __init__(self) -> None:
        rng = np.random.default_rng(1)
        self.model = Network(rng.normal(size=(N_FEATURES, 8)) / 2)
        self.inputs, self.background = rng.normal(size=(N_INPUTS, N_FEATURES)), rng.normal(size=(3, N_FEATURES)) / 3
        self.options = {"background": self.background}

    def noise(self, model: object, x: np.ndarray, level: float, rng: np.random.Generator) -> tuple[object, np.ndarray]:
        return model, x + level * rng.normal(size=N_FEATURES)

    def table(self, i: int, level: float, rng: np.random.Generator) -> np.ndarray:
        """The probability of class 1 under every mask, for one draw of the noise."""
        row = self.noise(None, self.inputs[i], level, rng)[1]
        return np.mean([self.model(np.where(MASKS, row, other)) for other in self.background], axis=0)


WORLDS = {"text": Texts(), "table": Rows()}


@cache
def _operators(explainer: object, n_seeds: int) -> tuple[np.ndarray, np.ndarray]:
    """These explainers are linear in the table: scores = A(seed) @ table. Return E[A] and E[A'A] - E[A]'E[A]."""
    matrices = []
    for seed in range(n_seeds):
        design = explainer.design(N_FEATURES, np.random.default_rng([seed, 99]))
        places = design.masks @ (1 << np.arange(N_FEATURES))
        matrix = np.zeros((N_FEATURES, len(MASKS)))
        for place in np.unique(places):
            matrix[:, place] = design.solve((places == place).astype(float)).values
        matrices.append(matrix)
    mean = np.mean(matrices, axis=0)
    deviations = (matrices - mean).reshape(-1, len(MASKS))
    return mean, deviations / np.sqrt(n_seeds - 1)


def truth(kind: str, chosen: range, explainer: object, level: float, n_draws: int = 300) -> tuple[float, float]:
    """The model's share and the relative change, from full tables and many seeds rather than from an audit."""
    mean, deviations = _operators(explainer, 1500 if explainer in STARVED else 12)
    world, rng, totals = WORLDS[kind], np.random.default_rng(5), np.zeros(3)
    for i in chosen:
        clean = world.table(i, 0, rng)
        noisy = np.array([world.table(i, level, rng) for _ in range(n_draws // min(len(chosen), 4))]).T
        shifts = noisy - clean[:, None]
        variance_clean = np.sum((deviations @ clean) ** 2)
        some = noisy[:, :40]
        model = np.sum((mean @ shifts) ** 2, axis=0).mean()
        totals += (
            model,
            variance_clean + np.sum((deviations @ some) ** 2, axis=0).mean(),
            np.sum((mean @ clean) ** 2) + variance_clean,
        )
    return totals[0] / totals[:2].sum(), np.sqrt(totals[:2].sum() / totals[2])


@cache
def plant(kind: str, verdict: str, chosen: range, which: int) -> tuple[object, float, float]:
    """An explainer and a noise level at which `verdict` is right, and the true share there."""
    explainer = (AMPLE if verdict in ("model", "stable") else STARVED)[which]
    level = {"model": 0.4, "explainer": 0.02, "both": 0.2, "stable": 0.005}[verdict]
    for _ in range(4 * (verdict == "both")):  # The model's part grows about as the square of the level.
        share = truth(kind, chosen, explainer, level)[0]
        level *= np.sqrt((1 - share) / share)
    return explainer, float(level), truth(kind, chosen, explainer, level)[0]


def run(kind: str, chosen: range, explainer: object, level: float, seed: int, **options: object) -> xstab.Audit:
    world = WORLDS[kind]
    return xstab.audit(
        world.model,
        world.inputs[chosen.start : chosen.stop],
        explainer,
        input_noise=world.noise,
        level=level,
        input_levels=[level],
        sources=["reseed", "input"],
        output_levels=[],
        progress=False,
        rng=seed,
        **world.options,
        **options,
    )
