"""Models that could as well have been shipped: the same recipe, with other seeds and resampled training data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from xstab._checks import is_from, one_of, warn, whole_number
from xstab._seeds import Rng, as_seed, stream
from xstab._types import Label, Model, TableLike
from xstab.models.frameworks.estimators.copies import refuses_unseen_categories, reseeded, seed_names, unfitted_copy
from xstab.models.frameworks.estimators.protocol import Estimator
from xstab.tables import as_table, check_same_order

_MOST_MODELS = 1000  # All are held in memory, and intervals gain nothing long before.
_MOST_CATEGORIES = 100  # A column with more values is taken for a number, an identifier or a text.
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
        its parameters is replaced, those of nested steps too.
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
    template = unfitted_copy(estimator)
    if not bootstrap and not seed_names(template):
        warn(f"This {type(estimator).__name__} has no seed, so its refits are all alike. Pass bootstrap=True.")
    categories = _categories(X) if bootstrap and refuses_unseen_categories(template) else []
    has_classes = hasattr(template, "predict_proba") or hasattr(template, "decision_function")
    strata = _strata(y) if has_classes else np.zeros(_n_rows(y), int)
    jobs = (
        delayed(_fit)(
            reseeded(template, stream(seed, i, _SEEDS)),
            X,
            y,
            _sample(strata, categories, stream(seed, i, _ROWS)) if bootstrap else None,
        )
        for i in range(n)
    )
    return list(Parallel(n_jobs=n_jobs)(jobs))


def _check(estimator: Model, X: TableLike, y: TableLike, n: int) -> None:
    if isinstance(estimator, type) or not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        raise TypeError(
            f"estimator must have fit and get_params, as scikit-learn's do; got a {type(estimator).__name__}. "
            "Train other models yourself, and pass them as audit(retrained=[...])."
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


def _strata(y: TableLike) -> np.ndarray:
    """A number for each class, or for each combination of several outputs' classes."""
    outputs = pd.DataFrame(np.asarray(y, object))
    return outputs.groupby(list(outputs.columns), sort=False, dropna=False).ngroup().to_numpy()


def _categories(X: TableLike) -> list[np.ndarray]:
    """The codes of each column that may hold categories."""
    if is_from(X, "scipy") or np.ndim(X[:1]) != 2:  # type: ignore[index]
        return []
    columns = (pd.factorize(cells, use_na_sentinel=False)[0] for _, cells in pd.DataFrame(as_table(X, "X")).items())
    # In a small table, a column of numbers has few values too, but hardly repeats them.
    return [codes for codes in columns if codes.max() < min(_MOST_CATEGORIES, len(codes) / 2)]


def _sample(strata: np.ndarray, categories: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Replace each row by a random one of its own stratum, then add a row for each category that was lost."""
    sizes = np.bincount(strata)
    starts = sizes.cumsum() - sizes
    rows = np.argsort(strata, kind="stable")[starts[strata] + rng.integers(sizes[strata])]
    for codes in categories:
        lost = np.setdiff1d(codes, codes[rows])
        rows = np.append(rows, np.array([rng.choice(np.flatnonzero(codes == code)) for code in lost], int))
    return rows


def _fit(estimator: Estimator, X: TableLike, y: TableLike, rows: np.ndarray | None) -> Estimator:
    estimator.fit(*(data if rows is None else _take(data, rows) for data in (X, y)))
    return estimator


def _take(data: TableLike, rows: np.ndarray) -> TableLike:
    from sklearn.utils import _safe_indexing

    taken = _safe_indexing(data, rows)
    # Steps that align by index would multiply the repeated rows.
    return taken.reset_index(drop=True) if isinstance(taken, pd.DataFrame | pd.Series) else taken
