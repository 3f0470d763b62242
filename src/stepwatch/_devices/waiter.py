"""A thread that waits for asynchronous arrays, so that the job doesn't have to."""

from __future__ import annotations

import _thread
import atexit
import contextlib
from _queue import Empty, SimpleQueue
from collections import deque
from collections.abc import Callable
from functools import partial

from stepwatch._hints import Any
from stepwatch._recorder import gil, run_state, session
from stepwatch._recorder.flusher import start_thread
from stepwatch._recorder.hot import core
from stepwatch._runfile import ops

_SHORT_NS = 400_000  # can't be told from the wait for the GIL, and costs as much to watch
_FEWEST_SKIPPED, _LEAST_UNWATCHED_NS = 31, 25_000_000  # while steps are short
_MOST_WAITING = 10_000
_PATIENCE_S, _IDLE_S = 1.0, 0.25

Wait = Callable[[], Any]


class Waiter:
    """While steps are short, it watches only some: each waking takes the GIL from the job."""

    def __init__(self) -> None:
        self.last_done = 0
        self._jobs: SimpleQueue[tuple[Wait, int] | None] = SimpleQueue()  # with `_given`
        self._unhurried: deque[Wait] = deque()
        self._given = self._taken = 0  # of the unhurried jobs
        self._skipped: list[int] = []  # when they were issued
        self._unseen: list[int] = []  # the same, on the waiting thread
        self._last_lag = self._short_steps = self._to_skip = self._each_ns = 0
        gil.shorten_interval()
        start_thread(self._run)
        # It catches up before JAX's clean-up, which holds the GIL and would pass for device work.
        atexit.register(last_done)

    def watch(self, wait: Wait) -> None:
        """The work that the calling thread has issued so far is done when `wait` returns."""
        if not self.skips() and self._jobs.qsize() < _MOST_WAITING:
            skipped, self._skipped = self._skipped, []
            if self._short_steps >= 3 and not core.every_step:
                self._to_skip = max(_FEWEST_SKIPPED, _LEAST_UNWATCHED_NS // self._each_ns)
            job = partial(self._note_lag, wait, core.now(), core.track(), skipped)
            self._jobs.put((job, self._given))

    def skips(self) -> bool:
        """Whether the work that was just issued is left out. If so, it is noted as that."""
        if not self._to_skip:
            return False
        self._to_skip -= 1
        self._skipped.append(core.now())
        return True

    def then(self, job: Wait) -> None:
        """Soon: once the next watched work is done, or when the thread is idle."""
        if len(self._unhurried) < _MOST_WAITING:
            self._unhurried.append(job)
            self._given += 1

    def catch_up(self) -> None:
        done = _thread.allocate_lock()
        done.acquire()
        self._jobs.put((bool, self._given))
        self._jobs.put((done.release, 0))
        done.acquire(timeout=_PATIENCE_S)

    def stop(self) -> None:
        atexit.unregister(last_done)
        self.catch_up()
        self._jobs.put(None)
        gil.restore_interval()

    def _note_lag(self, wait: Wait, issued: int, track: int, skipped: list[int]) -> None:
        self._unseen = [*self._unseen[-_MOST_WAITING:], *skipped, issued]
        wait()  # it raises if the array is gone, and then the next one tells for both
        skipped, self._unseen = self._unseen[:-1], []
        done, before = core.now(), self._last_lag
        lag, each = done - issued, (done - self.last_done) // (len(skipped) + 1)
        if min(before, lag) >= _SHORT_NS:  # the device was behind throughout
            for number, time in enumerate(skipped, 1):
                between = before + (lag - before) * number // (len(skipped) + 1)
                core.put(time, ops.DEVICE_LAG, track, between)
        core.put(issued, ops.DEVICE_LAG, track, lag)
        self._each_ns = max(each, _SHORT_NS // 8)
        self._short_steps = self._short_steps + 1 if min(lag, each) < _SHORT_NS else 0
        self.last_done, self._last_lag = done, lag

    def _run(self) -> None:
        while True:
            try:
                taken = self._jobs.get(timeout=_IDLE_S)
            except Empty:
                taken = bool, self._given
            if taken is None:
                return
            _attempt(taken[0])
            # None that came later: waiting for those would delay the next watch.
            while self._unhurried and self._taken < taken[1]:
                self._taken += 1
                _attempt(self._unhurried.popleft())
            del taken  # it holds an array


def _attempt(job: Wait) -> None:
    # A donated array raises here. So does a failed computation: the job will see that.
    with contextlib.suppress(Exception):
        job()


def waiter() -> Waiter:
    return run_state.part(Waiter)


def watch(wait: Wait) -> None:
    if session.current is None:
        return
    if session.current.config.get("exact"):
        with contextlib.suppress(Exception):
            wait()
    else:
        waiter().watch(wait)


def skips() -> bool:
    """See `Waiter.skips`. Ask it first where finding the array to wait for takes time."""
    return (working := if_started()) is not None and working.skips()


def if_started() -> Waiter | None:
    return run_state.part_if_made(Waiter)


def last_done() -> int:
    """When the last of the watched work was finished. Call it once the job has waited itself."""
    if session.current is None or (working := if_started()) is None:
        return 0
    working.catch_up()
    return working.last_done


def _close_run(status: str) -> None:
    if working := if_started():
        working.stop()


session.on_close.append(_close_run)
