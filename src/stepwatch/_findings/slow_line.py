"""The script's own code, outside the model and the loader, takes much of the loop."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import lines
from stepwatch._analysis.events.lookups import SampledStack
from stepwatch._analysis.events.phase_tree import UNUSED_DATA
from stepwatch._analysis.job import Job
from stepwatch._analysis.lines import Line
from stepwatch._findings import thresholds
from stepwatch._findings.finding import Finding, at, where
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases

_MOST_LINES = 3
_LEARNING = r"optax\.|torch\..*(clip_grad|Optimizer|GradScaler)|.*apply_gradients"
# JAX's functions that move an array or wait for one, where `jit` is no help.
_JAX_READS = (
    r"block_until_ready|device_(get|put)|_value|item|tolist"
    r"|__(array|bool|float|format|int|repr|str)__"
)


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    if not ledger.model_work:  # then it is somewhere in these very phases
        return
    if ledger.severity(ledger.left_s(phases.OTHER)):
        yield from _between_phases(job, ledger)
    for phase in ledger.phases:
        paths = [path for path in job.loop_own_times if phase in path]
        is_model = all(set(path) & {*phases.MODEL_WORK, phases.REFERENCE} for path in paths)
        is_named = phase == phases.TRANSFER or phase not in phases.BUILT_IN
        # A phase with a name is meant work, so it takes a severe share to be told of.
        if is_named and not is_model and ledger.severity(ledger.left_s(phase)) == "severe":
            line = lines.culprit(job.samples_of(phase))
            yield _finding(job, ledger, phase, ledger.claim(phase), line, f'the phase "{phase}"')


def find_unused_loader(job: Job, ledger: Ledger) -> Iterator[Finding]:
    table = job.training.table
    nodes = table.tree.holding(UNUSED_DATA) & table.tree.booked_to(phases.OTHER)
    if ledger.severity(float(np.minimum(table.seconds(nodes), ledger.left(phases.OTHER)).sum())):
        cost = ledger.claim(phases.OTHER, table.seconds(nodes))
        line = lines.culprit([lines.in_loop(job.training, nodes)])
        yield _finding(
            job, ledger, phases.OTHER, cost, line, "a loader whose batches never reach the model"
        )


def _between_phases(job: Job, ledger: Ledger) -> Iterator[Finding]:
    table, left = job.training.table, ledger.left(phases.OTHER)
    own = table.tree.booked_to(phases.OTHER) & ~table.tree.holding(UNUSED_DATA)
    # The samples of a step that a pattern has explained say nothing about what is left.
    is_open = left > table.seconds(own) * left.sum() / ledger.spent_s(phases.OTHER) / 2
    spent, steps = float(left[is_open].sum()), job.training.work.steps or 0
    for line in lines.hot_spots([lines.in_loop(job.training, own, is_open)])[:_MOST_LINES]:
        surely = line.share.least * spent
        level = ledger.severity(surely / (1 + line.is_function))
        if level == "severe" or (level and surely > thresholds.LINE_S_A_STEP * steps):
            cost = ledger.claim(phases.OTHER, line.share.value * spent)
            yield _finding(job, ledger, phases.OTHER, cost, line, None)


def _finding(
    job: Job, ledger: Ledger, phase: str, cost: float, line: Line | None, what: str | None
) -> Finding:
    level = ledger.severity(cost)
    return Finding(
        kind="slow-line",
        phase=phase,
        cost_s=cost,
        severity=level,
        where=where(line),
        message=f"Slow line ({level}): {what or line} takes {ledger.of_loop(cost)}"
        f"{at(line) if what else ''}.",
        advice=_advice(job, phase, line),
    )


def _advice(job: Job, phase: str, line: Line | None) -> str:
    """How much cheaper a line can be made is unknown, so no gain goes with any of these."""
    process = job.training.process
    source, library = process.loop_source, (line and line.library) or ""
    if phase == phases.TRANSFER:
        return "Send fewer bytes, such as uint8 images, or keep the data on the device."
    if re.fullmatch(r"keras\..*predict", library):
        return "predict() builds a data pipeline in each call: batch the calls, or use model(x)."
    if line and line.frame.is_in(source.batch):
        return "It prepares the batch: make it cheaper, or do that in a loader's workers."
    if line and _runs_outside_jit(job, phase, line):
        return "Its operators run one by one, outside jit: put the whole step under jax.jit."
    trains = line and line.frame.is_in([*source.model, *source.loss, *source.update])
    if trains or re.match(_LEARNING, library):
        return "It is a part of the training step, so the only remedy is to make it cheaper."
    return "Make it cheaper. If it only logs or reports, run it less often or in a thread."


def _runs_outside_jit(job: Job, phase: str, line: Line) -> bool:
    def is_on_the_line(stack: SampledStack) -> bool:
        own = stack.own_frame
        if own and line.is_function:
            return (own.file, own.function) == (line.frame.file, line.frame.function)
        return own == line.frame

    def dispatches(stack: SampledStack) -> bool:
        function = stack.innermost.function if stack.innermost else ""
        is_an_operator = function.startswith(("jax.", "optax.")) and not re.search(
            _JAX_READS, function
        )
        return is_on_the_line(stack) and is_an_operator

    samples = job.samples_of(phase)
    whole = lines.share_of(samples, is_on_the_line).value
    return lines.share_of(samples, dispatches).least > thresholds.MAIN_PART * whole
