"""A run as named numbers by step, for experiment trackers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from stepwatch._analysis.job import Job
from stepwatch._views.exports.step_columns import METRIC, PHASE, Columns, among, columns_of

JOINED = "stepwatch/"  # before each name, in a run of the job's own
_MOST_POINTS = 1000  # TensorBoard drops points at random beyond this
_UNSETTLED_ROWS = 2


class Point(NamedTuple):
    step: int
    unix_time: float
    values: dict[str, float]


class Scalars:
    """Of the first rank. Each call gives the points that are new, and that can't change."""

    def __init__(
        self, steps: range | None, joins: bool = False, sent: Iterable[range] = ()
    ) -> None:
        self._steps, self._joins = steps, joins
        self.sent = [*sent]
        self._tags: dict[str, str] = {}

    def fresh(self, job: Job) -> Iterator[Point]:
        if not job.has_steps:
            return
        table = columns_of(job.training)
        step = table["step"]
        wanted = among(step, self._steps)
        width = -(-max(1, int(wanted.sum())) // _MOST_POINTS)
        for sent in self.sent:
            wanted &= ~among(step, sent)
        rows = np.flatnonzero(wanted)
        if job.status == "running":
            rows = rows[rows < len(step) - _UNSETTLED_ROWS]
            rows = rows[: len(rows) // width * width]
        began = job.training.process.file.meta.get("unix_time", 0.0)
        for first in range(0, len(rows), width):
            some = {name: column[rows[first : first + width]] for name, column in table.items()}
            start, last = some["step"][[0, -1]].tolist()
            if self.sent and self.sent[-1].stop == start - int(some["steps"][0]) + 1:
                start = self.sent.pop().start
            self.sent.append(range(start, last + 1))
            moment = began + float(some["start_s"][-1] + some["step_s"][-1])
            yield Point(last, moment, self._values(some))

    def _values(self, rows: Columns) -> dict[str, float]:
        steps, seconds = rows["steps"].sum(), rows["step_s"].sum()
        values = {"step/seconds": seconds / steps}
        values["step/slowest_seconds"] = (rows["step_s"] / rows["steps"]).max()
        if seconds:
            values["step/samples_per_second"] = rows["samples"].sum() / seconds
        for name, column in rows.items():
            if name.startswith(PHASE):
                values[self._tag("phase", name.removeprefix(PHASE))] = column.sum() / steps
            elif name.startswith(METRIC) and not self._joins and np.isfinite(column).any():
                mean = column[np.isfinite(column)].mean()
                values[self._tag("metric", name.removeprefix(METRIC))] = mean
        prefix = JOINED * self._joins
        return {prefix + tag: float(value) for tag, value in values.items() if np.isfinite(value)}

    def _tag(self, group: str, name: str) -> str:
        """Returns a unique tag that is no path, since MLflow makes a file of each."""
        key = f"{group}/{name}"
        if key not in self._tags:
            safe = re.sub(r"[^A-Za-z0-9_.-]|^\.|\.$", "_", name)[:100]
            tag = f"{group}/{safe}"
            is_taken = tag.lower() in map(str.lower, self._tags.values())
            self._tags[key] = f"{tag}_{len(self._tags)}" if is_taken else tag
        return self._tags[key]
