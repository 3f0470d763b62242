"""Where a job is right now: the plain data behind the live line, `watch`, and `progress`."""

from __future__ import annotations

import os
import time
from typing import Any

from stepwatch._analysis.booking.process import Process
from stepwatch._analysis.data import Data
from stepwatch._analysis.live import eta, stalls
from stepwatch._analysis.live.history import History
from stepwatch._analysis.live.plan import position_of
from stepwatch._runfile import phases
from stepwatch._runfile.format import HANG_AFTER_S
from stepwatch._runfile.reader import ProcessFile
from stepwatch._runfile.writer import host_name

_HEARTBEAT_S = 2.0


def plan_of(file: ProcessFile) -> Data:
    """What the user said beats what the script showed."""
    shown, given = file.merged("plan"), file.merged("given")
    if "epochs" in given or "steps" in given:
        shown = {key: value for key, value in shown.items() if key not in ("epochs", "steps")}
    return shown | given


def progress_of(process: Process, history: History, status: str | None) -> Data:
    """`history` holds all of `process`, which may be a window of a longer run."""
    file, timeline = process.file, process.timeline
    plan, running = plan_of(file), status == "running"
    for loader in file.notes.get("loader", []):
        if loader.get("number") == history.loader and "length" in loader:
            plan.setdefault("steps_per_epoch", loader["length"])
    position = position_of(history, plan)
    left = None
    if status == "finished":
        left = eta.Eta(0.0, 0.0, 0.0)
    elif running and position.epochs and not history.steps:
        left = eta.from_epochs(history, file.until, position.epochs)
    elif running and position.left is not None:
        left = eta.estimate(history, file.until, position.done_before, position.left)
    step = position.done_before + history.steps
    stack = file.merged("stack").get(str(process.track), [])
    path = timeline.paths[timeline.node[timeline.last - 1]]
    phase = phases.booked_phase(path) if path or history.steps else phases.STARTUP
    unfinished = status in ("running", "killed")
    return {
        "at": file.unix_until if file.meta else None,
        "eta_s": left and left.seconds,
        "eta_range_s": left and [left.low, left.high],
        "step": step,
        "steps": None if position.left is None else step + position.left,
        "epoch": history.epochs.latest and history.epochs.latest.number,
        "epochs": position.epochs,
        "step_in_epoch": position.in_epoch,
        "steps_per_epoch": position.epoch_length,
        "phase": phase if unfinished else None,
        "where": _where(stack) if unfinished else None,
        "hang": _hang(process, history, plan, position.left, stack) if running else None,
        "culprit": None,
    }


def final_progress(process: Process | None, status: str | None) -> Data:
    """Of a run that is over, and needs no forecast."""
    keys = ("at", "eta_s", "eta_range_s", "step", "steps", "epoch", "epochs", "step_in_epoch")
    progress: Data = dict.fromkeys((*keys, "steps_per_epoch", "phase", "where", "hang", "culprit"))
    if process is not None:
        progress["at"] = process.file.unix_until if process.file.meta else None
        progress["step"] = plan_of(process.file).get("first_step", 0) + int(
            process.steps.fused.sum()
        )
        progress["epoch"] = int(process.epochs.number[-1]) if len(process.epochs) else None
    if status == "finished":
        progress |= {"eta_s": 0.0, "eta_range_s": [0.0, 0.0]}
    return progress


def _where(stack: list[Any]) -> str | None:
    """The user's own innermost line."""
    own = [f"{os.path.basename(file)}:{line}" for file, line, _, is_own in stack if is_own]
    return own[-1] if own else None


def _hang(
    process: Process, history: History, plan: Data, left: int | None, stack: list[Any]
) -> Data | None:
    file, timeline = process.file, process.timeline
    unheard_s = 0.0
    if file.meta.get("host") == host_name():  # another host's clock may differ
        unheard_s = time.time() - max(file.written_at, file.unix_until)
    after_s = plan.get("hang_after", HANG_AFTER_S)
    hang = stalls.hang_of(process, history.longest, after_s, unheard_s * (unheard_s > _HEARTBEAT_S))
    # After its last step, a script may do anything for any time.
    if hang is None or (left == 0 and not timeline.paths[timeline.node[timeline.last - 1]]):
        return None
    return {
        "seconds": hang.seconds,
        "usual_s": hang.usual_s,
        "stack": [{"file": file, "line": line, "function": name} for file, line, name, _ in stack],
    }
