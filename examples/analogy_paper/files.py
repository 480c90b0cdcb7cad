"""Reading the public tables, as people save them."""

import csv
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

# A number with a comma in it, which may be a decimal mark or a separator of thousands.
_WITH_A_COMMA = r"\s*-?[\d.]+,[\d.,]+\s*"


class DataError(Exception):
    """A file cannot be used. The message says why."""


def read_table(path: Path, needed: Sequence[str], numeric: Sequence[str] = ()) -> pd.DataFrame:
    """A CSV file with commas, semicolons or tabs. It must have the columns `needed` and `numeric`, without gaps."""
    try:
        table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", skipinitialspace=True)
    except (OSError, ValueError, csv.Error) as error:
        raise DataError(f"{path} cannot be read as a UTF-8 CSV file with a header: {error}") from error
    # A spreadsheet saves its empty rows and columns too.
    table = table.dropna(how="all").dropna(how="all", axis="columns").rename(columns=str.strip)
    if absent := [name for name in (*needed, *numeric) if name not in table]:
        raise DataError(f"{path} lacks the columns {absent}; its first line has {list(table)}.")
    for name, cells in table.select_dtypes(exclude="number").items():
        table[name] = cells = cells.astype("string").str.strip()
        if len(odd := cells[cells.str.fullmatch(_WITH_A_COMMA, na=False)]):
            raise DataError(f"{path} has {odd.iloc[0]!r} in {name}. Save numbers with a decimal point, and no commas.")
    for name in (*needed, *numeric):
        usable = pd.to_numeric(table[name], errors="coerce") if name in numeric else table[name]
        if usable.isna().any():
            row = usable.isna().idxmax()
            raise DataError(f"{path} has no usable {name} in row {row + 1} below the header: {table[name][row]!r}.")
    return table.reset_index(drop=True)
