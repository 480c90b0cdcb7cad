"""Read a data set and cut its texts into the words that models and explainers see."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd


@dataclass(frozen=True)
class DataSet:
    """A row of the paper's Table 1."""

    title: str
    length: int  # words kept of each text
    threshold: int  # words seen this often or less are unknown to the CNN and the LSTM
    dev_share: float  # held out of the training rows where there is no dev file


DATA_SETS = {
    "imdb": DataSet("IMDB", length=250, threshold=5, dev_share=5_000 / 25_000),
    "sst2": DataSet("SST-2", length=50, threshold=0, dev_share=872 / 7_792),
    "ag_news": DataSet("AG's News", length=50, threshold=5, dev_share=6_000 / 120_000),
    "trec": DataSet("TREC", length=15, threshold=0, dev_share=452 / 5_452),
}

_MARKUP = re.compile(r"<br\s*/?>|-[lr]rb-|&?#\d+;|&\w+;|quot;")
# Like Kim (2014), keep five punctuation marks as words and drop the rest.
_WORD = re.compile(r"\w+(?:'\w+)?|'(?:s|re|ve|d|ll|m)\b|[,!?()]")


@dataclass(frozen=True)
class Corpus:
    """Shuffled splits with columns ``text`` (words and spaces) and ``label`` (class index)."""

    train: pd.DataFrame
    dev: pd.DataFrame
    test: pd.DataFrame
    classes: list[str]
    threshold: int


def load_corpus(folder: Path, spec: DataSet) -> Corpus:
    """Read ``train*.csv``, ``test*.csv`` and, if present, ``dev*.csv`` (or ``.csv.gz``)."""
    train, test = (_read_split(folder, name, spec.length) for name in ("train", "test"))
    if _files(folder, "dev"):
        dev = _read_split(folder, "dev", spec.length)
    else:
        held_out = max(1, round(len(train) * spec.dev_share))
        dev, train = train[:held_out], train[held_out:]

    classes = sorted(set(train.label))
    if len(classes) < 2:
        raise ValueError(f"{folder}: training needs two or more labels, found {classes}.")
    if unseen := sorted({*dev.label, *test.label} - set(classes)):
        raise ValueError(
            f"{folder}: the labels {unseen} occur in no training row. "
            "Spell labels alike in all files, or add training rows."
        )
    index = {name: position for position, name in enumerate(classes)}
    train, dev, test = (rows.assign(label=rows.label.map(index)) for rows in (train, dev, test))
    return Corpus(train, dev, test, classes, spec.threshold)


def _files(folder: Path, split: str) -> list[Path]:
    return sorted([*folder.glob(f"{split}*.csv"), *folder.glob(f"{split}*.csv.gz")])


def _read_split(folder: Path, split: str, length: int) -> pd.DataFrame:
    paths = _files(folder, split)
    if not paths:
        raise ValueError(
            f"{folder} has no {split}.csv or {split}.csv.gz. "
            "Add one with the columns text,label, or leave this set out with --datasets."
        )
    rows = pd.concat(_read_file(path, length) for path in paths)
    # Shuffled once, so that the first n rows are a random sample however the file is sorted.
    return rows.sample(frac=1, random_state=0, ignore_index=True)


def _read_file(path: Path, length: int) -> pd.DataFrame:
    try:
        # pandas takes the separator from the header.
        # Without keep_default_na, the texts "NA" and "null" would be read as missing.
        rows = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", dtype=str, keep_default_na=False)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path} is not a UTF-8 CSV file with a header: {error}") from error
    rows = rows.fillna("").rename(columns=lambda name: name.strip().lower())
    if not {"text", "label"} <= set(rows.columns):
        raise ValueError(f"{path} needs the columns text and label in its first line; it has {list(rows.columns)}.")
    if not isinstance(rows.index, pd.RangeIndex):
        raise ValueError(f"{path} has more fields than columns. Quote texts that hold the separator.")
    rows = rows[(rows != "").any(axis="columns")]  # A spreadsheet saves an empty row as separators.
    if rows.empty:
        raise ValueError(f"{path} has no rows. Add some, or remove the file.")

    texts = rows.text.str.normalize("NFC")
    words = [" ".join(_WORD.findall(_MARKUP.sub(" ", text.lower()))[:length]) for text in texts]
    rows = pd.DataFrame({"text": words, "label": rows.label.str.strip().str.lower()})
    blank = rows.index[(rows == "").any(axis="columns")]
    if len(blank):
        raise ValueError(
            f"{path}: {len(blank)} row(s) have no words or no label, the first being "
            f"row {blank[0] + 1} after the header. Fill them in or remove them."
        )
    return rows
