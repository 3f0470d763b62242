"""A disk that fails for a while, and a reader in another container."""

import contextlib
import resource
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from pytest import approx
from support import call, script, wait_for

import stepwatch as sw
from stepwatch._recorder import flusher, session
from stepwatch._runfile import folders, writer


@contextlib.contextmanager
def disk_with_room_for(size):
    """Yields a function that mends it early. A write that crosses the limit is torn."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, before)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def train(clock, steps, phase="forward"):
    for _ in sw.steps(range(steps)):
        clock.spend(phase, 1)
    session.current.flusher.flush()


def size_of(run):
    return sum(Path(path).stat().st_size for path in folders.files_of(run.path))


@pytest.mark.parametrize("steps_before", [0, 10])
@pytest.mark.parametrize("room", [0, 5, 50])
def test_writes_that_fail_for_a_while_lose_nothing(clock, steps_before, room):
    with sw.record(quiet=True) as run:
        if steps_before:
            train(clock, steps_before)
        with disk_with_room_for(size_of(run) + room):
            train(clock, 10, "backward")
            train(clock, 10)
        train(clock, 10)
    report = run.report().to_dict()
    assert (report["train"]["steps"], report["notes"]) == (steps_before + 30, [])
    assert report["time_s"]["backward"] == approx(10)


def test_a_long_failure_is_booked_as_unrecorded(clock, monkeypatch):
    monkeypatch.setattr(flusher, "INTERVAL_S", 1000)
    with sw.record(quiet=True) as run:
        train(clock, 10)
        with disk_with_room_for(size_of(run) + 20):
            train(clock, 10)
            waiting = session.current.flusher.writer._unwritten_size
            monkeypatch.setattr(writer, "MOST_UNWRITTEN_BYTES", waiting - 1)
            train(clock, 30, "backward")
        train(clock, 10, "backward")
    report = run.report().to_dict()
    assert (report["train"]["steps"], report["wall_s"]) == (30, approx(60))
    assert (report["time_s"]["unrecorded"], report["time_s"]["backward"]) == approx((30, 10))
    assert "30.0 s are unrecorded" in report["notes"][0]


def test_the_last_write_is_tried_again(clock, monkeypatch):
    monkeypatch.setattr(flusher, "_BRIEF_FAILURE_S", 60)
    with disk_with_room_for(0) as mend, sw.record(quiet=True) as run:
        train(clock, 10)
        threading.Timer(0.3, mend).start()
    report = run.report().to_dict()
    assert (report["status"], report["train"]["steps"]) == ("finished", 10)


def test_a_live_job_in_another_pid_namespace_is_running(monkeypatch):
    container = ["unshare", "--user", "--map-root-user", "--pid", "--kill-child"]
    if sys.platform != "linux" or call(*container, "true").returncode:
        pytest.skip("no namespace can be made here")
    source = """
        import sys, stepwatch as sw
        with sw.record(out="run", quiet=True):
            for _ in sw.steps(range(3)):
                pass
            sys.stdin.read()
    """
    with subprocess.Popen([*container, sys.executable, script(source)], stdin=subprocess.PIPE):
        wait_for(lambda: any(map(folders.meta_of, Path().glob("run/*.swr"))))
        with monkeypatch.context() as outside:  # where its number, 1, is another process's
            outside.setattr("psutil.Process", None)
            assert sw.load("run").to_dict()["status"] == "running"
    assert sw.load("run").to_dict()["status"] == "finished"
