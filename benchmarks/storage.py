"""Disk, memory and time, over a million steps of four phases and over ten million."""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import psutil
from timing import show, use_scratch_folder

import stepwatch as sw


def train(steps):
    """Each phase takes a few microseconds that vary, or the times would compress unfairly well."""
    noise, process, memory = random.Random(0), psutil.Process(), []
    for step, _ in enumerate(sw.steps([0], limit=steps, cycle=True, size=32)):
        for name in ("forward", "backward", "optimizer"):
            with sw.phase(name):
                sum(range(noise.randrange(20, 200)))
        if step % (steps // 10) == steps // 10 - 1:
            memory.append(process.memory_info().rss / 1e6)
    print(json.dumps({"memory": memory, "ended": time.time()}))


def run(*arguments):
    """Its output, seconds and peak megabytes."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "stepwatch", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    output = process.stdout.read()
    megabytes = os.wait4(process.pid, 0)[2].ru_maxrss / 1e3
    return output, time.perf_counter() - began, megabytes


def measure(scratch, millions):
    steps, folder, label = millions * 10**6, Path(scratch, str(millions)), f"{millions}M steps"
    own = json.loads(run("run", "--out", folder, __file__, steps)[0])
    show(f"{label}: exit held up, seconds", time.time() - own["ended"], 5)
    show(f"{label}: bytes a step", sum(f.stat().st_size for f in folder.iterdir()) / steps, 50)
    memory = own["memory"]
    growth = max(memory[5:]) / max(memory[:5])
    show(f"{label}: memory, late / early", growth, 1.05, f"{memory[-1]:.0f} MB")
    output, seconds, megabytes = run("report", folder, "--json")
    assert json.loads(output)["train"]["steps"] == steps
    show(f"{label}: seconds to report", seconds, 5 * millions)
    show(f"{label}: MB to report", megabytes, 400 * millions)
    if millions == 1:
        run("report", folder, "--html", page := folder / "page.html")
        show(f"{label}: MB of HTML", page.stat().st_size / 1e6, 8)


if __name__ == "__main__":
    if sys.argv[1:]:
        train(int(sys.argv[1]))
    else:
        with use_scratch_folder() as scratch:
            measure(scratch, 1)
            measure(scratch, 10)
