"""The top reasons of each row, and the chance that each outlasts a retraining."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, special

from xstab._utils.checks import warn, whole_number
from xstab._utils.seeds import Rng
from xstab._utils.types import Label, Model, TableLike
from xstab.display import html
from xstab.display.names import Name, Names, Selection, read_names, selected
from xstab.display.words import count, listed, percent
from xstab.explainers.choice import ExplainerLike
from xstab.features import Cutter
from xstab.lifecycle.scoring import (
    NO_REASON,
    ON_ALIKE_REFITS,
    Scored,
    Scorer,
    checked_refits,
    distinct_refits,
    is_reason,
    top_reasons,
)

#: The survival from which a reason is firm.
FIRM = 0.9
# One refit says next to nothing of a score's spread.
_FEWEST_REFITS = 2
# Retrainings that are simulated for each row. Spread evenly, they put a survival within about 0.02.
_DRAWS = 256
_CELLS_AT_ONCE = 2**18  # Of rows by features by draws, which then stay in the processor's cache.
_NAMED = 3  # Pairs in a sentence.
_PRINTED = 12  # Reasons in a printed table.
_LINE_WIDTH = 100
_ALIKE = "The refits all equal the model, so they test nothing and survival is unknown."


@dataclass(frozen=True, eq=False, repr=False)
class ReasonCodes:
    """The reasons of each row of a table. Printing it gives a summary.

    Attributes
    ----------
    withheld : DataFrame
        The excluded features that would have been reasons, in the columns of `to_frame`. Their rank and survival are
        among all features.

    Examples
    --------
    >>> X = pd.DataFrame({"age": [20, 40, 60], "debt": [9, 3, 0]})
    >>> codes = reason_codes(lambda rows: 90 + rows.debt - rows.age, X, background=X, exclude="age", rng=0)
    >>> codes.withheld[["input", "rank", "reason", "score"]]
       input  rank reason  score
    0      0     1    age   20.0
    """

    _reasons: pd.DataFrame
    withheld: pd.DataFrame
    _headline: str
    _findings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """One line for each reason of each row.

        Returns
        -------
        DataFrame
            ``input`` is the row's index label, ``rank`` counts from 1, and ``reason`` is the feature in the words of
            `names`. ``score`` is its effect. ``survival`` is the chance that it is still among that row's reasons
            after retraining, and ``firm`` says that this is at least 0.9; both are missing without refits. Where the
            rows are explained for different classes, ``label`` names each one's. If `names` words any values,
            ``value`` has them.
        """
        return self._reasons.copy()

    def __repr__(self) -> str:
        findings = [
            textwrap.fill(text, _LINE_WIDTH, initial_indent="- ", subsequent_indent="  ") for text in self._findings
        ]
        lines = [textwrap.fill(self._headline, _LINE_WIDTH), *findings]
        if len(self._reasons):
            lines += ["", self._shown().to_string(index=False), *self._rest()]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return html.view(
            html.paragraphs([self._headline], "verdict"),
            html.paragraphs(self._findings),
            html.table(self._shown()),
            html.paragraphs(self._rest(), "note"),
        )

    def _shown(self) -> pd.DataFrame:
        shown = self._reasons.head(_PRINTED)
        scores = shown["score"].to_numpy()
        shown = shown.assign(score=[html.number_beside(10 * scores, score) for score in scores])
        if shown["survival"].isna().all():
            return shown.drop(columns=["survival", "firm"])
        # Rounded down, so that no reason reads 0.90 without being firm.
        return shown.assign(survival=[f"{np.floor(100 * chance) / 100:.2f}" for chance in shown["survival"]])

    def _rest(self) -> list[str]:
        rest = len(self._reasons) - _PRINTED
        return [f"… and {rest:,} more in .to_frame()"] if rest > 0 else []


def reason_codes(
    model: Model,
    X: TableLike,
    *,
    k: int = 4,
    label: Label = None,
    background: TableLike,
    explainer: ExplainerLike | None = None,
    features: Cutter | None = None,
    exclude: Selection = (),
    names: Names | None = None,
    retrained: Sequence[Model] | None = None,
    rng: Rng = None,
) -> ReasonCodes:
    """List the features that speak most for each row's outcome, and say which would outlast a retraining.

    Parameters
    ----------
    model : object
        The model that decides: anything that `as_predictor` takes. The reasons are its own, whatever the refits say.
    X : table
        The rows that get reasons, such as the refused applicants. Columns that the model was not fitted on are ignored.
    k : int
        The most reasons that a row gets. Only a positive score is one, so a row may get fewer.
    label : int or str, optional
        The class or output. The default is each row's predicted class. For an amount, reasons are what raises it.
    background : table
        The rows that each row is set against, such as the training rows.
    explainer : explainer or callable, optional
        The default gives Shapley values. They are exact for trees, and for a linear model or scorecard, whose scores
        are its terms in log-odds.
    features : Groups, optional
        Columns that count as one reason.
    exclude : str or collection, optional
        Features that are never given as reasons. The next ones move up, and the result's `withheld` lists them.
    names : mapping, optional
        For some features, the customer's words: a name, or a name and how values read, as in
        ``{"dur": ("the duration", "{} months")}``.
    retrained : list, optional
        Models that a retraining could give, such as the eight of `xstab.noise.refit`. At least two are needed, and
        the fewer there are, the fewer reasons are firm.
    rng : int or Generator, optional
        The seed of an explainer that samples.

    Returns
    -------
    ReasonCodes
        ``to_frame()`` is the table of reasons.

    Examples
    --------
    >>> import xstab
    >>> from sklearn.linear_model import LogisticRegression
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.normal(size=(500, 3)), columns=["debt", "arrears", "savings"])
    >>> y = np.where(X @ [2, 1, -1] + rng.logistic(size=500) > 0, "refused", "approved")
    >>> model = LogisticRegression().fit(X, y)
    >>> refits = xstab.noise.refit(model, X, y, rng=0)
    >>> applicant = pd.DataFrame({"debt": 1.5, "arrears": 1.0, "savings": 1.0}, index=["ann"])
    >>> codes = reason_codes(model, applicant, label="refused", background=X, retrained=refits)
    >>> codes.to_frame()[["input", "rank", "reason", "firm"]]
      input  rank   reason  firm
    0   ann     1     debt  True
    1   ann     2  arrears  True
    """
    k = whole_number("k", k)
    refits = [] if retrained is None else checked_refits(retrained)
    if 0 < len(refits) < _FEWEST_REFITS:
        raise ValueError(
            f"retrained holds {count(len(refits), 'model')}, and survival needs at least {_FEWEST_REFITS}. "
            "xstab.noise.refit makes eight."
        )
    scorer = Scorer(X, background, features, rng)
    titles = list(scorer.columns)
    # A feature of one column goes by that column's label too, which an array's user knows as a position.
    labels = [
        members[0] if title in (str(members[0]), f"x{members[0]}") else title
        for title, members in scorer.columns.items()
    ]
    is_excluded = _excluded(exclude, labels, scorer.columns)
    wording = read_names(names, labels, titles)
    if repeated := [title for title, n in Counter(name.title for name in wording).items() if n > 1]:
        raise ValueError(
            f"names calls several features {repeated[0]!r}, so a row could get that reason twice. To make them one "
            "reason, pass features=xstab.features.Groups(...)."
        )

    scored = scorer.score([model], refits, label=label, explainer=explainer)
    fits = scored.values
    if refits and not len(distinct_refits(fits[0], fits[1:])):
        warn(f"{_ALIKE} {ON_ALIKE_REFITS}")
        fits = fits[:1]
    allowed = np.where(is_excluded, 0, fits) if is_excluded.any() else fits
    reasons = _lines(allowed, k, np.arange(len(fits[0])))
    withheld = _lines(fits, k, np.flatnonzero(is_reason(fits[0], k)[:, is_excluded].any(axis=1)))
    withheld = withheld[is_excluded[withheld["feature"]]]

    findings = [
        _on_survival(reasons, len(fits) - 1, len(refits)),
        _on_trades(allowed, k, titles),
        _on_withheld(withheld, k, titles, len(fits[0])) if is_excluded.any() else "",
        _on_short_rows(reasons, k, len(fits[0])),
    ]
    classes = _classes(scored)
    return ReasonCodes(
        _worded(reasons, scorer, wording, classes),
        _worded(withheld, scorer, wording, classes),
        _headline(scored, classes, len(reasons)),
        tuple(filter(None, findings)),
    )


def survival(fits: np.ndarray, places: np.ndarray, k: int) -> np.ndarray:
    """The chance that the features at `places`, by (row, place), are among the row's `k` reasons in another fit.

    `fits` are the scores by (fit, row, feature), the model's among them. A row's scores are drawn from Student's
    distribution with the mean and covariance that the fits show, so features that trade places do so in the draws too.
    """
    from scipy.stats import qmc

    n_fits, n_rows, n_features = fits.shape
    # The same draws for every row and call: a row's survival depends on that row alone.
    uniforms = qmc.Sobol(n_fits + 1, seed=0).random(_DRAWS).T
    normals, chi_squares = special.ndtri(uniforms[1:]), special.chdtri(n_fits - 1, uniforms[0])
    # A draw is the mean plus a random sum of the deviations from it, and so a weighted sum of the fits.
    weights = (1 / n_fits + (normals - normals.mean(axis=0)) / np.sqrt(chi_squares)).astype(np.float32)
    chances = np.empty(places.shape)
    step = max(_CELLS_AT_ONCE // (n_features * _DRAWS), 1)
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        draws = (fits[:, rows].reshape(n_fits, -1).T.astype(np.float32) @ weights).reshape(-1, n_features, _DRAWS)
        reasons = draws[np.arange(len(draws))[:, None], places[rows]]
        is_ahead = draws[:, None] > reasons[:, :, None]
        n_ahead = is_ahead.view(np.uint8).sum(axis=2, dtype=np.min_scalar_type(n_features))
        chances[rows] = np.count_nonzero((n_ahead < min(k, n_features)) & (reasons > 0), axis=-1) / _DRAWS
    return chances


def _excluded(exclude: Selection, labels: list[Hashable], columns: Mapping[str, Sequence[Hashable]]) -> np.ndarray:
    """For each feature, whether `exclude` names it."""
    group_of = {column: title for title, members in columns.items() for column in members if column not in labels}
    known = [*labels, *group_of]
    is_named = selected("exclude", exclude, known, list(columns))
    if is_named[len(labels) :].any():
        column = known[len(labels) + is_named[len(labels) :].argmax()]
        raise ValueError(
            f"exclude has {column!r}, which is part of the group {group_of[column]!r}. Exclude the whole group, or "
            "take the column out of it."
        )
    if is_named[: len(labels)].all():
        raise ValueError("exclude names every feature, so no reason is left. Exclude fewer.")
    return is_named[: len(labels)]


def _lines(fits: np.ndarray, k: int, rows: np.ndarray) -> pd.DataFrame:
    """The reasons of some `rows`, with rows and features by position."""
    if len(rows) < fits.shape[1]:
        fits = fits[:, rows]
    places = top_reasons(fits[0], k)
    chances = survival(fits, places, k) if len(fits) > 1 else np.full(places.shape, np.nan)
    row, rank = np.nonzero(places != NO_REASON)
    feature, chance = places[row, rank], chances[row, rank]
    firm = chance >= FIRM if len(fits) > 1 else pd.array(chance, "boolean")
    score = fits[0, row, feature]
    return pd.DataFrame(
        {"row": rows[row], "rank": rank + 1, "feature": feature, "score": score, "survival": chance, "firm": firm}
    )


def _classes(scored: Scored) -> pd.Index | None:
    """The class that each row's reasons speak for, if it is not the same for all."""
    first = scored.explanations[0]
    if not np.ptp(first.labels):
        return None
    return pd.Index(first.class_names or range(first.labels.max() + 1)).take(first.labels)


