"""A thread that waits for asynchronous arrays, so that the job doesn't have to."""

from __future__ import annotations

import _thread
import contextlib
from _queue import SimpleQueue
from collections.abc import Callable
from typing import Any

from stepwatch._recorder import gil, session
from stepwatch._recorder.flusher import start_thread
from stepwatch._recorder.hot import core
from stepwatch._runfile import ops

_SHORT_LAG_NS = 400_000  # can't be told from the wait for the GIL, and costs as much to watch
_SKIPPED_WHILE_SHORT = 15
_MOST_WAITING = 10_000
_PATIENCE_S = 1.0

Wait = Callable[[], Any]


class Waiter:
    def __init__(self) -> None:
        self.last_done = 0
        self._jobs: SimpleQueue[Wait | None] = SimpleQueue()
        self._short_lags = self._to_skip = 0
        gil.shorten_turns("waiter")
        start_thread(self._run)

    def watch(self, wait: Wait) -> None:
        """The work that the calling thread has issued so far is done when `wait` returns."""
        if self._to_skip:
            self._to_skip -= 1
        else:
            issued, track = core.now(), core.track()
            self.then(lambda: self._note_lag(wait, issued, track))

    def then(self, job: Wait) -> None:
        if self._jobs.qsize() < _MOST_WAITING:
            self._jobs.put(job)

    def catch_up(self) -> None:
        done = _thread.allocate_lock()
        done.acquire()
        self._jobs.put(done.release)
        done.acquire(timeout=_PATIENCE_S)

    def stop(self) -> None:
        self.catch_up()
        self._jobs.put(None)
        self.restore()

    def restore(self) -> None:
        gil.restore_turns("waiter")

    def _note_lag(self, wait: Wait, issued: int, track: int) -> None:
        wait()
        self.last_done = core.now()
        lag = self.last_done - issued
        core.put(issued, ops.DEVICE_LAG, track, lag)
        self._short_lags = self._short_lags + 1 if lag < _SHORT_LAG_NS else 0
        if self._short_lags >= 3:
            self._to_skip = _SKIPPED_WHILE_SHORT

    def _run(self) -> None:
        while job := self._jobs.get():
            # A donated array raises here. So does a failed computation: the job will see that.
            with contextlib.suppress(Exception):
                job()
            del job  # it holds an array


_current: Waiter | None = None


def waiter() -> Waiter:
    global _current
    if _current is None:
        _current = Waiter()
    return _current


def watch(wait: Wait) -> None:
    if session.current is not None and session.current.invitation.get("exact"):
        with contextlib.suppress(Exception):
            wait()
    else:
        waiter().watch(wait)


def last_done() -> int:
    """When the last of the watched work was finished. Call it once the job has waited itself."""
    if _current is None:
        return 0
    _current.catch_up()
    return _current.last_done


def _close_run(status: str) -> None:
    global _current
    if _current is not None:
        _current.stop()
        _current = None


def _start_run() -> None:
    global _current
    if _current is not None:  # inherited by a fork, without its thread
        _current.restore()
        _current = None


session.on_start.append(_start_run)
session.on_close.append(_close_run)
