import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from launchers import LOOPBACK, torchrun
from pytest import approx
from support import ROOT, call, counts, latest, python, script, slow
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import stepwatch as sw

DATA = [np.full(6, 1.0), np.full(6, 2.0), np.full(2, 9.0)]
MEAN = (6 * 1 + 6 * 2 + 2 * 9) / 14


def fit(*arguments, **options):
    return sw.fit(*arguments, quiet=True, attach=False, **options)


def scalars(folder, tag):
    events = EventAccumulator(str(folder))
    events.Reload()
    return [(event.step, approx(event.value)) for event in events.Scalars(tag)]


def test_metrics_are_weighted_by_real_batch_size():
    result = fit(np.mean, DATA, lambda b: {"top": b.max()}, DATA[1:], epochs=2, evaluate_train=True)
    means = {"train": {"loss": MEAN}, "train_set": {"top": MEAN}, "validation": {"top": 30 / 8}}
    assert result.history == [{"epoch": n, "step": 3 * n, **means} for n in (1, 2)]
    report = result.report.to_dict()
    assert counts(report) == (6, None, 28, 2)
    assert report["epochs"][1]["metrics"]["train"] == {"loss": approx(MEAN)}


def test_it_trains_with_stepwatch_turned_off(monkeypatch):
    monkeypatch.setenv("STEPWATCH", "0")
    assert fit(np.mean, DATA).history[0]["train"] == {"loss": MEAN}


def test_tensorboard_gets_two_folders_and_no_early_step():
    fit(np.mean, DATA, np.max, DATA[:1], epochs=3, tensorboard="logs", tensorboard_after=4)
    assert scalars("logs/train", "batch/loss") == [(5, 2), (6, 9), (7, 1), (8, 2), (9, 9)]
    assert scalars("logs/train", "loss") == [(6, MEAN), (9, MEAN)]
    assert scalars("logs/validation", "loss") == [(6, 1), (9, 1)]


class Model:
    def __init__(self):
        self.total, self.outputs = 0.0, []
        self.hooks = {"save": self.save, "load": self.load, "output": self.outputs.append}

    def step(self, batch):
        self.total += batch.sum()
        return batch.mean()

    def save(self, path):
        Path(path).write_text(str(self.total))

    def load(self, path):
        self.total = float(Path(path).read_text())


def test_snapshots_come_every_n_epochs_and_at_the_end_and_training_resumes():
    model = Model()
    result = fit(model.step, DATA, epochs=5, save_every=2, **model.hooks)
    names = ["0001-epoch-2-step-6", "0002-epoch-4-step-12", "0003-epoch-5-step-15"]
    assert model.outputs == sorted(os.listdir("snapshots")) == names
    assert "checkpoint" in result.report.to_dict()["loop_time_s"]

    later = Model()
    result = fit(later.step, DATA, epochs=6, **later.hooks)
    assert (later.total, later.outputs) == (6 * 36, ["0004-epoch-6-step-18"])
    assert [entry["epoch"] for entry in result.history] == [1, 2, 3, 4, 5, 6]
    assert result.report.to_dict()["progress"]["step"] == 18
    assert fit(later.step, DATA, epochs=6, **later.hooks).history == result.history


def test_a_failed_save_damages_nothing():
    model = Model()

    def save(path):
        model.save(path)
        if model.total > 36:
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        fit(model.step, DATA, epochs=3, save=save)
    assert os.listdir("snapshots") == ["0001-epoch-1-step-3"]
    assert Path("snapshots/0001-epoch-1-step-3/model").read_text() == "36.0"
    assert latest()["status"] == "failed"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_after_the_step_in_hand(number):
    job = script("""
        import json, os, sys, pathlib, stepwatch as sw
        seen = []
        def step(batch):
            if len(seen) == 5 and sys.argv[1:]:
                os.kill(os.getpid(), int(sys.argv[1]))
            seen.append(batch)
            return batch
        save = lambda path: pathlib.Path(path).write_text(json.dumps(seen))
        load = lambda path: seen.extend(json.loads(pathlib.Path(path).read_text()))
        result = sw.fit(step, range(4), epochs=3, size=1, save=save, load=load)
        print(json.dumps([seen, [entry["train"]["loss"] for entry in result.history]]))
    """)
    assert python(job, int(number)).returncode == -number
    assert sorted(os.listdir("snapshots")) == ["0001-epoch-1-step-4", "0002-epoch-2-step-6"]
    assert latest()["status"] == "interrupted"
    assert json.loads(python(job).stdout) == [[0, 1, 2, 3] * 3, [1.5] * 3]
    assert latest()["train"]["steps"] == 6


def test_all_ranks_save_the_same_step_when_one_gets_a_signal():
    job = script("""
        import os, pathlib, signal, torch, torch.distributed as dist, stepwatch as sw

        def step(batch):
            dist.all_reduce(torch.ones(1))
            if (batch, dist.get_rank()) == (5, 1):
                os.kill(os.getpid(), signal.SIGTERM)

        def save(path):
            pathlib.Path(path).touch()
            dist.barrier()

        dist.init_process_group("gloo")
        sw.fit(step, range(100), epochs=1, size=1, save=save, output=lambda _: dist.barrier())
    """)
    call(*torchrun(job=job), env=LOOPBACK)
    saved = sorted(str(path.parent) for path in Path("snapshots").rglob("model"))
    assert saved == ["snapshots/0001-epoch-1-step-8", "snapshots/rank-1/0001-epoch-1-step-8"]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.mean, []), ValueError, "training data: it is empty"),
        ((np.mean, iter(DATA)), ValueError, "runs out after one pass"),
        ((np.mean, lambda spent=iter(DATA): spent), ValueError, "runs out after one pass"),  # noqa: B008
        ((np.mean, DATA, np.mean, []), ValueError, "validation data: it is empty"),
        ((np.mean, DATA, np.mean), ValueError, "evaluate together with validation"),
        ((np.mean, 3), TypeError, "can't take batches"),
        ((np.abs, DATA), TypeError, r"must return a number.*shape \(6,\)"),
        ((None, DATA), TypeError, "train_step must be a function"),
    ],
)
def test_bad_input_names_its_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        fit(*arguments, epochs=2)


@pytest.mark.parametrize("example", ["fit_torch.py", slow("fit_tf_session.py")])
def test_the_examples_learn_and_resume(example):
    first = python(ROOT / "examples" / example, 4)
    assert first.returncode == 0, first.stderr
    assert counts(latest()) == (180, 180, 4 * 1437, 4)
    assert {"validation", "checkpoint"} <= latest()["loop_time_s"].keys()
    resumed = python(ROOT / "examples" / example, 5)
    assert counts(latest()) == (45, 45, 1437, 1)
    accuracy = float(re.findall(r"accuracy ([\d.]+)", resumed.stdout)[-1])
    curve = scalars("tensorboard/validation", "accuracy")
    assert accuracy > 0.85
    assert [step for step, _ in curve] == [45, 90, 135, 180, 225]
    assert scalars("tensorboard/train", "batch/loss")[0][0] == 21
