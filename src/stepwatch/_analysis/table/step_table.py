"""One thread's steps, and where each of its nanoseconds went."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from stepwatch._analysis.events.phase_tree import PhaseTree
from stepwatch._analysis.events.positions import first_of_each
from stepwatch._analysis.table.node_times import OUTSIDE, NodeTimes
from stepwatch._analysis.table.sketch import Sketch
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Flags, Floats, Ints, Table, constant, is_zero, sums
from stepwatch._runfile.phases import Path

NOT_STEP_TIME = (*phases.NOT_TRAINING, phases.UNRECORDED, phases.STARTUP)


@dataclass(frozen=True)
class Steps(Table):
    """A row is a step with what follows it until the next: its cycle. Times are nanoseconds.

    To save memory, a column may be 32 bits wide, be another column, or repeat one value.
    """

    start: Ints
    host_start: Ints  # earlier than `start` while a device is behind
    end: Ints  # of the step itself
    cycle_end: Ints
    count: Ints  # steps in the row: a framework may fuse several into one call
    updates: Ints
    samples: Ints  # negative where unknown, like the next two
    tokens: Ints
    environment_steps: Ints
    inspected_tokens: Ints  # those that were looked at for padding, and those that were padding
    padded_tokens: Ints
    epoch: Ints  # its index among the table's epochs
    opens_pass: Flags
    opens_training: Flags  # of a further model
    is_whole: Flags  # none of its records are lost
    cycles: Ints  # more than one where old rows of a long run were merged: weigh a mean by them
    merged_stall_ns: Ints  # by how much those stalled, apart from waits for a pass's first batch
    step_ns: Ints  # without rollouts, validation, checkpoints, pauses and compiling
    wait_ns: Ints  # for data, within the step
    host_wait_ns: Ints  # with the part that a device hid
    loading_ns: Ints  # in which the thread itself made batches, and the CPU time of that
    loading_cpu_ns: Ints
    usual_ns: Ints  # the training time of the cycles around it

    @property
    def is_merged(self) -> Flags:
        return self.cycles > 1

    def padding(self) -> float | None:
        """Returns the share of the tokens that were padding."""
        inspected = int(self.inspected_tokens.sum())
        return int(self.padded_tokens.sum()) / inspected if inspected else None

    def real_tokens(self) -> Floats:
        """Returns each row's tokens without the padding that was seen."""
        share = self.padded_tokens / np.maximum(self.inspected_tokens, 1)
        real: Floats = self.tokens * (
            1 - np.where(self.inspected_tokens, share, self.padding() or 0)
        )
        return real


@dataclass(frozen=True)
class EpochEdges(Table):
    """An epoch lasts until the next edge."""

    time: Ints
    opens: Flags
    number: Ints  # from 1
    ordinal: Ints  # how many epochs this thread had opened before
    by_trainer: Flags


@dataclass(frozen=True)
class EpochTotals(Table):
    steps: Floats
    samples: Floats
    is_sized: Flags  # the samples of all its steps are known
    timed_steps: Floats  # those whose records are whole, and their time
    step_ns: Floats


