"""Explain one prediction."""

from xstab._seeds import Rng, as_seed, stream
from xstab._types import Input, Label, Model, TableLike
from xstab.explainers.case import Case, explain_game, run, warn_of_hard_labels
from xstab.explainers.choice import ExplainerLike
from xstab.explainers.explanation import Explanation
from xstab.features import Cutter, Splitter

__all__ = ["Case", "explain", "explain_game", "warn_of_hard_labels"]


def explain(
    model: Model,
    x: Input,
    explainer: ExplainerLike | None = None,
    *,
    label: Label = None,
    background: TableLike | None = None,
    split: Splitter | None = None,
    mask: str | bool | None = None,
    rng: Rng = None,
    features: Cutter | None = None,
    max_queries: int | None = None,
) -> Explanation:
    """Score each feature of one input by its effect on a class's probability, or on a predicted number.

    Parameters
    ----------
    model : object
        Anything that `as_predictor` takes.
    x : object
        A text, a pair of texts, an image, or one row as a Series, a dict, a one-row DataFrame or an array.
    explainer : explainer or callable, optional
        One of xstab's explainers, or a function ``(predict_proba, x, label, rng) -> attributions``. The default
        gives Shapley values, by a method that suits the kind of model and the size of the background.
    label : int or str, optional
        The class or output, as a column index or a name. The default is the predicted class.
    background : table, optional
        For a row: the rows whose values stand in for a removed column. The default explainer takes all the
        training rows, and samples them. With any other, each row costs one query a mask.
    split : str or callable, optional
        For a text: a regular expression that matches words, or a function such as ``str.split``.
    mask : str or True, optional
        For a text: what replaces a removed word, or True for the tokenizer's mask token. By default the
        word is deleted.
    rng : int or Generator, optional
        The seed.
    features : object, optional
        How the input is cut, such as `xstab.features.Groups` or `xstab.features.Sentences`.
    max_queries : int, optional
        The most inputs that the model may evaluate, whatever the size of the background. It lowers a default
        budget. An explainer whose own `n_samples` would cost more is refused.

    Returns
    -------
    Explanation
        The scores and their errors. It names the explainer that was used.

    Examples
    --------
    >>> model = lambda texts: [0.5 + 0.25 * ("good" in text) for text in texts]
    >>> explain(model, "a good film").top(1)
    [('good', 0.25)]
    """
    generator = stream(as_seed(rng))
    case = Case(model, x, explainer, background, split, mask, features, max_queries)
    with case.playing(label) as game:
        outcome = run(game, case.explainer, generator)
    return case.explanation(*outcome)
