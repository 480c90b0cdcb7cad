"""Files that xstab 0.1.0 wrote open and resume whole."""

import json
import shutil
import sys

import numpy as np
import pytest
from released_audits import CALLS, LOANS, assert_figures, figures, path_of, risk

import xstab

pytestmark = pytest.mark.filterwarnings(
    "ignore:(?!The checkpoint):xstab.XstabWarning",  # These small audits have caveats of their own.
)


def assert_pinned(report, name):
    assert_figures(figures(report), path_of(name, "-figures.json"))


def stored(name):
    if name == "functions" and sys.version_info[:2] != (3, 11):
        pytest.skip("Version 1 knew a function by its bytecode, which differs between Pythons.")
    return path_of(name, ".jsonl").read_bytes().splitlines(keepends=True)


@pytest.mark.parametrize("name", ["text", "table"])
def test_a_saved_audit_gives_every_figure_that_it_gave_then(name, tmp_path):
    report = xstab.Audit.load(path_of(name, ".json"))
    assert_pinned(report, name)
    report.save(tmp_path / "again.json")
    assert_pinned(xstab.Audit.load(tmp_path / "again.json"), name)


@pytest.mark.parametrize("name", ["text", "table"])
def test_a_finished_checkpoint_gives_every_figure_that_it_gave_then(name, tmp_path):
    path = shutil.copy(path_of(name, ".jsonl"), tmp_path)
    assert_pinned(xstab.audit(**CALLS[name], checkpoint=path), name)


@pytest.mark.parametrize("name", CALLS)
def test_a_partial_checkpoint_resumes_under_its_own_settings(name, tmp_path):
    *lines, last = stored(name)
    header, *finished = (json.loads(line)["content"] for line in [*lines, last])
    path = tmp_path / "run.jsonl"
    path.write_bytes(b"".join(lines) + last[:50])

    report = xstab.audit(**CALLS[name], checkpoint=path)
    for setting, value in header["settings"].items():
        assert np.array_equal(getattr(report.settings, setting), value), setting
    assert [record.position for record in report.records] == [record["position"] for record in finished]
    for record, then in zip(report.records[:-1], finished, strict=False):
        assert np.array_equal(record.noisy, then["noisy"])
    np.testing.assert_allclose(report.records[-1].clean, finished[-1]["clean"], atol=1e-9)
    assert report.records[-1].measures.shape == np.shape(finished[-1]["measures"])

    data = path.read_bytes()
    assert data.startswith(b"".join(lines))
    assert xstab.audit(**CALLS[name], checkpoint=path).to_frame().equals(report.to_frame())
    assert path.read_bytes() == data


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": lambda rows: risk(rows) ** 1.01}, "model"),
        ({"inputs": LOANS[:3].assign(months=7)}, "inputs"),
        ({"background": LOANS[2:]}, "background"),
        ({"explainer": None}, "explainer"),
        ({"explainer": [xstab.SampleShapley(22), xstab.ExactShapley()]}, "explainer"),
        ({"repeats": None}, "repeats"),
        ({"tolerance": 0.2}, "tolerance"),
    ],
)
def test_another_call_is_refused(change, cause, tmp_path):
    path = shutil.copy(path_of("table", ".jsonl"), tmp_path)
    with pytest.raises(ValueError, match=f"with a different {cause}\\."):
        xstab.audit(**CALLS["table"] | change, checkpoint=path)


def test_a_noise_whose_table_was_not_recorded_resumes_with_a_warning(tmp_path):
    path = shutil.copy(path_of("table", ".jsonl"), tmp_path)
    noise = xstab.noise.GaussianNoise(LOANS.assign(amount=50 * LOANS.amount))
    with pytest.warns(xstab.XstabWarning, match="cannot show that it was made with the same input_noise"):
        xstab.audit(**CALLS["table"], input_noise=noise, checkpoint=path)
