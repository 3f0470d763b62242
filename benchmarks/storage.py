"""Bytes on disk and memory, over a million steps of four phases."""

import random
from pathlib import Path

import numpy as np
import psutil
from timing import seconds, show, use_scratch_folder

import stepwatch as sw

STEPS = 1_000_000


def work(noise):
    """A few microseconds that vary, so that the times don't compress unfairly well."""
    sum(range(noise.randrange(50, 500)))


def main():
    noise, process, memory = random.Random(0), psutil.Process(), []
    with sw.record(quiet=True) as run:
        for step, _ in enumerate(sw.steps([np.zeros(32)], limit=STEPS, cycle=True)):
            for name in ("forward", "backward", "optimizer"):
                with sw.phase(name):
                    work(noise)
            if step % (STEPS // 10) == STEPS // 10 - 1:
                memory.append(process.memory_info().rss / 1e6)
    size = sum(file.stat().st_size for file in Path(run.path).iterdir())
    show("bytes a step", size / STEPS, 50)
    detail = "MB at each tenth: " + " ".join(f"{value:.0f}" for value in memory)
    show("memory, last half / first half", max(memory[5:]) / max(memory[:5]), 1.05, detail)
    reports = []
    elapsed = seconds(lambda: reports.append(run.report().to_dict()))
    assert reports[0]["train"]["steps"] == STEPS
    show("seconds to report", elapsed, 5)


if __name__ == "__main__":
    with use_scratch_folder():
        main()
