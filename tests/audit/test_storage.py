import json
import os
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reviews import TEXTS, assert_same, quick_audit
from sklearn.linear_model import LinearRegression

import xstab
from xstab.explainers.linear import LinearShap

FIXTURES = Path(__file__).parent / "fixtures"


@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text(st.characters(), max_size=12), max_size=3), st.sampled_from([3, 60]), st.integers(0, 2**70))
def test_a_saved_audit_opens_whole(tmp_path_factory, texts, n_samples, seed):
    def model(batch):
        return [0.6 + 0.3 * np.sin(len(text)) ** 2 for text in batch]

    def noise(model, x, level, rng):
        return xstab.ProbabilityPerturber(model, level / 100, rng=rng), x

    path = tmp_path_factory.mktemp("audits") / "audit.json"
    with warnings.catch_warnings(action="ignore", category=xstab.XstabWarning):
        report = quick_audit(model, [TEXTS[0], *texts], xstab.Lime(n_samples), input_noise=noise, rng=seed)
    report.save(path)
    loaded = xstab.Audit.load(path)
    assert_same(loaded, report)
    assert loaded.omissions == report.omissions
    assert [(r.text, r.features) for r in loaded.records] == [(r.text, r.features) for r in report.records]
    json.loads(path.read_text("ascii"), parse_constant=pytest.fail)


def test_a_table_audit_opens_whole(tmp_path):
    rows = np.random.default_rng(0).random((6, 3))
    model = xstab.as_predictor(lambda x: 0.7 + 0.1 * np.sin(x.sum(axis=1)), class_names=np.array([3, 8]))
    report = xstab.audit(model, rows[:2], background=rows, y=[8, 3], input_levels=[0.2], repeats=2, rng=0)
    report.save(tmp_path / "audit.json")
    assert xstab.Audit.load(tmp_path / "audit.json").to_html() == report.to_html()


def test_a_version_1_file_opens():
    report = xstab.Audit.load(FIXTURES / "audit-v1.json")
    assert (report.verdict, report.level, report.n_queries, list(report.skipped)) == ("inconclusive", 0.1, 260, [2])
    assert report.blame().model_share.tolist() == pytest.approx([0.104869, 0.910304], abs=1e-6)
    assert report.to_frame().kendall_tau[0] == pytest.approx(0.72777778)
    assert "warm" in report.to_html(values=True)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[: len(data) // 2], "is damaged"),
        (lambda data: b"", "is damaged"),
        (lambda data: data.replace(b'"k": 5', b'"k": 4'), "checksum does not match"),
        (lambda data: data.replace(b'"version": 1', b'"version": 4'), "from a newer xstab"),
        (lambda data: b'{"cells": []}', "is not an xstab audit"),
        (lambda data: (FIXTURES / "checkpoint-v1.jsonl").read_bytes(), "is a checkpoint, not a saved audit"),
        (lambda data: b"[1, 2]", "is not an xstab audit"),
        (lambda data: pickle.dumps({"a": 1}), "is not an xstab audit"),
    ],
)
def test_a_damaged_foreign_or_newer_file_is_refused_and_left_untouched(tmp_path, spoil, message):
    path, data = tmp_path / "audit.json", spoil((FIXTURES / "audit-v1.json").read_bytes())
    path.write_bytes(data)
    with pytest.raises(ValueError, match=message):
        xstab.Audit.load(path)
    assert path.read_bytes() == data


def test_a_file_that_an_editor_reformatted_opens(tmp_path):
    document = json.loads((FIXTURES / "audit-v1.json").read_bytes())
    (tmp_path / "audit.json").write_text(json.dumps(document, indent=2), "utf-8-sig", newline="\r\n")
    assert_same(xstab.Audit.load(tmp_path / "audit.json"), xstab.Audit.load(FIXTURES / "audit-v1.json"))


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    path = tmp_path / "audit.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        quick_audit().save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_saved_audit_that_lost_a_part_or_a_bit_is_refused(tmp_path):
    quick_audit().save(path := tmp_path / "audit.json")
    head, first, *rest = path.read_text().splitlines()
    for lines in ([head, *rest], [head, first[:200] + first[200:300].swapcase() + first[300:], *rest]):
        path.write_text("\n".join(lines))
        with pytest.raises(ValueError, match="is damaged"):
            xstab.Audit.load(path)


def test_a_saved_row_of_four_columns_takes_about_two_kilobytes(tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 4))
    fits = [LinearRegression().fit(X, X @ [1, 2, 3, 4 + i]) for i in range(9)]
    report = xstab.audit(fits[0], X, LinearShap(), background=X, retrained=fits[1:], progress=False, rng=0)
    report.save(path := tmp_path / "audit.json")
    assert path.stat().st_size / len(X) < 2200
    assert xstab.Audit.load(path).sources().equals(report.sources())
