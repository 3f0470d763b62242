"""Too few steps, or too much unseen, to give a verdict."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis.booking.warmup import FEWEST_STEADY_STEPS
from stepwatch._analysis.run import Run
from stepwatch._findings.finding import Finding, active_loop_s
from stepwatch._runfile import phases
from stepwatch._units import counted, percent

_MOST_UNRECORDED = 0.5


def find(run: Run) -> Iterator[Finding]:
    if doubt := _doubt(run):
        yield Finding(
            kind="too-little-data", message=f"Too little data: {doubt[0]}", advice=doubt[1]
        )


def _doubt(run: Run) -> tuple[str, str] | None:
    process = run.first
    if process is None:
        return "nothing was recorded.", "Check that the job runs Python 3.10 or newer."
    steps = process.steps.fused
    if not len(steps):
        advice = "If the script trains, mark its loop: `for batch in stepwatch.steps(loader)`."
        if "jax" in process.file.merged("frameworks"):
            advice = (
                "A plain JAX loop needs two marks: `for batch in stepwatch.steps(loader)`, "
                "and `stepwatch.log(loss=loss)` after each step."
            )
        return "no training step was seen.", advice
    if (steady := int(steps[process.steady].sum())) < FEWEST_STEADY_STEPS:
        return (
            f"{counted(int(steps.sum()), 'step')}, {steady} of them after warm-up.",
            f"A verdict needs at least {FEWEST_STEADY_STEPS} steady steps: let it run longer.",
        )
    lost = run.loop_time_s.get(phases.UNRECORDED, 0.0)
    if lost > _MOST_UNRECORDED * (run.loop_s or 0.0):
        return (
            f"{percent(lost / (run.loop_s or lost))} of the loop is unrecorded.",
            "Keep the run on a disk that is sound and keeps up.",
        )
    if not active_loop_s(run):
        return "the loop took no measurable time.", "Let it run longer."
    return None
