"""A first step has no earlier one to be judged by."""

import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import STEPWATCH, script, verdict, wait_for

import stepwatch as sw
from stepwatch._recorder import session
from stepwatch._runfile.notes import Idle

SPINS = "import os\nwhile not os.path.exists('go'): sum(range(10**5))"
JOB = """
    import os, subprocess, sys, stepwatch as sw
    def deadlock():
        sys.stdin.read()
    def compile_here():
        exec(sys.argv[2])
    def compile_in_a_child():
        subprocess.run([sys.executable, "-c", sys.argv[2]])
    for step in sw.steps(range(3)):
        with sw.phase("forward"):
            pass
        with sw.phase("forward"):
            globals()[sys.argv[1]]()
"""


def report_of(kind):
    try:
        return sw.load(kind).to_dict()
    except sw.RunFileError:
        return None


@pytest.mark.skipif(sys.platform != "linux", reason="the children are found in /proc")
def test_a_deadlock_is_a_hang_and_a_compile_is_none():
    def run(kind):
        options = ["--hang-after=0.3", f"--out={kind}", "job.py", kind, SPINS]
        with subprocess.Popen(
            [*STEPWATCH, "run", *options], stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as job:
            wait_for(Path("go").exists)
            return job.communicate()[1]

    script(JOB)
    with ThreadPoolExecutor() as pool:
        errors = pool.map(run, ["deadlock", "compile_here", "compile_in_a_child"])
        try:
            wait_for(lambda: (report := report_of("deadlock")) and verdict(report) == "hang", 60)
            time.sleep(1.5)
            found = report_of("deadlock")["findings"][0]
        finally:
            Path("go").touch()
        _, *compiling = errors
    assert (found["where"], found["phase"]) == ("job.py:4", "forward")
    assert re.search(r"in forward in the first step at job.py:4; .* no CPU", found["message"])
    assert "Hang" not in "".join(compiling)


@pytest.mark.parametrize(
    ("phase", "seconds", "is_idle", "hangs"),
    [
        ("backward", 60, True, True),
        ("backward", 15, True, False),
        ("backward", 1000, False, False),
        ("compile", 1000, True, False),
        ("sync", 100, False, False),
        ("sync", 400, False, True),
    ],
)
def test_what_counts_as_a_hang_in_a_first_step(clock, monkeypatch, phase, seconds, is_idle, hangs):
    monkeypatch.setattr("stepwatch._recorder.idleness.Idleness.changes", lambda _: [])
    with sw.record(quiet=True) as run:
        for _ in sw.steps(range(1)):
            with sw.phase(phase):
                session.note(Idle(since=clock.ns if is_idle else None))
                clock.sleep(seconds)
                assert (verdict(run.report().to_dict()) == "hang") == hangs


def test_an_unmarked_first_step_begins_with_the_models_call(clock, monkeypatch):
    import torch

    def verdict_after_a_wait():
        session.note(Idle(since=clock.ns))
        clock.sleep(60)
        return verdict(run.report().to_dict())

    monkeypatch.setattr("stepwatch._recorder.idleness.Idleness.changes", lambda _: [])
    with sw.record(quiet=True, attach=True) as run:
        batch = next(iter(torch.utils.data.DataLoader(torch.ones(4, 2))))
        assert verdict_after_a_wait() != "hang"
        torch.nn.Linear(2, 2)(batch)
        assert verdict_after_a_wait() == "hang"
