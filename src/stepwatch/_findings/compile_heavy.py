"""Compiling takes much of the loop."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import lines, machine_use
from stepwatch._analysis.job import Job
from stepwatch._analysis.table.step_table import Compiles, StepTable
from stepwatch._analysis.table.warmup import FEWEST_STEADY_STEPS
from stepwatch._findings import gain, thresholds
from stepwatch._findings.finding import Finding, at, where
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Floats
from stepwatch._runfile.notes import Retraces

_FIRST_STEPS = 2  # the second often compiles too, for the state that the first one made
_PAID_ONCE = "That is paid once, so it matters only for a job as short as this one."
_BY_CACHE: dict[str | None, str] = {
    "off": "Set jax_compilation_cache_dir, so that later runs reuse what was compiled.",
    "cold": "The compiler's cache was empty. Keep it between runs: see TORCHINDUCTOR_CACHE_DIR.",
    "warm": f"The compiler's cache was warm, and what is left is tracing. {_PAID_ONCE}",
}
_CAUSES = {
    "shape": (
        "the shape of its argument `{}` changes",
        "Keep shapes fixed: pad `{}` to one size or a few, and drop a short last batch.",
    ),
    "value": (
        "its argument `{}` is a Python value that changes",
        "Pass `{}` as a tensor or an array, so that a new value needs no recompile.",
    ),
    "anew": ("the function is created again for each call", "Compile it once, outside the loop."),
}


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    training, table = job.training, job.training.table
    # Also what is booked to validation or a rollout: doing less of that would not save it.
    compiling = table.tree.inside(phases.COMPILE) & ~table.tree.inside(phases.PAUSED)
    if not ledger.severity(float(table.seconds(compiling).sum())):
        return
    hosts = {phases.booked_phase(table.tree.paths[node]) for node in np.flatnonzero(compiling)}
    cost = sum(ledger.claim(n, table.seconds(compiling & table.tree.booked_to(n))) for n in hosts)
    level = ledger.severity(cost) or "moderate"
    message = f"Compile-heavy ({level}): compiling takes {ledger.of_loop(cost)}."
    advice = _BY_CACHE.get(training.process.settings.compile_cache, _PAID_ONCE)
    place, prediction = None, None
    again, repeats = _recompiles(table)
    if again.sum() > thresholds.RECURRING_PART * cost:
        steps, compiled = (
            training.numbers[again > 0],
            machine_use.compiled(training.process, repeats),
        )
        cause = training.process.file.entry(Retraces, compiled[0].name) if compiled else None
        place = (cause and cause.where) or where(
            lines.culprit(job.samples_of(phases.COMPILE, again > 0))
        )
        when = f"{len(steps):,} steps between {steps[0]:,} and {steps[-1]:,}"
        message += f" It recompiled {''.join(f'`{one.name}` ' for one in compiled[:1])}in "
        message += (when if len(steps) > 1 else f"step {steps[0]:,}") + at(place)
        advice = (
            "Compile the whole step once, keep its shapes fixed, and pass changing numbers as "
            "tensors."
        )
        if cause and cause.change in _CAUSES:
            reason, advice = (text.format(cause.argument) for text in _CAUSES[cause.change])
            message += f", because {reason}"
        message += "."
        prediction = _without_recompiles(job, again)
    yield Finding(
        kind="compile-heavy",
        phase=phases.COMPILE,
        cost_s=cost,
        severity=level,
        where=place,
        message=message,
        advice=advice,
        prediction=prediction,
    )


def _without_recompiles(job: Job, again: Floats) -> gain.Gain:
    """Returns the gain if the steps that recompiled were as fast as those that didn't."""
    table, label, least = job.training.table, "Without the recompiles", float(again.sum())
    cycles = table.steps.cycles
    calm = (table.training_s / cycles)[
        job.training.is_steady & (table.seconds_of(phases.COMPILE) == 0)
    ]
    usual = (np.median(calm) if len(calm) else 0.0) * cycles
    slower = np.maximum(table.training_s - usual, 0.0)[again > 0]
    # The second step's compile may be one of them, or the one that any job has.
    after_the_first = max(least, float(table.seconds_of(phases.COMPILE)[1:].sum()))
    return gain.between(job, label, 0.9 * least, after_the_first + float(slower.sum()))


def _recompiles(table: StepTable) -> tuple[Floats, Compiles]:
    """Returns each cycle's time in compiling what an earlier one had compiled, and the compiles."""
    seconds, compiles = table.seconds_of(phases.COMPILE), table.compiles[table.compiles.row >= 0]
    _, first, name = np.unique(compiles.name, return_index=True, return_inverse=True)
    is_repeat = compiles.row > compiles.row[first][name]
    # An evaluation's first compile comes late, and is no recompile for that.
    seconds[np.setdiff1d(compiles.row, compiles.row[is_repeat])] = 0.0
    for rows in table.trainings():
        # A function that is made anew for every few steps looks like as many trainings.
        if not rows.start or len(rows) > FEWEST_STEADY_STEPS:
            seconds[rows[:_FIRST_STEPS]] = 0.0
    return seconds, compiles[is_repeat & (seconds[compiles.row] > 0)]
