"""Runs the protected trial of `explain`, and reads what it left."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Sequence

import numpy as np

from stepwatch._analysis.job import Job
from stepwatch._analysis.trace import step_memory, trace_file
from stepwatch._analysis.trace.profile import Profile
from stepwatch._analysis.trace.step_memory import StepMemory
from stepwatch._analysis.trace.trace_file import Kind
from stepwatch._explain import traces
from stepwatch._findings import findings_of, thresholds
from stepwatch._findings.explained import Explained
from stepwatch._findings.finding import Finding, at
from stepwatch._recorder import faults
from stepwatch._runfile import folders, phases
from stepwatch._runfile.reader import RunFiles
from stepwatch._runfile.trial_facts import MEMORY_TRACE, TIME_TRACE, TrialFacts
from stepwatch._trial.launch import TrialSpec, run_in_background
from stepwatch._trial.protection import Protection
from stepwatch._units import duration, percent, size

_SETUP = "stepwatch._trial.profiling.schedule:begin"
_NOTABLE_LEAK = 64 << 10  # bytes a step: a list of losses keeps a few


class CannotExplainError(Exception):
    """The message is one line that names the cause."""


def of_job(
    command: Sequence[str], name: str, budget_s: float, limit: int | None, protection: Protection
) -> Explained:
    """`limit` is the memory, in bytes, for which the largest batch is worked out."""
    try:
        folder = folders.create(f"explain-{name}", None)
    except OSError as error:
        raise CannotExplainError(f"can't write to {folders.home()}: {error.strerror}") from None
    out = os.path.join(folder, "trial")
    outcome = run_in_background(TrialSpec(command, name, protection, out, setup=[_SETUP]), budget_s)
    job, facts = Job(RunFiles(out)), TrialFacts.read(out)
    if facts and facts.ran_out_of_memory:
        memory = step_memory.without_a_trace(facts, limit)
        notes = ["the memory is what was alive when the trial ran out of it"]
        found = findings_of(job, faults.report)[:1]
        return Explained(name=name, path=folder, memory=memory, findings=found, notes=notes)
    path = os.path.join(out, TIME_TRACE)
    trace = trace_file.read(path) if facts and os.path.exists(path) else None
    if facts is None or trace is None or len(trace.of(Kind.STEP)) < 2:
        why = "ended before it had taken the 15 or so steps of PyTorch, JAX or TensorFlow it needs"
        if outcome.timed_out:
            why = f"took too few steps in {duration(budget_s)}: raise --budget"
        elif outcome.status:
            why = outcome.cause(job.error)
        raise CannotExplainError(f"the script {why}. Its output is in {outcome.log}")
    cycle_s, steps_a_cycle, backward = _unprofiled(job, facts)
    step_s = cycle_s / steps_a_cycle
    profile = Profile(trace, facts, steps_a_cycle, step_s, backward * step_s)
    lines = job.training.process.settings.lines if job.first else {}
    explained = traces.of_profile(profile, name, folder, lines)
    memory = _memory(job, facts, out, limit)
    findings = [*explained.findings, *_padding(job), *_leak(memory)]
    findings.sort(key=lambda one: one.severity is None)
    notes = list(_notes(job, facts, memory, limit))
    return dataclasses.replace(explained, memory=memory, findings=findings, notes=notes)


def _unprofiled(job: Job, facts: TrialFacts) -> tuple[float, int, float]:
    """Returns the time of an undisturbed cycle, how many steps it has, and backward's share."""
    edges = np.array(facts.unprofiled)
    lengths, steps, backward = np.diff(edges) / 1e9, 0, 0.0
    if job.has_steps:
        table, rows = job.training.table, job.training.table.steps
        own = (rows.host_start > edges[0]) & (rows.host_start <= edges[-1])
        steps = int(rows.count[own].sum())
        whole = own & (rows.cycle_end <= edges[-1])  # the last one ends under the profiler
        spent_s = float(
            table.training_s[whole].sum() + table.seconds_of(phases.ROLLOUT)[whole].sum()
        )
        if spent_s and facts.framework == "torch":
            backward = min(1.0, float(table.seconds_of(phases.BACKWARD)[whole].sum()) / spent_s)
    runs_ahead = facts.framework == "jax" or facts.device  # then only the sum tells
    usual = lengths if runs_ahead else lengths[lengths <= 2 * np.median(lengths)]
    return float(usual.mean()), max(1, round(steps / len(lengths))), backward


def _memory(job: Job, facts: TrialFacts, out: str, limit: int | None) -> StepMemory | None:
    path = os.path.join(out, MEMORY_TRACE)
    trace = trace_file.read(path) if os.path.exists(path) and facts.storages else None
    if trace is None or len(trace.of(Kind.STEP)) < 3:
        return step_memory.without_a_trace(facts, limit) if facts.compiled_bytes else None
    samples = job.training.table.steps.samples if job.has_steps else np.zeros(1)
    return step_memory.of_trace(trace, facts, max(0, int(np.median(samples))) or None, limit)


def _padding(job: Job) -> Iterator[Finding]:
    if (share := job.work.padding or 0.0) >= thresholds.PADDING:
        yield Finding(
            kind="padding",
            severity="moderate",
            message=f"Padding (moderate): {percent(share)} of the tokens are padding.",
            advice="Pad each batch only to its longest sample, and batch samples of like length.",
        )


def _leak(memory: StepMemory | None) -> Iterator[Finding]:
    if memory and (kept := sum(one.bytes for one in memory.kept)) >= _NOTABLE_LEAK:
        yield Finding(
            kind="memory-growth",
            severity="moderate",
            where=memory.kept[0].where,
            message=f"Memory growth: each step keeps {size(kept)} of tensors for good, most of "
            f"them made{at(memory.kept[0].where).lstrip(',')}.",
            advice="Keep only numbers, with .item(), or at least detach() what you keep.",
        )


def _notes(
    job: Job, facts: TrialFacts, memory: StepMemory | None, limit: int | None
) -> Iterator[str]:
    if memory is None and facts.framework == "torch":
        yield "the script or the budget ended before a step's memory was recorded"
    if len(job.ranks) > 1:
        yield f"this is the first of {len(job.ranks)} ranks"
    if limit and memory and memory.largest_batch is not None and not facts.device:
        yield (
            "the largest batch is for this CPU's operators. A GPU's have other workspaces, and "
            "a data set that stays on the host takes none of its memory"
        )
