"""One small rule for each kind of finding."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from stepwatch._analysis.job import Job
from stepwatch._findings import (
    busy_machine,
    communication_bound,
    compile_heavy,
    compute_bound,
    deadline,
    epoch_start,
    failure,
    garbage_collection,
    hang,
    host_sync,
    input_bound,
    memory_growth,
    no_loop,
    optimizer_heavy,
    out_of_memory,
    overhead_bound,
    padding,
    periodic_stall,
    rollout_bound,
    single_stall,
    skipped_batches,
    slow_line,
    slow_samples,
    slow_startup,
    slowdown,
    straggler,
    too_little_data,
    unexplained,
    validation_and_checkpoints,
)
from stepwatch._findings.costly_settings import debug_flags, gradients, hardware, precision
from stepwatch._findings.finding import Finding
from stepwatch._findings.ledger import Ledger

Rule = Callable[[Job, Ledger], Iterable[Finding]]
OnFault = Callable[[str, Exception], None]

# Each rule sees only the seconds that those before it have left, so specific causes come first.
FROM_OUTSIDE: list[Rule] = [
    skipped_batches.find,
    slow_samples.find,
    hardware.find_too_many_threads,
    busy_machine.find,
    straggler.find,
    unexplained.find_on_the_device,
]
PATTERNS: list[Rule] = [
    garbage_collection.find,
    slow_line.find_unused_loader,
    epoch_start.find,
    single_stall.find,
    periodic_stall.find,
    slowdown.find_passed,
    slowdown.find_lasting,
]
SURE_PATTERNS: list[Rule] = [garbage_collection.find, epoch_start.find, single_stall.find]
OF_THE_MODEL: list[Rule] = [
    debug_flags.find_anomaly_detection,
    debug_flags.find_op_by_op,
    debug_flags.find_nan_checks,
    debug_flags.find_blocking_launches,
    gradients.find_dense_embedding,
    gradients.find_unused,
    gradients.find_looping_optimizer,
    optimizer_heavy.find,
    host_sync.find_in_forward,
    hardware.find_unused_device,
    padding.find,
    precision.find,
    hardware.find_one_thread,
    overhead_bound.find,
]
OF_A_PHASE: list[Rule] = [
    compile_heavy.find,
    host_sync.find_between_phases,
    hardware.find_slow_copies,
    gradients.find_in_validation,
    input_bound.find_reopened,
    epoch_start.find_in_short_epochs,
    input_bound.find,
    rollout_bound.find,
    validation_and_checkpoints.find_validation,
    validation_and_checkpoints.find_checkpoints,
    communication_bound.find,
    slow_line.find,
    unexplained.find,
]
BESIDE_THE_LOOP: list[Rule] = [slow_startup.find, memory_growth.find, memory_growth.find_in_workers]


def findings_of(job: Job, on_fault: OnFault, *, is_whole_job: bool = True) -> list[Finding]:
    """Returns a hang, and then the costliest first. There always is a first: the verdict."""
    ledger = Ledger(job)

    def apply(rules: list[Rule]) -> list[Finding]:
        found: list[Finding] = []
        for rule in rules:
            try:
                found += list(rule(job, ledger))
            except Exception as error:
                on_fault(f"the rule {rule.__module__.rpartition('.')[2]} failed", error)
        return found

    hangs = apply([hang.find, deadline.find]) if is_whole_job else []
    no_memory = apply([out_of_memory.find]) if is_whole_job else []
    if by_line := apply([no_loop.find]):
        return hangs + failure.heeded(job, by_line, no_memory)
    if too_little := list(too_little_data.find(job, ledger)):
        return hangs + failure.heeded(job, too_little + apply([slow_startup.find]), no_memory)
    if job.progress.hang:
        hang.claim_its_time(job, ledger)
    found = apply(FROM_OUTSIDE)
    # On a busy machine, the pace of steps says nothing about the job.
    found += apply(SURE_PATTERNS if ledger.contended_s else PATTERNS)
    found += apply(OF_THE_MODEL + OF_A_PHASE)
    beside = apply(BESIDE_THE_LOOP) if is_whole_job else []
    leading = apply([lambda job, ledger: compute_bound.find_leading(job, ledger, found)])
    brief = [one for one in beside if slow_startup.is_brief(one)]
    beside = [one for one in beside if one not in brief]
    first, last = (beside, []) if leading else ([], beside)
    first += [one for one in last if one.severity == "severe"]  # it will run out of memory
    last = [one for one in last if one not in first]
    ranked = first + leading + sorted(found + last, key=lambda one: -(one.cost_s or 0.0)) + brief
    return hangs + failure.heeded(
        job, ranked if ranked or hangs else [unexplained.NO_VERDICT], no_memory
    )