def _worded(lines: pd.DataFrame, scorer: Scorer, wording: Sequence[Name], classes: pd.Index | None) -> pd.DataFrame:
    """The lines with the user's labels for rows and words for features."""
    rows, features = lines["row"].to_numpy(), lines["feature"].to_numpy()
    table = lines.assign(
        row=scorer.rows.index.to_flat_index().take(rows),
        feature=pd.Index([name.title for name in wording]).take(features),
    )
    if classes is not None:
        table["label"] = classes.take(rows)
    if any(name.values is not None for name in wording):
        values = np.empty(len(lines), object)
        for j, (name, columns) in enumerate(zip(wording, scorer.columns.values(), strict=True)):
            cells = scorer.rows[list(columns)].iloc[rows[features == j]].itertuples(index=False, name=None)
            values[features == j] = [", ".join(name.worded(cell, _plain(cell)) for cell in row) for row in cells]
        table["value"] = values
    return table.rename(columns={"row": "input", "feature": "reason"}).reset_index(drop=True)


def _plain(cell: object) -> str:
    """A customer's own value is never rounded or cut short."""
    if pd.isna(cell) is True:
        return "missing"
    return f"{cell:.12g}" if isinstance(cell, float) else str(cell)


def _headline(scored: Scored, classes: pd.Index | None, n_reasons: int) -> str:
    first = scored.explanations[0]
    rows = count(len(first), "row")
    if classes is not None:
        rows += f" ({listed([f'“{name}” in {n:,}' for name, n in classes.value_counts().items()])})"
    return f"{count(n_reasons, 'reason')} for {scored.subject} in {rows}, from {first.explainer}{scored.units}."


