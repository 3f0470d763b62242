"""What a live view shows besides the progress: rates, metrics, epochs, CPU and memory."""

from __future__ import annotations

import numpy as np

from stepwatch._analysis.booking.process import Process
from stepwatch._analysis.booking.timeline import aside
from stepwatch._analysis.data import Data
from stepwatch._analysis.live import eta
from stepwatch._analysis.live.history import History
from stepwatch._analysis.live.progress import plan_of
from stepwatch._analysis.live.tallies import EpochTally
from stepwatch._runfile import ops, phases
from stepwatch._runfile.reader import ProcessFile

_FOR_THE_RATE = 50  # steps


def live_figures(process: Process, history: History) -> Data:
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
        "epochs_closed": history.epochs.count,
        "closed_epochs": [_epoch(tally, file) for tally in history.epochs.closed],
        **_usage(file),
    }


def _epoch(tally: EpochTally, file: ProcessFile) -> Data:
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
