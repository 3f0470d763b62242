"""Jobs on a real Slurm of one node."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from launchers import free_port
from support import STEPWATCH, call, finding, script, wait_for

import stepwatch as sw

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not shutil.which("slurmd") or os.getuid() != 0, reason="needs root and Slurm: see start.sh"
    ),
]
JOB = """
    import os, sys, time, stepwatch as sw
    for step in sw.steps(range(int(sys.argv[1]))):
        time.sleep(0.1)
        if step % 50 == 49:
            with sw.phase("checkpoint"):
                open("saved", "w").close()
        if step == 60 and os.environ.get("SLURM_RESTART_COUNT"):
            break
"""


@pytest.fixture(scope="module")
def slurm():
    """Returns a function that runs one of Slurm's commands, and gives its output."""
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are too long for a socket
        start = ["bash", Path(__file__).with_name("start.sh"), folder, free_port(), free_port()]
        with subprocess.Popen(start) as daemons:

            def run(*command):
                return call(*command, env={"SLURM_CONF": f"{folder}/slurm.conf"}).stdout.strip()

            try:
                wait_for(lambda: Path(folder, "node.pid").exists())
                wait_for(lambda: run("sinfo", "--noheader", "--format=%t") == "idle")
                yield run
            finally:
                run("scancel", "--user=root")
                daemons.terminate()
                daemons.wait()


def submit(slurm, steps, *options):
    command = shlex.join(["srun", *STEPWATCH, "run", "--out", "run", script(JOB), str(steps)])
    return slurm("sbatch", "--parsable", "--output=log", *options, "--wrap", command)


def await_end(slurm, job):
    wait_for(lambda: not slurm("squeue", "--noheader", f"--jobs={job}"), 300)
    return sw.load("run").to_dict()


def test_two_tasks_make_one_run(slurm):
    report = await_end(slurm, submit(slurm, 20, "--ntasks=2"))
    assert (report["status"], report["train"]["steps"]) == ("finished", 20)
    assert [one["rank"] for one in report["ranks"]] == [0, 1]


def test_a_time_limit_is_foreseen_and_then_named(slurm):
    job = submit(slurm, 3000, "--time=1")
    wait_for(lambda: Path("saved").exists())
    wait_for(lambda: "checkpoint" in sw.load("run").to_dict()["time_s"])
    wait_for(lambda: "warning: the queue's time limit comes in" in Path("log").read_text())
    foreseen = finding(sw.load("run").to_dict(), "deadline")
    assert "end the job in 0:00:" in foreseen["message"]
    assert "--time=0:0" in foreseen["advice"]
    report = await_end(slurm, job)
    assert report["status"] == "killed"
    assert "time limit ended the job" in finding(report, "deadline")["message"]


def test_a_requeued_job_goes_on_in_its_run(slurm):
    job = submit(slurm, 3000, "--requeue")
    wait_for(lambda: Path("saved").exists())
    slurm("scontrol", "requeue", job)
    report = await_end(slurm, job)
    assert [one["status"] for one in report["attempts"]] == ["killed", "finished"]
    assert report["train"]["steps"] == 61
