"""The figures of each epoch, and the means of logged metrics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import overload

import numpy as np

from stepwatch._analysis.events.lookups import LOST, Name
from stepwatch._analysis.results import NOT_IN_JSON, EpochRow, Means
from stepwatch._analysis.table.step_table import Metrics, StepTable
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Floats, Ints, sums


@dataclass(frozen=True)
class RecordedEpoch(EpochRow):
    """An epoch's figures, with its place in its process."""

    ordinal: int = field(metadata=NOT_IN_JSON)  # how many came before it
    start: int = field(metadata=NOT_IN_JSON)
    end: int | None = field(metadata=NOT_IN_JSON)  # None while it goes on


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


class Epochs(Sequence[RecordedEpoch]):
    """A table's epochs. Each is made when it is asked for, since a job may have a million."""

    def __init__(self, table: StepTable, series: list[Series]) -> None:
        self._edges, self._totals = edges, totals = table.epoch_edges, table.epoch_totals
        self._table, self._opened = table, np.flatnonzero(edges.opens)
        self._logged = [(one, *one.means(one.values.epoch, len(totals))) for one in series]
        # On a resume, a trainer may only finish off an epoch that has no step left.
        is_empty = edges.by_trainer[self._opened] & (totals.steps == 0)
        self._indices = np.flatnonzero(~(is_empty & (self._opened + 1 < len(edges))))

    @cached_property
    def _spent(self) -> dict[str, Floats]:
        table, times = self._table, self._table.epoch_times
        return {
            phase: times.by_row(table.tree.booked_to(phase), len(self._totals)) / 1e9
            for phase in phases.by_phase(table.by_path(times))
        }

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, at: int) -> RecordedEpoch: ...
    @overload
    def __getitem__(self, at: slice) -> list[RecordedEpoch]: ...

    def __getitem__(self, at: int | slice) -> RecordedEpoch | list[RecordedEpoch]:
        if isinstance(at, slice):
            return [*map(self._epoch, self._indices[at].tolist())]
        return self._epoch(int(self._indices[at]))

    def _epoch(self, index: int) -> RecordedEpoch:
        edges, totals, edge, metrics = self._edges, self._totals, int(self._opened[index]), Means()
        for one, means, weights in self._logged:
            if weights[index]:
                metrics.setdefault(one.mode, {})[one.name] = float(means[index])
        start = int(edges.time[edge])
        end = int(edges.time[edge + 1]) if edge + 1 < len(edges) else None
        time_s = {phase: float(own[index]) for phase, own in self._spent.items() if own[index]}
        steps, timed = int(totals.steps[index]), totals.timed_steps[index]
        return RecordedEpoch(
            number=int(edges.number[edge]),
            ordinal=int(edges.ordinal[edge]),
            start=start,
            end=end,
            wall_s=sum(time_s.values()) if end is None else (end - start) / 1e9,
            steps=steps,
            samples=int(totals.samples[index]) if steps and totals.is_sized[index] else None,
            batch_s=float(totals.step_ns[index] / 1e9 / timed) if timed else None,
            time_s=time_s,
            metrics=metrics,
        )
