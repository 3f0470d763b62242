"""The data of the charts of step time, from the step table alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from stepwatch._analysis.process import Process
from stepwatch._analysis.table.step_table import StepTable
from stepwatch._analysis.training import Training
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Floats, Ints
from stepwatch._units import duration
from stepwatch._views.html.thinning import buckets, listed, packed, peaks

Chart = dict[str, Any]  # the JSON that `charts.js` draws

REST = "smaller phases"
_MOST_BUCKETS, _MOST_PHASES, _MOST_EPOCHS = 25_000, 8, 400
_MOST_WORKERS, _MOST_BATCHES = 11, 300
_BINS = 50
_MARKED = (phases.ROLLOUT, phases.VALIDATION, phases.CHECKPOINT, phases.COMPILE)


def step_charts(training: Training, workers: list[Process]) -> dict[str, Chart]:
    table, steady = training.table, training.is_steady
    each = table.seconds_of(*training.step_phases) / table.steps.count
    rows = np.flatnonzero(steady & ~table.steps.is_merged if steady.any() else each >= 0)
    # Of the steps nearest to the median, one from the middle: near the end, workers are done.
    gap = np.abs(each[rows] - np.median(each[rows]))
    near = rows[gap <= np.quantile(gap, 0.1)]
    return {
        "steps": _through_the_run(training, each),
        "histogram": _histogram((training.step_s / table.steps.count)[rows]),
        "typical": _inside(training, workers, int(near[len(near) // 2])),
        "slowest": _inside(training, workers, int(rows[each[rows].argmax()])),
    }


def _through_the_run(training: Training, each: Floats) -> Chart:
    """Rows are merged into buckets, each of which keeps its slowest row exactly."""
    table, numbers, count = training.table, training.numbers, training.table.steps.count
    starts, slowest = buckets(len(each), _MOST_BUCKETS), peaks(each, _MOST_BUCKETS)
    spent = _by_phase(table, slowest, training.step_phases)
    marks = {name: table.seconds_of(name) for name in _MARKED if training.time_s.get(name)}
    if training.stall_s.any():
        marks["stall"] = training.stall_s
    epoch_ends = np.flatnonzero(np.diff(table.steps.epoch))
    return {
        "kind": "steps",
        "before": int(numbers[0] - count[0]),
        "counts": packed(np.add.reduceat(count, starts)),
        "warmup": np.flatnonzero(np.logical_and.reduceat(training.is_warmup, starts)).tolist(),
        "phases": [
            [name, packed(np.add.reduceat(table.seconds_of(*members), starts))]
            for name, members in _groups(training, spent).items()
        ],
        "names": training.step_phases,
        "slowest": {
            "last": packed(numbers[slowest]),
            "count": packed(count[slowest]),
            "seconds": packed(each[slowest]),
            "phase": packed(spent.argmax(axis=1)),
            "phase_s": packed(spent.max(axis=1) / count[slowest]),
        },
        "marks": [[name, _longest(numbers, seconds)] for name, seconds in marks.items()],
        "epochs": numbers[epoch_ends[buckets(len(epoch_ends), _MOST_EPOCHS)]].tolist(),
    }


def _by_phase(table: StepTable, rows: Ints, names: list[str]) -> Floats:
    """Returns the seconds of some rows, in a column for each phase."""
    spent = np.zeros((len(rows), max(1, len(names))))
    for at, name in enumerate(names):
        spent[:, at] = table.seconds_of(name)[rows]
    return spent


def _groups(training: Training, in_slowest: Floats) -> dict[str, list[str]]:
    """A phase gets a colour of its own for its share of the run, or of the worst stall."""
    names = training.step_phases
    total = np.array([training.time_s[name] for name in names])
    peak = in_slowest.max(axis=0)[: len(names)]
    weight = np.maximum(total / (total.sum() or 1.0), peak / (peak.sum() or 1.0))
    shown = np.argsort(-weight, kind="stable")[:_MOST_PHASES].tolist()
    groups = {name: [name] for at, name in enumerate(names) if at in shown}
    rest = [name for name in names if name not in groups]
    return groups | ({REST if len(rest) > 1 else rest[0]: rest} if rest else {})


def _longest(numbers: Ints, seconds: Floats) -> Chart:
    """Of each bucket in which it happened."""
    rows = peaks(seconds, _MOST_BUCKETS)
    rows = rows[seconds[rows] > 0]
    return {"step": packed(numbers[rows]), "seconds": packed(seconds[rows])}


def _histogram(seconds: Floats) -> Chart:
    low, high = max(float(seconds.min()), 1e-7), max(float(seconds.max()), 1e-7)
    is_log = high > 20 * low
    edges = (np.geomspace if is_log else np.linspace)(low * 0.98, high * 1.02, _BINS + 1)
    counts = np.histogram(np.maximum(seconds, low), edges)[0]
    return {"kind": "histogram", "edges": listed(edges), "counts": counts.tolist(), "log": is_log}


def _inside(training: Training, workers: list[Process], row: int) -> Chart:
    """A step's phases end to end, above the batches that the workers made meanwhile."""
    names, steps = training.step_phases, training.table.steps
    spent = _by_phase(training.table, np.array([row]), names)[0]
    seconds, began = float(spent.sum()), int(steps.start[row])
    starts = np.cumsum(spent) - spent
    spans = [[0, name, starts[at], spent[at]] for at, name in enumerate(names) if spent[at]]
    batches: dict[int, list[tuple[float, float]]] = {}
    for worker in workers:
        if worker.file.start < began + seconds * 1e9 and worker.file.until > began:
            made = worker.batches_made
            end = (made.end - began) / 1e9
            start = end - made.ns / 1e9
            within = (end > 0) & (start < seconds)
            own = batches.setdefault(worker.worker_number, [])
            own += zip(start[within], made.ns[within] / 1e9, strict=True)
    numbers = sorted(batches)[:_MOST_WORKERS]
    for lane, number in enumerate(numbers, 1):
        spans += [[lane, phases.LOAD, *batch] for batch in batches[number][:_MOST_BATCHES]]
    last, count = int(training.numbers[row]), int(steps.count[row])
    which = f"steps {last - count + 1:,} to {last:,}" if count > 1 else f"step {last:,}"
    return {
        "kind": "inside",
        "title": f"{which}, {duration(seconds)}",
        "seconds": seconds,
        "lanes": ["training", *(f"worker {number}" for number in numbers)],
        "spans": spans,
    }
