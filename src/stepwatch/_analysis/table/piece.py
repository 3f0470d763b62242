"""Makes a piece of the step table from a stretch of a timeline whose loop has been found."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from stepwatch._analysis.events import backdated
from stepwatch._analysis.events.lookups import sampled_stack
from stepwatch._analysis.events.phase_tree import SKIPPED_DATA, UNUSED_DATA
from stepwatch._analysis.events.positions import count_before, next_after, spread
from stepwatch._analysis.events.tables import BY_TRAINER, UNKNOWN
from stepwatch._analysis.events.timeline import Timeline
from stepwatch._analysis.loop import gaps, line_roles
from stepwatch._analysis.loop.finder import LoopFinder
from stepwatch._analysis.table import stalls
from stepwatch._analysis.table.node_times import CONTINUED, OUTSIDE, Cells, NodeTimes
from stepwatch._analysis.table.step_table import (
    Compiles,
    EpochEdges,
    GcPauses,
    LineSamples,
    Metrics,
    Occasions,
    Steps,
    StepTable,
)
from stepwatch._runfile import ops, phases
from stepwatch._runfile.columns import Flags, Ints, Table, constant, narrow, sums
from stepwatch._runfile.reader import ProcessFile
from stepwatch._runfile.records import Records

_OCCASIONAL = (phases.VALIDATION, phases.CHECKPOINT, phases.COMPILE)


@dataclass(frozen=True)
class Carried:
    """What one piece hands to the next."""

    sampled_gaps: gaps.SampledTimes = field(default_factory=dict)
    epochs: int = 0
    in_epoch: bool = False
    epochs_by: int | None = None  # who declares them


@dataclass(frozen=True)
class _Slices(Table):
    """The time from a position to the next, or a part of it."""

    at: Ints
    row: Ints
    node: Ints
    ns: Ints
    host_ns: Ints
    queued_ns: Ints


class PieceMaker:
    """For the positions from `first` up to `last`, and the back-dated records of that time."""

    def __init__(
        self,
        file: ProcessFile,
        timeline: Timeline,
        loop: LoopFinder,
        positions: range,
        late: Records,
        carried: Carried,
    ) -> None:
        self._file, self._timeline, self._loop = file, timeline, loop
        self._first, self._last = positions.start, positions.stop
        self._late, self.carried = late, carried
        own = self._is_own(loop.steps.start)
        self._bounds, self._own_rows = loop.steps[own], own
        start, end = loop.bounds or (0, 0)
        rows = np.arange(CONTINUED, len(self._bounds))
        self._row = spread(self._bounds.start, rows, timeline.last + 1)
        self._row[:start] = self._row[end:] = OUTSIDE

        edges, self._epoch_edges, self._epoch_states = self._epochs()
        taken = backdated.line_samples(late, timeline)
        slices, samples = self._split_gaps(taken[~taken.is_ahead])
        times = NodeTimes.of(Cells(slices.row, slices.node, slices.ns, slices.queued_ns))
        table = StepTable(
            tree=timeline.tree,
            steps=self._steps(slices, times),
            times=times,
            epoch_edges=edges,
            epoch_times=self._epoch_times(slices, times),
            samples=samples,
            samples_ahead=self._samples(ahead := taken[taken.is_ahead], timeline.node[ahead.at]),
            gc_pauses=self._gc_pauses(),
            metrics=self._metrics(),
            compiles=self._compiles(),
            occasions=self._occasions(),
        )
        steps = table.steps.replace(usual_ns=stalls.usual_ns(table))
        self.table = dataclasses.replace(table, steps=steps)

    def _is_own(self, at: Ints) -> Flags:
        is_final = self._last == self._timeline.last
        return (at >= self._first) & (at < self._last + is_final)

    def _epochs(self) -> tuple[EpochEdges, Ints, Ints]:
        """As marked by hand, or else as a trainer tells, or else one for each pass.

        Returns the edges, their positions, and the epoch before the first and after each.
        """
        loop, carried, said = self._loop, self.carried, self._loop.events.declared
        declarers = [*said.epoch_starts.by.tolist(), carried.epochs_by]
        by = min((one for one in declarers if one is not None), default=None)
        if by is None:
            starts = self._bounds.start[self._bounds.opens_pass]
            numbers = carried.epochs + np.arange(len(starts))
            has_ended = self._file.has_ended and loop.bounds is not None
            ends = np.array(loop.bounds[1:] if loop.bounds and has_ended else [], np.int64)
        else:
            begun = said.epoch_starts[
                (said.epoch_starts.by == by) & self._is_own(said.epoch_starts.at)
            ]
            starts, numbers, ends = (
                begun.at,
                begun.value,
                said.epoch_ends.at[said.epoch_ends.by == by],
            )
        ends = ends[self._is_own(ends)]
        order = np.argsort(at := np.append(ends, starts), kind="stable")
        at, opens = at[order], order >= len(ends)
        index = np.cumsum(opens) - 1
        edges = EpochEdges(
            time=self._timeline.time[at],
            opens=opens,
            number=np.append(ends * 0, numbers + 1)[order],
            ordinal=carried.epochs + index,
            by_trainer=np.full(len(at), by == BY_TRAINER),
        )
        states = np.append(
            CONTINUED if carried.in_epoch else OUTSIDE, np.where(opens, index, OUTSIDE)
        )
        self.carried = dataclasses.replace(
            carried,
            epochs=carried.epochs + len(starts),
            in_epoch=bool(states[-1] != OUTSIDE),
            epochs_by=by,
        )
        return edges, at, narrow(states)

    def _epoch_at(self, at: Ints) -> Ints:
        if not len(self._epoch_edges):
            return constant(self._epoch_states[0], len(at))
        return self._epoch_states[np.searchsorted(self._epoch_edges, at, "right")]

    def _epoch_times(self, slices: _Slices, times: NodeTimes) -> NodeTimes:
        at, node, ns = slices.at, slices.node, slices.ns
        if not len(self._epoch_edges):  # all of the piece is in one epoch
            node, ns = np.array([*times.totals().items()], np.int64).reshape(-1, 2).T
            at = node
        return NodeTimes.of(Cells(self._epoch_at(at), node, ns, constant(0, len(ns))))

    def _split_gaps(self, taken: backdated.StackSamples) -> tuple[_Slices, LineSamples]:
        timeline, roles = self._timeline, self._loop.line_roles
        own, ns = slice(self._first, self._last), np.diff(timeline.time)
        host_ns = ns if timeline.time is timeline.host_time else np.diff(timeline.host_time)
        at, queued_ns = np.arange(timeline.last), timeline.queued_ns()
        slices = _Slices(at, self._row[:-1], timeline.node[:-1], ns, host_ns, queued_ns)[own]
        node = timeline.node[taken.at]
        if roles.read:
            unclaimed = timeline.tree.where(lambda path: path in ((), (phases.ROLLOUT,)))
            unclaimed &= ~(timeline.tree.holding(UNUSED_DATA) | timeline.tree.holding(SKIPPED_DATA))
            is_gap = np.zeros(timeline.last, bool)
            is_gap[own] = unclaimed[slices.node] & (slices.row != OUTSIDE)

            @cache
            def role_of(site: int, likely: int) -> int:
                return roles.of_sample(sampled_stack(self._file, site), likely)

            samples = taken.at, taken.site, taken.weight
            likely = roles.likely(timeline, self._loop.events, self._loop.steps)
            split = gaps.split(
                timeline, is_gap, likely, samples, role_of, self.carried.sampled_gaps
            )
            self.carried = dataclasses.replace(self.carried, sampled_gaps=split.sampled)
            slices = _with_parts(slices, split, likely)
            node = np.where(split.sample_roles < 0, node, split.nodes[split.sample_roles])
            timeline.node[split.at] = split.nodes[split.shares.argmax(axis=1)][split.kind]
        return slices, self._samples(taken, node)

    def _samples(self, taken: backdated.StackSamples, node: Ints) -> LineSamples:
        return LineSamples(
            taken.time, self._row[taken.at], node, taken.site, taken.weight, taken.held
        )

    def _steps(self, slices: _Slices, times: NodeTimes) -> Steps:
        loop, bounds, timeline = self._loop, self._bounds, self._timeline
        tree, count = timeline.tree, len(bounds)
        has_device = timeline.time is not timeline.host_time
        is_in_step = slices.at < np.append(bounds.end, [0, 0])[slices.row]
        after = slices[~is_in_step]

        def in_steps(nodes: Flags) -> Ints:
            if not times.is_in_loop(nodes):
                return constant(np.int32(0), count)
            rest = sums(after.row, after.ns * nodes[after.node], count)
            return narrow(times.by_row(nodes, count) - rest)

        def in_cycles(at: Ints, values: Ints | Flags) -> Ints:
            if not len(at):
                return constant(np.int32(0), count)
            own = self._is_own(at)
            cycle = count_before(bounds.start[1:], at[own], "right")
            return narrow(sums(cycle, values[own], count))

        wait_ns = host_wait_ns = in_steps(tree.waiting())
        if has_device:
            waits = slices[is_in_step & tree.waiting()[slices.node]]
            host_wait_ns = narrow(sums(waits.row, waits.host_ns, count))
        made = backdated.batches_made(self._late, timeline)
        made = made[tree.waiting()[timeline.node[made.at]]]
        padding = backdated.padding(self._late, timeline)
        padding = padding[~tree.inside(*phases.NOT_TRAINING)[timeline.node[padding.at]]]
        stepped, stop = loop.environment_steps, min(self._last, (loop.bounds or (0, 0))[1])
        environment_steps = in_cycles(stepped.at, stepped.count)
        if (stepped.count < 0).any():
            environment_steps[in_cycles(stepped.at, stepped.count < 0) > 0] = UNKNOWN
        edges = timeline.time[np.append(bounds.start, max(stop, self._first))]
        start = edges[:-1]
        return Steps(
            start=start,
            host_start=timeline.host_time[bounds.start] if has_device else start,
            end=timeline.time[bounds.end],
            cycle_end=edges[1:],
            count=bounds.count,
            updates=in_cycles(loop.updates, loop.updates >= (loop.bounds or (0, 0))[0]),
            samples=narrow(bounds.samples),
            tokens=loop.tokens[self._own_rows],
            environment_steps=environment_steps,
            inspected_tokens=in_cycles(padding.at, padding.tokens),
            padded_tokens=in_cycles(padding.at, padding.padded),
            # By its end: a step that was fetched ahead may start just before its epoch does.
            epoch=self._epoch_at(np.maximum(bounds.end - 1, bounds.start)),
            opens_pass=self._opens_pass(),
            opens_training=loop.opens_training[self._own_rows],
            is_whole=in_steps(tree.booked_to(phases.UNRECORDED)) == 0,
            cycles=constant(1, count),
            merged_stall_ns=constant(0, count),
            step_ns=in_steps(~tree.booked_to(*phases.NOT_TRAINING, phases.STARTUP)),
            wait_ns=wait_ns,
            host_wait_ns=host_wait_ns,
            loading_ns=in_cycles(made.at, made.ns),
            loading_cpu_ns=in_cycles(made.at, made.cpu_ns),
            usual_ns=constant(0, count),
        )

    def _opens_pass(self) -> Flags:
        """A trainer tells of no passes, but its loader or its epochs do."""
        steps, events = self._loop.steps, self._loop.events
        if not (events.declared.step_batches.by == BY_TRAINER).any():
            return self._bounds.opens_pass
        at = events.openings.at if len(events.openings) else events.declared.epoch_starts.at
        opens = np.isin(np.arange(len(steps)), np.searchsorted(steps.end, at, "right"))
        return opens[self._own_rows]

    def _gc_pauses(self) -> GcPauses:
        timeline = self._timeline
        pauses = backdated.collections(self._late, timeline)
        node, row = timeline.node[pauses.at], self._row[pauses.at]
        counts = ~timeline.tree.booked_to(phases.PAUSED, phases.UNRECORDED)[node]
        return GcPauses(row, node, pauses.ns)[counts & (row != OUTSIDE)]

    def _metrics(self) -> Metrics:
        timeline, steps = self._timeline, self._loop.steps
        logged = backdated.logged_values(self._late, timeline)
        if not len(logged):
            return Metrics.empty()
        validating = timeline.tree.inside(phases.VALIDATION)[timeline.node[logged.at]]
        batches = timeline.positions_of(ops.STEP_BATCH, ops.BATCH)
        of_batch = np.append(0, timeline.records.value[batches])[
            count_before(batches, logged.at, "right")
        ]
        of_step = np.append(0, steps.samples)[count_before(steps.start, logged.at, "right")]
        weight = np.maximum(np.where(validating, of_batch, of_step), 0).astype(np.float64)
        row = count_before(self._bounds.start, logged.at, "right") - 1
        epoch = self._epoch_at(np.maximum(logged.at, self._first))
        return Metrics(row, epoch, logged.name, validating, logged.value, weight)

    def _compiles(self) -> Compiles:
        timeline = self._timeline
        at = timeline.positions_of(ops.COMPILING)
        if not len(at := at[self._is_own(at)]):
            return Compiles.empty()
        ends = next_after(timeline.stretches(timeline.tree.inside(phases.COMPILE))[1], at)
        spent = timeline.time[np.minimum(ends, timeline.last)] - timeline.time[at]
        marks = timeline.records[at]
        return Compiles(self._row[at], marks.subject.astype(np.int64), marks.value, spent)

    def _occasions(self) -> Occasions:
        timeline, found = self._timeline, []
        for phase in _OCCASIONAL:
            starts, ends = timeline.stretches(timeline.tree.booked_to(phase))
            if not len(starts):
                continue
            own = self._is_own(starts)
            starts, times = starts[own], timeline.time[[starts[own], ends[own]]]
            found.append(Occasions(self._row[starts], timeline.node[starts], *times))
        return Occasions.concat(found)


def _with_parts(slices: _Slices, split: gaps.Split, likely: Ints) -> _Slices:
    """Samples split the host's part of a gap. What a device did later is no batch being made."""
    place = split.at - slices.at[:1]
    node = slices.node.copy()
    node[place] = split.nodes[split.shares.argmax(axis=1)][split.kind]
    is_mixed = (split.shares.max(axis=1) < 1)[split.kind] | (slices.queued_ns[place] > 0)
    place, kind = place[is_mixed], split.kind[is_mixed]
    gap, parts = slices[place], [slices.replace(node=node)]
    if not len(gap):
        return parts[0]
    is_whole = np.ones(len(slices), bool)
    is_whole[place] = False
    parts[0] = parts[0][is_whole]
    upto = np.cumsum(split.shares, axis=1)
    before = np.column_stack((np.zeros(len(upto)), upto[:, :-1]))
    for role in np.flatnonzero(split.shares.any(axis=0)).tolist():
        has_it = split.shares[kind, role] > 0
        own, low, high = gap[has_it], before[kind[has_it], role], upto[kind[has_it], role]
        # By rounding the running sums, the parts add up to the gap exactly.
        ns, host_ns = (
            (np.rint(high * one) - np.rint(low * one)).astype(np.int64)
            for one in (own.ns - own.queued_ns, own.host_ns)
        )
        nodes, none = constant(split.nodes[role], len(own)), constant(0, len(own))
        parts.append(_Slices(own.at, own.row, nodes, ns, host_ns, none))
    queued = gap[gap.queued_ns > 0]
    roles = np.where(likely[queued.at] == line_roles.DATA, line_roles.OTHER, likely[queued.at])
    parts.append(queued.replace(node=split.nodes[roles], ns=queued.queued_ns, host_ns=roles * 0))
    return _Slices.concat(parts)
