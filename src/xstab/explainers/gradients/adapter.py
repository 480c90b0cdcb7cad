"""captum's gradient methods as an explainer. It holds settings only, so it pickles."""

from numbers import Real

import numpy as np

from xstab._utils.checks import one_of, real_number, require, whole_number
from xstab.explainers.protocol import Estimate, Explainer
from xstab.game import Game
from xstab.models.torch import network_behind

_FOR_ALL = ("model_output", "embedding")
_OPTIONS = {
    "integrated_gradients": (*_FOR_ALL, "baselines", "n_steps", "integration", "internal_batch_size"),
    "gradient_x_input": _FOR_ALL,
    "saliency": (*_FOR_ALL, "abs"),
    "deeplift": (*_FOR_ALL, "baselines", "eps"),
}
_CHOICES: dict[str, tuple[object, ...]] = {
    "model_output": ("probability", "raw"),
    "abs": (True, False),
    "integration": ("gausslegendre", "riemann_left", "riemann_right", "riemann_middle", "riemann_trapezoid"),
}
# Finding the nodes of the quadrature takes memory in the square of their number.
_MOST_STEPS = 5000


class CaptumAdapter(Explainer):
    """Runs one of captum's gradient methods on a torch model, and sums its result into one score a feature.

    For texts, gradients are taken at the word embeddings, and a word gets the sum over its tokens. For rows and
    images they are taken at the module's input. The model runs in evaluation mode and feels embedding noise.

    Integrated gradients and DeepLIFT must add up to the change of the output from the baseline, and are refused where
    they do not. Without ``n_steps``, integrated gradients first try more steps than captum's 50. DeepLIFT has no rules
    for attention, layer norms or GELU, so it is refused on a transformer.

    Parameters
    ----------
    method : {"integrated_gradients", "gradient_x_input", "saliency", "deeplift"}
        Which of captum's methods.
    **options
        ``model_output`` is "probability", or "raw" for the logit. The default is the probability, except for
        "deeplift", whose rules do not carry through a softmax.

        ``baselines``, for "integrated_gradients" and "deeplift", is what the features are compared with: a number
        or an array in the module's units, or for texts a token. By default it is the padding token (the mean
        word vector for a transformer that has none), the background's mean, or the image with every segment
        removed. What is no feature stays as it is.

        ``n_steps``, ``internal_batch_size`` and ``integration`` (captum's ``method``) are for
        "integrated_gradients", ``abs`` is for "saliency" and ``eps`` for "deeplift". ``embedding`` names the word
        embedding of a plain module that has several.

    Examples
    --------
    >>> import torch
    >>> import xstab
    >>> module = torch.nn.Linear(2, 1)
    >>> module.weight.data = torch.tensor([[2.0, -1.0]])
    >>> model = xstab.as_predictor(module, task="regression")
    >>> xstab.explain(model, np.array([3.0, 4.0]), CaptumAdapter(baselines=1)).values.round(3).tolist()
    [4.0, -3.0]
    """

    def __init__(self, method: str = "integrated_gradients", **options: object) -> None:
        self.method = one_of("method", method, _OPTIONS)
        self.options = {name: value for name, value in options.items() if value is not None}
        if unknown := sorted(options.keys() - set(_OPTIONS[method])):
            raise TypeError(
                f"CaptumAdapter({method!r}) got the options {unknown}; it takes {sorted(_OPTIONS[method])}."
            )
        for name in self.options.keys() & _CHOICES.keys():
            one_of(name, options[name], _CHOICES[name])
        if whole_number("n_steps", self.options.get("n_steps", 2), 2) > _MOST_STEPS:
            raise ValueError(f"n_steps may be at most {_MOST_STEPS:,}; got {options['n_steps']:,}.")
        whole_number("internal_batch_size", self.options.get("internal_batch_size", 1))
        real_number("eps", self.options.get("eps", 0))

    def __repr__(self) -> str:
        options = [f"{name}={_short(value)}" for name, value in self.options.items()]
        return f"CaptumAdapter({', '.join([repr(self.method), *options])})"

    @property
    def name(self) -> str:
        return repr(self)

    def fingerprint(self) -> object:
        return self.method, self.options | {"embedding": repr(self.options.get("embedding"))}

    def is_seedless(self, game: Game) -> bool:
        return True

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        function = network_behind(game.predictor)
        if function is None:
            raise TypeError(
                "CaptumAdapter needs the torch model itself, not a function around it: pass a transformers pipeline, "
                "or xstab.as_predictor(module, ...). For other models, and for a TextGenerator, leave it out."
            )
        require("captum.attr", "captum")
        from xstab.explainers.gradients.methods import attribute

        with function.attached() as session:
            return attribute(self.method, self.options, game, function.network, session)


def _short(value: object) -> str:
    return repr(value) if isinstance(value, str | Real) else f"<{type(value).__name__}>"
