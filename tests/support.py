"""What many tests share."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import stepwatch as sw
from stepwatch._recorder import pure_python, session, stacks
from stepwatch._recorder.hot import core, stacks_of

ROOT = Path(__file__).parent.parent
SCRIPTS = ROOT / "tests" / "adapters" / "scripts"
MXNET_PYTHON = ROOT / ".venv-mxnet" / "bin" / "python"
STEPWATCH = [sys.executable, "-m", "stepwatch"]


class Clock:
    """Stands still, except while somebody sleeps."""

    def __init__(self):
        self.ns, self.tick, self.is_sampled = 10**12, 0, False

    def __call__(self):
        self.ns += self.tick
        return self.ns

    def sleep(self, seconds):
        half = round(seconds * 1e9) // 2
        self.ns += half
        if self.is_sampled and seconds and session.current:  # as a perfect sampler would
            sampled_as(seconds)
        self.ns += round(seconds * 1e9) - half

    def spend(self, phase, seconds):
        with sw.phase(phase):
            self.sleep(seconds)

    def loader(self, batches, wait=0.0, size=8):
        for _ in range(batches):
            self.sleep(wait)
            yield np.zeros((size, 3))


def sleep(seconds):
    core.clock.sleep(seconds)


def sampled_as(seconds):
    """Samples this line. One that waits for a device moves the clock without sleeping."""
    threads = stacks.marking_threads()
    found = stacks_of([one.ident for one in threads])
    for frames in found:  # without the fallback's own, which reads this very thread
        while frames and frames[0][0].co_filename == pure_python.__file__:
            del frames[0]
    session.current.flusher.lines.record(core.now(), threads, found, seconds)


# Like `time.sleep`, they are no lines of the job.
for function in (sleep, sampled_as, Clock.sleep):
    function.__code__ = function.__code__.replace(co_filename="<clock>")


def slow(*values):
    """A case that `make test` leaves to `make slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)


def environment(**changes):
    merged = {**os.environ, **changes}
    return {name: value for name, value in merged.items() if value is not None}


def call(*command, env=None, **options):
    return subprocess.run(
        list(map(str, command)),
        capture_output=True,
        encoding="utf-8",
        env=environment(**(env or {})),
        timeout=600,
        **options,
    )


def python(*arguments, **options):
    return call(sys.executable, *arguments, **options)


def stepwatch(*arguments, **options):
    return call(*STEPWATCH, *arguments, **options)


def script(source, name="job.py"):
    Path(name).write_text(textwrap.dedent(source))
    return name


def latest():
    return sw.load().to_dict()


def counts(report):
    return tuple(report["train"][key] for key in ("steps", "updates", "samples", "epochs"))


def verdict(report):
    return report["findings"][0]["kind"]


def line_of(text, file):
    """Returns the place, as a report names it, of the one line that ends with a comment."""
    lines = Path(file).read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if line.endswith(f"# {text}")]
    return f"{Path(file).name}:{number}"


def kinds(report):
    return [one["kind"] for one in report["findings"]]


def finding(report, kind):
    (found,) = [one for one in report["findings"] if one["kind"] == kind]
    return found


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def plain_outcome(name, *arguments, **settings):
    done = python(SCRIPTS / name, *arguments, **settings)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def run_planted(name, *arguments, options=(), **settings):
    """Runs a script under stepwatch. Returns the report, and what the script measured itself."""
    done = stepwatch("run", "--quiet", *options, SCRIPTS / name, *arguments, **settings)
    assert done.returncode == 0, done.stderr
    return latest(), json.loads(done.stdout.splitlines()[-1])


def gaps(report, own):
    """In points of the loop. What a script calls "model" is all of the model's phases."""
    found = dict(report["loop_time_s"])
    parts = ("forward", "backward", "optimizer", "compute", "compile")
    found["model"] = sum(found.get(phase, 0) for phase in parts)
    return {
        phase: abs(found.get(phase, 0) - seconds) / report["loop_s"] * 100
        for phase, seconds in own["time_s"].items()
    }


def assert_shares(report, own, points):
    """Each phase's share of the loop, against the script's own clock."""
    assert own["time_s"]
    for phase, gap in gaps(report, own).items():
        assert gap <= points, (phase, own["time_s"], report["loop_time_s"])


def second_keras_epoch(report, own):
    """Which compiles nothing. The arguments of `gaps`."""
    spent, epoch = dict(own["time_s"]), report["epochs"][1]
    # A feed may prefetch, so the wait is what the steps took besides the model's work.
    spent["data"] = spent.pop("steps") - spent["model"]
    return {"loop_time_s": epoch["time_s"], "loop_s": epoch["wall_s"]}, {"time_s": spent}
