"""Models that could as well have been shipped: the same recipe, with other seeds and resampled training data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from xstab._utils.checks import is_from, one_of, warn, whole_number
from xstab._utils.seeds import Rng, as_seed, stream
from xstab._utils.tables import as_table, check_same_order
from xstab._utils.types import Label, Model, TableLike
from xstab.models.estimators import copies
from xstab.models.estimators.protocol import Estimator

_MOST_MODELS = 1000  # All are held in memory, and intervals gain nothing long before.
_MOST_CATEGORIES = 100  # A column with more values is taken for a quantity, if it holds numbers.
_SEEDS, _ROWS = range(2)  # Apart, so that a model has the same seeds with and without the bootstrap.


def refit(
    estimator: Model,
    X: TableLike,
    y: Sequence[Label] | TableLike,
    n: int = 8,
    *,
    bootstrap: bool = True,
    n_jobs: int | None = None,
    rng: Rng = None,
) -> list[Model]:
    """Fit copies of an estimator with new seeds, each on a bootstrap sample, for ``audit(retrained=...)``.

    Parameters
    ----------
    estimator : object
        A scikit-learn, XGBoost, LightGBM or CatBoost estimator, or a pipeline. It is left unchanged. Every seed among
        its parameters is replaced, those of nested steps too. A fitted booster's copies keep the categorical columns
        that its ``fit`` was given, and the number of rounds at which it stopped early. They get no sample weights.
    X : table or list of str
        The training inputs, as its ``fit`` takes them.
    y : sequence or table
        The training targets.
    n : int
        How many models to fit, at most 1,000.
    bootstrap : bool
        Draw the training rows with replacement. A classifier's sample keeps the size of every class. If an encoder
        refuses unknown categories, a row is added for each one that the sample lacks. False changes only the seeds.
    n_jobs : int, optional
        How many models joblib fits at once. The default is one. Seeds and samples do not depend on it.
    rng : int or Generator, optional
        The seed of the seeds and samples.

    Returns
    -------
    list
        The fitted models.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> models = refit(DecisionTreeClassifier(), X, y, n=3, rng=0)
    >>> [model.classes_.tolist() for model in models]
    [[0, 1, 2], [0, 1, 2], [0, 1, 2]]
    """
    _check(estimator, X, y, n)
    one_of("bootstrap", bootstrap, (True, False))
    seed = as_seed(rng)
    recipe = copies.recipe_of(estimator)
    name = type(estimator).__name__
    if copies.holds_frozen_model(recipe):
        warn(f"A frozen model is not fitted again, so the refits of this {name} understate retraining. Unfreeze it.")
    elif not bootstrap and not copies.seed_names(recipe):
        warn(f"This {name} has no seed, so its refits are all alike. Pass bootstrap=True.")
    sampler = _Bootstrap(recipe, X, y) if bootstrap else None
    jobs = (
        delayed(_fit)(
            copies.reseeded(recipe, stream(seed, i, _SEEDS)), X, y, sampler and sampler.rows(stream(seed, i, _ROWS))
        )
        for i in range(n)
    )
    return list(Parallel(n_jobs=n_jobs)(jobs))


def _check(estimator: Model, X: TableLike, y: TableLike, n: int) -> None:
    if isinstance(estimator, type) or not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        raise TypeError(
            f"estimator must have fit and get_params, as scikit-learn's do; got a {type(estimator).__name__}. "
            "Train other models, such as a raw Booster, yourself, and pass them as audit(retrained=[...])."
        )
    if whole_number("n", n) > _MOST_MODELS:
        raise ValueError(f"n must be at most {_MOST_MODELS}; got {n}. Eight to twenty models are usual.")
    if _n_rows(X) != _n_rows(y) or not _n_rows(y):
        raise ValueError(f"y must have one target for each row of X: got {_n_rows(y)} for {_n_rows(X)} rows.")
    check_same_order(y, "y", getattr(X, "index", None))


def _n_rows(data: TableLike) -> int:
    if isinstance(data, list | tuple):
        return len(data)
    shape = getattr(data, "shape", ())
    if not shape:
        raise TypeError(f"X and y must be tables, arrays or lists; got a {type(data).__name__}.")
    return shape[0]


class _Bootstrap:
    """Draws rows with replacement, without losing a class or a category that the model cannot do without."""

    def __init__(self, recipe: Estimator, X: TableLike, y: TableLike) -> None:
        classes = _codes(np.asarray(y, object)) if copies.is_classifier(recipe) and not is_from(y, "scipy") else []
        # Several outputs combine into strata of one row each, which would leave nothing to draw.
        self._strata = classes[0] if len(classes) == 1 else np.zeros(_n_rows(y), int)
        self._needed = classes + (_categories(X) if copies.refuses_unseen_categories(recipe) else [])

    def rows(self, rng: np.random.Generator) -> np.ndarray:
        """Replace each row by a random one of its own stratum, then add a row for each needed code that was lost."""
        sizes = np.bincount(self._strata)
        starts = sizes.cumsum() - sizes
        places = starts[self._strata] + rng.integers(sizes[self._strata])
        rows = np.argsort(self._strata, kind="stable")[places]
        for codes in self._needed:
            shuffled = rng.permutation(len(codes))
            _, first_of_each = np.unique(codes[shuffled], return_index=True)
            lost = np.setdiff1d(codes, codes[rows])
            rows = np.append(rows, shuffled[first_of_each[lost]])
        return rows


def _codes(table: np.ndarray | pd.DataFrame) -> list[np.ndarray]:
    """For each column, its values numbered from 0."""
    return [pd.factorize(cells, use_na_sentinel=False)[0] for _, cells in pd.DataFrame(table).items()]


def _categories(X: TableLike) -> list[np.ndarray]:
    """The codes of each column that may hold categories."""
    if is_from(X, "scipy") or np.ndim(X[:1]) != 2:  # type: ignore[index]
        return []
    table = pd.DataFrame(as_table(X, "X")).infer_objects()
    # Identifiers, texts and the quantities of a small table hardly repeat their values.
    repeating = len(table) / 2
    limits = [min(_MOST_CATEGORIES, repeating) if dtype.kind in "iufmM" else repeating for dtype in table.dtypes]
    return [codes for codes, limit in zip(_codes(table), limits, strict=True) if codes.max() < limit]


def _fit(estimator: Estimator, X: TableLike, y: TableLike, rows: np.ndarray | None) -> Estimator:
    estimator.fit(*(data if rows is None else _take(data, rows) for data in (X, y)))
    return estimator


def _take(data: TableLike, rows: np.ndarray) -> TableLike:
    from sklearn.utils import _safe_indexing

    taken = _safe_indexing(data, rows)
    # Steps that align by index would multiply the repeated rows.
    return taken.reset_index(drop=True) if isinstance(taken, pd.DataFrame | pd.Series) else taken
