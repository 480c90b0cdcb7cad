"""How well analogies stand in for the model that they explain."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from sklearn.base import BaseEstimator, clone

from xstab._utils.types import Model, TableLike
from xstab.analogy.cases.decisions import Decisions
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.learners.classifier import AnalogicalClassifier
from xstab.analogy.words import wrapped
from xstab.display import html


@dataclass(frozen=True, repr=False)
class Fidelity:
    """How often a surrogate predicts what the model predicts.

    Attributes
    ----------
    agreement : float
        The share of test rows on which the two agree.
    interval : tuple of float
        Its 95% Wilson interval.
    baseline : float
        The agreement of always answering the model's most frequent prediction on the training rows.
    n_rows : int
        The number of test rows.

    Examples
    --------
    >>> Fidelity(0.9, (0.83, 0.94), 0.6, 100)  # doctest: +ELLIPSIS
    The surrogate agrees with the model on 90.0% of 100 rows (95% interval 83.0% to 94.0%). ...
    """

    agreement: float
    interval: tuple[float, float]
    baseline: float
    n_rows: int

    def __repr__(self) -> str:
        return wrapped(self._sentence())

    def _repr_html_(self) -> str:
        return html.view(html.paragraphs([self._sentence()]))

    def _sentence(self) -> str:
        return (
            f"The surrogate agrees with the model on {self.agreement:.1%} of {self.n_rows:,} rows "
            f"(95% interval {self.interval[0]:.1%} to {self.interval[1]:.1%}). Always giving the model's "
            f"most frequent class would agree on {self.baseline:.1%}."
        )


def surrogate_fidelity(
    model: Model, X: TableLike, X_test: TableLike, *, surrogate: BaseEstimator | None = None
) -> Fidelity:
    """Fit a surrogate to the model's predictions on `X`, and compare the two on `X_test`.

    Parameters
    ----------
    model : object
        Any classifier.
    X, X_test : table
        The rows to learn from, and other rows to compare on.
    surrogate : estimator, optional
        An unfitted scikit-learn classifier; by default ``AnalogicalClassifier()``. It is cloned.

    Returns
    -------
    Fidelity
        The agreement, with its interval and a baseline.

    Examples
    --------
    >>> X = np.arange(20.0).reshape(-1, 1)
    >>> fidelity = surrogate_fidelity(lambda rows: np.where(rows[:, 0] > 9, 0.9, 0.1), X, [[1.5], [17.5]])
    >>> fidelity.n_rows, fidelity.baseline
    (2, 0.5)
    """
    table = Encoding(X)
    train = table.for_model()
    test = table.for_model(table.layout.align(X_test, "X_test"))
    decide = Decisions(model)
    taught = np.asarray(decide(train))
    wanted = np.asarray(decide(test))
    surrogate = AnalogicalClassifier() if surrogate is None else clone(surrogate)
    agreed = int((surrogate.fit(train, taught).predict(test) == wanted).sum())
    low, high = stats.binomtest(agreed, len(wanted)).proportion_ci(method="wilson")
    classes, counts = np.unique(taught, return_counts=True)
    baseline = float((wanted == classes[counts.argmax()]).mean())
    return Fidelity(agreed / len(wanted), (float(low), float(high)), baseline, len(wanted))
