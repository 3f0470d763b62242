"""Logged metrics, averaged by batch size."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepwatch._analysis.booking.steps import Steps
from stepwatch._analysis.booking.timeline import LOST, Timeline, aside, names_of
from stepwatch._runfile import ops, phases
from stepwatch._runfile.reader import ProcessFile
from stepwatch._runfile.tracks import Ints

Means = dict[str, dict[str, float]]  # by mode, then by name


@dataclass(frozen=True)
class Series:
    mode: str
    name: str
    position: Ints  # the record after which each value was logged
    value: NDArray[np.float64]
    weight: NDArray[np.float64]


def logged_series(file: ProcessFile, timeline: Timeline, steps: Steps) -> list[Series]:
    times, marks = aside(file, ops.METRIC)
    if not len(marks):
        return []
    order = np.argsort(times, kind="stable")  # values from a device arrive late
    times, subjects, values = times[order], marks.subject[order], marks.value[order]
    position = timeline.record_before(times)
    validating = timeline.inside(phases.VALIDATION)[timeline.node[position]]
    weight = _weights(timeline, steps, position, validating)
    names, found = names_of(file), []
    for mode, in_mode in (("train", ~validating), ("validation", validating)):
        for subject in np.unique(subjects[in_mode]).tolist():
            own = in_mode & (subjects == subject)
            sized = weight[own] if (weight[own] > 0).all() else np.ones(own.sum())
            name = names.get(subject, LOST)[0]
            found.append(Series(mode, name, position[own], values[own].view(np.float64), sized))
    return found


def _weights(
    timeline: Timeline, steps: Steps, position: Ints, validating: NDArray[np.bool_]
) -> NDArray[np.float64]:
    weight = np.append(0, steps.size)[np.searchsorted(steps.start, position, "right")]
    declared, fetched = timeline.marks(ops.STEP_BATCH), timeline.marks(ops.BATCH)
    at, size = np.append(declared.index, fetched.index), np.append(declared.value, fetched.value)
    order = np.argsort(at)
    latest = np.append(0, size[order])[np.searchsorted(at[order], position, "right")]
    return np.where(validating, latest, weight).astype(np.float64)


def means(series: list[Series], start: int, end: int) -> Means:
    found: Means = {}
    for one in series:
        first, last = np.searchsorted(one.position, (start, end))
        if last > first:
            with np.errstate(all="ignore"):
                mean = np.average(one.value[first:last], weights=one.weight[first:last])
            found.setdefault(one.mode, {})[one.name] = float(mean)
    return found
