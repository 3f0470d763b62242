"""Training under each fault ends with the weights that it has without stepwatch."""

import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import STEPWATCH, latest, python, script, stepwatch, wait_for

import stepwatch as sw
from stepwatch._runfile import folders

KILLS = int(os.environ.get("KILLS", "10"))
TRAINS = """
    import itertools, os, shutil, sys, threading, time
    import numpy as np
    import stepwatch as sw

    def set_the_clock_back():
        real = time.time
        time.time = lambda: real() - 86400

    def fork():
        if not (child := os.fork()):
            with sw.phase("child"):
                os._exit(0)
        os.waitpid(child, 0)

    def mark_busily():
        for _ in range(2000):
            with sw.phase("thread"):
                sw.log(x=1)

    fault, noise, weights, threads = sys.argv[1], np.random.default_rng(0), np.zeros(4), []
    for step, batch in enumerate(sw.steps(noise.normal(size=(1500, 8, 4)))):
        with sw.phase(f"name {step}" if fault == "new names" else "forward"):
            weights -= 0.01 * batch.T @ (batch @ weights - 1)
            time.sleep(0.001)
        if fault == "leaks":
            sw.begin("leaked")
        elif fault == "forks" and step % 10 == 0:
            fork()
        if step == 800 and fault == "removed":
            shutil.rmtree("stepwatch-runs", ignore_errors=True)
        elif step == 800 and fault in ("stalled", "clock"):
            open("stalled", "w").close() if fault == "stalled" else set_the_clock_back()
        elif step % 20 == 0 and len(threads) < 64 and fault in ("threads", "forks"):
            threads.append(threading.Thread(target=mark_busily))
            threads[-1].start()
    print(weights.tolist())
    """
STALLS = """
    import os, sys, time

    def block(event, arguments):
        if event == "open" and str(arguments[0]).endswith(".swr") and os.path.exists("stalled"):
            time.sleep(1000)

    sys.addaudithook(block)
    """
LENIENT = {"STEPWATCH_STRICT": None, "PYTHONWARNINGS": "ignore::DeprecationWarning"}


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    job = script(TRAINS, tmp_path_factory.mktemp("plain") / "job.py")
    return python(job, "none", env={"STEPWATCH": "0"}).stdout


@pytest.mark.parametrize(
    ("fault", "warnings"),
    [("clock", 0), ("threads", 0), ("forks", 0), ("new names", 1), ("leaks", 1)],
)
def test_the_run_stays_whole(weights, fault, warnings):
    done = stepwatch("run", "--quiet", script(TRAINS), fault, env=LENIENT)
    assert (done.returncode, done.stdout) == (0, weights)
    assert done.stderr.count("\n") == warnings, done.stderr
    report = latest()
    assert (report["status"], report["train"]["steps"]) == ("finished", 1500)
    assert sum(report["time_s"].values()) == pytest.approx(report["wall_s"])
    assert 1.5 < report["loop_s"] < 600


@pytest.mark.parametrize("fault", ["removed", "stalled"])
@pytest.mark.parametrize("launched", [False, True])
def test_a_disk_that_goes_away_gives_a_warning(weights, fault, launched):
    command = (stepwatch, "run") if launched else (python,)
    script(STALLS, "sitecustomize.py")
    done = command[0](*command[1:], script(TRAINS), fault, env=LENIENT | {"PYTHONPATH": "."})
    assert (done.returncode, done.stdout) == (0, weights)
    assert done.stderr.count("warning") in (1, 1 + launched), done.stderr


def test_paths_with_spaces_and_accents(weights, monkeypatch):
    Path("mes données").mkdir()
    monkeypatch.chdir("mes données")
    done = stepwatch("run", script(TRAINS, "entraîne moi.py"), "none")
    assert (done.stdout, "stepwatch entraîne moi: finished" in done.stderr) == (weights, True)
    assert stepwatch("report", "entraîne moi", "--html=résumé 1.html").returncode == 0
    assert "<h1>entraîne moi</h1>" in Path("résumé 1.html").read_text("utf-8")


def test_a_run_that_is_killed_at_any_moment_opens_and_lacks_little():
    source = """
        import time, stepwatch as sw
        for _ in sw.steps(range(10**9)):
            with sw.phase("forward"):
                time.sleep(0.001)
        """

    def kill(number):
        folder = f"run {number}"
        command = [*STEPWATCH, "run", "--quiet", "--out", folder, "job.py"]
        with subprocess.Popen(command, start_new_session=True) as job:
            wait_for(
                lambda: (
                    os.path.isdir(folder) and any(map(os.path.getsize, folders.files_of(folder)))
                )
            )
            began = time.time()
            time.sleep(random.Random(number).uniform(0, 4))
            os.killpg(job.pid, signal.SIGKILL)
            killed_at = time.time()
        return killed_at - (sw.load(folder).to_dict()["progress"]["at"] or began)

    script(source)
    with ThreadPoolExecutor(2) as pool:
        lacking = list(pool.map(kill, range(KILLS)))
    print(f"{KILLS} kills: at most {max(lacking):.2f} s are lacking", file=sys.stderr)
    assert max(lacking) < 2
