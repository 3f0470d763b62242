"""The time between two records, which no phase claims: the batch function, the loss and so on.

The source says which lines do which. Gaps between the same neighbours and of a like length form
a kind, and the stack samples that fell in a kind of gap say how its time is split.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepwatch._analysis.events.phase_tree import automatic
from stepwatch._analysis.events.positions import numbered
from stepwatch._analysis.events.timeline import Timeline
from stepwatch._analysis.loop.line_roles import ROLES
from stepwatch._runfile.columns import Flags, Floats, Ints

_SHORT_NS = 1_000_000  # shorter gaps are all of a like length

SampledTimes = Mapping[int, Floats]  # for each kind of gap, the sampled time in each role


@dataclass(frozen=True)
class Split:
    at: Ints  # the gaps
    kind: Ints  # of each
    shares: Floats  # a row for each kind, and a column for each role
    nodes: Ints  # of each role
    sample_roles: Ints  # -1 for a sample outside any gap
    sampled: SampledTimes


def split(
    timeline: Timeline,
    is_gap: Flags,
    likely: Ints,
    samples: tuple[Ints, Ints, Ints],
    role_of: Callable[[int, int], int],
    earlier: SampledTimes,
) -> Split:
    """Splits each gap by the samples, given as positions, sites and weights, of all gaps so far."""
    at = np.flatnonzero(is_gap)
    kinds, kind_of = numbered(_kinds(timeline, at, likely[at]))
    kind_likely = np.zeros(len(kinds), np.int64)
    kind_likely[kind_of] = likely[at]
    sampled = np.array([earlier.get(kind, np.zeros(len(ROLES))) for kind in kinds.tolist()])
    sampled = sampled.reshape(len(kinds), len(ROLES))
    position, site, weight = samples
    sample_roles = np.full(len(position), -1)
    own = np.flatnonzero(is_gap[position])
    places, place_of = numbered(site[own] * len(ROLES) + likely[position[own]])
    roles = np.array([role_of(*divmod(one, len(ROLES))) for one in places.tolist()], np.int64)
    sample_roles[own] = roles[place_of]
    cells = kind_of[np.searchsorted(at, position[own])], sample_roles[own]
    np.add.at(sampled, cells, np.maximum(1, weight[own]))
    totals = sampled.sum(axis=1, keepdims=True)
    shares = np.where(totals > 0, sampled / np.maximum(totals, 1), np.eye(len(ROLES))[kind_likely])
    seen = {kind: row for kind, row in zip(kinds.tolist(), sampled, strict=True) if row.any()}
    nodes = np.array([timeline.tree.node_of(automatic(*role)) for role in ROLES])
    return Split(at, kind_of, shares, nodes, sample_roles, {**earlier, **seen})


def _kinds(timeline: Timeline, at: Ints, likely: Ints) -> Ints:
    records, length = timeline.records, np.diff(timeline.host_time)[at]
    size, long = np.zeros(len(at), np.int64), length > _SHORT_NS
    size[long] = np.log2(length[long] / _SHORT_NS).astype(np.int64) // 2
    kind: Any = size * len(ROLES) + likely
    record = records.node.astype(np.int64) * 257 + records.op
    for near in (np.maximum(at - 1, 0), at, at + 1):
        kind = kind * (8209 * 257) + record[near]  # a hash: it may wrap
    return np.asarray(kind)
