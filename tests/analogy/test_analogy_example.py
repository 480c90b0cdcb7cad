"""The paper's example and the benchmark, on generated data."""

import importlib
import sys
from pathlib import Path

import analogy_search
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from xstab import find_analogies

EXAMPLE = Path(__file__).parents[2] / "examples" / "analogy_paper"
METRICS = ["cites", "impact_factor", "immediacy_index", "articles", "half_life"]


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    run = importlib.import_module("run")
    few_flowers = [part[::5] for part in load_iris(return_X_y=True, as_frame=True)]
    for loader in ("load_wine", "load_breast_cancer"):
        monkeypatch.setattr(run.learning, loader, lambda **_: few_flowers)
    monkeypatch.setattr(run.learning, "RANKINGS", run.learning.RANKINGS[-1:])
    yield run
    for name in ("run", "journals", "learning", "files"):
        del sys.modules[name]


def write_data(folder):
    def save(table, name):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(folder / name, index=False)

    rng = np.random.default_rng(0)
    journals = pd.DataFrame(np.sort(rng.random((16, 5)), axis=0), columns=METRICS).assign(
        id=[f"a{151 + i}" for i in range(16)]
    )
    save(journals.assign(category=np.repeat(["C", "B", "A", "A*"], 4)), "journals/journals.csv")
    for number in (1, 2, 3):
        for part in ("train", "test"):
            robots = pd.DataFrame(rng.integers(3, size=(18, 4)), columns=list("pqrs"))
            save(robots.assign(label=np.arange(18) % 2), f"monks{number}/{part}.csv")
    for name in ("T1", "T2"):
        teams = pd.DataFrame(np.sort(rng.random((9, 6)), axis=0)).assign(PTS=range(9), RANK=range(9, 0, -1))
        save(teams, f"able2rank/nba_teams_{name}.csv")


def test_the_example_writes_every_table_and_figure(example, tmp_path, monkeypatch):
    write_data(tmp_path / "data")
    folders = [f"--{name}={tmp_path / name}" for name in ("data", "out", "figures")]
    monkeypatch.setattr(sys, "argv", ["run.py", *folders])
    example.main()

    for kept in (EXAMPLE / "results").glob("*.csv"):
        assert list(pd.read_csv(tmp_path / "out" / kept.name)) == list(pd.read_csv(kept))
    assert "Why is a151 rated C" in (tmp_path / "out" / "explanations.txt").read_text(encoding="utf-8")
    assert len(list((tmp_path / "figures").glob("analogy_*.png"))) == 2
    # Every feature rises with the rank, and the column that gives the rank away is dropped.
    ranking = pd.read_csv(tmp_path / "out" / "ranking.csv").iloc[0]
    assert (ranking.features, ranking.able2rank, ranking.ranking_svm) == (6, 0, 0)


@pytest.mark.parametrize("options", [{"sep": ";"}, {"sep": "\t"}, {"encoding": "utf-8-sig", "lineterminator": "\r\n"}])
def test_the_example_reads_files_as_spreadsheets_save_them(example, tmp_path, options):
    write_data(tmp_path)
    X, y = example.journals.load(tmp_path)
    ranking = example.learning.load_ranking(tmp_path, *example.learning.RANKINGS[0])
    for path in tmp_path.glob("*/*.csv"):
        table = pd.read_csv(path)
        table.reindex(range(len(table) + 2)).to_csv(path, index=False, **options)  # With two empty rows at the end.
    X_again, y_again = example.journals.load(tmp_path)
    pd.testing.assert_frame_equal(X_again, X)
    pd.testing.assert_series_equal(y_again, y)
    for again, before in zip(
        example.learning.load_ranking(tmp_path, *example.learning.RANKINGS[0]), ranking, strict=True
    ):
        assert again.to_numpy() == pytest.approx(before.to_numpy())


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        ({}, {"sep": ";", "decimal": ","}, "decimal point"),
        ({}, {"encoding": "utf-16"}, "UTF-8"),
        ({"cites": None}, {}, r"lacks the columns \['cites'\]"),
        ({"articles": "many"}, {}, "no usable articles in row 1"),
        ({"category": "D"}, {}, "the ratings are"),
    ],
)
def test_the_example_names_what_is_wrong_with_a_file(example, tmp_path, edit, options, message):
    write_data(tmp_path)
    path = tmp_path / "journals" / "journals.csv"
    pd.read_csv(path).assign(**edit).to_csv(path, index=False, **options)
    with pytest.raises(example.DataError, match=message):
        example.journals.load(tmp_path)


def test_the_benchmarks_scan_finds_what_the_search_finds():
    query, *rows = np.random.default_rng(0).random((30, 4))
    expected = [analogy.degree for analogy in find_analogies(query, rows, k=analogy_search.K)]
    assert analogy_search.numpy_scan(query, np.array(rows)) == pytest.approx(expected)
