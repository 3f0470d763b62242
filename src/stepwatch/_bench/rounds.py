"""Gives the feeds turns in random order, and lets the machine go idle between turns."""

from __future__ import annotations

import contextlib
import math
import random
import sys
import threading
import time
from collections.abc import Callable

import psutil

from stepwatch._analysis.comparisons.compared import Ranking
from stepwatch._analysis.comparisons.ranking import FeedTimings, rank
from stepwatch._api.shield import shielded
from stepwatch._bench.feed_timer import FeedTimer, Step
from stepwatch._bench.stream import ExhaustedError
from stepwatch._recorder import faults
from stepwatch._runfile import secrets
from stepwatch._units import clock, counted

_FEWEST_ROUNDS, _MOST_ROUNDS = 6, 50
_SHORTEST_TURN = 4
_SLOW_START_S, _BRIEFLY_S, _PATIENCE_S = 1.0, 0.3, 2.0
_PROGRESS_EVERY_S = 5.0
_POLL_S = 0.002


class Benchmark:
    def __init__(
        self, timers: list[FeedTimer], step: Step | None, batches: int, shows_progress: bool
    ):
        self._timers, self._step, self._batches, self._shows_progress = (
            timers,
            step,
            batches,
            shows_progress,
        )
        self._active = list(timers)
        self._notes: list[str] = []
        self._settles = True
        self._shown_at = time.monotonic()

    def run(self) -> Ranking:
        try:
            return self._run()
        finally:
            for timer in self._timers:
                timer.stream.close()

    def _run(self) -> Ranking:
        rounds = min(max(self._batches // _SHORTEST_TURN, _FEWEST_ROUNDS), _MOST_ROUNDS)
        trial = math.ceil(self._batches / rounds)
        for timer in self._timers:
            self._show_progress(f"warming up {timer.timings.name}")
            self._attempt(timer, lambda one: one.warm_up(trial, self._batches))
        ceiling = self._add_ceiling(trial)
        if any(sum(one.timings.restarts_s[-1:]) > _SLOW_START_S for one in self._active):
            rounds = min(rounds, 2 * _FEWEST_ROUNDS)  # a feed may have to start anew in each
        order, began = random.Random(), time.monotonic()
        for done in range(rounds):
            count = max(1, (self._batches + done) // rounds)
            for timer in order.sample(self._active, len(self._active)):
                left = (time.monotonic() - began) / max(1, done) * (rounds - done)
                self._show_progress(
                    f"round {done + 1} of {rounds}" + f", {clock(left)} left" * (done > 0)
                )
                self._attempt(timer, lambda one: one.take_turn(count))  # noqa: B023
        with shielded():
            return rank([timer.timings for timer in self._timers], ceiling, self._notes)

    def _add_ceiling(self, trial: int) -> FeedTimings | None:
        sharing = [one for one in self._active if one.step is self._step]
        if self._step is None or not sharing:
            return None
        cached = FeedTimer(FeedTimings("ceiling"), [sharing[0].last_batch], self._step, lambda _: 0)
        self._active.append(cached)
        self._attempt(cached, lambda one: one.warm_up(trial, 0))
        return cached.timings

    def _attempt(self, timer: FeedTimer, work: Callable[[FeedTimer], None]) -> None:
        timings = timer.timings
        try:
            work(timer)
        except Exception as error:
            self._active.remove(timer)
            if isinstance(error, ExhaustedError) and len(timings.seconds) >= _FEWEST_ROUNDS // 2:
                self._notes.append(
                    f"{timings.name} ran {counted(len(timings.seconds), 'round')}: {error}"
                )
            else:
                kind = ValueError if isinstance(error, ExhaustedError) else type(error)
                timings.error = f"{kind.__name__}: {secrets.mask(str(error))}"
            timer.stream.close()
        if self._settles and not _wait_until_idle(_BRIEFLY_S):
            timer.reopens = True
            timer.stream.close()
            self._settle(timings)

    def _settle(self, timings: FeedTimings) -> None:
        if not _wait_until_idle(_PATIENCE_S):
            self._settles = False
            self._notes.append(
                f"something kept working in the background after {timings.name}'s turn, and may "
                "have slowed the others"
            )

    def _show_progress(self, text: str) -> None:
        if self._shows_progress and time.monotonic() - self._shown_at >= _PROGRESS_EVERY_S:
            self._shown_at = time.monotonic()
            faults.say(f"stepwatch bench: {text}")


def _wait_until_idle(patience_s: float) -> bool:
    """Waits until other threads and child processes are idle. Returns False if they stay busy."""
    others = [*psutil.Process().children(recursive=True), *_other_threads()]
    deadline = time.monotonic() + patience_s
    while time.monotonic() < deadline:
        before = time.process_time() - time.thread_time()
        time.sleep(_POLL_S)
        threads_s = time.process_time() - time.thread_time() - before
        if threads_s < _POLL_S / 4 and not any(map(_is_running, others)):
            return True
    return False


def _other_threads() -> list[psutil.Process]:
    """Returns them on Linux, where one that waits for a core uses no CPU but shows as running."""
    found = []
    for thread in psutil.Process().threads() if sys.platform == "linux" else ():
        if thread.id != threading.get_native_id():
            with contextlib.suppress(psutil.Error):
                found.append(psutil.Process(thread.id))
    return found


def _is_running(task: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return task.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
    return False
