"""The report that is shown when a job ends."""

from __future__ import annotations

import _thread
import contextlib
import os
import sys
import time
from typing import TYPE_CHECKING

from stepwatch._api.report import Report, read_report
from stepwatch._recorder import faults
from stepwatch._recorder.flusher import start_thread
from stepwatch._runfile import folders

if TYPE_CHECKING:
    from stepwatch._analysis.process import Readers

_PEERS_PATIENCE_S = 2.0  # other nodes' ranks end a moment after this one
_READ_EVERY_S = 1.0
_BYTES_A_FILE = 20_000  # take as long to read as a file that is nearly empty
_READ_AHEAD_FROM_BYTES, _SLOW_BYTES = 1_000_000, 10_000_000  # a tenth of a second, and a second


class ExitReport:
    """A launcher reads ahead while its job runs, so that little is left to read at the end.

    A script that records itself doesn't: that would take the job's own time and memory.
    """

    def __init__(self) -> None:
        self._readers: Readers | None = None
        self._reading, self._alarm = _thread.allocate_lock(), _thread.allocate_lock()
        self._alarm.acquire()

    def read_ahead(self, folder: str) -> None:
        """Keeps up with a run on a thread, from when the run is large until `stop`."""

        def keep_up() -> None:
            rest = _READ_EVERY_S
            # Whatever goes wrong here goes wrong again at the end, and is told of then.
            with contextlib.suppress(Exception):
                while not self._alarm.acquire(timeout=rest):
                    began = time.monotonic()
                    with self._reading:
                        self._catch_up(folders.files_of(folder))
                    rest = max(_READ_EVERY_S, time.monotonic() - began)

        start_thread(keep_up)

    def stop(self) -> None:
        self._alarm.release()

    def _catch_up(self, paths: list[str]) -> None:
        if self._readers is None and _bytes_of(paths) > _READ_AHEAD_FROM_BYTES:
            import stepwatch._findings.job_report
            import stepwatch._views.terminal  # noqa: F401
            from stepwatch._analysis.process import Readers

            self._readers = Readers()
        if self._readers is not None:
            self._readers.catch_up(paths)

    def show(self, folder: str) -> None:
        """Prints the run's report on standard error."""
        from stepwatch._api import listing

        with self._reading:
            readers, paths = self._readers, folders.files_of(folder)
            if _bytes_of(readers.unread(paths) if readers else paths) > _SLOW_BYTES:
                faults.say("stepwatch: reading this long run for its report")
            deadline = time.monotonic() + _PEERS_PATIENCE_S
            while True:
                sizes = listing.sizes_of(folder)
                report = read_report(folder, readers.read if readers else None)
                if not _has_running_peers(report) or time.monotonic() > deadline:
                    break
                time.sleep(0.3)
        report._show(sys.stderr)
        listing.save(report, folder, sizes)


def _bytes_of(paths: list[str]) -> int:
    return sum(os.path.getsize(path) + _BYTES_A_FILE for path in paths)


def _has_running_peers(report: Report) -> bool:
    return bool(report._data.status == "running" and len(report._data.ranks) > 1)
