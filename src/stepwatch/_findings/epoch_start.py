"""Each epoch starts with a long wait for its first batch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from stepwatch._analysis import blame
from stepwatch._analysis.run import Run
from stepwatch._analysis.whatif.prediction import Change
from stepwatch._findings import gain
from stepwatch._findings.finding import Finding, at, severity, share_of_loop, where
from stepwatch._runfile import phases
from stepwatch._units import duration


def find(run: Run) -> Iterator[Finding]:
    cycles = run.cycles
    firsts = np.flatnonzero(cycles.opens_pass)[1:]  # the very first is warm-up
    waits, within = cycles.of_phase(phases.DATA), cycles.process.steady & ~cycles.opens_pass
    lasts = firsts - 1  # these hold the stopping of the workers
    within[lasts] = within[-1] = False
    if not len(firsts) or within.sum() < 2 * len(firsts):
        return
    usual = float(waits[within].mean())
    excess = waits[firsts] - usual + np.maximum(waits[lasts] - usual, 0)
    cost = float(excess.sum())
    # Where the other batches are waited for even longer, the loader is simply slow.
    is_the_main_wait = cost > usual * len(waits) and np.median(excess) > excess.mean() / 2
    if is_the_main_wait and (level := severity(run, cost)):
        line = None if run.training_workers else blame.line_in_cycles(run, phases.DATA, firsts)
        advice, prediction = _fix(run, cost)
        yield Finding(
            kind="periodic-stall",
            phase=phases.DATA,
            cost_s=cost,
            severity=level,
            where=where(line),
            step=int(cycles.step[firsts[0]]),
            period_steps=round(float(np.median(np.diff(cycles.step[cycles.opens_pass])))),
            message=f"Stall at each epoch's start ({level}): {duration(cost / len(firsts))} until "
            f"the first batch{at(line)}; that is {share_of_loop(run, cost)}.",
            advice=advice,
            prediction=prediction,
        )


def _fix(run: Run, cost: float) -> tuple[str, dict[str, Any]]:
    if run.loader.get("num_workers") and not run.loader.get("persistent_workers"):
        kept = gain.priced(run, "persistent_workers=True", Change(persistent=True))
        if kept["speedup"] >= gain.NEGLIGIBLE:
            return "The workers start anew in each epoch: keep them.", kept
    advice = "Nothing is fetched ahead across epochs: keep one pass going, or make epochs longer."
    loop_s = run.cycles.process.loop_s or cost
    return advice, gain.bounded("Without it", loop_s, cost, "a first batch always takes some time")
