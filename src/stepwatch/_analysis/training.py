"""The counts and step times of a process, and of a whole job."""

from __future__ import annotations

from typing import Any

import numpy as np

from stepwatch._analysis import extras
from stepwatch._analysis.booking.process import Process
from stepwatch._analysis.data import Data


def train_figures(process: Process) -> Data:
    steps, steady, warm = process.steps, process.steady, slice(process.warmup_rows)
    sized = len(steps) > 0 and bool((steps.size >= 0).all())
    steady_s = float(process.row_s[steady].sum())
    step_s: Data = dict.fromkeys(("mean", "p50", "p95", "max"))
    if steady.any():
        each = process.row_s[steady] / steps.fused[steady]
        p50, p95, slowest = np.quantile(each, (0.5, 0.95, 1.0)).tolist()
        step_s = {"mean": mean_step(process, steady), "p50": p50, "p95": p95, "max": slowest}
    return {
        "steps": int(steps.fused.sum()),
        "updates": process.updates,
        "samples": int(steps.size.sum()) if sized else None,
        "unit": str(process.file.merged("plan").get("unit", "samples")),
        "epochs": len(process.epochs) or None,
        "warmup_steps": int(steps.fused[warm].sum()),
        "warmup_s": float(process.row_s[warm].sum()),
        "samples_per_s": float(steps.size[steady].sum() / steady_s) if sized and steady_s else None,
        "batch_s": mean_step(process, process.whole),
        "step_s": step_s,
        **extras.tokens(process),
    }


def mean_step(process: Process, rows: Any) -> float | None:
    steps = int(process.steps.fused[rows].sum())
    return float(process.row_s[rows].sum()) / steps if steps else None


def whole_job(trains: list[Data], sharing: int) -> Data:
    """Each batch is shared by `sharing` ranks."""
    if not trains:
        unknown = ("steps", "updates", "samples", "unit", "epochs", "warmup_steps", "warmup_s")
        figures: Data = dict.fromkeys(
            (*unknown, "samples_per_s", "batch_s", "tokens", "tokens_per_s")
        )
        return figures | {"step_s": dict.fromkeys(("mean", "p50", "p95", "max"))}
    trains = [train for train in trains if train["steps"]] or trains
    job = dict(trains[0])
    for key in ("samples", "samples_per_s", "tokens", "tokens_per_s"):
        values = [train[key] for train in trains]
        job[key] = None if None in values else sum(values) / sharing
        if job[key] is not None and not key.endswith("_s"):
            job[key] = round(job[key])
    return job