@dataclass(frozen=True)
class LineSamples(Table):
    time: Ints
    row: Ints
    node: Ints
    site: Ints
    weight: Ints  # the milliseconds that it stands for
    gil_was_held: Flags

    def at_most(self, count: int) -> LineSamples:
        """If they are more, returns one for each equal part of their whole weight."""
        if len(self) <= count:
            return self
        so_far = np.cumsum(self.weight)
        part = 1 << int(2 * so_far[-1] // count).bit_length()
        weight = np.diff(so_far // part, prepend=0) * part
        return self.replace(weight=weight)[weight > 0]


@dataclass(frozen=True)
class GcPauses(Table):
    """The garbage collector's, within the loop."""

    row: Ints
    node: Ints
    ns: Ints


@dataclass(frozen=True)
class Metrics(Table):
    row: Ints
    epoch: Ints
    name: Ints
    is_validation: Flags
    value: Floats
    weight: Floats  # the batch's size; 0 if that is unknown


@dataclass(frozen=True)
class Compiles(Table):
    row: Ints
    name: Ints
    count: Ints
    ns: Ints


@dataclass(frozen=True)
class Occasions(Table):
    """Each unbroken stretch of validation, saving or compiling."""

    row: Ints
    node: Ints
    start: Ints
    end: Ints


@dataclass(frozen=True)
class StepTable:
    tree: PhaseTree
    steps: Steps
    times: NodeTimes
    epoch_edges: EpochEdges
    epoch_times: NodeTimes
    samples: LineSamples
    samples_ahead: LineSamples  # while the device was still at an earlier phase
    gc_pauses: GcPauses
    metrics: Metrics
    compiles: Compiles
    occasions: Occasions
    merged_steps: Sketch = field(default_factory=Sketch.empty)

    def __len__(self) -> int:
        return len(self.steps)

    def events(self) -> dict[str, Any]:
        """Returns the tables whose entries belong to rows."""
        return {n: t for n, t in vars(self).items() if isinstance(t, Table) and "row" in vars(t)}

    @classmethod
    def concat(cls, pieces: Sequence[StepTable]) -> StepTable:
        """Joins the consecutive pieces of one thread's table."""
        if len(pieces) == 1:
            return pieces[0]
        rows = [0, *itertools.accumulate(len(piece) for piece in pieces[:-1])]
        opened = (np.count_nonzero(piece.epoch_edges.opens) for piece in pieces[:-1])
        epochs = [0, *itertools.accumulate(map(int, opened))]

        def shifted(name: str) -> Iterator[Any]:
            for piece, row, epoch in zip(pieces, rows, epochs, strict=True):
                table, offsets = getattr(piece, name), {"row": row, "epoch": epoch}
                for column in offsets.keys() & vars(table).keys() if len(table) else ():
                    table = table.replace(
                        **{column: _shifted(vars(table)[column], offsets[column])}
                    )
                yield table

        return cls(
            tree=pieces[0].tree,
            steps=_joined_steps([one for one in shifted("steps") if len(one)]),
            times=NodeTimes.concat(zip((one.times for one in pieces), rows, strict=True)),
            epoch_edges=EpochEdges.concat(one.epoch_edges for one in pieces),
            epoch_times=NodeTimes.concat(zip((p.epoch_times for p in pieces), epochs, strict=True)),
            **{name: type(one).concat(shifted(name)) for name, one in pieces[0].events().items()},
        )

    def rows(self, first: int, last: int) -> StepTable:
        """Returns the table of some rows alone. Their epochs keep their indices."""

        def own(table: Any) -> Any:
            table = table[(table.row >= first) & (table.row < last)]
            return table.replace(row=table.row - first)

        return dataclasses.replace(
            self,
            steps=self.steps[first:last],
            times=NodeTimes.of(own(self.times.cells(range(first, last)))),
            **{name: own(table) for name, table in self.events().items()},
        )

    def with_samples(self, *, at_most: int) -> StepTable:
        """Returns it with no more than so many of each kind."""
        samples, ahead = (one.at_most(at_most) for one in (self.samples, self.samples_ahead))
        return dataclasses.replace(self, samples=samples, samples_ahead=ahead)

    def seconds(self, nodes: Flags, *, queued: bool = False) -> Floats:
        """Returns each cycle's time in a set of nodes."""
        total = self.times.by_row(nodes, len(self), queued=queued)
        if self.times.is_in_loop(nodes):  # zeros that are never written take no memory
            total /= 1e9
        return total

    def queued_s(self, nodes: Flags) -> Floats:
        return self.seconds(nodes, queued=True)

    def seconds_of(self, *booked: str) -> Floats:
        return self.seconds(self.tree.booked_to(*booked))

    def gc_s(self, nodes: Flags) -> Floats:
        """Returns each cycle's garbage collection within a set of nodes."""
        own = self.gc_pauses[nodes[self.gc_pauses.node]]
        return sums(own.row, own.ns / 1e9, len(self))

    def training_nodes(self) -> Flags:
        return ~self.tree.booked_to(*NOT_STEP_TIME)

    @cached_property
    def training_s(self) -> Floats:
        """Each cycle's time in training alone, and without garbage collection."""
        nodes = self.training_nodes()
        seconds = self.seconds(nodes)
        if len(self.gc_pauses):
            seconds -= self.gc_s(nodes)
        return np.maximum(seconds, 0.0, out=seconds)

    def by_path(self, times: NodeTimes, *, in_loop: bool = False) -> dict[Path, float]:
        """Returns the seconds of each path that was seen, without its children's."""
        totals: dict[Path, int] = {}
        for node, ns in times.totals(in_loop=in_loop).items():
            totals[self.tree.paths[node]] = totals.get(self.tree.paths[node], 0) + ns
        return {path: total / 1e9 for path, total in totals.items()}

    @cached_property
    def own_times(self) -> dict[Path, float]:
        return self.by_path(self.times)

    @cached_property
    def loop_own_times(self) -> dict[Path, float]:
        return self.by_path(self.times, in_loop=True)

    @cached_property
    def epoch_totals(self) -> EpochTotals:
        steps, count = self.steps, int(np.count_nonzero(self.epoch_edges.opens))
        firsts = np.flatnonzero(first_of_each(steps.epoch))

        def each(values: Ints | Flags) -> Floats:
            runs = np.add.reduceat(values, firsts, dtype=np.int64) if len(firsts) else firsts
            return sums(steps.epoch[firsts], runs, count)

        return EpochTotals(
            steps=each(steps.count),
            samples=each(steps.samples),
            is_sized=each(steps.samples < 0) == 0,
            timed_steps=each(steps.count * steps.is_whole),
            step_ns=each(steps.step_ns * steps.is_whole),
        )

    def trainings(self) -> list[range]:
        """Returns the rows of each model that was trained in turn."""
        opens = self.steps.opens_training[1:]
        edges = [0, *(() if is_zero(opens) else np.flatnonzero(opens) + 1), len(self)]
        return [range(first, last) for first, last in itertools.pairwise(edges) if last]


def _shifted(indices: Ints, by: int) -> Ints:
    if indices.strides == (0,):
        return constant(indices[0] + indices.dtype.type(by * (indices[0] != OUTSIDE)), len(indices))
    return np.where(indices == OUTSIDE, indices, indices + by)


def _joined_steps(parts: list[Steps]) -> Steps:
    """A cycle that was cut goes on in the next piece, so each ends where the next one starts."""
    if len(parts) <= 1:
        return Steps.concat(parts)
    edges = np.concatenate([*(one.start for one in parts), parts[-1].cycle_end[-1:]])
    blanks = ("start", "cycle_end", *["host_start"] * all(p.host_start is p.start for p in parts))
    steps = Steps.concat(p.replace(**dict.fromkeys(blanks, constant(0, len(p)))) for p in parts)
    return steps.replace(**dict.fromkeys(blanks, edges[:-1]) | {"cycle_end": edges[1:]})
