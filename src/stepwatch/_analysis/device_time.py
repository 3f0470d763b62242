"""When a followed device had nothing to do, and which of its seconds can't be explained.

Events mark only the edges of phases. Between two, the device's time has a first part in which the
host was still in that phase, and a queued part after the host had gone on.
"""

from __future__ import annotations

import numpy as np

from stepwatch._analysis import lines
from stepwatch._analysis.results import IdleLine, IdleTime
from stepwatch._analysis.training import Training
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Flags, Floats

_LAUNCHING = (*phases.MODEL_WORK, phases.POLICY, phases.SYNC)
_NOISE = 1e-4  # of the loop
_MOST_LINES = 3  # of a phase


def unfollowed_s(training: Training) -> Floats:
    """Returns each cycle's `other` in which the device, or a stream that isn't followed, worked."""
    table = training.table
    if not training.process.follows_a_device:
        return np.zeros(len(table))
    nodes = table.tree.booked_to(phases.OTHER)
    return table.seconds(nodes) - _host_s(training, nodes)


def idle_time(training: Training) -> IdleTime | None:
    table, tree = training.table, training.table.tree
    if not (training.process.follows_a_device and len(table)):
        return None
    launching = tree.where(lambda path: any(name in _LAUNCHING for name in path))
    by_phase, found = {}, []
    for phase in training.time_s.keys() - {phases.UNRECORDED}:
        nodes = tree.booked_to(phase) & ~launching
        if (seconds := float(_host_s(training, nodes).sum())) > _NOISE * (training.loop_s or 0):
            by_phase[phase] = seconds
            for line in lines.busiest([lines.in_loop(training, nodes)])[:_MOST_LINES]:
                frame = line.frame
                time_s = line.share.value * seconds
                found.append(IdleLine(phase, frame.where, frame.function, time_s))
    unsure = launching & ~tree.inside(phases.SYNC)
    idle_s = sum(by_phase.values())
    return IdleTime(
        total_s=idle_s,
        at_most_s=idle_s + float((table.seconds(unsure) - table.queued_s(unsure)).sum()),
        time_s=dict(sorted(by_phase.items(), key=lambda item: -item[1])),
        lines=sorted(found, key=lambda line: -line.time_s),
    )


def _host_s(training: Training, nodes: Flags) -> Floats:
    """Returns each cycle's time in which the host was at work, and the device had caught up."""
    table = training.table
    taken = table.samples[nodes[table.samples.node] & (table.samples.row >= 0)]
    waiting = taken.weight[lines.is_a_device_wait(training.process, taken)].sum()
    share = 1 - waiting / max(1, taken.weight.sum())
    host_s: Floats = (table.seconds(nodes) - table.queued_s(nodes)) * share
    return host_s
