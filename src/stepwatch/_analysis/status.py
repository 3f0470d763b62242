"""How a run ended, or whether it is still going."""

from __future__ import annotations

import signal
import time

from stepwatch._runfile.reader import ProcessFile
from stepwatch._runfile.writer import host_name

_SILENCE_S = 30.0  # another host's process is taken for dead after this long without a chunk
_WORST_FIRST = ("running", "killed", "failed", "interrupted", "finished")


def status_of(launcher: ProcessFile | None, processes: list[ProcessFile]) -> str:
    """The launcher saw the exit status; without its word, the processes' own files tell."""
    status = exit_status_of(launcher)
    if status is None:
        own = [_own_status(file) for file in processes or filter(None, [launcher])]
        return min(own, key=_WORST_FIRST.index)
    if status == 0:
        return "finished"
    if status in (-signal.SIGINT, 128 + signal.SIGINT):
        return "interrupted"
    return "killed" if status < 0 else "failed"


def exit_status_of(launcher: ProcessFile | None) -> int | None:
    status = launcher.merged("end").get("exit_status") if launcher else None
    return status if isinstance(status, int) else None


def _own_status(file: ProcessFile) -> str:
    status = file.merged("end").get("status")
    if status in _WORST_FIRST:
        return str(status)
    return "running" if is_alive(file) else "killed"


def is_alive(file: ProcessFile) -> bool:
    if file.meta.get("host") != host_name():
        return abs(time.time() - file.unix_until) < _SILENCE_S
    import psutil

    try:
        process = psutil.Process(file.meta["pid"])
        # A process that started after the file did has only inherited the number.
        is_the_same = process.create_time() <= file.meta["unix_time"] + 2
        return bool(is_the_same and process.status() != psutil.STATUS_ZOMBIE)
    except (psutil.Error, ValueError, OverflowError):
        return False
