"""The figures of each epoch, and the means of logged metrics."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np

from stepwatch._analysis.events.lookups import LOST, Name
from stepwatch._analysis.results import EpochRow, Means
from stepwatch._analysis.table.step_table import Metrics, StepTable
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Floats, Ints, sums


@dataclass(frozen=True)
class RecordedEpoch(EpochRow):
    """An epoch's figures, with its place in its process."""

    ordinal: int  # how many came before it
    start: int
    end: int | None  # None while it goes on

    def row(self) -> EpochRow:
        return EpochRow(*(getattr(self, field.name) for field in fields(EpochRow)))


@dataclass(frozen=True)
class Series:
    """The values that were logged under one name."""

    mode: str
    name: str
    values: Metrics

    def means(self, groups: Ints, count: int) -> tuple[Floats, Floats]:
        """Returns each group's mean by batch size, and its weight."""
        weight = self.values.weight
        weight = weight if (weight > 0).all() else np.ones(len(weight))
        totals = sums(groups, weight, count)
        with np.errstate(all="ignore"):
            means = sums(groups, self.values.value * weight, count) / totals
        if np.isnan(means[totals > 0]).any():  # infinities of both signs
            has_nan = sums(groups, np.isnan(self.values.value), count) > 0
            means[np.isnan(means) & (totals > 0) & ~has_nan] = np.inf
        return means, totals


def series_of(table: StepTable, names: Mapping[int, Name]) -> list[Series]:
    found = []
    for mode in ("train", "validation"):
        own = table.metrics[table.metrics.is_validation == (mode == "validation")]
        for name in np.unique(own.name).tolist():
            found.append(Series(mode, names.get(name, LOST)[0], own[own.name == name]))
    return found


def overall_means(series: list[Series]) -> Means:
    means: Means = {}
    for one in series:
        means.setdefault(one.mode, {})[one.name] = float(one.means(one.values.row * 0, 1)[0][0])
    return means


def epochs_of(
    table: StepTable, series: list[Series], most: int | None = None
) -> list[RecordedEpoch]:
    """Returns the last `most` epochs, or all."""
    edges, times, totals = table.epoch_edges, table.epoch_times, table.epoch_totals
    opened, count = np.flatnonzero(edges.opens), len(totals)
    done, timed = totals.steps, totals.timed_steps
    spent = {
        phase: times.by_row(table.tree.booked_to(phase), count) / 1e9
        for phase in phases.by_phase(table.by_path(times))
    }
    logged = [(one, *one.means(one.values.epoch, count)) for one in series]

    def epoch(index: int) -> RecordedEpoch:
        edge, metrics = int(opened[index]), Means()
        for one, means, weights in logged:
            if weights[index]:
                metrics.setdefault(one.mode, {})[one.name] = float(means[index])
        start = int(edges.time[edge])
        end = int(edges.time[edge + 1]) if edge + 1 < len(edges) else None
        time_s = {phase: float(own[index]) for phase, own in spent.items() if own[index]}
        return RecordedEpoch(
            number=int(edges.number[edge]),
            ordinal=int(edges.ordinal[edge]),
            start=start,
            end=end,
            wall_s=sum(time_s.values()) if end is None else (end - start) / 1e9,
            steps=int(done[index]),
            samples=int(totals.samples[index]) if done[index] and totals.is_sized[index] else None,
            batch_s=float(totals.step_ns[index] / 1e9 / timed[index]) if timed[index] else None,
            time_s=time_s,
            metrics=metrics,
        )

    # On a resume, a trainer may only finish off an epoch that has no step left.
    is_empty = edges.by_trainer[opened] & (done == 0) & (opened + 1 < len(edges))
    return [epoch(index) for index in np.flatnonzero(~is_empty)[-(most or count) :].tolist()]
