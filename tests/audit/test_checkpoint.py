import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from reviews import TEXTS, Counting, assert_same, drift, quick_audit, sentiment
from scipy.special import expit
from sklearn import model_selection
from sklearn.linear_model import LogisticRegression

import xstab

HERE = Path(__file__).parent
KILLED_AT_INPUT_3 = """
import os, signal, sys
from reviews import quick_audit, sentiment

def model(texts):
    if len(texts) > 20 and any("jokes" in text for text in texts):
        os.kill(os.getpid(), signal.SIGKILL)
    return sentiment(texts)

quick_audit(model, checkpoint=sys.argv[1])
"""
HOLDS_THE_FILE_AT_INPUT_3 = """
import sys
from reviews import quick_audit, sentiment

def model(texts):
    if len(texts) > 20 and any("jokes" in text for text in texts):
        print("halfway", flush=True)
        sys.stdin.read()
    return sentiment(texts)

quick_audit(model, checkpoint=sys.argv[1])
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The checkpoint of `quick_audit`."""
    path = tmp_path_factory.mktemp("finished") / "run.jsonl"
    quick_audit(checkpoint=path)
    return path.read_bytes()


def explained(model):
    """The inputs whose masks the model saw. Recognising the model asks only for a few of them."""
    own_words = ["with", "plot", "acting", "jokes", "though", "such"]
    return [i for i, word in enumerate(own_words) if sum(word in text.split() for text in model.seen) > 16]


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="This system has no SIGKILL.")
def test_a_killed_audit_resumes_without_repeating_an_input(tmp_path):
    path = tmp_path / "run.jsonl"
    assert (
        subprocess.run([sys.executable, "-c", KILLED_AT_INPUT_3, path], cwd=HERE.parent).returncode == -signal.SIGKILL
    )
    model = Counting()
    assert_same(quick_audit(model, checkpoint=path), quick_audit())
    assert explained(model) == [3, 4, 5]


def test_ctrl_c_keeps_the_finished_inputs_and_the_random_seed(tmp_path):
    def impatient(texts):
        if len(texts) > 20 and any("acting" in text for text in texts):
            raise KeyboardInterrupt
        return sentiment(texts)

    options = {"checkpoint": tmp_path / "run.jsonl", "rng": None, "output_levels": None}
    with pytest.raises(KeyboardInterrupt):
        quick_audit(impatient, **options)
    model = Counting()
    resumed = quick_audit(model, **options)
    assert explained(model) == [2, 3, 4, 5]
    assert_same(resumed, quick_audit(rng=resumed.settings.seed, output_levels=None))


def test_a_torn_last_line_is_done_again(tmp_path):
    path = tmp_path / "run.jsonl"
    whole = quick_audit(checkpoint=path)
    data = path.read_bytes()
    path.write_bytes(data[: data.rindex(b'"block"') + 100])
    model = Counting()
    assert_same(quick_audit(model, checkpoint=path), whole)
    assert explained(model) == [5]
    assert path.read_bytes() == data


def test_an_audit_of_three_phases_resumes_too(tmp_path):
    options = {"inputs": TEXTS[:1], "explainer": xstab.Lime(200), "repeats": None, "input_levels": [0.25]}
    whole = quick_audit(checkpoint=tmp_path / "run.jsonl", **options)
    model = Counting()
    assert_same(quick_audit(model, checkpoint=tmp_path / "run.jsonl", **options), whole)
    assert (whole.settings.times_the_draws > 1, whole.settings.places_blame, explained(model)) == (True, True, [])


