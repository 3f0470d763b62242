"""One job for every tool, marked as each tool's README says: `peer_job.py TOOL CAUSE STEPS`."""

import contextlib
import json
import statistics
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

TOOL, CAUSE, STEPS = sys.argv[1], sys.argv[2], int(sys.argv[3])
EPOCHS = 4
PLANTED = CAUSE != "none"


class Batches:
    def __init__(self, length, wait=0.0):
        self.length, self.wait = length, wait
        self.batch = torch.randn(32, 64), torch.randint(10, (32,))

    def __len__(self):
        return self.length

    def __getitem__(self, _):
        if self.wait:
            time.sleep(self.wait)
        return self.batch


class Model(nn.Sequential):
    def forward(self, inputs):
        if PLANTED and self.training:
            time.sleep(0.02)
        return super().forward(inputs)


class SlowToSave:
    def __reduce__(self):
        time.sleep(1)
        return dict, ()


def marks(model, stack):
    """A block for the step, and one for a phase."""
    step = phase = contextlib.nullcontext
    if TOOL == "TraceML":
        import traceml_ai

        traceml_ai.init(mode="auto")
        return lambda: traceml_ai.trace_step(model), phase
    if TOOL == "codetiming":
        from codetiming import Timer

        return step, lambda name: Timer(name, logger=None)
    if TOOL == "SimpleProfiler":
        from lightning.pytorch.profilers import SimpleProfiler

        profiler = SimpleProfiler()
        stack.callback(lambda: print(profiler.summary()))
        return step, profiler.profile
    if TOOL == "torch.profiler":
        stack.callback(lambda: print(profile.key_averages().table()))
        stack.callback(lambda: profile.export_chrome_trace("trace.json"))
        profile = stack.enter_context(torch.profiler.profile())
    return step, phase


def timed(work, *arguments):
    began = time.perf_counter()
    return work(*arguments), time.perf_counter() - began


def main(stack):
    torch.set_num_threads(1)
    model = Model(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    loader = DataLoader(Batches(STEPS // EPOCHS, 0.04 * (CAUSE == "a slow loader")), None)
    step, phase = marks(model, stack)

    def train(batches):
        with phase("data"):
            inputs, labels = next(batches)
        with step():
            with phase("forward"):
                loss = nn.functional.cross_entropy(model(inputs), labels)
            with phase("backward"):
                loss.backward()
            with phase("optimizer"):
                optimizer.step()
                optimizer.zero_grad()
        if CAUSE == "a slow upload":
            time.sleep(0.04)

    began, beside, paces = time.time(), time.process_time() - time.thread_time(), []
    for _ in range(EPOCHS):
        batches = iter(loader)
        for _ in range(len(loader)):
            # Tools can't share a process, so each step is set against work that none of them sees.
            paces.append(timed(train, batches)[1] / timed(sorted, YARDSTICK)[1])
        next(batches, None)
        if CAUSE == "long validation":
            with torch.no_grad():
                for inputs, _ in DataLoader(Batches(10, 0.1), None):
                    model.eval()(inputs)
            model.train()
        elif CAUSE == "long checkpoints":
            torch.save(SlowToSave(), "../model.pt")
    beside = time.process_time() - time.thread_time() - beside
    own = {"began": began, "ended": time.time(), "pace": statistics.median(paces)}
    Path("../own.json").write_text(json.dumps(own | {"beside": beside / (time.time() - began)}))


YARDSTICK = [str(number * 7919 % 1009) for number in range(1009)]
with contextlib.ExitStack() as closing:
    main(closing)
