"""The lines behind the data wait, the script's own code and the slow steps of a run."""

from __future__ import annotations

from typing import Any

from stepwatch._analysis import lines
from stepwatch._analysis.lines import Line, Samples
from stepwatch._analysis.run import Run
from stepwatch._analysis.whatif import loader
from stepwatch._runfile import phases
from stepwatch._runfile.tracks import Ints

_MOST_LINES = 3


def samples_of(run: Run, phase: str) -> list[Samples]:
    """A wait for workers is their doing: the trainer is only on its `for` line."""
    process = run.cycles.process
    if phase == phases.DATA and run.training_workers:
        return run.worker_samples
    return [lines.in_loop(process, process.timeline.booked_to(phase))]


def line_in_cycles(run: Run, phase: str, rows: Ints) -> Line | None:
    if phase == phases.DATA and run.training_workers:
        slow = lines.culprit(lines.in_workers(run.training_workers, slow_only=True))
        return slow or lines.culprit(run.worker_samples)
    starts, ends = run.cycles.start[rows], run.cycles.end[rows]
    return lines.culprit([samples.within(starts, ends) for samples in samples_of(run, phase)])


def table(run: Run) -> list[dict[str, Any]]:
    """Costliest first. Of a line in the workers, `time_s` is its part of the trainer's wait."""
    if run.first is None or not len(run.first.steps):
        return []
    process, cycles, rows = run.first, run.cycles, []
    for phase, seconds in run.loop_time_s.items():
        if phase in (phases.DATA, phases.OTHER) or phase not in phases.BUILT_IN:
            source = "workers" if phase == phases.DATA and run.training_workers else "loop"
            found = (
                lines.busiest(samples_of(run, phase))[:_MOST_LINES]
                if seconds >= 0.01 * (run.loop_s or 0)
                else []
            )
            rows += [_row(source, phase, line, seconds) for line in found]
    stalled, nodes = cycles.stalls.rows, process.timeline.booked_to(*cycles.phases)
    if run.training_workers:
        nodes &= ~loader.waiting_nodes(process)
    samples = lines.in_loop(process, nodes).within(cycles.start[stalled], cycles.end[stalled])
    for line in lines.busiest([samples])[:1]:
        rows.append(_row("slow steps", None, line, float(cycles.seconds_in(nodes)[stalled].sum())))
    return sorted(rows, key=lambda row: -row["time_s"])


def _row(source: str, phase: str | None, line: Line, seconds: float) -> dict[str, Any]:
    return {
        "source": source,
        "phase": phase,
        "where": line.where,
        "file": line.file,
        "function": line.function,
        "time_s": line.share * seconds,
        "samples": line.samples,
    }
