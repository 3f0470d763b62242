"""The garbage collector's pauses take much of the loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import usage
from stepwatch._analysis.run import Run
from stepwatch._analysis.whatif.prediction import Change
from stepwatch._findings import gain
from stepwatch._findings.finding import Finding, severity, share_of_loop
from stepwatch._runfile import phases
from stepwatch._units import duration

# A young process collects once or twice as its imports settle, however long it then trains.
_FEWEST_PAUSES = 3


def by_phase(run: Run) -> dict[str, float]:
    """Within training. A compiler's or a validation's garbage is a part of that phase's cost."""
    timeline, (at, seconds) = run.cycles.process.timeline, usage.gc_pauses(run.cycles.process)
    paused: dict[str, float] = defaultdict(float)
    for node, spent in enumerate(np.bincount(timeline.node[at], seconds).tolist()):
        if spent and (phase := phases.booked_phase(timeline.paths[node])) in run.cycles.phases:
            paused[phase] += spent
    return paused


def find(run: Run) -> Iterator[Finding]:
    paused, process = by_phase(run), run.cycles.process
    at, seconds = usage.gc_pauses(process)
    seconds = np.sort(seconds[process.timeline.booked_to(*paused)[process.timeline.node[at]]])
    cost = float(seconds.sum())
    recurs = len(seconds) >= _FEWEST_PAUSES and seconds[: 1 - _FEWEST_PAUSES].sum() > cost / 5
    if recurs and (level := severity(run, cost)):
        faster = {phase: gain.factor_for(run, phase, spent) for phase, spent in paused.items()}
        yield Finding(
            kind="gc",
            phase=max(paused, key=lambda phase: paused[phase]),
            cost_s=cost,
            severity=level,
            message=f"Garbage collection ({level}): its pauses take {share_of_loop(run, cost)}; "
            f"the longest is {duration(seconds[-1])}.",
            advice="Call gc.freeze() before the loop, and drop any gc.collect() within it.",
            prediction=gain.priced(run, "Without the pauses", Change(faster=faster)),
        )