def _on_survival(reasons: pd.DataFrame, n_used: int, n_given: int) -> str:
    if not n_used:
        return _ALIKE if n_given else "Survival is unknown. To measure it, pass retrained=xstab.noise.refit(...)."
    if reasons.empty:
        return ""
    firm = reasons["firm"]
    return (
        f"{percent(firm.mean())} of the reasons are firm: by {n_used} refits, their chance to survive a retraining is "
        f"at least {FIRM:.0%}. So are {percent(firm[reasons['rank'] == 1].mean())} of the first reasons."
    )


def _on_trades(fits: np.ndarray, k: int, titles: Sequence[str]) -> str:
    """The pairs of features of which a refit most often drops one from a row's reasons and adds the other."""
    if len(fits) == 1:
        return ""
    given = is_reason(fits[0], k)
    trades = sparse.csr_array((len(titles), len(titles)))
    for refit in fits[1:]:
        other = is_reason(refit, k)
        trades += sparse.csr_array(given & ~other, dtype=float).T @ sparse.csr_array(other & ~given, dtype=float)
    pairs = sparse.triu(trades + trades.T, format="coo")
    shares = pairs.data / (len(given) * (len(fits) - 1))
    named = [
        f"“{titles[pairs.row[i]]}” and “{titles[pairs.col[i]]}” ({percent(shares[i])})"
        for i in np.argsort(-shares, kind="stable")[:_NAMED]
    ]
    if not named:
        return ""
    return (
        f"The pairs that trade places in the most rows: {'; '.join(named)}. Columns that mean the same to a "
        "customer can be one reason, with features=xstab.features.Groups(...)."
    )


def _on_withheld(withheld: pd.DataFrame, k: int, titles: Sequence[str], n_rows: int) -> str:
    if withheld.empty:
        return f"No excluded feature is among the top {k} of any row."
    counts = [f"“{titles[j]}” in {n:,}" for j, n in withheld["feature"].value_counts().items()]
    return (
        f"An excluded feature is among the top {k} in {withheld['row'].nunique():,} of {count(n_rows, 'row')}: "
        f"{listed(counts)}. The model still uses it; .withheld lists those rows."
    )


def _on_short_rows(reasons: pd.DataFrame, k: int, n_rows: int) -> str:
    sizes = np.bincount(reasons["row"], minlength=n_rows)
    n_short, n_empty = int((sizes < k).sum()), int((sizes == 0).sum())
    if not n_short:
        return ""
    ending = f" The table has no line for {count(n_empty, 'row')} with none." if n_empty else ""
    return f"In {count(n_short, 'row')}, fewer than {count(k, 'feature')} can be given as a reason.{ending}"