def test_a_failed_input_is_tried_again(tmp_path):
    def flaky(texts):
        if any("jokes" in text and len(text.split()) == 2 for text in texts):
            raise ConnectionError
        return sentiment(texts)

    with pytest.warns(xstab.XstabWarning, match="input 3"):
        quick_audit(flaky, checkpoint=tmp_path / "run.jsonl")
    assert_same(quick_audit(checkpoint=tmp_path / "run.jsonl"), quick_audit())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": lambda texts: sentiment(texts)[:, 1] ** 1.01}, "model"),
        ({"model": xstab.as_predictor(sentiment, class_names=["no", "yes"])}, "model"),
        ({"retrained": [sentiment]}, "retrained"),
        ({"label": 1}, "label"),
        ({"segments": list("aaabbb")}, "segments"),
        ({"features": xstab.features.Sentences()}, "features"),
        ({"inputs": TEXTS[::-1]}, "inputs"),
        ({"explainer": xstab.Lime(61)}, "explainer"),
        ({"input_noise": lambda model, x, level, rng: drift(model, x, 2 * level, rng)}, "input_noise"),
        ({"input_levels": [0.2], "level": 0.1}, "levels"),
        ({"mask": "UNK"}, "mask"),
        ({"y": [0] * 6}, "y"),
        ({"k": 3}, "k"),
        ({"rng": 1}, "rng"),
    ],
)
def test_other_settings_or_another_model_are_refused(finished, tmp_path, change, cause):
    path = tmp_path / "run.jsonl"
    path.write_bytes(data := finished)
    with pytest.raises(ValueError, match=f"with a different {cause}\\."):
        quick_audit(checkpoint=path, **change)
    assert path.read_bytes() == data


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data.replace(b'"k": 5', b'"k": 4'), "is damaged"),
        (lambda data: data[:200], "is damaged"),
        (lambda data: data.replace(b'"version": 3', b'"version": 4'), "from a newer xstab"),
        (lambda data: b"text,label\ngood,1\n", "is not an xstab checkpoint"),
        (lambda data: (HERE / "fixtures" / "audit-v1.json").read_bytes(), "is not an xstab checkpoint"),
    ],
)
def test_a_damaged_foreign_or_newer_file_is_refused_and_left_untouched(finished, tmp_path, spoil, message):
    path = tmp_path / "run.jsonl"
    path.write_bytes(data := spoil(finished))
    with pytest.raises(ValueError, match=message):
        quick_audit(checkpoint=path)
    assert path.read_bytes() == data


def test_a_version_1_checkpoint_resumes(tmp_path):
    path = shutil.copy(HERE / "fixtures" / "checkpoint-v1.jsonl", tmp_path)
    model = Counting()
    options = {"input_noise": xstab.noise.Typos(), "input_levels": [0.3], "level": None}
    report = quick_audit(model, TEXTS[:3], **options, checkpoint=path)
    # The first is explained once more, to see that the explainer still gives its scores.
    assert ([record.position for record in report.records], explained(model)) == ([0, 1, 2], [0, 2])


