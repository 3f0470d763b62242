"""`schema`, `list --json` and `history`."""

import json
from pathlib import Path

import jsonschema
import pytest
from support import call, stepwatch

import stepwatch as sw
from stepwatch._analysis.history import ListedRun, history_of
from stepwatch._cli.schema import RESULTS


def valid(command, *arguments):
    done = stepwatch(command, "--json", *arguments)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    jsonschema.validate(found, json.loads(stepwatch("schema", command).stdout))
    return found


def commit(text):
    Path("model.txt").write_text(text)
    call("git", "add", "model.txt")
    call("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", text)
    return call("git", "rev-parse", "HEAD").stdout[:12]


def train(clock, step_s):
    with sw.record(name="job", quiet=True) as run:
        for _ in sw.steps(range(40)):
            clock.spend("forward", step_s)
    return run.report().to_dict()["path"]


def test_runs_by_commit(clock):
    call("git", "init")
    commits, runs = [], []
    for number, step_s in enumerate((1, 1, 2, 2)):
        commits.append(commit(str(number)))
        runs.append(train(clock, step_s))
    listed = valid("list")["runs"]
    assert [(one["commit"], one["step_s"]) for one in listed] == [
        *zip(commits, (1, 1, 2, 2), strict=True)
    ]
    changes = [one["speed_change"] for one in valid("history", "job")["runs"]]
    assert changes == [None, None, pytest.approx(2), None]
    assert commits[2][:7] in stepwatch("history").stdout
    assert valid("compare", *runs[1:3])["verdict"] == "slower"
    assert valid("whatif", "--faster=forward=2")["predicted_loop_s"] == pytest.approx(40)
    assert valid("report")["verdict"]["kind"] == "compute-bound"


@pytest.mark.parametrize("is_edited", [False, True])
def test_an_edited_tree_is_dirty(is_edited):
    call("git", "init")
    head = commit("first")
    Path("model.txt").write_text("second" if is_edited else "first")
    Path("job.py").touch()
    stepwatch("run", "job.py")
    assert valid("report")["git"] == {"commit": head, "dirty": is_edited}


@pytest.mark.parametrize(
    ("times", "machines", "changed"),
    [
        ([1, 1.02, 0.99, 1.01, 1.5, 1.52], "aaaaaa", [4]),
        ([1, 1.02, 1.6, 1.01, 1, 1.02], "aaaaaa", []),  # one disturbed run
        ([1, 1.2, 0.95, 1.25, 1, 1.22], "aaaaaa", []),  # a noisy machine
        ([1, 1, 1, 2, 2, 2], "aaabbb", []),
    ],
)
def test_only_a_lasting_change_on_one_machine_is_marked(times, machines, changed):
    runs = [
        ListedRun(at, "job", str(at), "finished", 9, 9, step_s, 1, str(at), False, machine, "")
        for at, (step_s, machine) in enumerate(zip(times, machines, strict=True))
    ]
    rows = history_of("job", runs).runs
    assert [at for at, row in enumerate(rows) if row.speed_change] == changed


@pytest.mark.parametrize("command", RESULTS)
def test_each_schema_is_valid_and_refuses_other_data(command):
    schema = json.loads(stepwatch("schema", command).stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    assert not jsonschema.Draft202012Validator(schema).is_valid({"schema": "one"})
