"""Holds Ctrl-C and SIGTERM back until the step in hand is done and saved."""

from __future__ import annotations

import itertools
import os
import signal
import sys
import threading
from types import FrameType
from typing import Any

from stepwatch._recorder import faults

_MARGIN = 2  # steps: another rank may have begun the next one
_loops = itertools.count()


class Interrupts:
    """With `torch.distributed`, the first rank to get a signal sets the step at which all stop."""

    def __init__(self, active: bool) -> None:
        self.received: int | None = None
        self._active = active and threading.current_thread() is threading.main_thread()
        self._previous: dict[int, Any] = {}
        self._pid = os.getpid()
        distributed = sys.modules.get("torch.distributed")
        is_a_rank = active and distributed and distributed.is_initialized()
        self._store = (
            is_a_rank and distributed and distributed.distributed_c10d._get_default_store()
        )
        self._key = f"stepwatch/stop/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{next(_loops)}"
        self._last_step: int | None = None

    def is_due(self, step: int) -> bool:
        """Says whether the loop should stop, now that it has done `step` steps."""
        if not self._store:
            return self.received is not None
        if self._last_step is None:
            try:
                if self.received is not None:
                    self._store.compare_set(self._key, "", f"{step + _MARGIN} {self.received}")
                if self._store.check([self._key]):
                    self._last_step, self.received = map(int, self._store.get(self._key).split())
            except RuntimeError:  # the rank that keeps the store has ended
                self._store = None
                return self.received is not None
        return self._last_step is not None and step >= self._last_step

    def __enter__(self) -> Interrupts:
        for number in (signal.SIGINT, signal.SIGTERM) if self._active else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._previous[number] = signal.signal(number, self._hold)
        return self

    def __exit__(self, *exception: object) -> None:
        while self._previous:
            signal.signal(*self._previous.popitem())

    def _hold(self, number: int, frame: FrameType | None) -> None:
        in_a_child = os.getpid() != self._pid
        if in_a_child and number == signal.SIGINT:
            return  # a loader's worker has to finish the batch in hand
        if in_a_child or self.received == number == signal.SIGINT:
            self.__exit__()
            signal.raise_signal(number)
        elif self.received is None:
            self.received = number
            # The same signal may kill a loader's workers, whose watchdog would raise mid-save.
            watchdog = getattr(signal, "SIGCHLD", None)
            if watchdog and callable(signal.getsignal(watchdog)):
                self._previous[watchdog] = signal.signal(watchdog, signal.SIG_DFL)
            hint = "; Ctrl-C again stops at once" * (number == signal.SIGINT)
            faults.say(f"stepwatch: saving after this step{hint}")

    def pass_on(self) -> None:
        """Does what the signal would have done. Call it after the block."""
        if self.received is not None:
            signal.raise_signal(self.received)
