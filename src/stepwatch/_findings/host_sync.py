"""The host waits for its device in each step, and the device then waits for the host.

Such a wait costs nothing by itself. Its price is the time that the device then stands idle.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import device_time, lines
from stepwatch._analysis.job import Job
from stepwatch._analysis.sampled_shares import Share, independent_samples
from stepwatch._findings import gain, inspected_operators, thresholds
from stepwatch._findings.finding import Finding, where
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._units import counted

_ADVICE = "Keep the value on the device, and read it only when you log it."


def find_between_phases(job: Job, ledger: Ledger) -> Iterator[Finding]:
    if (idle := device_time.idle_time(job.training)) is None:
        return
    line, waited = _longest_wait(job)
    # A queue can hide the host's own work, but not workers that don't keep up.
    hosts = [phases.OTHER, *[phases.DATA] * (not job.training_workers)]
    idling = {name: min(idle.time_s.get(name, 0.0), ledger.left_s(name)) for name in hosts}
    seconds = min(waited, total := sum(idling.values()))
    if line and (level := ledger.severity(seconds)):
        cost = sum(ledger.claim(name, seconds * own / total) for name, own in idling.items() if own)
        phase = max(idling, key=idling.__getitem__)
        then = next((f" at {one.where}" for one in idle.lines if one.phase == phase), "")
        yield Finding(
            kind="host-sync",
            phase=phase,
            cost_s=cost,
            severity=level,
            where=where(line),
            message=f"Host sync ({level}): {line.frame.where} waits for the device, which then "
            f"sits idle for {ledger.of_loop(cost)} while the host is in {phase}{then}.",
            advice=_ADVICE,
            prediction=gain.between(job, "Without the wait", cost / 2, cost),
        )


def _longest_wait(job: Job) -> tuple[lines.Line | None, float]:
    """Returns the line that waits longest for the device, and the seconds of all such lines.

    A call that can wait did so only if the device caught up in that step, and the line ended as it
    did. A line of the host's own work runs on after that, or is over while the device is behind.
    """
    process, table = job.training.process, job.training.table
    nodes, ahead, after = table.training_nodes(), table.samples_ahead, table.samples
    outside = table.tree.booked_to(phases.OTHER, phases.DATA)
    has_caught_up = table.seconds(outside) > table.queued_s(outside)
    ahead = ahead[(ahead.row >= 0) & nodes[ahead.node] & lines.is_a_device_wait(process, ahead)]
    ahead = ahead[has_caught_up[ahead.row]]

    def ends_with_the_queue(site: int) -> bool:
        before = ahead.weight[ahead.site == site]
        both = np.append(before, after.weight[after.site == site])
        share = Share(before.sum() / max(1, both.sum()), independent_samples(both))
        return share.least >= thresholds.SURE_WAIT

    waits = ahead[np.isin(ahead.site, [*filter(ends_with_the_queue, np.unique(ahead.site))])]
    return lines.culprit([lines.Samples(process, waits)]), float(waits.weight.sum()) / 1e3


def find_in_forward(job: Job, ledger: Ledger) -> Iterator[Finding]:
    counts = [one.count for one in job.training.rounds if one.count]
    syncs = counts[-1].syncs if counts else {}
    idle_s = inspected_operators.in_the_loop(
        job, lambda one: sum(ns for _, ns in one.count.syncs.values()) / 1e9 if one.count else None
    )
    if syncs and (level := ledger.severity(min(idle_s, ledger.left_s(phases.FORWARD)))):
        line, cost = max(syncs, key=lambda one: syncs[one][1]), ledger.claim(phases.FORWARD, idle_s)
        yield Finding(
            kind="host-sync",
            phase=phases.FORWARD,
            cost_s=cost,
            severity=level,
            where=line,
            message=f"Host sync ({level}): in forward, {line} waits for the device "
            f"{counted(syncs[line][0], 'time')} a step. The device then sits idle "
            f"for {ledger.of_loop(cost)}.",
            advice="Keep it on the device: replace a branch with torch.where or a mask.",
            prediction=gain.between(job, "Without the waits", cost / 2, cost),
        )
