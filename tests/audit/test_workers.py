import os
import signal
import threading
from collections import Counter

import joblib
import pytest
from reviews import TEXTS, assert_same, quick_audit, sentiment

import xstab

needs_sigkill = pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="Windows has no SIGKILL.")


class Traced:
    """A model that notes each process which unpacks it, and can kill the worker that explains input 3."""

    def __init__(self, folder, kills=0):
        self.folder, self.kills, self.parent = folder, kills, os.getpid()

    def __setstate__(self, state):
        vars(self).update(state)
        with (self.folder / "unpacked").open("a") as file:
            print(os.getpid(), file=file)

    def __call__(self, texts):
        doomed = os.getpid() != self.parent and any("jokes" in text for text in texts)
        if doomed and len(list(self.folder.glob("killed-*"))) < self.kills:
            (self.folder / f"killed-{os.getpid()}").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return sentiment(texts)

    def unpackings(self):
        return Counter((self.folder / "unpacked").read_text().split())


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        yield cluster


def test_two_jobs_equal_one_and_unpack_the_model_once_each(tmp_path):
    model = Traced(tmp_path)
    assert_same(quick_audit(model, n_jobs=2), quick_audit())
    assert set(model.unpackings().values()) == {1}
    assert str(os.getpid()) not in model.unpackings()


def test_threads_equal_one_job():
    with joblib.parallel_config("threading"):
        spread = quick_audit(lambda texts: sentiment(texts), n_jobs=2)
    assert_same(spread, quick_audit())


def test_the_multiprocessing_backend_is_refused_with_those_that_work():
    with joblib.parallel_config("multiprocessing"), pytest.raises(ValueError, match='"loky", or "threading" or "dask"'):
        quick_audit(n_jobs=2)


def test_workers_fill_a_checkpoint(tmp_path):
    quick_audit(n_jobs=2, checkpoint=tmp_path / "run.jsonl")
    filled = (tmp_path / "run.jsonl").read_text()
    assert_same(quick_audit(checkpoint=tmp_path / "run.jsonl"), quick_audit())
    assert (tmp_path / "run.jsonl").read_text() == filled  # Nothing was left to do.


@needs_sigkill
def test_a_killed_worker_costs_nothing(tmp_path):
    assert_same(quick_audit(Traced(tmp_path, kills=1), n_jobs=2), quick_audit())
    assert len(list(tmp_path.glob("killed-*"))) == 1


@needs_sigkill
def test_an_input_that_kills_every_worker_is_reported(tmp_path):
    with pytest.warns(xstab.XstabWarning, match="Left out after an error: input 1"):
        report = quick_audit(Traced(tmp_path, kills=99), TEXTS[2:5], n_jobs=2)
    assert [record.position for record in report.records] == [0, 2]


def test_a_model_that_cannot_travel_gets_a_clear_error():
    lock = threading.Lock()

    def model(texts):
        with lock:
            return sentiment(texts)

    with pytest.raises(TypeError, match=r"cannot be sent to workers.*n_jobs"):
        quick_audit(model, n_jobs=2)


def test_dask_equals_one_job_and_the_model_travels_once(tmp_path, cluster):
    model = Traced(tmp_path)
    model.weights = os.urandom(2_000_000)
    with joblib.parallel_config("dask"):
        spread = quick_audit(model, TEXTS * 2, n_jobs=2)
    assert_same(spread, quick_audit(inputs=TEXTS * 2))
    assert set(model.unpackings().values()) == {1}
    # A parcel inside each task would reach the scheduler once for each input.
    scattered = [event["count"] for _, event in cluster.scheduler.get_events("all") if event["action"] == "scatter"]
    assert scattered == [1]


def test_a_models_own_joblib_calls_stay_on_its_dask_worker(cluster):
    parent = os.getpid()

    def model(texts):
        if os.getpid() != parent:
            threads = joblib.Parallel()(joblib.delayed(threading.get_ident)() for _ in range(2))
            assert set(threads) == {threading.get_ident()}
        return sentiment(texts)

    with joblib.parallel_config("dask"):
        assert_same(quick_audit(model, n_jobs=2), quick_audit())


@needs_sigkill
def test_dask_survives_a_killed_worker(tmp_path, cluster):
    with joblib.parallel_config("dask"):
        spread = quick_audit(Traced(tmp_path, kills=1), n_jobs=2)
    assert_same(spread, quick_audit())
    assert len(list(tmp_path.glob("killed-*"))) == 1
