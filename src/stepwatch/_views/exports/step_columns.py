"""The step table as the exports name its columns. NaN is "not measured"."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch._analysis.training import Training
from stepwatch._runfile.columns import Flags, Ints

Columns = dict[str, NDArray[Any]]

PHASE, METRIC = "time_s.", "metric."  # with these first, no user's name starts a cell


def among(step: Ints, chosen: range | None) -> Flags:
    """Returns which steps are in the range, or all if there is none."""
    return (step >= chosen.start) & (step < chosen.stop) if chosen else np.ones(len(step), bool)


def columns_of(training: Training) -> Columns:
    process, table, steps = training.process, training.table, training.table.steps
    epochs = np.append(table.epoch_edges.number[table.epoch_edges.opens], [np.nan, np.nan])
    columns: Columns = {
        "rank": np.full(len(steps), process.file.rank),
        "step": training.numbers,
        "steps": steps.count,
        "epoch": epochs[steps.epoch],
        "samples": np.where(steps.samples < 0, np.nan, steps.samples),
        "warmup": training.is_warmup,
        "start_s": (steps.start - process.file.start) / 1e9,
        "step_s": training.step_s,
    }
    for phase in training.time_s:
        columns[PHASE + phase] = table.seconds_of(phase)
    for series in process.series:
        name = series.name if series.mode == "train" else f"validation.{series.name}"
        columns[METRIC + name] = series.means(series.values.row, len(steps))[0]
    return columns
