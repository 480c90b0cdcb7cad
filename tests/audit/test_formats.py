"""Files of every released format open and resume whole."""

import json
import shutil
import sys

import numpy as np
import pytest
from released_audits import CALLS, LOANS, path_of, risk

import xstab
from xstab.models import Predictor

pytestmark = pytest.mark.filterwarnings("ignore:(?!The checkpoint):xstab.XstabWarning")  # Small audits have caveats.
SAVED = [(1, "text"), (1, "table"), (2, "text"), (2, "review")]
# What those releases reported, and is no matter of the estimator or of the verdict's rule.
KEPT = ("input ", "by input: ", "movers: score", "importance: ", "ranking: faithfulness", "level", "n_queries")


def call(version, name):
    """Those releases took a function's one number for the probability of class 1."""
    arguments = CALLS[version][name]
    return (
        arguments | {"model": xstab.as_predictor(arguments["model"], task="classification")}
        if version < 3 and not isinstance(arguments["model"], Predictor)
        else arguments
    )


def assert_as_then(report, version, name):
    frames = {
        "by input": report.to_frame(by_input=True),
        "movers": report.movers().sort_values(["explainer", "input", "position"]),
        "ranking": report.ranking(),
    }
    if name == "review":
        frames["importance"] = report.importance()
    found = {f"{title}: {column}": frame[column].tolist() for title, frame in frames.items() for column in frame}
    found |= {"level": report.level, "n_queries": report.n_queries}
    for record in report.records:
        found[f"input {record.position}: clean"] = record.clean.tolist()
        found[f"input {record.position}"] = repr((record.features, record.text, record.label, record.label_name))
    then = json.loads(path_of(version, name, "-figures.json").read_text())
    compared = [key for key in then if key.startswith(KEPT) and key in found]
    assert len(compared) > 20
    for key in compared:
        if np.asarray(then[key]).dtype.kind == "f":
            np.testing.assert_allclose(found[key], then[key], rtol=1e-7, atol=1e-12, err_msg=key)
        else:
            assert found[key] == then[key], key


@pytest.mark.parametrize(("version", "name"), SAVED)
def test_a_saved_audit_keeps_every_score_and_so_does_its_copy(version, name, tmp_path):
    report = xstab.Audit.load(path_of(version, name, ".json"))
    assert_as_then(report, version, name)
    report.save(tmp_path / "again.json")
    again = xstab.Audit.load(tmp_path / "again.json")
    assert_as_then(again, version, name)
    assert repr(again) == repr(report)


def test_a_loaded_audit_gets_todays_verdict_from_the_same_changes():
    report = xstab.Audit.load(path_of(2, "review", ".json"))
    then = json.loads(path_of(2, "review", "-figures.json").read_text())
    assert report.sources("segment").change.tolist() == pytest.approx(then["sources: change"])
    assert (then["verdict"], report.blame().verdict[0], report.verdict) == ("stable", "stable", "background")


@pytest.mark.parametrize(("version", "name"), SAVED)
def test_a_finished_checkpoint_keeps_every_score(version, name, tmp_path):
    path = shutil.copy(path_of(version, name, ".jsonl"), tmp_path)
    report = xstab.audit(**call(version, name), checkpoint=path)
    assert report.to_frame(by_input=True).equals(
        xstab.Audit.load(path_of(version, name, ".json")).to_frame(by_input=True)
    )


@pytest.mark.parametrize(("version", "name"), [(version, name) for version in CALLS for name in CALLS[version]])
def test_a_partial_checkpoint_resumes(version, name, tmp_path):
    if name == "functions" and sys.version_info[:2] != (3, 11):
        pytest.skip("Format 1 knew a function by its bytecode, which differs between Pythons.")
    header, first, second, *_ = path_of(version, name, ".jsonl").read_bytes().splitlines(keepends=True)
    path = tmp_path / "run.jsonl"
    path.write_bytes(header + first + second[:50])

    report = xstab.audit(**call(version, name), checkpoint=path)
    assert report.settings.seed == json.loads(header)["content"]["settings"]["seed"]
    assert len(report.records) + len(report.skipped) == len(CALLS[version][name]["inputs"])
    data = path.read_bytes()
    assert data.startswith(header + first)
    assert xstab.audit(**call(version, name), checkpoint=path).to_frame().equals(report.to_frame())
    assert path.read_bytes() == data


def test_format_3_opens():
    report = xstab.Audit.load(path_of(3, "review", ".json"))
    then = xstab.Audit.load(path_of(2, "review", ".json"))
    for record, stored in zip(report.records, then.records, strict=True):
        np.testing.assert_allclose(record.perturbed["retraining", 0], stored.perturbed["retraining", 0], atol=1e-12)
    assert "amount = " in report.to_html(values=True)


def test_scores_that_todays_explainer_would_not_give_are_never_pooled_with_new_ones(tmp_path, monkeypatch):
    path = shutil.copy(path_of(2, "text", ".jsonl"), tmp_path)
    design = xstab.Lime.design
    monkeypatch.setattr(xstab.Lime, "design", lambda self, n, rng: design(self, n, rng.spawn(1)[0]))
    with pytest.warns(xstab.XstabWarning, match="audited again"):
        report = xstab.audit(**call(2, "text"), checkpoint=path)
    assert report.sources().equals(xstab.audit(**call(2, "text")).sources())
    assert xstab.audit(**call(2, "text"), checkpoint=path).sources().equals(report.sources())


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
def test_format_1_refuses_another_call(change, cause, tmp_path):
    path = shutil.copy(path_of(1, "table", ".jsonl"), tmp_path)
    with pytest.raises(ValueError, match=f"with a different {cause}\\."):
        xstab.audit(**call(1, "table") | change, checkpoint=path)


def test_a_noise_whose_table_format_1_did_not_record_resumes_with_a_warning(tmp_path):
    path = shutil.copy(path_of(1, "table", ".jsonl"), tmp_path)
    noise = xstab.noise.GaussianNoise(LOANS.assign(amount=50 * LOANS.amount))
    with pytest.warns(xstab.XstabWarning, match="cannot show that it was made with the same input_noise"):
        xstab.audit(**call(1, "table"), input_noise=noise, checkpoint=path)
