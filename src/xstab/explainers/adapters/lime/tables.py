"""lime's tabular explainer. It takes only finite floats, so the table is coded for it, and its samples are decoded."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from xstab._utils.checks import require
from xstab._utils.tables import Table, frame_of
from xstab.explainers.adapters.lime.weights import Call, Settings, Weights
from xstab.features import Features
from xstab.game import Game
from xstab.metrics.peers.lime import scale_of, spread_out
from xstab.metrics.scores import summed

# lime takes no weights, so a weighted background becomes about this many rows, each as often as it weighs.
_REPEATED_ROWS = 1000


def explain(game: Game, settings: Settings, call: Call) -> Weights:
    """The columns of one feature, such as a group, are summed."""
    game.require_background()
    coded = CodedTable(_background_and_row(game.averaged), settings.pop("categorical_features", None))
    training = coded.codes[:-1]
    if (training == training[0]).all():
        raise ValueError(
            "lime draws its samples from the background's spread, and these rows are all the same. Pass 100 or more "
            "rows of the training data. For one reference row, use xstab.Lime() or xstab.KernelShap()."
        )
    # As a regression, lime explains one column of any model, and does not ask that the columns sum to 1.
    explainer = require("lime.lime_tabular", "lime").LimeTabularExplainer(
        training, mode="regression", categorical_features=coded.categorical, **settings
    )
    result = explainer.explain_instance(
        coded.codes[-1], lambda codes: game.predictor(coded.decode(codes))[:, game.label], **call
    )
    by_column = spread_out(result.local_exp[1], training.shape[1])
    scores = summed(by_column, np.asarray(game.features.owners), game.n_features)
    return Weights(scores, result.predicted_value, scale_of(result))


def _background_and_row(features: Features) -> Table:
    rows = np.arange(features.rows_per_mask)
    if features.row_weights is not None:
        rows = np.repeat(rows, np.ceil(features.row_weights * _REPEATED_ROWS).astype(int))
    masks = np.zeros((len(rows) + 1, len(features.names)), bool)
    masks[-1] = True
    return features.build_against(masks, np.append(rows, 0))


class CodedTable:
    """`table`, and so `codes`, has the background's rows and then the row to explain."""

    def __init__(self, table: Table, categorical: Iterable[object] | None) -> None:
        self._table = table
        self._frame = pd.DataFrame(table).infer_objects().add_prefix("x") if isinstance(table, np.ndarray) else table
        names = list(map(str, self._frame.columns))
        named = set() if categorical is None else {_position(column, names) for column in categorical}
        #: For each categorical column, a row that has each code.
        self._examples: dict[int, np.ndarray] = {}
        self.codes = np.empty(self._frame.shape)
        for j, (_, column) in enumerate(self._frame.items()):
            numbers = column.to_numpy(float, na_value=np.nan) if column.dtype.kind in "iuf" else np.array([np.nan])
            known = numbers[:-1][np.isfinite(numbers[:-1])]
            # A missing value in the row is a category of its own, and lime would add unit noise to a constant.
            if j in named or not np.isfinite(numbers[-1]) or len(np.unique(known)) < 2:
                self.codes[:, j] = pd.factorize(column, use_na_sentinel=False)[0]
                self._examples[j] = np.unique(self.codes[:, j], return_index=True)[1]
            else:
                self.codes[:, j] = np.where(np.isfinite(numbers), numbers, np.median(known))
        self.categorical = list(self._examples)

    def decode(self, codes: np.ndarray) -> Table:
        columns = []
        for j, (_, column) in enumerate(self._frame.items()):
            if j in self._examples:
                decoded = column.take(self._examples[j][codes[:, j].astype(int)])
            elif column.dtype.kind in "iu":
                decoded = pd.Series(codes[:, j].round().clip(column.min(), column.max())).astype(column.dtype)
            else:
                decoded = pd.Series(codes[:, j]).astype(column.dtype)
            columns.append(decoded.to_numpy() if isinstance(column.dtype, np.dtype) else decoded.array)
        frame = frame_of(columns, self._frame.columns)
        return frame.to_numpy(self._table.dtype) if isinstance(self._table, np.ndarray) else frame


def _position(column: object, names: list[str]) -> int:
    if isinstance(column, str) and column in names:
        return names.index(column)
    if isinstance(column, int | np.integer) and not isinstance(column, bool) and 0 <= column < len(names):
        return int(column)
    raise ValueError(f"categorical_features must hold column names or positions below {len(names)}; got {column!r}.")
