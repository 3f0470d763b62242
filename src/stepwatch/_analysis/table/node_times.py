"""The time that each row of a table spent in each node of the phase tree."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stepwatch._runfile.columns import Flags, Floats, Ints, Table, constant, is_zero, narrow

# In place of a row or an epoch. A piece of a table may go on with the last one of the piece before.
CONTINUED, OUTSIDE = -1, -2

_SPARSE = 16  # possible cells for each entry, past which sorting beats counting


@dataclass(frozen=True)
class Cells(Table):
    """Time in a node and a row. A pair of them may have several entries."""

    row: Ints
    node: Ints
    ns: Ints
    queued_ns: Ints  # the part in which a device worked on after the host had left the node


class _Column(NamedTuple):
    """One node's time in the rows of one piece. A row of no time still shows that it was seen."""

    node: int
    first: int
    rows: slice | Ints  # counted from `first`; a slice, if none between them lacks the node
    ns: Ints
    queued_ns: Ints | None
    total_ns: int

    def cells(self) -> Cells:
        count = len(self.ns)
        rows = np.arange(count) if isinstance(self.rows, slice) else self.rows.astype(np.int64)
        queued = constant(0, count) if self.queued_ns is None else self.queued_ns
        return Cells(rows + self.first, constant(self.node, count), self.ns, queued)


@dataclass(frozen=True)
class NodeTimes:
    """It is kept by node, so that a phase costs four bytes a row, and a rare one next to none."""

    columns: Sequence[_Column] = ()

    @classmethod
    def of(cls, cells: Cells) -> NodeTimes:
        """Returns the cells' sums."""
        if not len(cells):
            return cls()
        height = int(cells.row.max()) - OUTSIDE + 1
        keys = cells.node * height + cells.row - OUTSIDE
        used: Ints | slice = slice(None)
        if (highest := int(keys.max())) > _SPARSE * len(keys):
            distinct, keys = np.unique(keys, return_inverse=True)
        else:
            is_seen = np.zeros(highest + 1, bool)
            is_seen[keys] = True
            distinct = used = is_seen.nonzero()[0]
        ns = np.bincount(keys, cells.ns)[used]
        queued = None if is_zero(cells.queued_ns) else np.bincount(keys, cells.queued_ns)[used]
        # Each node's time outside the loop gets a column of its own.
        bases = np.arange(int(distinct[-1]) // height + 1) * height
        edges = np.searchsorted(distinct, np.add.outer(bases, (0, 1)).ravel()).tolist()

        def column(own: slice) -> _Column:
            node, first = divmod(int(distinct[own.start]), height)
            span = int(distinct[own.stop - 1] - distinct[own.start]) + 1
            is_dense = span == own.stop - own.start
            return _Column(
                node,
                first + OUTSIDE,
                slice(span) if is_dense else narrow(distinct[own] - distinct[own.start]),
                narrow(ns[own]),
                None if queued is None else narrow(queued[own]),
                int(ns[own].sum()),
            )

        pairs = itertools.pairwise([*edges, len(distinct)])
        return cls([column(slice(start, stop)) for start, stop in pairs if start < stop])

    @classmethod
    def concat(cls, parts: Iterable[tuple[NodeTimes, int]]) -> NodeTimes:
        """Joins consecutive pieces, each given with the number of rows before it."""
        return cls(
            [
                one if one.first == OUTSIDE else _Column(one.node, one.first + before, *one[2:])
                for part, before in parts
                for one in part.columns
            ]
        )

    def cells(self, rows: range | None = None) -> Cells:
        """Returns one for each node and row of each piece, or those of some rows."""
        if rows is None:
            return Cells.concat(one.cells() for one in self.columns)
        near = (one.cells() for one in self.columns if one.first < rows.stop)
        return Cells.concat(one[(one.row >= rows.start) & (one.row < rows.stop)] for one in near)

    def summed(self, change: Callable[[Cells], Cells] = lambda cells: cells) -> NodeTimes:
        """Joins each node's pieces, after a change to their cells. It takes a node at a time."""
        columns: list[_Column] = []
        for node in sorted({one.node for one in self.columns}):
            cells = Cells.concat(one.cells() for one in self.columns if one.node == node)
            columns += NodeTimes.of(change(cells)).columns
        return NodeTimes(columns)

    def without(self, nodes: Flags) -> NodeTimes:
        return NodeTimes([one for one in self.columns if not nodes[one.node]])

    @cached_property
    def _nodes_in_loop(self) -> list[int]:
        return sorted({one.node for one in self.columns if one.first != OUTSIDE})

    def is_in_loop(self, nodes: Flags) -> bool:
        """Whether any row has been in a set of nodes."""
        return bool(nodes[self._nodes_in_loop].any())

    def by_row(self, nodes: Flags, count: int, *, queued: bool = False) -> Floats:
        """Returns each row's nanoseconds in a set of nodes, or their queued part."""
        total, wanted = np.zeros(count - CONTINUED), nodes.tolist()
        for one in self.columns if self.is_in_loop(nodes) else ():
            ns = one.queued_ns if queued else one.ns
            if wanted[one.node] and one.first != OUTSIDE and ns is not None:
                total[one.first - CONTINUED :][one.rows] += ns
        return total[-CONTINUED:]

    def totals(self, *, in_loop: bool = False) -> dict[int, int]:
        """Returns the nanoseconds of each node that was seen."""
        totals: dict[int, int] = {}
        for one in self.columns:
            if not in_loop or one.first != OUTSIDE:
                totals[one.node] = totals.get(one.node, 0) + one.total_ns
        return dict(sorted(totals.items()))
