"""Times the garbage collector's pauses."""

from __future__ import annotations

import contextlib
import functools
import gc
import operator
import time
from collections import deque

from stepwatch._recorder.hot import core
from stepwatch._runfile import ops

_SHORTEST_NS = 1_000_000  # shorter pauses are recorded together

_edges: deque[int] = deque(maxlen=1 << 16)  # a start is negative, and a stop positive
_readings = iter(time.perf_counter_ns, None)


class _Collector:
    """The callback runs no Python code, for a Ctrl-C that was raised in one would be lost.

    It is `getattr(collector, "start" or "stop", info)`, and each property notes the time.
    """

    start = property(functools.partial(next, map(_edges.append, map(operator.neg, _readings))))
    stop = property(functools.partial(next, map(_edges.append, _readings)))


_callback = functools.partial(getattr, _Collector())


class Pauses:
    def __init__(self) -> None:
        self._began = self._unrecorded = 0
        self.longest_ns = 0  # since its reader last cleared it
        self.stop()  # a forked child has its parent's

    def start(self) -> None:
        _edges.clear()
        gc.callbacks.append(_callback)

    def stop(self) -> None:
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(_callback)

    def record(self) -> None:
        offset = core.now() - time.perf_counter_ns()
        with contextlib.suppress(IndexError):  # two threads may be at it as the run closes
            for edge in [_edges.popleft() for _ in range(len(_edges))]:
                if edge > 0 and self._began:
                    self._unrecorded += edge - self._began
                    self.longest_ns = max(self.longest_ns, edge - self._began)
                    if self._unrecorded >= _SHORTEST_NS:
                        core.put(edge + offset, ops.GC_PAUSE, 0, self._unrecorded // 1000)
                        self._unrecorded = 0
                self._began = max(0, -edge)
