"""`--max-steps` ends the job, whichever threads it has."""

import sys
from pathlib import Path

import pytest
import torch
from support import latest, script, stepwatch
from torch_parts import learn, loader, make

import stepwatch as sw
from stepwatch._recorder import hot, session
from stepwatch._recorder.ending import Ending
from stepwatch._recorder.limit import StepLimit

PREFETCHES = """
    import atexit, queue, sys, threading, stepwatch as sw

    def fetch():
        for batch in BATCHES:
            ready.put(batch)

    atexit.register(print, "at exit")
    ready = queue.Queue(2)
    threading.Thread(target=fetch, daemon=DAEMON).start()
    while True:
        batch = ready.get()
"""


def test_a_thread_that_only_fetches_is_not_counted_nor_waited_for():
    setup = """
    import torch
    BATCHES, DAEMON = torch.utils.data.DataLoader(torch.ones(100, 2)), False
    model = torch.nn.Linear(2, 2)
    optimizer, steps = torch.optim.SGD(model.parameters()), 0"""
    accumulates = """
        model(batch).sum().backward()
        print(steps := steps + 1)
        if steps % 2 == 0:
            optimizer.step()
    """
    done = stepwatch("run", "--max-steps=7", script(setup + PREFETCHES + accumulates))
    assert (done.returncode, done.stdout.split("\n")[-3:]) == (0, ["7", "at exit", ""])
    assert (latest()["status"], latest()["train"]["steps"]) == ("finished", 7)


def test_steps_that_are_marked_on_another_thread_end_the_main_one():
    source = PREFETCHES.replace("BATCHES", "sw.steps(range(100))").replace("DAEMON", "True")
    done = stepwatch("run", "--max-steps=5", "--quiet", script(source))
    assert (done.returncode, done.stdout, done.stderr) == (0, "at exit\n", "")
    assert latest()["train"]["steps"] == 5


@pytest.mark.parametrize(
    ("env", "printed", "warning"), [({}, 3, "Not a directory"), ({"STEPWATCH": "0"}, 9, "ends no")]
)
def test_a_run_that_is_not_recorded(env, printed, warning):
    source = """
        import stepwatch as sw
        with sw.record() as run:
            for step in sw.steps(range(9)):
                print(step)
    """
    Path("file").touch()
    options = ("--max-steps=3", "--out=file/run", script(source))
    done = stepwatch("run", *options, env=env | {"STEPWATCH_STRICT": None})
    assert (done.returncode, len(done.stdout.split()), done.stderr.count("\n")) == (0, printed, 1)
    assert warning in done.stderr


def with_gradients_in_validation(done):
    model, optimizer = make()
    for _ in range(9):
        model.train()
        for batch in loader(12):
            learn(model, optimizer, batch)
            done.append(1)
        model.eval()
        for batch in loader(40):
            torch.autograd.grad(model(batch.requires_grad_()).sum(), batch)


def two_optimizers(done):
    (generator, improve_generator), (critic, improve_critic) = make(), make()
    for _ in range(30):
        critic(torch.ones(4, 3)).sum().backward()
        critic(generator(torch.ones(4, 3)).detach()).sum().backward()
        improve_critic.step()
        critic(generator(torch.ones(4, 3))).sum().backward()
        improve_generator.step()
        done.append(1)


def accumulating_without_a_loader(done):
    model, optimizer = make()
    for step in range(30):
        model(torch.ones(4, 3)).sum().backward()
        if step % 4 == 3:
            optimizer.step()
        done.append(1)


def marked(done):
    model, optimizer = make()
    for batch in sw.steps(loader(120)):
        learn(model, optimizer, batch)
        done.append(1)


@pytest.mark.parametrize(
    "train", [with_gradients_in_validation, two_optimizers, accumulating_without_a_loader, marked]
)
def test_the_limit_counts_as_the_report_does(attached, monkeypatch, train):
    monkeypatch.setattr(Ending, "end_the_script", lambda _: sys.exit(0))
    done = []

    def job():
        hot.observe(StepLimit(session.current, 11))
        with pytest.raises(SystemExit):
            train(done)

    report = attached(job)
    assert (len(done), report["train"]["steps"]) == (11, 11)
    assert report["notes"] == ["--max-steps ended the script after 11 steps"]
