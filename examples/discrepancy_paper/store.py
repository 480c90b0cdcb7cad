"""The work folder, which makes a run resumable, and the table of results."""

import os
from hashlib import sha256
from pathlib import Path

import pandas as pd

_ORDER = ["dataset", "model", "explainer", "scale", "source", "clip", "step"]


def folder_for(parent: Path, name: str, *causes: object) -> Path:
    """A folder named after all that decides its content, so that new data or options never meet old files."""
    parts = [cause.to_json() if isinstance(cause, pd.DataFrame) else repr(cause) for cause in causes]
    folder = parent / f"{name}-{sha256(repr(parts).encode()).hexdigest()[:10]}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def update_results(path: Path, rows: pd.DataFrame) -> None:
    """Replace the rows of one data set and model, and keep the rest."""
    if path.exists():
        old = pd.read_csv(path)
        replaced = old.dataset.isin(rows.dataset) & old.model.isin(rows.model)
        rows = pd.concat([old[~replaced], rows])
    rows = rows.sort_values(_ORDER)[[*_ORDER, *rows.columns.drop(_ORDER)]]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    rows.to_csv(partial, index=False, float_format="%.4g")
    partial.replace(path)