def test_a_second_process_is_refused_while_the_first_holds_the_file(tmp_path):
    path = tmp_path / "run.jsonl"
    command = [sys.executable, "-c", HOLDS_THE_FILE_AT_INPUT_3, path]
    with subprocess.Popen(command, cwd=HERE.parent, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as first:
        assert first.stdout.readline() == "halfway\n"
        data = path.read_bytes()
        try:
            with pytest.raises(RuntimeError, match="in use by another audit"):
                quick_audit(checkpoint=path)
            assert path.read_bytes() == data
        finally:
            first.communicate()
    model = Counting()
    assert_same(quick_audit(model, checkpoint=path), quick_audit())
    assert explained(model) == []


def test_noise_scaled_by_another_table_is_refused(tmp_path):
    rows = np.random.default_rng(0).normal(size=(12, 3))

    def audit(reference):
        noise = xstab.noise.GaussianNoise(reference)
        options = {"background": rows, "input_noise": noise, "input_levels": [0.01], "checkpoint": tmp_path / "run"}
        return quick_audit(lambda batch: expit(2 + batch.sum(axis=1) / 2), rows[:5], xstab.ExactShapley(), **options)

    first = audit(rows)
    assert_same(audit(rows.copy()), first)
    with pytest.raises(ValueError, match="with a different input_noise\\."):
        audit(50 * rows)


@pytest.mark.skipif(not hasattr(model_selection, "FixedThresholdClassifier"), reason="Needs scikit-learn 1.5.")
def test_other_retrained_models_and_another_threshold_are_refused(tmp_path):
    rows = np.random.default_rng(0).normal(size=(40, 3))
    y = rows.sum(axis=1) > 0

    def audit(threshold=0.5, seed=0):
        model = model_selection.FixedThresholdClassifier(LogisticRegression(), threshold=threshold).fit(rows, y)
        retrained = xstab.noise.refit(model, rows, y, n=2, rng=seed)
        return xstab.audit(model, rows[:2], background=rows[:2], retrained=retrained, checkpoint=tmp_path, rng=0)

    assert_same(audit(), audit())
    with pytest.raises(ValueError, match="with a different retrained\\."):
        audit(seed=1)
    with pytest.raises(ValueError, match="with a different model"):
        audit(threshold=0.2)


def test_a_source_is_known_by_what_it_does(tmp_path):
    class Tempering(xstab.noise.Source):
        name = "tempering"
        n_draws = 2

        def __init__(self, power):
            self.power = power

        def perturb(self, game, draw, rng):
            model = xstab.as_predictor(lambda texts: sentiment(texts)[:, 1] ** self.power)
            return type(game)(model, game.features, game.label)

    options = {"inputs": TEXTS[:2], "checkpoint": tmp_path}
    assert_same(quick_audit(sources=[Tempering(2)], **options), quick_audit(sources=[Tempering(2)], **options))
    with pytest.raises(ValueError, match="with a different sources\\."):
        quick_audit(sources=[Tempering(3)], **options)


def functions_that_read(hidden):
    """Each depends on a value that neither its code nor its attributes show."""

    def explainer(predict_proba, x, label, rng):
        return hidden[0] * predict_proba(x.split())[:, label]

    def input_noise(model, x, level, rng):
        return drift(model, x, level * hidden[0], rng)

    def split(text):
        return re.findall(r"\w+", text)[hidden[0] - 1 :]

    return {"explainer": explainer, "input_noise": input_noise, "split": split}


@pytest.mark.parametrize("name", ["explainer", "input_noise", "split"])
def test_a_function_is_known_by_what_it_returns(tmp_path, name):
    function = functions_that_read([1])[name]
    first = quick_audit(checkpoint=tmp_path / "run", **{name: function})
    rewritten = quick_audit(checkpoint=tmp_path / "run", **{name: lambda *arguments: function(*arguments)})
    assert_same(rewritten, first)
    with pytest.raises(ValueError, match=f"with a different {name}\\."):
        quick_audit(checkpoint=tmp_path / "run", **{name: functions_that_read([2])[name]})


def test_a_function_that_never_repeats_itself_resumes_with_a_warning(tmp_path):
    generator = np.random.default_rng(0)

    def jittery(predict_proba, x, label, rng):
        return predict_proba(x.split())[:, label] + generator.normal(0, 0.01, len(x.split()))

    quick_audit(explainer=jittery, checkpoint=tmp_path)
    with pytest.warns(xstab.XstabWarning, match="cannot show that it was made with the same explainer"):
        quick_audit(explainer=jittery, checkpoint=tmp_path)


@pytest.mark.parametrize("changed", ["model", "retrained"])
def test_a_model_that_changed_for_one_finished_input_alone_is_refused(tmp_path, changed):
    texts = [f"a good film {i}" for i in range(40)]

    def patched(batch):
        return sentiment([text.replace(" 31", " dull") for text in batch])

    call = {"model": sentiment, "inputs": texts, "retrained": [lambda batch: sentiment(batch)[:, 1] ** 2]}
    options = {"explainer": xstab.ExactShapley(), "output_levels": [], "checkpoint": tmp_path}
    quick_audit(**call, **options)
    change = {"model": patched, "retrained": [lambda batch: patched(batch)[:, 1] ** 2]}
    with pytest.raises(ValueError, match=f"with a different {changed}\\."):
        quick_audit(**call | {changed: change[changed]}, **options)
