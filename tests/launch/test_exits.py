"""Ways to leave that skip `atexit`, or hide their status from it."""

import pytest
from support import latest, python, script, stepwatch

TRAINS = """
import os, pickle, sys, time, stepwatch as sw
def train(steps=20, status=0):
    sw.record(quiet=True)
    for _ in sw.steps(range(steps), size=2):
        with sw.phase("forward"):
            time.sleep(0.005)
    return status
"""
CAUGHT = "train()\ntry: sys.exit(1)\nexcept SystemExit as error: "


@pytest.mark.parametrize(
    ("ending", "exit_status", "status"),
    [
        ("train(); os._exit(0)", 0, "finished"),
        ("train(); os._exit(4)", 4, "failed"),
        ("sys.exit(train(status=1))", 1, "failed"),
        ("train(); exit('no data')", 1, "failed"),
        (CAUGHT + "raise", 1, "failed"),
        (CAUGHT + "assert pickle.loads(pickle.dumps(error)).code == 1", 0, "finished"),
        (CAUGHT + "sys.exit(0)", 0, "finished"),
        ("train(); raise SystemExit(1)", 1, "exited"),
        ("raise SystemExit(train())", 0, "exited"),
        ("train()\ntry: raise SystemExit(1)\nexcept SystemExit: pass", 0, "finished"),
        ("train(); os.execlp('true', 'true')", 0, "finished"),
    ],
)
def test_a_run_without_a_launcher_is_whole_and_has_its_status(ending, exit_status, status):
    in_python = str(int(ending.endswith("raise")))
    done = python(script(TRAINS + ending), env={"STEPWATCH_PURE_PYTHON": in_python})
    assert (done.returncode, done.stderr) == (exit_status, "no data\n" * ("no data" in ending))
    report = latest()
    assert (report["status"], report["train"]["steps"], report["notes"]) == (status, 20, [])


@pytest.mark.parametrize("start", [(python,), (stepwatch, "run", "--quiet")])
def test_a_script_that_restarts_itself_is_one_run(start):
    restarts = """
parts = len(sys.argv)
train(steps=10 * (4 - parts))
if parts < 3:
    os.execl(sys.executable, sys.executable, *sys.argv, "again")
"""
    assert start[0](*start[1:], script(TRAINS + restarts)).returncode == 0
    report = latest()
    assert (report["status"], len(report["attempts"])) == ("finished", 1)
    assert (report["train"]["steps"], report["train"]["samples"]) == (60, 120)
    assert [one["train"]["steps"] for one in report["trainings"]] == [30, 20, 10]
    assert report["loop_s"] == pytest.approx(sum(one["loop_s"] for one in report["trainings"]))
    assert report["wall_s"] == pytest.approx(sum(report["time_s"].values()))
    assert "restarted itself 2 times" in report["notes"][0]


def test_an_exec_that_fails_changes_nothing():
    fails = """
train()
try: os.execv(__file__, ["job"])
except PermissionError: train()
os.kill(os.getpid(), 9) if sw.record().report() else None
"""
    python(script(TRAINS + fails))
    assert (latest()["status"], latest()["train"]["steps"]) == ("killed", 40)
