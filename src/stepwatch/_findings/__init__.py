"""One small rule for each kind of finding."""

from __future__ import annotations

from collections import defaultdict

from stepwatch._analysis.run import Run
from stepwatch._findings import (
    checkpoint_heavy,
    compile_heavy,
    compute_bound,
    epoch_start,
    garbage,
    hang,
    input_bound,
    memory_growth,
    periodic_stall,
    slow_line,
    slow_startup,
    slowdown,
    straggler,
    too_little_data,
    validation_heavy,
)
from stepwatch._findings.finding import Finding
from stepwatch._runfile import phases

# One cause is one finding: what a pattern explains is taken off the cost of its phase.
PATTERNS = [slowdown.find, epoch_start.find, periodic_stall.find]
OF_WHAT_IS_LEFT = [input_bound.find, slow_line.find]
OF_ONE_PHASE = [validation_heavy.find, checkpoint_heavy.find, compile_heavy.find, slow_startup.find]


def findings_of(run: Run) -> list[Finding]:
    """A hang, and then the costliest first. The first is the verdict, and there always is one."""
    doubts = list(too_little_data.find(run))
    return [*hang.find(run), *([*doubts, *slow_startup.find(run)] if doubts else _of_the_loop(run))]


def _of_the_loop(run: Run) -> list[Finding]:
    found, explained = list(straggler.find(run)), defaultdict[str, float](float)
    # The other rules look at the first rank, where a straggler shows as a wait or as its cause.
    taken = {phases.SYNC}
    if found and run.waits:
        explained[str(found[0].phase)] = straggler.explained(run, found[0])
        taken |= {*run.waits.phases, str(found[0].phase)}
    if not any(one.limited_by == "gc" for one in found) and (pauses := list(garbage.find(run))):
        found += pauses
        for phase, seconds in garbage.by_phase(run).items():
            explained[phase] += seconds
    for finding in (finding for pattern in PATTERNS for finding in pattern(run)):
        if finding.phase not in taken:
            explained[str(finding.phase)] += finding.cost_s or 0.0
            found.append(finding)
    found += [finding for rule in OF_WHAT_IS_LEFT for finding in rule(run, explained)]
    found += [finding for rule in OF_ONE_PHASE for finding in rule(run)]
    found.sort(key=lambda finding: -(finding.cost_s or 0.0))
    return [*found, *memory_growth.find(run), *([] if found else compute_bound.find(run))]
