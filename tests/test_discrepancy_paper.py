import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("torch")
EXAMPLES = Path(__file__).parents[1] / "examples"
CELL = ["dataset", "model", "explainer"]


def run(*arguments):
    command = [sys.executable, "-m", "discrepancy_paper", "--datasets", "sst2", *map(str, arguments)]
    return subprocess.run(command, cwd=EXAMPLES, capture_output=True, text=True)


def write_reviews(folder):
    rng = np.random.default_rng(0)
    (folder / "sst2").mkdir()
    for split, size in (("train", 400), ("dev", 12), ("test", 12)):
        labels = rng.choice(["good", "bad"], size)
        texts = [" ".join(rng.permutation([label, *rng.choice(["a", "the", "film", "plot"], 5)])) for label in labels]
        pd.DataFrame({"text": texts, "label": labels}).to_csv(folder / "sst2" / f"{split}.csv", index=False)


def test_a_tiny_run_fills_its_cells_and_a_second_run_resumes(tmp_path):
    from tiny_transformers import tiny_model, tiny_tokenizer

    write_reviews(tmp_path)
    tiny_model().save_pretrained(tmp_path / "bert")
    tiny_tokenizer().save_pretrained(tmp_path / "bert")
    work = tmp_path / "work"
    arguments = ["--data", tmp_path, "--work", work, "--models", "cnn", "lstm", "bert", "--precision", "float32"]
    arguments += ["--checkpoint", tmp_path / "bert", "--texts", 2, "--samples", 20]
    first = run(*arguments)
    assert first.returncode == 0, first.stderr

    results = pd.read_csv(work / "results.csv")
    assert len(results.groupby(CELL)) == 9
    assert set(results.columns) == set(pd.read_csv(EXAMPLES / "discrepancy_paper" / "results.csv").columns)
    assert set(results.source) == {"reseed", "input", "output (independent)", "output (shared)"}
    assert results.query("model == 'cnn'").test_accuracy.min() == 1
    strongest = results.query("model == 'cnn' and scale == 'table 3' and step == 4")
    assert (strongest.accuracy < 1).all()
    assert results.groupby(CELL).at_verdict.any().all()
    assert (work / "discrepancy_sst2.png").exists()

    written = {path: path.stat().st_mtime_ns for path in work.glob("*/**/*.*")}
    assert run(*arguments).returncode == 0
    assert written == {path: path.stat().st_mtime_ns for path in work.glob("*/**/*.*")}
    pd.testing.assert_frame_equal(pd.read_csv(work / "results.csv"), results)


def test_the_published_results_cover_every_cell():
    results = pd.read_csv(EXAMPLES / "discrepancy_paper" / "results.csv")
    texts = results.query("model != 'bert-base'").groupby(CELL).n_inputs.min()
    assert len(texts) == 36
    assert texts.drop(("imdb", "bert")).min() >= 30
    assert texts["imdb", "bert"].min() >= 5


def test_a_spreadsheets_file_reads_like_a_clean_one(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from discrepancy_paper.corpus import DATA_SETS, load_corpus

    (tmp_path / "train.csv").write_text("Text , LABEL\r\nCafe\u0301 noir, Good\r\n,\r\nNA,bad\r\n", "utf-8-sig")
    for split in ("dev", "test"):
        (tmp_path / f"{split}.csv").write_text("text,label\nfine,good\n")
    corpus = load_corpus(tmp_path, DATA_SETS["sst2"])
    assert sorted(corpus.train.itertuples(index=False, name=None)) == [("café noir", 1), ("na", 0)]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_files_may_be_separated_by_commas_semicolons_or_tabs(tmp_path, monkeypatch, separator):
    monkeypatch.syspath_prepend(EXAMPLES)
    from discrepancy_paper.corpus import DATA_SETS, load_corpus

    rows = pd.DataFrame({"text": ["fine, warm, funny", 'dull; "slow"'], "label": ["good", "bad"]})
    for name in ("train.csv.gz", "dev.csv", "test.csv"):
        rows.to_csv(tmp_path / name, sep=separator, index=False, encoding="utf-8-sig")
    corpus = load_corpus(tmp_path, DATA_SETS["sst2"])
    assert sorted(corpus.train.itertuples(index=False, name=None)) == [("dull slow", 0), ("fine , warm , funny", 1)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text;label\nfine;good\ndull\n", "row 2 after the header"),
        ("text;label\nfine; warm;good\n", "Quote texts"),
        ("Reviews of May\ntext,label\nfine,good\n", "in its first line"),
        ("", "with a header"),
    ],
)
def test_a_broken_file_is_named_with_its_fault(tmp_path, monkeypatch, content, message):
    monkeypatch.syspath_prepend(EXAMPLES)
    from discrepancy_paper.corpus import DATA_SETS, load_corpus

    (tmp_path / "train.csv").write_text(content)
    with pytest.raises(ValueError, match=f"train.csv.*{message}"):
        load_corpus(tmp_path, DATA_SETS["sst2"])
