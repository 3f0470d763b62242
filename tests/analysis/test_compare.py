import json
import random
import sys
import time

import pytest
from pytest import approx
from support import call, script, stepwatch

import stepwatch as sw


@pytest.fixture
def run(clock):
    def record(name, data=0.01, forward=0.03, size=8, steps=100, save=0.0, loss=1.0, **more):
        noise = random.Random(name)
        with sw.record(name, quiet=True, out=more.get("out")) as opened:
            for step, _ in enumerate(sw.steps(clock.loader(steps, data, size))):
                wander = 1 + more.get("wander", 0) * (step // 20 % 2)
                jitter = noise.uniform(0, more.get("jitter", 0))
                clock.spend(
                    "forward", (forward * wander + jitter) if step else more.get("first", 1)
                )
                sw.log(loss=loss)
            if save:
                clock.spend("checkpoint", save)
        return opened

    return record


def test_the_phase_that_moved_is_named_and_warm_up_is_apart(run):
    compared = sw.compare(run("a"), run("b", data=0.02, first=30))
    found = compared.to_dict()
    assert (found["verdict"], found["phase"], found["ratio"]) == ("slower", "data", approx(1.25))
    assert 1.15 < found["interval"][0] < 1.25 < found["interval"][1] < 1.35
    assert "times slower than A (a)" in str(compared)
    assert sw.compare("b", "a").to_dict()["verdict"] == "faster"


def test_batches_of_other_sizes_are_compared_per_sample(run):
    found = sw.compare(run("a"), run("b", forward=0.05, size=16)).to_dict()
    assert (found["unit"], found["ratio"]) == ("sample", approx(0.75))


def test_one_run_a_side_cannot_show_a_small_change_and_several_can(run):
    for number in range(6):
        run(f"a{number}", out=f"A/{number}", jitter=0.001)
        run(f"b{number}", out=f"B/{number}", jitter=0.001, forward=0.0315)
    assert sw.compare("A/0", "B/0").to_dict()["verdict"] == "inconclusive"
    assert sw.compare("A/0", "A/1").to_dict()["verdict"] == "no-difference"
    found = sw.compare("A", "B").to_dict()
    assert (found["verdict"], found["a"]["runs"]) == ("slower", 6)


def test_batches_that_come_in_bursts_are_no_wandering_of_the_machine(run, clock):
    with sw.record("b", quiet=True):
        for step in sw.steps(range(105)):
            clock.spend("forward", 0.04 if step % 2 else 0.001)
    low, high = sw.compare(run("a"), "b").to_dict()["interval"]
    assert 0.4 < low < high < 0.65


def test_brief_runs_on_the_cpu_cannot_show_what_long_ones_can(run, clock, monkeypatch):
    monkeypatch.setattr("stepwatch._recorder.usage._cpu_ms", lambda: clock() // 1_000_000)
    for forward, verdict in ((0.002, "inconclusive"), (0.2, "slower")):
        a, b = (run(name, 0, forward * factor) for name, factor in (("a", 1), ("b", 1.5)))
        assert sw.compare(a, b).to_dict()["verdict"] == verdict


def test_a_wandering_pace_is_inconclusive(run):
    found = sw.compare(run("a", wander=0.4), run("b", wander=0.4, forward=0.034)).to_dict()
    assert (found["verdict"], found["phase"]) == ("inconclusive", None)


def test_a_final_checkpoint_counts_only_for_equal_work(run):
    found = sw.compare(run("a", save=0.1), run("b", save=2.15)).to_dict()
    assert (found["phase"], found["ratio"]) == ("checkpoint", approx(1.5))
    found = sw.compare("b", run("c", save=2.15, steps=400)).to_dict()
    assert found["ratio"] == approx(1)
    assert "checkpoint is left out" in found["notes"][0]


@pytest.mark.parametrize(("loss", "warns"), [(1.02, False), (2.0, True), (float("nan"), True)])
def test_losses_that_diverge(run, loss, warns):
    assert ("diverge" in str(sw.compare(run("a"), run("b", loss=loss)))) == warns


def test_the_gate(run):
    run("a"), run("b", data=0.02), run("few", steps=2)

    def status(*arguments):
        return stepwatch("compare", *arguments).returncode

    assert [status("a", "b", f"--fail-if-slower={most}") for most in ("5%", "30%", "5")] == [
        1,
        0,
        2,
    ]
    assert status("b", "a", "--fail-if-slower=5%") == status("a", "few") == 0
    assert status("a", "few", "--fail-if-slower=5%") == status("a", "nothing") == 2
    shown = stepwatch("compare", "a", "b", "--markdown").stdout
    assert "| data | 10.0 ms | 20.0 ms | +10.0 ms |" in shown


def test_runs_of_one_name_are_told_apart(run, monkeypatch):
    def start(forward, command):
        monkeypatch.setattr(sys, "orig_argv", ["python", "train.py", *command.split()])
        return run("ab", data=0, forward=forward)

    compared = sw.compare(start(0.055, "--lr 1 --seed 3"), start(0.01, "--lr 2 --seed 3 --amp"))
    a, b = (time.localtime(compared.to_dict()[side]["started_at"]) for side in "ab")
    shown = " ".join(str(compared).split())
    assert "B (--lr 2 --amp) is 5.5 times faster than A (--lr 1)" in shown
    assert time.strftime("A ab, started %Y-%m-%d %H:%M:%S: train.py --lr 1 --seed 3", a) in shown
    assert time.strftime("B ab, started %Y-%m-%d %H:%M:%S: train.py --lr 2", b) in shown
    assert "command: --lr 1 -> --lr 2; nothing -> --amp" in shown


SLEEPER = """
    import sys, time, stepwatch as sw
    print("output of its own")
    for _ in sw.steps(range(1000)):
        with sw.phase("forward"):
            time.sleep(float(sys.argv[1]))
    """


def test_commands_run_in_pairs():
    script(SLEEPER)
    commands = ["--commands", "job.py 0.01", f"X=1 {sys.executable} job.py 0.04"]
    done = stepwatch("compare", *commands, "--repeat=4", "--max-steps=20", "--json")
    found = json.loads(done.stdout)
    assert (found["verdict"], found["phase"], found["b"]["runs"]) == ("slower", "forward", 4)
    assert [row["what"] for row in found["differences"]] == ["command"]
    failed = stepwatch("compare", "--commands", "job.py x", "job.py 0")
    assert (failed.returncode, "command A exited with status 1" in failed.stderr) == (2, True)


def test_the_git_commit_is_among_the_differences():
    git, commits = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"], []
    call(*git, "init")
    for name in "ab":
        call(*git, "commit", "--allow-empty", "-m", name, check=True)
        call(*git, "pack-refs", *["--all"] * (name == "b"))
        commits.append(call(*git, "rev-parse", "HEAD").stdout[:12])
        stepwatch("run", f"--name={name}", "--max-steps=20", script(SLEEPER), "0.001")
    differences = sw.compare("a", "b").to_dict()["differences"]
    assert differences == [{"what": "git commit", "a": commits[0], "b": commits[1]}]
