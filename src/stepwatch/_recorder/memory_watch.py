"""Notes the memory of child processes, and looks at the script's variables if memory grows."""

from __future__ import annotations

import os
import sys
import time

from stepwatch._recorder import hot, memory_limits, names, session, usage
from stepwatch._recorder.hot import core
from stepwatch._runfile import cluster, notes, ops
from stepwatch._runfile.memory_errors import tells_of_no_memory

_GROWTH_MIB, _GROWTH = 16, 0.04  # since the last look, for another
_REST = 500  # times what a reading of the children took
_MOST_CHILDREN = 256


class MemoryWatch:
    def __init__(self) -> None:
        self._began = self._children_due = time.monotonic()
        self._looked_at = {ops.MEMORY: 0, ops.DEVICE_ALLOCATED: 0}
        self._limit: notes.MemoryLimit | None = None
        self._lengths: dict[str, int] = {}
        self._is_waiting = False

    def check(self) -> None:
        """The flusher calls it twice a second."""
        run = session.current
        if not (run and core.seen & names.TRAINS_OR_LOADS) or run.quiet_faults:
            return
        if (now := time.monotonic()) >= self._children_due:
            cpu = time.thread_time()
            if (held := _of_children()) is not None:
                core.put(core.now(), ops.CHILDREN_MEMORY, 0, held)
            self._children_due = now + min(
                (now - self._began) / 16, _REST * (time.thread_time() - cpu)
            )
        for op, before in self._looked_at.items():
            used = usage.latest.get(op, 0) >> (20 * (op != ops.MEMORY))
            if used > before + max(_GROWTH_MIB, _GROWTH * before) and not self._is_waiting:
                self._looked_at[op], self._is_waiting = used, True
                self.note_limit()
                if before:
                    hot.observe(self._look)
                self._is_waiting = bool(before)

    def note_limit(self) -> None:
        """A script may set a limit of its own at any time."""
        most, set_by = memory_limits.of_host()
        sharing = 1 if set_by == "a resource limit" else cluster.ranks_on_this_host()
        shared = memory_limits.of_shared_memory()
        limit = notes.MemoryLimit(host=most and most // sharing, set_by=set_by, shared=shared)
        if limit != self._limit:
            self._limit = limit
            session.note(limit)

    def _look(self, op: int, subject: int, value: int) -> None:
        """An observer, for once: only its own thread may read a frame's variables."""
        if op in (ops.FORWARD, ops.UPDATE, ops.STEP, ops.BACKWARD):
            from stepwatch._recorder import holders

            hot.unobserve(self._look)
            self._is_waiting = False
            session.note(holders.growing(holders.callers(sys._getframe()), self._lengths))

    def close(self, error: BaseException | None) -> None:
        self.note_limit()
        if error is not None and tells_of_no_memory(type(error).__name__, session.text_of(error)):
            from stepwatch._recorder import holders

            session.note(holders.growing(holders.frames_of(error), self._lengths))


def _of_children() -> int | None:
    """Returns the mebibytes that descendants share with nobody, or None if there are none."""
    found, private = [str(os.getpid())], 0
    for pid in found:
        if len(found) < _MOST_CHILDREN:
            found += usage.words(f"/proc/{pid}/task/{pid}/children")
    for pid in found[1:]:
        sizes = usage.words(f"/proc/{pid}/smaps_rollup")
        private += sum(
            int(sizes[at + 1]) for at, one in enumerate(sizes) if one == "Private_Dirty:"
        )
    return private >> 10 if found[1:] else None


def _start_run() -> None:
    if (run := session.current) is not None:
        watch = MemoryWatch()
        run.flusher.periodic_tasks.append(watch.check)
        run.before_close.append(watch.close)


session.on_start.append(_start_run)
