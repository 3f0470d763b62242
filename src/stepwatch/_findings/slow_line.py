"""The script's own code, outside the model and the loader, takes much of the loop."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis import blame, lines
from stepwatch._analysis.lines import Line
from stepwatch._analysis.run import Run
from stepwatch._findings import gain
from stepwatch._findings.finding import Explained, Finding, at, severity, share_of_loop, where
from stepwatch._runfile import phases

_LEAST_S_A_STEP = 0.001  # in a tiny step, the loss and the loop itself are a few percent


def find(run: Run, explained: Explained) -> Iterator[Finding]:
    # Where the model's work isn't marked, it is somewhere in these very phases.
    if not any(name in phases.MODEL_WORK for path in run.loop_own_times for name in path):
        return
    for phase in run.loop_time_s:
        if phase in (phases.OTHER, phases.TRANSFER) or phase not in phases.BUILT_IN:
            yield from _in_phase(run, phase, explained.get(phase, 0.0))


def _in_phase(run: Run, phase: str, explained_s: float) -> Iterator[Finding]:
    """A phase with a name is meant work, so it takes a severe share to be told of."""
    is_model = phase != phases.OTHER and all(
        set(path) & set(phases.MODEL_WORK) for path in run.loop_own_times if phase in path
    )
    spent = run.loop_time_s[phase]
    if is_model or not severity(run, spent - explained_s):
        return
    samples = blame.samples_of(run, phase)
    found = lines.busiest(samples)
    steps, left = run.cycles.process.steps.fused.sum(), spent - explained_s
    for line in found[:3] if phase == phases.OTHER else []:
        # What a pattern has explained is taken for the busiest line's.
        cost = line.share * spent - explained_s * (line is found[0])
        surely = cost - (line.share - line.least_share) * spent
        if severity(run, surely / (1 + line.is_spread)) and surely > _LEAST_S_A_STEP * steps:
            left -= cost
            yield _finding(run, phase, cost, line, str(line))
    if left == spent - explained_s and severity(run, left) == "severe":
        what = "code between the timed phases" if phase == phases.OTHER else f'the phase "{phase}"'
        yield _finding(run, phase, left, lines.culprit(samples), what)


def _finding(run: Run, phase: str, cost: float, line: Line | None, what: str) -> Finding:
    level = severity(run, cost)
    advice = "Make it cheaper, do it less often, or move it to a background thread."
    if phase == phases.TRANSFER:
        pin = "" if run.loader.get("pin_memory") else "pinned memory and "
        advice = f"Copy with {pin}non_blocking=True, or send a smaller type."
    elif phase == phases.OTHER and phases.DATA not in run.loop_time_s:
        advice = "No loader was seen. If this makes batches, prepare them ahead or cache them."
    return Finding(
        kind="slow-line",
        phase=phase,
        cost_s=cost,
        severity=level,
        where=where(line),
        message=f"Slow code ({level}): {what} takes {share_of_loop(run, cost)}"
        f"{at(line) * (what != str(line))}.",
        advice=advice,
        prediction=gain.without(run, "Without it", phase, cost),
    )
