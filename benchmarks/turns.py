"""Processes that take turns at the same work. Those that wait are stopped, with all their threads.

The machine's pace drifts, so only work that is interleaved this finely can be compared. And a tool
is wholly absent from the other sides, as it could not be within one process.
"""

import contextlib
import math
import os
import random
import shlex
import statistics
import tempfile
import time
from pathlib import Path

import psutil

TURN_S = 0.1  # longer turns would see the machine at different paces


def take_turns(train):
    """In the job. `train` does some whole epochs, and returns how many steps they had."""
    with open("go") as go, open("done", "w", buffering=1) as done:
        while calls := go.readline():
            began = time.perf_counter()
            steps = sum(train() for _ in range(int(calls)))
            print(steps, time.perf_counter() - began, file=done)
            # A virtual machine's cores differ in speed. Other threads, started by now, stay free.
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


class Side:
    """One command and its turns. `cpu_s` is of all its processes and their threads."""

    def __init__(self, command, folder):
        self.folder, self.turns, self.cpu_s = folder, [], 0.0  # a turn is steps and seconds
        folder.mkdir()
        os.mkfifo(folder / "go")
        os.mkfifo(folder / "done")
        with open(folder / "output", "w") as log:
            self._process = psutil.Popen(command, cwd=folder, stdout=log, stderr=log)
        self._family = [self._process]

    def wait_until_ready(self, stack):
        self._go = stack.enter_context((self.folder / "go").open("w", buffering=1))
        self._done = stack.enter_context((self.folder / "done").open())
        self._family += self._process.children(recursive=True)
        self._each(psutil.Process.suspend)

    def take_a_turn(self, calls):
        before = sum(self._each(_cpu_clock))
        self._each(psutil.Process.resume)
        print(calls, file=self._go)
        if not (answer := self._done.readline()):
            status, output = self._process.wait(), (self.folder / "output").read_text()
            command = shlex.join(map(str, self._process.args))
            raise SystemExit(f"{command} has ended with status {status}:\n{output}")
        steps, seconds = answer.split()
        self._each(psutil.Process.suspend)
        self.turns.append((int(steps), float(seconds)))
        self.cpu_s += sum(self._each(_cpu_clock)) - before

    def finish(self):
        self._each(psutil.Process.resume)
        self._go.close()
        self._process.wait()

    def kill(self):
        self._each(psutil.Process.kill)
        self._process.wait()

    @property
    def steps(self):
        return sum(steps for steps, _ in self.turns)

    @property
    def wall_s(self):
        return sum(seconds for _, seconds in self.turns)

    @property
    def memory_mb(self):
        return sum(self._each(lambda one: one.memory_info().rss)) / 1e6

    def _each(self, work):
        results = []
        for one in self._family:
            with contextlib.suppress(psutil.NoSuchProcess, OSError):
                results.append(work(one))
        return results


def _cpu_clock(process):
    """Linux's clock for a whole process, which is finer than the ticks in /proc."""
    return time.clock_gettime(~process.pid << 3 | 2)


@contextlib.contextmanager
def raced(commands, seconds):
    """Gives each command the same work in shuffled turns, until the first has had so many seconds.

    With equal times instead, a compile would be spread over unequal numbers of steps.
    Yields the sides by name.
    """
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        sides, order = {}, random.Random(0)
        for name, command in commands.items():
            sides[name] = Side(command, Path(scratch, str(len(sides))))
            stack.callback(sides[name].kill)
        for side in sides.values():
            side.wait_until_ready(stack)
        bare, calls = next(iter(sides.values())), 1
        while bare.wall_s < seconds:
            for side in order.sample(list(sides.values()), len(sides)):
                side.take_a_turn(calls)
            calls = math.ceil(calls * TURN_S / bare.turns[-1][1])
        yield sides


def costs(side, bare):
    """What it takes over the bare side: in wall time, in CPU time, and in the median turn."""
    typical = statistics.median(
        s / t for (_, s), (_, t) in zip(side.turns, bare.turns, strict=True)
    )
    return side.wall_s / bare.wall_s - 1, side.cpu_s / bare.cpu_s - 1, typical - 1
