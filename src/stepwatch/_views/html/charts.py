"""The data of a run's charts. Its size doesn't grow with the run's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from stepwatch._analysis.events.backdated import Counter
from stepwatch._analysis.job import Job
from stepwatch._analysis.process import Process
from stepwatch._analysis.training import Training
from stepwatch._runfile.columns import Floats, Ints
from stepwatch._views.html.step_charts import Chart, step_charts
from stepwatch._views.html.thinning import buckets, extremes, listed, packed

Charts = dict[str, Chart]  # by the id of its element, which stays the same as the run grows

_MOST_POINTS, _MOST_BROKEN, _MOST_METRICS = 1200, 100, 12
_HEAT_ROWS, _HEAT_COLUMNS = 128, 250


def charts_of(job: Job) -> Charts:
    """Returns the first rank's charts, and a heat map of all ranks."""
    charts = dict(_usage(job.first)) if job.first else {}
    if job.has_steps:
        charts |= step_charts(job.training, job.training_workers)
        charts |= _metrics(job.training) | _ranks(job)
    return charts


def _line(name: str, seconds: Floats, values: NDArray[Any], steps: Ints | None = None) -> Chart:
    """Returns a line of measured points only. Those that aren't finite are listed apart."""
    finite, broken = np.flatnonzero(np.isfinite(values)), np.flatnonzero(~np.isfinite(values))

    def points(kept: Ints) -> Chart:
        return {"x": listed(seconds[kept]), "steps": steps is not None and steps[kept].tolist()}

    finite = finite[extremes(values[finite], _MOST_POINTS)]
    broken = broken[buckets(len(broken), _MOST_BROKEN)]
    texts = [str(value).replace("nan", "NaN") for value in values[broken].tolist()]
    return points(finite) | {
        "name": name,
        "y": listed(values[finite]),
        "broken": points(broken) | {"y": texts},
    }


def _metrics(training: Training) -> Charts:
    process, lines = training.process, dict[str, list[Chart]]()
    seconds = (training.table.steps.cycle_end - process.file.start) / 1e9
    for series in sorted(process.series, key=lambda one: "loss" not in one.name.lower()):
        if series.name in lines or len(lines) < _MOST_METRICS:
            values, weights = series.means(series.values.row, len(seconds))
            rows = np.flatnonzero(weights)
            line = _line(series.mode, seconds[rows], values[rows], training.numbers[rows])
            lines.setdefault(series.name, []).append(line)
    return {
        f"metric-{quote(name, errors='replace')}": {"kind": "metric", "title": name, "lines": own}
        for name, own in lines.items()
    }


def _usage(process: Process) -> Iterator[tuple[str, Chart]]:
    for name, title, counter, scale in (
        ("cpu", "CPU, in cores", Counter.CPU_MS, 1e-3),
        ("memory", "Memory, in MB", Counter.MEMORY_MIB, 2**20 / 1e6),
        ("device", "Device use, in percent", Counter.DEVICE_USE_PERCENT, 1.0),
        ("device-memory", "Device memory, peak in GB", Counter.DEVICE_MEMORY_BYTES, 1e-9),
    ):
        readings = process.readings_of(counter)
        seconds, values = (readings.time - process.file.start) / 1e9, readings.value * scale
        if counter == Counter.CPU_MS:
            apart = np.diff(seconds) > 0.1  # the counter is in milliseconds
            seconds, values = seconds[1:][apart], np.diff(values)[apart] / np.diff(seconds)[apart]
        if len(values) > 1:
            yield name, {"kind": "usage", "title": title, "lines": [_line("", seconds, values)]}


def _ranks(job: Job) -> Charts:
    waits = job.waits
    if waits is None or not waits.waited_s:
        return {}
    late = np.maximum(np.quantile(waits.lead, 0.75, axis=0, method="higher") - waits.lead, 0)
    rows, columns = buckets(len(late), _HEAT_ROWS), buckets(late.shape[1], _HEAT_COLUMNS)
    ranks, lasts = np.array(waits.ranks), np.append(rows[1:], len(waits.ranks)) - 1
    names = [
        str(first) if first == last else f"{first} to {last}"
        for first, last in zip(ranks[rows], ranks[lasts], strict=True)
    ]
    steps = job.training.numbers[np.minimum(waits.rows, len(job.training.numbers) - 1)]
    chart = {
        "kind": "ranks",
        "ranks": names,
        "firsts": steps[columns].tolist(),
        "lasts": np.maximum.reduceat(steps, columns).tolist(),
        "late": packed(np.maximum.reduceat(np.maximum.reduceat(late, rows), columns, axis=1)),
    }
    return {"ranks": chart}
