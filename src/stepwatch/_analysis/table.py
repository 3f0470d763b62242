"""One row a step, with what follows it until the next: the loop's time, all of it once."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch._analysis.booking.metrics import Series
from stepwatch._analysis.booking.process import Process, Seconds, by_phase
from stepwatch._analysis.cycles import Cycles
from stepwatch._runfile.tracks import Flags, Ints

Table = dict[str, NDArray[Any]]

PHASE, METRIC = "time_s.", "metric."  # with these first, no user's name starts a cell


def metric_name(series: Series) -> str:
    return series.name if series.mode == "train" else f"validation.{series.name}"


def among(step: Ints, chosen: range | None) -> Flags:
    """Without a range, all are."""
    return (step >= chosen.start) & (step < chosen.stop) if chosen else np.ones(len(step), bool)


def table_of(cycles: Cycles) -> Table:
    """NaN is "not measured"."""
    process = cycles.process
    timeline, steps = process.timeline, process.steps
    epoch = np.searchsorted(process.epochs.start, steps.end, "left")
    table: Table = {
        "rank": np.full(len(steps), process.file.rank),
        "step": cycles.step,
        "steps": steps.fused,
        "epoch": np.append(np.nan, process.epochs.number)[epoch],
        "samples": np.where(steps.size < 0, np.nan, steps.size),
        "warmup": np.arange(len(steps)) < process.warmup_rows,
        "start_s": (timeline.time[steps.start] - timeline.time[0]) / 1e9,
        "step_s": process.row_s,
    }
    for phase in by_phase(process.loop_own_times):
        table[PHASE + phase] = cycles.seconds_in(timeline.booked_to(phase))
    for series in process.metrics:
        table[METRIC + metric_name(series)] = by_step(process, series)
    return table


def by_step(process: Process, series: Series) -> Seconds:
    """The mean of what was logged in each step or after it."""
    count = len(process.steps)
    row = np.searchsorted(process.steps.start, series.position, "right")
    with np.errstate(all="ignore"):
        total = np.bincount(row, series.value * series.weight, count + 1)
        means: Seconds = total / np.bincount(row, series.weight, count + 1)
    return means[1:]
