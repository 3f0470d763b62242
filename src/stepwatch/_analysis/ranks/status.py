"""How a run ended, or whether it is still going."""

from __future__ import annotations

import signal
import time
from collections.abc import Sequence

from stepwatch._runfile.notes import End
from stepwatch._runfile.reader import ProcessFile
from stepwatch._runfile.writer import is_local

_SILENCE_S = 30.0  # a process that isn't local is taken for dead after this long without a chunk
_WORST_FIRST = ("running", "killed", "failed", "interrupted", "finished")


def status_of(launchers: Sequence[ProcessFile], processes: Sequence[ProcessFile]) -> str:
    """A launcher saw the exit status; without its word, the processes' own files tell."""
    told = {one.meta["launch"]: _told_by(one) for one in launchers}
    own = [_with_exit(file, told.get(file.meta.get("launch"))) for file in processes]
    launches = {file.meta.get("launch") for file in processes}
    for launcher in launchers:
        state = told[launcher.meta["launch"]] or own_status(launcher)
        # Between the attempts of an elastic job, the launcher is all that lives.
        restarts = state == "running" and any(file.ranks for file in processes)
        if (restarts and set(own) != {"finished"}) or launcher.meta["launch"] not in launches:
            own.append(state)
    return min(own, key=_WORST_FIRST.index)


def _with_exit(file: ProcessFile, told: str | None) -> str:
    """After Ctrl-C, Python exits with 1 if an exit handler has evaluated a string."""
    is_interrupted = told == "failed" and file.note(End).status == "interrupted"
    return "interrupted" if is_interrupted else told or own_status(file)


def _told_by(launcher: ProcessFile) -> str | None:
    status = exit_status_of(launcher)
    if not status:
        return None if status is None else "finished"
    if status in (-signal.SIGINT, 128 + signal.SIGINT):
        return "interrupted"
    return "killed" if status < 0 else "failed"


def exit_status_of(launcher: ProcessFile) -> int | None:
    return launcher.note(End).exit_status


def own_status(file: ProcessFile) -> str:
    status = file.note(End).status
    if status in _WORST_FIRST:
        return str(status)
    if is_alive(file):
        return "running"
    return "finished" if file.has_ended else "killed"


def is_alive(file: ProcessFile) -> bool:
    if not is_local(file.meta):
        return abs(time.time() - file.unix_until) < _SILENCE_S
    import psutil

    try:
        process = psutil.Process(file.meta["pid"])
        # A process that started after the file did has only inherited the number.
        is_the_same = process.create_time() <= file.meta["unix_time"] + 2
        return bool(is_the_same and process.status() != psutil.STATUS_ZOMBIE)
    except (psutil.Error, ValueError, OverflowError):
        return False
