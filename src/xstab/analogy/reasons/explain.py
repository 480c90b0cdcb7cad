"""The call that users start with."""

from collections.abc import Collection, Hashable, Mapping

import pandas as pd

from xstab._utils.tables import is_frame
from xstab._utils.types import Input, Label, Model, TableLike
from xstab.analogy.cases.bank import Bank
from xstab.analogy.cases.classes import Ordering
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.cases.outcomes import one_per_row
from xstab.analogy.options import as_max_columns, as_n_reasons
from xstab.analogy.reasons.question import Question
from xstab.analogy.reasons.results import Reasons
from xstab.analogy.reasons.telling import Teller
from xstab.analogy.reasons.wording import Names, Wording
from xstab.analogy.words import item_name


def explain_by_analogy(
    query: Input,
    X: TableLike,
    y: object = None,
    *,
    model: Model = None,
    versus: Label = None,
    max_columns: int = 3,
    k: int = 3,
    names: Names | None = None,
    noun: str | None = None,
    outcome: str | Mapping[Label, str] | None = None,
    label: Label = None,
    ordered: Ordering = None,
    task: str | None = None,
    categorical: Collection[Hashable] | None = None,
) -> Reasons:
    """Answer "why this outcome and not that one?" with real rows that differ in a few deciding columns.

    A reason sets the query beside a row c with the other outcome, names the columns that decide between them, and
    shows two more rows, b and a, that differ alike in those columns with the same result. With a model, each reason
    is tested on both pairs. Without one, the columns that matter are learnt from `y`, and the reason is unchecked.

    Parameters
    ----------
    query : row
        A Series, dict, list, array or one-row table. Columns are matched by name where there are names.
    X : table
        The known cases in their own units: numbers, Booleans, categories, dates and missing values.
    y : array-like, optional
        Their classes or amounts. By default, the model's predictions. With both, support counts `y`, and only
        rows on which the two agree are shown.
    model : object, optional
        A classifier or regressor, or anything that `as_predictor` takes. Give `y`, `model` or both.
    versus : class, number or row, optional
        The other class, the other amount, or the very row to compare with (a Series, dict or one-row frame). By
        default the class of the nearest rows that have another, the next class up if they are ordered, or the
        median amount.
    max_columns : int
        The most columns that a reason may name.
    k : int
        The most reasons to return.
    names : mapping, optional
        What sentences call each column: ``{"dur": "the duration"}``. A pair also words the values:
        ``("the duration", "{} months")``, ``("the rate", "{:.1%}")`` or ``("the account", {"A11": "overdrawn"})``.
    noun : str, optional
        What sentences call a row, such as ``"loan"``.
    outcome : mapping or str, optional
        Words for the classes, such as ``{1: "refused", 0: "approved"}``, or for the amount, such as ``"price"``.
    label : class or number, optional
        The query's outcome, if there is no model. By default that of the rows equal to it, or else the one that
        the table suggests.
    ordered : bool or sequence, optional
        The classes from lowest to highest, or True for numeric classes. By default classes are ordered only if
        `y` is an ordered Categorical.
    task : {"classification", "regression"}, optional
        By default it is read from the model. Without one, `y` holds amounts if it has fractions or more than 20
        different numbers.
    categorical : list, optional
        Columns whose numbers are mere codes.

    Returns
    -------
    Reasons
        A sequence of `Reason`, the best first. If there is no good analogy it is empty, says why, and shows the
        nearest cases. The same question always gets the same answer.

    See Also
    --------
    find_analogies : The strongest analogies over all columns, with no claim about causes.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"months": [12, 45, 12, 24, 60, 6], "age": [31, 52, 50, 64, 23, 70]})
    >>> model = DecisionTreeClassifier(random_state=0).fit(X, X.months > 30)
    >>> found = explain_by_analogy(
    ...     {"months": 48, "age": 30},
    ...     X,
    ...     model=model,
    ...     names={"months": ("the duration", "{} months")},
    ...     noun="loan",
    ...     outcome={True: "refused", False: "approved"},
    ... )
    >>> print(found[0].sentence)  # doctest: +NORMALIZE_WHITESPACE
    This loan was refused and loan 0 approved. What decides it is the duration: 48 months against 12 months.
    Loan 1 and loan 2 differ in the same way (45 months against 12 months), with the same result.
    >>> found[0].verified
    True
    """
    max_columns = as_max_columns(max_columns)
    k = as_n_reasons(k)
    if y is None and model is None:
        raise ValueError("A reason needs outcomes to explain. Pass y, model or both.")
    encoding = Encoding(X, categorical=categorical)
    wording = Wording(encoding, names, noun)
    new = {"query": query}
    new_names = [f"this {noun or 'case'}"]
    if isinstance(versus, pd.Series | Mapping) or is_frame(versus):
        new["versus"] = versus
        new_names.append(item_name(versus, f"the other {noun or 'case'}", noun))
    bank = Bank(encoding, encoding.layout.align_each(new))
    labels = None if y is None else one_per_row(y, "y", encoding.frame.index)

    question = Question(bank, labels, model, label, versus, ordered, task, outcome, max_columns, k)
    inquiry, other = question.pose()
    return Teller(inquiry, wording, new_names, question.label_is_guessed(inquiry)).reasons(other)
