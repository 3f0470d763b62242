"""The data of a run's charts. Its size doesn't grow with the run's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch._analysis import table
from stepwatch._analysis.booking.process import Process, by_phase
from stepwatch._analysis.booking.timeline import aside
from stepwatch._analysis.data import Data
from stepwatch._analysis.run import Run
from stepwatch._analysis.spans import lanes_of, spans_of
from stepwatch._runfile import ops, phases
from stepwatch._units import duration
from stepwatch._views.html.thinning import buckets, extremes, listed, packed

REST = "smaller phases"
_MOST_BUCKETS, _MOST_PHASES, _MOST_MARKS, _MOST_POINTS = 25_000, 8, 400, 1200
_MOST_METRICS, _MOST_LANES, _MOST_SPANS = 12, 12, 300
_HEAT_ROWS, _HEAT_COLUMNS = 128, 250
_BINS = 50


def charts_of(run: Run) -> Data:
    """Of the first rank, but for the heat map."""
    process = run.first
    if process is None:
        return {}
    charts: Data = {"usage": list(_usage(process))}
    if not len(process.steps):
        return charts
    each = process.row_s / process.steps.fused
    rows = np.flatnonzero(process.steady if process.steady.any() else each >= 0)
    # Of the steps nearest to the median, one from the middle: near the end, workers are done.
    gap = np.abs(each[rows] - np.median(each[rows]))
    near = rows[gap <= np.quantile(gap, 0.1)]
    typical = near[len(near) // 2]
    return charts | {
        "steps": _steps(run),
        "histogram": _histogram(each[rows]),
        "typical": _timeline(run, int(typical)),
        "slowest": _timeline(run, int(rows[each[rows].argmax()])),
        "metrics": _metrics(run),
        "ranks": _ranks(run),
    }


def _steps(run: Run) -> Data:
    cycles, process = run.cycles, run.cycles.process
    timeline, fused = process.timeline, process.steps.fused
    starts, spent = buckets(len(fused), _MOST_BUCKETS), by_phase(process.loop_own_times)
    shown = sorted(cycles.phases, key=lambda name: -spent[name])[:_MOST_PHASES]
    groups = {name: [name] for name in cycles.phases if name in shown}
    if rest := [name for name in cycles.phases if name not in shown]:
        groups[REST] = rest

    def seconds(names: list[str]) -> NDArray[Any]:
        return cycles.seconds_in(timeline.booked_to(*names))

    marks = {
        name: _largest(cycles.step, seconds([name]))
        for name in (phases.VALIDATION, phases.CHECKPOINT, phases.COMPILE)
        if spent.get(name)
    }
    if len(cycles.stalls.rows):
        marks["stall"] = _largest(cycles.step[cycles.stalls.rows], cycles.stalls.excess_s)
    epochs = np.unique(np.searchsorted(process.steps.end, process.epochs.start, "right"))
    epochs = epochs[(epochs > 0) & (epochs < len(fused))]
    return {
        "before": int(cycles.step[0] - fused[0]),
        "counts": packed(np.add.reduceat(fused, starts)),
        "phases": [[n, packed(np.add.reduceat(seconds(of), starts))] for n, of in groups.items()],
        "slowest": packed(np.maximum.reduceat(seconds(cycles.phases) / fused, starts)),
        "marks": list(marks.items()),
        "epochs": cycles.step[epochs[buckets(len(epochs), _MOST_MARKS)] - 1].tolist(),
    }


def _largest(step: NDArray[Any], seconds: NDArray[Any]) -> Data:
    at = np.flatnonzero(seconds)
    at = at[extremes(seconds[at], _MOST_MARKS)]
    return {"step": step[at].tolist(), "text": [duration(one) for one in seconds[at].tolist()]}


def _histogram(seconds: NDArray[Any]) -> Data:
    low, high = max(float(seconds.min()), 1e-7), max(float(seconds.max()), 1e-7)
    is_log = high > 20 * low
    edges = (np.geomspace if is_log else np.linspace)(low * 0.98, high * 1.02, _BINS + 1)
    counts = np.histogram(np.maximum(seconds, low), edges)[0]
    return {"edges": listed(edges), "counts": counts.tolist(), "log": is_log}


def _timeline(run: Run, row: int) -> Data:
    process = run.cycles.process
    start, end = process.timeline.time[[process.steps.start[row], process.steps.end[row]]].tolist()
    spans, lanes = [], list[str]()
    for lane in lanes_of(process, run.training_workers, start, end):
        booked = [phases.booked_phase(path) for path in lane.timeline.paths]
        hidden = () if lane.timeline is process.timeline else (phases.OTHER,)
        labels = np.array([-1 if name in hidden else booked.index(name) for name in booked])
        label, starts, ends = spans_of(lane.timeline, labels, start, end)
        is_shown = len(label) or lane.name.startswith("worker")  # an idle worker is news
        if is_shown and len(lanes) < _MOST_LANES:
            lanes.append(lane.name)
            for at in np.sort(np.argsort(starts - ends)[:_MOST_SPANS]).tolist():
                times = int(starts[at] - start) / 1e9, int(ends[at] - starts[at]) / 1e9
                spans.append([lane.name, booked[label[at]], *times])
    return {
        "title": f"step {run.cycles.step[row]:,}, {duration((end - start) / 1e9)}",
        "seconds": (end - start) / 1e9,
        "lanes": list(dict.fromkeys(lanes)),
        "spans": spans,
    }


def _line(name: str, seconds: NDArray[Any], values: NDArray[Any]) -> Data:
    kept = extremes(values, _MOST_POINTS)
    return {"name": name, "x": listed(seconds[kept]), "y": listed(values[kept])}


def _metrics(run: Run) -> list[Data]:
    process, charts = run.cycles.process, dict[str, list[Data]]()
    time = process.timeline.time
    seconds = (time[run.cycles.end] - time[0]) / 1e9
    for series in process.metrics:
        if series.name in charts or len(charts) < _MOST_METRICS:
            values = table.by_step(process, series)
            known = ~np.isnan(values)
            line = _line(series.mode, seconds[known], values[known])
            charts.setdefault(series.name, []).append(line)
    return [{"title": name, "lines": lines} for name, lines in charts.items()]


def _usage(process: Process) -> Iterator[Data]:
    for title, op, scale in (
        ("CPU, in cores", ops.CPU_TIME, 1e-3),
        ("Memory, in MB", ops.MEMORY, 2**20 / 1e6),
        ("Device use, in percent", ops.DEVICE_USE, 1.0),
        ("Device memory, peak in GB", ops.DEVICE_MEMORY, 1e-9),
    ):
        times, marks = aside(process.file, op)
        seconds, values = (times - process.file.start) / 1e9, marks.value * scale
        if op == ops.CPU_TIME:
            apart = np.diff(seconds) > 0.1  # the counter is in milliseconds
            seconds, values = seconds[1:][apart], np.diff(values)[apart] / np.diff(seconds)[apart]
        if len(values) > 1:
            yield {"title": title, "lines": [_line("", seconds, values)], "from_zero": True}


def _ranks(run: Run) -> Data | None:
    waits = run.waits
    if waits is None or not waits.waited_s:
        return None
    late = np.maximum(np.quantile(waits.lead, 0.75, axis=0, method="higher") - waits.lead, 0)
    rows, columns = buckets(len(late), _HEAT_ROWS), buckets(late.shape[1], _HEAT_COLUMNS)
    late = np.maximum.reduceat(np.maximum.reduceat(late, rows), columns, axis=1)
    ranks, lasts = np.array(waits.ranks), np.append(rows[1:], len(waits.ranks)) - 1
    names = [
        str(first) if first == last else f"{first} to {last}"
        for first, last in zip(ranks[rows], ranks[lasts], strict=True)
    ]
    steps = run.cycles.step[np.minimum(waits.rows[columns], len(run.cycles.step) - 1)]
    return {"ranks": names, "steps": steps.tolist(), "late": packed(late)}
