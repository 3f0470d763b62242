"""A run's figures, as the plain data of `report --json`."""

from __future__ import annotations

import math

import numpy as np

from stepwatch._analysis import blame, extras, usage
from stepwatch._analysis.booking import metrics
from stepwatch._analysis.booking.process import Process, by_phase, phase_order
from stepwatch._analysis.data import SCHEMA, Data
from stepwatch._analysis.ranks import attempts
from stepwatch._analysis.ranks.rank import Rank
from stepwatch._analysis.run import Run
from stepwatch._analysis.training import mean_step
from stepwatch._runfile import phases
from stepwatch._runfile.phases import Path


def summarize(run: Run) -> Data:
    first = run.first
    return {
        "schema": SCHEMA,
        "name": run.name,
        "path": run.folder or None,
        "command": run.noted("process").get("command"),
        "started_at": run.attempts[0].started_at,
        "status": run.status,
        "exit_status": run.attempt.exit_status,
        "wall_s": run.wall_s,
        "loop_s": run.loop_s,
        "time_s": run.time_s,
        "loop_time_s": run.loop_time_s,
        "phases": _tree(run),
        "train": run.train,
        "epochs": _epochs(first) if first else [],
        "metrics": _finite(metrics.means(first.metrics, 0, first.timeline.last)) if first else {},
        "compiles": extras.compiles(first) if first else [],
        "device": extras.device(first) if first else None,
        "lines": blame.table(run),
        "system": usage.figures(first, run.workers) if first else None,
        "beside_s": run.beside(),
        "own_cost_s": run.own_cost_s,
        "progress": run.progress,
        "ranks": [_rank(run, number, rank) for number, rank in run.ranks.items()],
        "attempts": attempts.described(run.attempts),
        "notes": run.notes,
    }


def _rank(run: Run, number: int, rank: Rank) -> Data:
    return {
        "rank": number,
        "host": rank.file.meta.get("host"),
        "time_s": by_phase(rank.own_times),
        "train": rank.train,
        "waited_s": run.waits.waited_s.get(number) if run.waits else None,
    }


def _epochs(process: Process) -> list[Data]:
    timeline, steps, epochs = process.timeline, process.steps, process.epochs
    spent = {
        phase: timeline.time_in(timeline.booked_to(phase), epochs.start, epochs.end) / 1e9
        for phase in by_phase(process.own_times)
    }
    # By its end: a step that was fetched ahead may start just before its epoch does.
    firsts = np.searchsorted(steps.end, epochs.start, "right").tolist()
    lasts = np.searchsorted(steps.start, epochs.end, "left").tolist()
    rows = []
    for index, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
        last = min(last, firsts[index + 1]) if index + 1 < len(firsts) else last
        start, end, sizes = int(epochs.start[index]), int(epochs.end[index]), steps.size[first:last]
        rows.append(
            {
                "number": int(epochs.number[index]),
                "wall_s": timeline.seconds(start, end),
                "steps": int(steps.fused[first:last].sum()),
                "samples": int(sizes.sum()) if len(sizes) and (sizes >= 0).all() else None,
                "batch_s": mean_step(process, first + np.flatnonzero(process.whole[first:last])),
                "time_s": {name: float(each[index]) for name, each in spent.items() if each[index]},
                "metrics": _finite(metrics.means(process.metrics, start, end)),
            }
        )
    return rows


def _finite(means: metrics.Means) -> Data:
    """JSON has no NaN."""
    return {
        mode: {name: mean if math.isfinite(mean) else None for name, mean in named.items()}
        for mode, named in means.items()
    }


def _tree(run: Run) -> list[Data]:
    """Depth first. Own times sum to the wall time."""
    rows: dict[Path, Data] = {}
    for path, seconds in run.own_times.items():
        in_loop = run.loop_own_times.get(path, 0.0)
        path = (phases.PAUSED,) if phases.PAUSED in path else path or (phases.OTHER,)
        for depth in range(1, len(path) + 1):
            empty = {"path": list(path[:depth]), "total_s": 0.0, "own_s": 0.0, "loop_s": 0.0}
            row = rows.setdefault(path[:depth], empty)
            row["total_s"] += seconds
            row["loop_s"] += in_loop
        row["own_s"] += seconds

    def order(path: Path) -> list[tuple[float, float, str]]:
        return [
            (phase_order(name), -rows[path[: depth + 1]]["total_s"], name)
            for depth, name in enumerate(path)
        ]

    shown = [path for path in rows if rows[path]["total_s"] or path[-1] in run.time_s]
    return [rows[path] for path in sorted(shown, key=order)]
