"""Where a job is right now: the plain data behind the live line, `watch`, and `progress`."""

from __future__ import annotations

import os
import time
from typing import Any

import numpy as np

from stepwatch._analysis import eta, stalls
from stepwatch._analysis.history import EpochTally, History
from stepwatch._analysis.plan import position_of
from stepwatch._analysis.process import Process
from stepwatch._analysis.timeline import aside
from stepwatch._runfile import ops, phases
from stepwatch._runfile.format import HANG_AFTER_S
from stepwatch._runfile.reader import ProcessFile
from stepwatch._runfile.writer import host_name

Data = dict[str, Any]

_FOR_THE_RATE = 50  # steps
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
        "epoch": history.epoch and history.epoch.number,
        "epochs": position.epochs,
        "step_in_epoch": position.in_epoch,
        "steps_per_epoch": position.epoch_length,
        "phase": phase if unfinished else None,
        "where": where(stack) if unfinished else None,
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


def where(stack: list[Any]) -> str | None:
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


def live_figures(process: Process, history: History) -> Data:
    """What a live view shows besides the progress."""
    file = process.file
    recent = eta.steady(history, history.step_s)[-_FOR_THE_RATE:]
    sizes = history.sizes[-_FOR_THE_RATE:]
    rate = len(recent) / float(recent.sum()) if recent.sum() else None
    return {
        "elapsed_s": (file.until - file.meta["start"]) / 1e9,
        "steps_per_s": rate,
        "samples_per_s": rate * float(sizes.mean()) if rate and (sizes >= 0).all() else None,
        "unit": str(plan_of(file).get("unit", "samples")),
        "metrics": history.latest,
        "loop_time_s": {p: s for p, s in history.spent.items() if p != phases.SHUTDOWN},
        "recent_step_s": history.step_s[-60:].tolist(),
        "epochs_closed": history.epochs_closed,
        "closed_epochs": [_epoch(tally, file, history) for tally in history.closed],
        **_usage(file),
    }


def _epoch(tally: EpochTally, file: ProcessFile, history: History) -> Data:
    means: Data = {}
    for (mode, name), (total, weight) in tally.sums.items():
        means.setdefault(mode, {})[name] = total / weight
    return {
        "number": tally.number,
        "batch_s": tally.step_s / tally.steps if tally.steps else None,
        "elapsed_s": ((tally.ended or 0) - file.meta["start"]) / 1e9,
        "metrics": dict(sorted(means.items())),
    }


def _usage(file: ProcessFile) -> Data:
    (times, cpu), memory = aside(file, ops.CPU_TIME), aside(file, ops.MEMORY)[1]
    times, used = times[-5:], cpu.value[-5:]
    cores = float(np.ptp(used) * 1e6 / np.ptp(times)) if len(times) and np.ptp(times) else None
    return {"cores": cores, "memory_bytes": int(memory.value[-1]) << 20 if len(memory) else None}
