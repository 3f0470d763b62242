"""stepwatch beside its peers, in an environment of their own. Nothing leaves the machine."""

import contextlib
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch
from codetiming import Timer
from lightning.pytorch.profilers import SimpleProfiler
from timing import paired, seconds, time_by_hand, use_scratch_folder

import stepwatch as sw

JOB, BIN = Path(__file__).with_name("peer_job.py").resolve(), Path(sys.executable).parent
SPANS, STEPS, ROUNDS = 1000, 2000, 3
TOOLS = ("codetiming", "SimpleProfiler", "torch.profiler", "TraceML", "train-doctor", "stepwatch")
CAUSES = ("healthy", "a slow loader", "long validation", "long checkpoints", "a slow upload")
VERDICTS = {
    "stepwatch": r"finished.*\n([\w -]+)",
    "TraceML": r"Verdict: ([A-Z -]+)",
    "train-doctor": r"1\. \[(\w+)\]",
}


def spans():
    for name, mark, active in (
        ("stepwatch", sw.phase, lambda: sw.record(quiet=True)),
        ("codetiming", lambda name: Timer(name, logger=None), contextlib.nullcontext),
        ("SimpleProfiler", SimpleProfiler().profile, contextlib.nullcontext),
        ("torch.profiler", torch.profiler.record_function, torch.profiler.profile),
    ):

        def marked(mark=mark):
            for _ in range(SPANS):
                with mark("forward"):
                    pass

        with active():
            ratio = paired(
                lambda: seconds(lambda: time_by_hand(SPANS)), lambda: seconds(marked), 50
            )[0]
        print(f"a span / by hand: {name:<16}{ratio:6.1f}")


def command_of(tool, *arguments):
    arguments = [tool, *map(str, arguments)]
    whole_run = ["--steps", "1000000", "--profiler-steps", "0"]
    return {
        "stepwatch": [BIN / "stepwatch", "run", JOB],
        "TraceML": [BIN / "traceml", "run", "--master-addr", "127.0.0.1", JOB, "--args"],
        "train-doctor": [BIN / "train-doctor", "profile", *whole_run, "--", sys.executable, JOB],
    }.get(tool, [sys.executable, JOB]) + arguments


def memory_of(job):
    with contextlib.suppress(psutil.Error):
        return sum(one.memory_info().rss for one in (job, *job.children(recursive=True)))
    return 0


def run(tool, cause, steps):
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as output:
        (folder := Path(scratch, "job")).mkdir()
        launched, memory = time.time(), 0
        job = psutil.Popen(
            command_of(tool, cause, steps), cwd=folder, stdout=output, stderr=subprocess.STDOUT
        )
        while job.poll() is None:
            memory = max(memory, memory_of(job))
            time.sleep(0.1)
        exited, own = time.time(), json.loads(Path(scratch, "own.json").read_text())
        output.seek(0)
        return output.read(), {
            "step": own["pace"],
            "other threads": own["beside"],
            "start-up s": own["began"] - launched,
            "memory MB": memory / 1e6,
            "bytes a step": sum(f.stat().st_size for f in folder.rglob("*") if f.is_file()) / steps,
            "report s": exited - own["ended"],
        }


def costs():
    found, order = {tool: [] for tool in ("plain", *TOOLS)}, random.Random(0)
    for _ in range(ROUNDS):
        for tool in order.sample(list(found), len(found)):
            found[tool].append(run(tool, "none", STEPS)[1])
    keys = list(found["plain"][0])
    print(" " * 16 + "".join(f"{key:>15}" for key in keys))
    for tool, runs in found.items():
        figures = {key: statistics.median(one[key] for one in runs) for key in keys}
        figures["step"] /= statistics.median(one["step"] for one in found["plain"])
        print(f"{tool:<16}" + "".join(f"{value:15,.3f}" for value in figures.values()), flush=True)


def verdicts():
    for cause in CAUSES:
        for tool, pattern in VERDICTS.items():
            said = re.search(pattern, run(tool, cause, 100)[0])
            print(f"{cause:<18}{tool:<14}{said[1].strip() if said else 'no verdict'}", flush=True)


if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS="1", PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}")
    for part in sys.argv[1:] or ("spans", "costs", "verdicts"):
        with use_scratch_folder() if part == "spans" else contextlib.nullcontext():
            globals()[part]()
        os.environ.pop("STEPWATCH_DIR", None)
