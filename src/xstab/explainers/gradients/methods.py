"""Run captum on a game."""

import warnings
from collections.abc import Mapping
from typing import cast

import numpy as np
import torch
from captum import attr

from xstab.explainers.gradients.inputs import Problem, of_numbers, of_tokens, reads_tokens
from xstab.explainers.protocol import Estimate
from xstab.game import Game
from xstab.models.networks.network import Network
from xstab.models.networks.session import Session

# captum's default. Sundararajan, Taly and Yan take more steps until the scores add up to within 5%.
_STEPS = (50, 200, 800)
_INTEGRATION_GAP = 0.05
# DeepLIFT adds up exactly on the layers that it has rules for.
_DEEPLIFT_GAP = 0.001
# In units of the last digit of the output, which has passed through many sums.
_ROUNDING = 4
# A backward pass keeps every layer's activations, so it takes fewer points at once than a forward pass.
_BACKWARD_COST = 2


class _Explained(torch.nn.Module):
    """The explained output alone. It is a module, with the user's inside, because DeepLIFT hooks into layers."""

    def __init__(self, problem: Problem, game: Game, network: Network, session: Session, is_raw: bool) -> None:
        super().__init__()
        self.module = session.module
        self.problem = problem
        self.predictor = game.predictor
        with torch.no_grad():
            n_scores = problem.forward(*problem.inputs).shape[1]
        network.check_declared(session)
        self.predictor.count(1)
        self.last_layer = network.last_layer(n_scores)
        self.gives_logits = is_raw and not isinstance(self.last_layer, torch.nn.Identity)
        self.column = game.predictor.model_column(game.label)
        # A classifier's single score is that of class 1.
        self.is_complement = n_scores == 1 and self.column == 0 and game.predictor.task.has_classes
        self.column = min(self.column, n_scores - 1)

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        scores = self.problem.forward(*tensors).cpu().double()
        self.predictor.count(len(scores))
        output = (scores if self.gives_logits else self.last_layer(scores))[:, self.column]
        if self.is_complement:
            return -output if self.gives_logits else 1 - output
        return output

    def value(self, tensors: tuple[torch.Tensor, ...]) -> float:
        with torch.no_grad():
            return float(self(*tensors))


def attribute(method: str, options: Mapping[str, object], game: Game, network: Network, session: Session) -> Estimate:
    is_raw = options.get("model_output", "raw" if method == "deeplift" else "probability") == "raw"
    with torch.inference_mode(False), torch.enable_grad():
        make = of_tokens if reads_tokens(game.features, network) else of_numbers
        problem = make(game.features, network, session, options)
        explained = _Explained(problem, game, network, session, is_raw)
        inputs = tuple(tensor.detach().requires_grad_() for tensor in problem.inputs)
        baseline = explained.value(problem.baselines) if method in ("integrated_gradients", "deeplift") else np.nan
        if method == "integrated_gradients":
            values = _integrated_gradients(explained, inputs, baseline, network, options)
        elif method == "deeplift":
            values = _deeplift(explained, inputs, baseline, options)
        elif method == "saliency":
            values = _scores(problem, attr.Saliency(explained).attribute(inputs, abs=options.get("abs", True)))
        else:
            values = _scores(problem, attr.InputXGradient(explained).attribute(inputs))
    return Estimate.without_errors(values)._replace(
        scale="logit" if explained.gives_logits else None, baseline=baseline
    )


def _integrated_gradients(
    explained: _Explained,
    inputs: tuple[torch.Tensor, ...],
    baseline: float,
    network: Network,
    options: Mapping[str, object],
) -> np.ndarray:
    problem = explained.problem
    prediction = explained.value(inputs)
    for n_steps in [cast(int, options["n_steps"])] if "n_steps" in options else _STEPS:
        fitting = network.rows_per_pass(_BACKWARD_COST * problem.size, n_steps, network.max_tokens)
        attributions = attr.IntegratedGradients(explained).attribute(
            inputs,
            problem.baselines,
            n_steps=n_steps,
            method=options.get("integration", "gausslegendre"),
            internal_batch_size=options.get("internal_batch_size", fitting),
        )
        values = _scores(problem, attributions)
        if _adds_up(values, prediction, baseline, _INTEGRATION_GAP, inputs[0].dtype):
            return values
    raise ValueError(
        f"Integrated gradients have not converged in {n_steps} steps: {_gap(values, prediction, baseline)}. Pass a "
        "larger n_steps to CaptumAdapter, or other baselines. If the module rounds, thresholds or detaches its "
        "input, gradients miss that: use the default explainer."
    )


def _deeplift(
    explained: _Explained, inputs: tuple[torch.Tensor, ...], baseline: float, options: Mapping[str, object]
) -> np.ndarray:
    method = attr.DeepLift(explained, **({"eps": options["eps"]} if "eps" in options else {}))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Setting forward, backward hooks")  # It takes them off again.
        values = _scores(explained.problem, method.attribute(inputs, explained.problem.baselines))
    prediction = explained.value(inputs)
    if not _adds_up(values, prediction, baseline, _DEEPLIFT_GAP, inputs[0].dtype):
        raise ValueError(
            f"DeepLIFT has no rule for some step of this network: {_gap(values, prediction, baseline)}. It knows "
            "activations such as nn.ReLU as layers, but not as functions, nor attention, layer norms, GELU or a "
            'softmax. Use CaptumAdapter("integrated_gradients").'
        )
    return values


def _scores(problem: Problem, attributions: tuple[torch.Tensor, ...]) -> np.ndarray:
    values = problem.by_feature(attributions)
    if not np.isfinite(values).all():
        raise ValueError(
            "The gradients are NaN or infinite. Pass other baselines, or use the model in float32, or an explainer "
            "that needs no gradients."
        )
    return values


def _adds_up(values: np.ndarray, prediction: float, baseline: float, share: float, dtype: torch.dtype) -> bool:
    """Whether the scores lead from the baseline to the prediction, but for a `share` of their size."""
    change = prediction - baseline
    # Where the scores cancel, their sum is no measure of their size.
    allowed = share * max(abs(change), np.abs(values).max())
    rounding = _ROUNDING * torch.finfo(dtype).eps * max(abs(prediction), abs(baseline))
    return abs(values.sum() - change) <= max(allowed, rounding)


def _gap(values: np.ndarray, prediction: float, baseline: float) -> str:
    return f"the scores add up to {values.sum():.4g}, but the output changes by {prediction - baseline:.4g}"
