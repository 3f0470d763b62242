"""The optimizer's update takes more of the loop than either of the model's passes."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis.job import Job
from stepwatch._findings import gain, thresholds
from stepwatch._findings.finding import Finding
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._units import duration


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    seconds, updates = ledger.left_s(phases.OPTIMIZER), job.work.updates
    passes_s = max(map(ledger.spent_s, (phases.FORWARD, phases.BACKWARD, phases.COMPUTE)))
    if not updates or ledger.share(seconds) < thresholds.OPTIMIZER_HEAVY or seconds < passes_s:
        return
    settings = job.training.process.settings
    largest = max(settings.optimizers, key=lambda one: one.elements, default=None)
    what = f"{largest.type}'s update of {largest.elements:,} weights" if largest else "the update"
    advice = (
        "Its cost doesn't depend on the batch, so update less often: "
        "use larger batches, or accumulate gradients."
    )
    prediction = gain.saving(job, "With half as many updates", phases.OPTIMIZER, seconds / 2)
    if largest and largest.loops and "fused" in largest.options:
        advice = f"Pass fused=True to {largest.type}. If that isn't enough, use larger batches."
        # Fusing saves passes over the weights and their state, of which plain SGD has few.
        least = 0.0 if largest.type == "SGD" else 0.3
        prediction = gain.between(job, "With fused=True", least * seconds, 0.93 * seconds)
    cost = ledger.claim(phases.OPTIMIZER)
    yield Finding(
        kind="optimizer-heavy",
        phase=phases.OPTIMIZER,
        cost_s=cost,
        severity="severe",
        where=settings.lines.get("optimizer"),
        message=f"Optimizer-heavy (severe): {what} takes {ledger.of_loop(cost)}, or "
        f"{duration(cost / updates)} each time. That is more than forward or backward.",
        advice=advice,
        prediction=prediction,
    )
