"""Whether a silent job is at work, as in a compile, or does nothing, as in a deadlock."""

from __future__ import annotations

import os
import time

from stepwatch._recorder import usage
from stepwatch._recorder.hot import core
from stepwatch._runfile import format as fmt
from stepwatch._runfile.notes import Idle

_BUSY_SHARE = 0.1  # of a core; threads that poll stay below it
_FEWEST_SECONDS = 0.4  # between two looks: a child's CPU time comes in ticks of 10 ms
_MOST_PROCESSES = 1000


class Idleness:
    """It looks only while a thread has been silent for `after_s`. Call it from the flusher."""

    def __init__(self) -> None:
        self.after_s = fmt.HANG_AFTER_S
        self._since: int | None = None
        self._last: tuple[float, float, float | None] | None = None  # when, own CPU, children's

    def changes(self) -> list[Idle]:
        now, moves = core.now(), [moved_at for _, moved_at in core.threads() if moved_at]
        if now - min(moves, default=now) < self.after_s * 1e9:
            self._last, is_idle = None, False
        elif self._last and time.monotonic() - self._last[0] < _FEWEST_SECONDS:
            return []
        else:
            is_idle = self._was_idle()
        since = (self._since or now) if is_idle else None
        has_changed, self._since = since != self._since, since
        return [Idle(since=since)] if has_changed else []

    def _was_idle(self) -> bool:
        """Since the last look. A job that is busy itself is spared the look at its children."""
        last, now, own = self._last, time.monotonic(), time.process_time() - time.thread_time()
        allowed = _BUSY_SHARE * (now - last[0]) if last else 0.0
        children = _cpu_of_children() if last and own - last[1] < allowed else None
        self._last = now, own, children
        if last is None or last[2] is None or children is None:
            return False
        return abs(children - last[2]) < allowed


def _cpu_of_children() -> float | None:
    """Seconds, of all descendants, such as a compiler's and a loader's workers.

    None if the system doesn't tell, or if one of the processes waits for a core or a disk.
    """
    own, ticks = str(os.getpid()), 0
    if not os.path.exists(f"/proc/{own}/task/{own}/children"):
        return None
    family = [own]
    for pid in family:
        fields = " ".join(usage.words(f"/proc/{pid}/stat")).rpartition(")")[2].split()
        if not fields:
            continue
        if fields[0] == "D" or (fields[0] == "R" and pid != own) or len(family) > _MOST_PROCESSES:
            return None
        ticks += sum(
            map(int, fields[13:15] if pid == own else fields[11:15])
        )  # and those it reaped
        try:
            threads = os.listdir(f"/proc/{pid}/task")
        except OSError:
            continue
        for thread in threads:
            family += usage.words(f"/proc/{pid}/task/{thread}/children")
    return ticks / os.sysconf("SC_CLK_TCK")
