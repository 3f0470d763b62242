"""Figures that only some frameworks and devices give."""

from __future__ import annotations

from typing import Any

import numpy as np

from stepwatch._analysis import usage
from stepwatch._analysis.booking.indices import next_after
from stepwatch._analysis.booking.process import Process
from stepwatch._analysis.booking.timeline import LOST, aside, names_of
from stepwatch._runfile import ops, phases


def compiles(process: Process, since: int = 0) -> list[dict[str, Any]]:
    """What was compiled, costliest first. A count above 1 means recompiles."""
    timeline, names = process.timeline, names_of(process.file)
    marks = timeline.marks(ops.COMPILING)
    marks = marks.where(marks.index >= since)
    ends = next_after(timeline.stretches(timeline.inside(phases.COMPILE))[1], marks.index)
    spent = timeline.time[np.minimum(ends, timeline.last)] - timeline.time[marks.index]
    found = [
        {
            "name": names.get(subject, LOST)[0],
            "count": int(marks.value[marks.subject == subject].sum()),
            "time_s": int(spent[marks.subject == subject].sum()) / 1e9,
        }
        for subject in np.unique(marks.subject).tolist()
    ]
    return sorted(found, key=lambda one: -one["time_s"])  # type: ignore[operator, unused-ignore]


def tokens(process: Process) -> dict[str, Any]:
    steps, marks = process.steps, process.timeline.marks(ops.TOKENS, outside=(phases.PAUSED,))
    if not len(marks) or len(marks) != len(steps):
        return {"tokens": None, "tokens_per_s": None}
    steady_s = float(process.row_s[process.steady].sum())
    rate = float(marks.value[process.steady].sum()) / steady_s if steady_s else None
    return {"tokens": int(marks.value.sum()), "tokens_per_s": rate}


def device(process: Process) -> dict[str, Any] | None:
    noted = process.file.merged("device")
    if not noted:
        return None
    memory, use = (
        aside(process.file, ops.DEVICE_MEMORY)[1],
        usage.in_loop(process, ops.DEVICE_USE)[1],
    )
    return {
        "name": str(noted.get("name")),
        "exact": bool(noted.get("exact")),
        "peak_memory_bytes": int(memory.value.max()) if len(memory) else None,
        "utilisation": float(use.mean()) / 100 if len(use) else None,
    }
