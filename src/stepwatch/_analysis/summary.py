"""A run's figures, as the plain data of `report --json`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from stepwatch._analysis import blame, extras, metrics, status, usage
from stepwatch._analysis.process import Process, by_phase, phase_order
from stepwatch._analysis.run import Run
from stepwatch._runfile import phases
from stepwatch._runfile.phases import Path

SCHEMA = 1

Data = dict[str, Any]


def summarize(run: Run) -> Data:
    first = run.first
    trains = {rank: train_figures(process) for rank, process in run.ranks.items()}
    return {
        "schema": SCHEMA,
        "name": run.name,
        "path": run.folder or None,
        "command": run.noted("process").get("command"),
        "started_at": min((f.meta["unix_time"] for f in run.files if f.meta), default=None),
        "status": run.status,
        "exit_status": status.exit_status_of(run.launcher),
        "wall_s": run.wall_s,
        "loop_s": run.loop_s,
        "time_s": run.time_s,
        "loop_time_s": run.loop_time_s,
        "phases": _tree(run),
        "train": _whole_job(list(trains.values())),
        "epochs": _epochs(first) if first else [],
        "metrics": _finite(metrics.means(first.metrics, 0, first.timeline.last)) if first else {},
        "compiles": extras.compiles(first) if first else [],
        "device": extras.device(first) if first else None,
        "lines": blame.table(run),
        "system": usage.figures(first, run.workers) if first else None,
        "beside_s": run.beside(),
        "own_cost_s": run.own_cost_s,
        "progress": run.progress,
        "ranks": [
            {"rank": rank, "time_s": by_phase(process.own_times), "train": trains[rank]}
            for rank, process in run.ranks.items()
        ],
        "notes": run.notes,
    }


def train_figures(process: Process) -> Data:
    steps, steady, warm = process.steps, process.steady, slice(process.warmup_rows)
    sized = len(steps) > 0 and bool((steps.size >= 0).all())
    steady_s = float(process.row_s[steady].sum())
    step_s: Data = dict.fromkeys(("mean", "p50", "p95", "max"))
    if steady.any():
        each = process.row_s[steady] / steps.fused[steady]
        p50, p95, slowest = np.quantile(each, (0.5, 0.95, 1.0)).tolist()
        step_s = {"mean": _mean_step(process, steady), "p50": p50, "p95": p95, "max": slowest}
    return {
        "steps": int(steps.fused.sum()),
        "updates": process.updates,
        "samples": int(steps.size.sum()) if sized else None,
        "unit": str(process.file.merged("plan").get("unit", "samples")),
        "epochs": len(process.epochs) or None,
        "warmup_steps": int(steps.fused[warm].sum()),
        "warmup_s": float(process.row_s[warm].sum()),
        "samples_per_s": float(steps.size[steady].sum() / steady_s) if sized and steady_s else None,
        "batch_s": _mean_step(process, process.whole),
        "step_s": step_s,
        **extras.tokens(process),
    }


def _mean_step(process: Process, rows: Any) -> float | None:
    steps = int(process.steps.fused[rows].sum())
    return float(process.row_s[rows].sum()) / steps if steps else None


def _whole_job(trains: list[Data]) -> Data:
    if not trains:
        unknown = ("steps", "updates", "samples", "unit", "epochs", "warmup_steps", "warmup_s")
        figures: Data = dict.fromkeys(
            (*unknown, "samples_per_s", "batch_s", "tokens", "tokens_per_s")
        )
        return figures | {"step_s": dict.fromkeys(("mean", "p50", "p95", "max"))}
    job = dict(trains[0])
    for key in ("samples", "samples_per_s", "tokens", "tokens_per_s"):
        values = [train[key] for train in trains]
        job[key] = None if None in values else sum(values)
    return job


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
                "batch_s": _mean_step(process, first + np.flatnonzero(process.whole[first:last])),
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
