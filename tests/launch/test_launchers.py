"""Real ranks over gloo, under each launcher."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from launchers import JOB, LOOPBACK, free_port, line_with, torchrun
from pytest import approx
from support import (
    STEPWATCH,
    call,
    environment,
    kinds,
    latest,
    script,
    slow,
    stepwatch,
    verdict,
    wait_for,
)

import stepwatch as sw
from stepwatch._runfile import folders


def run(*command):
    done = stepwatch("run", "--", *command, env=LOOPBACK)
    assert done.returncode == 0, done.stderr
    return done


def assert_rank_1_is_late(phase="data"):
    report = latest()
    (found,) = [one for one in report["findings"] if one["kind"] in ("straggler", "input-bound")]
    assert (verdict(report), found["rank"], found["phase"]) == ("straggler", 1, phase)
    assert found["cost_s"] == approx(50 * 0.06, rel=0.25)
    assert (report["status"], report["notes"], len(folders.all_runs())) == ("finished", [], 1)
    assert (report["train"]["steps"], report["train"]["samples"]) == (50, 400)
    assert phase != "data" or found["where"] == line_with("the slow line")


@pytest.mark.parametrize(
    ("kind", "phase"),
    [("ddp", "backward"), slow("buffers", "data"), ("fsdp", "data"), ("by hand", "forward")],
)
def test_torchrun(kind, phase):
    done = run(*torchrun(kind=kind, late=60, late_in=phase))
    assert_rank_1_is_late(phase)
    assert done.stderr.count("Straggler") == 1


def test_balanced_ranks_learn_the_same_and_get_no_finding():
    plain = call(*torchrun(), env=LOOPBACK)
    assert json.loads(run(*torchrun()).stdout)["loss"] == json.loads(plain.stdout)["loss"]
    assert all(finding["rank"] is None for finding in latest()["findings"])


def test_rank_0_saving_is_no_straggler():
    run(*torchrun(checkpoint=500))
    assert (verdict(latest()), latest()["findings"][0]["rank"]) == ("checkpoint-heavy", 0)


@pytest.mark.parametrize("launcher", ["spawn", "lightning", slow("ray")])
def test_launchers_within_the_script(launcher):
    run(sys.executable, JOB, json.dumps({"launcher": launcher, "late": 60}))
    assert_rank_1_is_late()


@pytest.mark.slow
def test_accelerate_launch():
    # Its launcher for several GPUs is the one that starts local processes without MPI.
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
    place = ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    run(*launch, "--num_processes=2", *place, JOB, '{"late": 60}')
    assert_rank_1_is_late()


def test_a_script_that_records_itself_under_torchrun():
    source = f"""
        import runpy, stepwatch
        with stepwatch.record("own", attach=True):
            runpy.run_path({str(JOB)!r}, run_name="__main__")
        """
    done = call(*torchrun(job=script(source), late=60), env=LOOPBACK)
    assert done.stderr.count("Straggler") == 1, done.stderr
    assert_rank_1_is_late()


@contextlib.contextmanager
def started(command, **env):
    env = environment(**LOOPBACK, **env)
    with open("stderr", "a") as log:
        job = subprocess.Popen(list(map(str, command)), env=env, stderr=log)
    try:
        yield job
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes = [psutil.Process(job.pid), *psutil.Process(job.pid).children(True)]
            for process in processes:
                process.kill()
            psutil.wait_procs(processes[1:], 10)
        job.wait()


@pytest.mark.parametrize(
    "variables",
    [
        {
            "SLURM_JOB_ID": "12",
            "SLURM_STEP_ID": "0",
            "SLURM_STEP_NUM_TASKS": "2",
            "SLURM_PROCID": "{}",
        },
        {"PMIX_NAMESPACE": "a@1", "OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "{}"},
    ],
    ids=["Slurm", "MPI"],
)
def test_one_launch_on_each_node(variables):
    meeting = ["env", "MASTER_ADDR=127.0.0.1", f"MASTER_PORT={free_port()}", "WORLD_SIZE=2"]

    def node(rank):
        job = [*meeting, f"RANK={rank}", sys.executable, JOB, '{"late": 60}']
        own = {name: value.format(rank) for name, value in variables.items()}
        return started([*STEPWATCH, "run", "--", *job], **own)

    with node(0) as first, node(1) as second:
        assert (first.wait(120), second.wait(120)) == (0, 0)
    assert_rank_1_is_late()
    assert Path("stderr").read_text().count("Straggler") == 1
    assert sw.load("torch_ranks").to_dict()["exit_status"] == 0


def culprit_of(report):
    return tuple(report["progress"]["culprit"][key] for key in ("rank", "state", "step", "waiting"))


def test_a_stuck_rank_is_named_while_the_other_waits():
    with started([*STEPWATCH, "run", "--hang-after=3", "--", *torchrun(trouble="hang")]):
        wait_for(lambda: "is stuck" in Path("stderr").read_text())
        report, where = latest(), line_with("the stuck line")
        found = report["findings"][0]
        assert (found["kind"], found["rank"], found["where"]) == ("hang", 1, where)
        assert (found["phase"], *culprit_of(report)) == ("data", 1, "hung", 20, [0])
        assert "communication-bound" not in kinds(report)
        watch = subprocess.Popen([*STEPWATCH, "watch"], stdout=subprocess.PIPE, text=True)
        shown = " ".join(watch.stdout.readline().strip() for _ in range(3))
        os.kill(watch.pid, signal.SIGKILL)
        watch.communicate()
        assert "rank 1 on" in shown and where in shown and "waiting for it: rank 0" in shown
    assert culprit_of(latest()) == (1, "hung", 20, [0])


def test_a_dead_rank_is_named():
    done = stepwatch("run", "--", *torchrun(trouble="die"), env=LOOPBACK)
    assert culprit_of(latest()) == (1, "dead", 20, [0])
    assert "is dead, last seen in data after step 20" in done.stderr


def test_a_failed_rank_is_named_with_its_line():
    stepwatch("run", "--", *torchrun(trouble="raise"), env=LOOPBACK)
    found = latest()["progress"]["culprit"]
    expected = (1, "ValueError", "data", line_with("a bad sample"))
    assert (found["rank"], found["error"], found["phase"], found["where"]) == expected


def test_an_elastic_restart_is_a_new_attempt():
    done = run(*torchrun("--max-restarts=1", trouble="raise", checkpoint=10))
    report = latest()
    first, second = report["attempts"]
    assert (first["status"] != "finished", first["ranks"], second["steps"]) == (True, 2, 50)
    assert first["down_s"] > 0.5
    assert report["status"] == "finished"
    assert "restarts  1, after" in done.stderr


def test_jax_tells_its_rank():
    source = """
        import sys, jax, stepwatch as sw
        address, rank = sys.argv[1], int(sys.argv[2])
        jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
        double = jax.jit(lambda x: 2 * x)
        for x in sw.steps(range(10)):
            sw.log(loss=double(x))
        """
    job = [*STEPWATCH, "run", "--out=shared", script(source), f"127.0.0.1:{free_port()}"]
    with started([*job, 0]) as first, started([*job, 1]) as second:
        assert (first.wait(120), second.wait(120)) == (0, 0), Path("stderr").read_text()
    assert [rank["rank"] for rank in sw.load("shared").to_dict()["ranks"]] == [0, 1]
