"""A stretch of one thread's time, as an unbroken sequence of phases."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from stepwatch._analysis.events.lookups import LOST, names_of
from stepwatch._analysis.events.phase_tree import PhaseTree, Stack
from stepwatch._analysis.events.positions import among, covering, merge
from stepwatch._runfile import ops
from stepwatch._runfile.columns import Flags, Ints, constant
from stepwatch._runfile.reader import ProcessFile
from stepwatch._runfile.records import Records


class Timeline:
    """From `time[i]` to `time[i + 1]` the thread was in `node[i]`. An index is a position."""

    def __init__(
        self, file: ProcessFile, tree: PhaseTree, records: Records, backdated: Records
    ) -> None:
        self.tree, self.records = tree, records
        self.last = len(records) - 1
        is_sorted = (records.time[:-1] <= records.time[1:]).all()
        self.time = records.time if is_sorted else np.maximum.accumulate(records.time)
        self.host_time = self.time  # the same array for as long as no device is behind
        self.relabellings = 0
        self._positions: dict[int, Ints] = {}
        self.node = tree.translate(file, records.node)
        self.outer_loop_times = backdated.of(ops.OUTER_LOOP).time
        self._drop_leaks(file, backdated.of(ops.LEAK))
        self._drop_updates(backdated.of(ops.SKIPPED))
        self._follow_device(backdated.of(ops.DEVICE_LAG), file.until)

    def positions_of(self, *wanted: int) -> Ints:
        """Returns where the records of some ops are."""
        for op in wanted:
            if op not in self._positions:
                self._positions[op] = (self.records.op == op).nonzero()[0]
        return merge(*(self._positions[op] for op in wanted))

    def pin(self, position: int, time: int) -> None:
        """Moves a position to a time, and its neighbours as far as their order needs."""
        if self.time[position] != time:
            before, after = self.time[:position], self.time[position + 1 :]
            self.time = np.concatenate((np.minimum(before, time), (time,), np.maximum(after, time)))

    def position_at(self, host_times: Ints) -> Ints:
        """Returns the record after which each of these moments came."""
        return self.host_time[1:-1].searchsorted(host_times)

    def is_in(self, nodes: Flags) -> Flags:
        """Returns whether the thread is in a set of nodes, from each position to the next."""
        return among(self.node[:-1], nodes.nonzero()[0])

    def stretches(self, nodes: Flags) -> tuple[Ints, Ints]:
        """Returns where the thread enters a set of nodes, and where it leaves it."""
        edges = self.time[:0]
        if nodes.any():
            inside = np.concatenate(((False,), self.is_in(nodes), (False,)))
            edges = (inside[1:] != inside[:-1]).nonzero()[0]
        return edges[::2], edges[1::2]

    def time_in(self, nodes: Flags, starts: Ints, ends: Ints) -> Ints:
        """Returns the nanoseconds spent in a set of nodes between each start and its end."""
        if not len(starts):
            return starts
        first, last = min(starts.min(), ends.min()), max(starts.max(), ends.max())
        lengths = np.diff(self.time[first : last + 1]) * nodes[self.node[first:last]]
        so_far = np.append(0, np.cumsum(lengths))
        spent: Ints = so_far[ends - first] - so_far[starts - first]
        return spent

    def relabel(self, starts: Ints, ends: Ints, change: Callable[[Stack], Stack]) -> None:
        """Changes the open phases between each start and its end."""
        if (starts < ends).any():
            at = np.flatnonzero(covering(starts, ends, self.last))
            self.node[at] = self.tree.changed(self.node[at], change)
            self.relabellings += 1

    def _drop_leaks(self, file: ProcessFile, leaks: Records) -> None:
        """Takes a name that was never ended out of the stretch in which that was noticed."""
        for subject in sorted(set(leaks.subject.tolist())):
            name = names_of(file).get(subject & 0xFFFF, LOST)
            noticed = leaks.time[leaks.subject == subject]
            starts, ends = self.stretches(self.tree.holding(name))
            hit = np.searchsorted(self.time[starts], noticed) - 1
            hit = hit[(hit >= 0) & np.isin(hit, np.searchsorted(self.time[ends], noticed))]
            self.relabel(starts[hit], ends[hit], without(name))

    def _drop_updates(self, skipped: Records) -> None:
        if len(skipped):
            updates, op = np.flatnonzero(self.records.op == ops.UPDATE), self.records.op.copy()
            dropped = np.searchsorted(self.host_time[updates], skipped.time)
            op[updates[dropped[dropped < len(updates)]]] = ops.ROUND
            self.records = self.records.replace(op=op)

    def queued_ns(self) -> Ints:
        """Returns the device's time from each position on after the host had left it."""
        if self.time is self.host_time:
            return constant(0, self.last)
        queued: Ints = self.time[1:] - np.maximum(self.time[:-1], self.host_time[1:])
        return np.maximum(queued, 0)

    def _follow_device(self, lags: Records, until: int) -> None:
        """Moves each phase edge to when the device got there.

        So a moment belongs to the phase whose work the device was running, and a phase that
        the host spent while the device was still busy shrinks to nothing.
        """
        if len(lags):
            self.time = self.time.copy()
            at = np.minimum(np.searchsorted(self.host_time, lags.time), self.last)
            np.maximum.at(self.time, at, np.minimum(lags.time + lags.value, until))
            np.maximum.accumulate(self.time, out=self.time)


def without(name: tuple[str, str]) -> Callable[[Stack], Stack]:
    return lambda stack: tuple(one for one in stack if one != name)
