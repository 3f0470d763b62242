"""The operators are so small that calling them is most of their time."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis import lines
from stepwatch._analysis.job import Job
from stepwatch._findings import gain, inspected_operators, thresholds
from stepwatch._findings.finding import Finding, at, where
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._units import duration


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    training, work, count = job.training, job.training.work, inspected_operators.per_step(job)
    seconds = ledger.model_s(phases.FORWARD, phases.BACKWARD)
    if not (count and work.steps) or ledger.severity(seconds) != "severe":
        return
    each_s, batch = seconds / work.steps / count, work.samples and work.samples / work.steps
    is_tiny = batch is not None and batch <= thresholds.TINY_BATCH
    nodes = training.table.tree.booked_to(phases.FORWARD, phases.BACKWARD)
    if training.process.follows_a_device:
        # Work that is left over when the host moves on shows that the device sets the pace.
        is_bound = training.table.queued_s(nodes).sum() < thresholds.RECURRING_PART * seconds
        cause = "the device finishes them faster than Python launches them"
    else:
        is_small = inspected_operators.in_products_s(job) < thresholds.RECURRING_PART * seconds
        is_small &= inspected_operators.share_of_large(job) < thresholds.MAIN_PART
        is_bound = is_small and (is_tiny or count >= thresholds.MANY_OPERATORS)
        cause = "most of that is call overhead"
    if not is_bound or each_s > thresholds.OPERATOR_S:
        return
    line = lines.culprit(job.samples_of(phases.FORWARD))
    advice = "Vectorise any Python loop in the model, use larger batches, or try torch.compile."
    if count < thresholds.MANY_OPERATORS:
        advice = "Use larger batches, if the training allows: a step will barely take longer."
    if training.process.follows_a_device:
        advice += ' torch.compile(mode="reduce-overhead") launches them as one CUDA graph.'
    yield Finding(
        kind="overhead-bound",
        phase=phases.FORWARD,
        cost_s=ledger.claim_of_model(seconds, phases.FORWARD, phases.BACKWARD),
        severity="severe",
        where=where(line),
        message=f"Overhead-bound (severe): a step has {count:,.0f} operators"
        f"{f' on batches of {batch:,.0f}' if batch else ''}{at(line)}. Each takes "
        f"{duration(each_s)} with its backward, and {cause}. "
        f"Together they take {ledger.of_loop(seconds)}.",
        advice=f"{advice} {gain.UNKNOWN}",
    )
