"""Much of what the model computes is padding."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis.events.lookups import call_sites_of
from stepwatch._analysis.job import Job
from stepwatch._findings import gain, thresholds
from stepwatch._findings.finding import Finding
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._runfile.notes import Frameworks
from stepwatch._units import percent


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    share, process = job.training.work.padding or 0.0, job.training.process
    working = (phases.FORWARD, phases.BACKWARD, phases.COMPUTE)
    seconds = share * ledger.model_s(*working)
    if share < thresholds.PADDING or not (level := ledger.severity(seconds)):
        return
    steps = job.training.table.steps
    inspected = steps[(steps.inspected_tokens > 0) & (steps.samples > 0) & ~steps.is_merged]
    lengths = inspected.inspected_tokens / inspected.samples
    is_fixed = len(lengths) and lengths.min() == lengths.max()
    sites = call_sites_of(process.file).values()
    line = next((one.where for one in sites if one.with_grad and not one.is_loss), None)
    advice = "Batch samples of similar length together, or pack several into each row."
    if is_fixed:
        advice = "Pad each batch only to its longest sample, and group samples by length."
    if "transformers" in job.noted(Frameworks) and is_fixed:
        advice = 'Drop padding="max_length", use DataCollatorWithPadding, and group by length.'
    yield Finding(
        kind="padding",
        phase=phases.FORWARD,
        cost_s=ledger.claim_of_model(seconds, *working),
        severity=level,
        where=line,
        message=f"Padding ({level}): {percent(share)} of the tokens that the model gets"
        f"{f', at {line},' if line else ''} are padding"
        f"{f', since every row is padded to {lengths[0]:,.0f}' if is_fixed else ''}. "
        f"That is about {ledger.of_loop(seconds)}.",
        advice=advice,
        # Some of the model's time is fixed, and attention's falls faster than the length.
        prediction=gain.between(
            job, "Without the padding", seconds / 2, seconds * min(1.2, 0.95 / share)
        ),
    )
