"""Files that xstab 0.2.0 wrote open and resume whole."""

import shutil

import numpy as np
import pytest
from released_audits import assert_figures
from version_2_audits import CALLS, FOLDER, figures

import xstab

pytestmark = [
    pytest.mark.filterwarnings("ignore:(?!The checkpoint):xstab.XstabWarning"),  # Small audits have caveats.
    pytest.mark.parametrize("name", CALLS),
]


def test_a_saved_audit_gives_every_figure_that_it_gave_then(name):
    report = xstab.Audit.load(FOLDER / f"{name}.json")
    assert_figures(figures(report), FOLDER / f"{name}-figures.json")


def test_a_finished_checkpoint_gives_every_figure_that_it_gave_then(name, tmp_path):
    path = shutil.copy(FOLDER / f"{name}.jsonl", tmp_path)
    assert_figures(figures(xstab.audit(**CALLS[name], checkpoint=path)), FOLDER / f"{name}-figures.json")


def test_a_partial_checkpoint_resumes(name, tmp_path):
    header, first, *_ = (FOLDER / f"{name}.jsonl").read_bytes().splitlines(keepends=True)
    path = tmp_path / "run.jsonl"
    path.write_bytes(header + first)

    report = xstab.audit(**CALLS[name], checkpoint=path)
    then = xstab.Audit.load(FOLDER / f"{name}.json")
    assert path.read_bytes().startswith(header + first)
    for record, stored in zip(report.records, then.records, strict=True):
        np.testing.assert_allclose(record.clean, stored.clean, atol=1e-9)
