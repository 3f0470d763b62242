"""Ends the script from any of its threads, as `sys.exit(0)` would in the main one."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import sys
import threading
import time
from _thread import get_ident
from collections.abc import Callable

from stepwatch._hints import NoReturn
from stepwatch._recorder.flusher import start_thread
from stepwatch._recorder.hot import stacks_of

_WAKE = getattr(signal, "SIGURG", None)  # ignored by default, and seldom used
_LOOKS, _LOOK_EVERY_S = 10, 0.2

instead: Callable[[], NoReturn] | None = None  # a background trial ends in its own way


class Ending:
    """Make it on the main thread."""

    def __init__(self) -> None:
        self._main = get_ident()
        self._has_begun = self._is_due = False
        if _WAKE:
            with contextlib.suppress(ValueError):
                signal.signal(_WAKE, self._on_wake)

    def end_the_script(self) -> NoReturn:
        """The main thread may be waiting for this one, so it is ended too."""
        if instead is not None:
            instead()
        if not self._has_begun:
            self._has_begun = True
            with contextlib.suppress(RuntimeError):
                start_thread(self._leave_stranded_threads)
            if get_ident() != self._main and _WAKE and signal.getsignal(_WAKE) == self._on_wake:
                self._is_due = True
                signal.pthread_kill(self._main, _WAKE)
        raise SystemExit(0)

    def _on_wake(self, number: int, frame: object) -> None:
        is_due, self._is_due = self._is_due, False
        if is_due and "_shutdown" not in _in_threading(self._main):
            raise SystemExit(0)

    def _leave_stranded_threads(self) -> None:
        """Python waits for a thread that is no daemon, even if that waits at a queue for ever."""
        stranded = 0
        while stranded < _LOOKS:
            time.sleep(_LOOK_EVERY_S)
            others = [t for t in threading.enumerate() if not t.daemon and t.ident != self._main]
            all_wait = others and all(_is_waiting(one.ident or 0) for one in others)
            joins = {"_shutdown", "join"} & _in_threading(self._main)
            stranded = stranded + 1 if joins and all_wait else 0
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(0)


def _in_threading(thread: int) -> set[str]:
    """The functions of `threading` on a thread's stack."""
    frames = stacks_of([thread])[0]
    return {code.co_name for code, _, names in frames if names.get("__name__") == "threading"}


def _is_waiting(thread: int) -> bool:
    return any(frame[2].get("__name__") == "threading" for frame in stacks_of([thread])[0][:1])
