"""What fills memory at a step's peak, what outlives its step, and what batch would fit."""

from __future__ import annotations

import bisect
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from stepwatch._analysis.trace.attribution import HostTimeline, Row
from stepwatch._analysis.trace.profile import cycles_of
from stepwatch._analysis.trace.profile_rows import like_layers
from stepwatch._analysis.trace.trace_file import Kind, Trace
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Ints
from stepwatch._runfile.trial_facts import Place, TrialFacts

KINDS = WEIGHTS, GRADIENTS, OPTIMIZER, ACTIVATIONS, OTHER = (
    "weights", "gradients", "optimizer", "activations", "other",
)  # fmt: skip
_USABLE = 0.88  # of the free memory: allocators leave gaps, and kernels have buffers of their own
# On a host, malloc pools blocks below this size, and often can't reuse the hole that one leaves.
_POOLED_BYTES, _MOST_HOLES = 32 << 20, 2  # times the pooled blocks that are alive
_NOTABLE = 0.05  # of the peak
_POINTS, _MOST_LINES = 300, 20
_LOSSES = ("cross_entropy", "log_softmax")


@dataclass(frozen=True)
class LineBytes:
    where: str | None
    layer: str | None
    bytes: int


@dataclass(frozen=True)
class Saving:
    change: str
    bytes: int


@dataclass(frozen=True)
class StepMemory:
    peak_bytes: int  # of tensors
    limit_bytes: int | None
    by_kind: dict[str, int]
    overhead_bytes: int | None = None  # of the process or the device's context, beside tensors
    batch: int | None = None
    largest_batch: int | None = None
    lines: list[LineBytes] = field(default_factory=list)  # that allocated what the peak holds
    kept: list[LineBytes] = field(default_factory=list)  # what each step adds for good
    savings: list[Saving] = field(default_factory=list)
    compiled_bytes: dict[str, int] = field(default_factory=dict)
    curve: list[tuple[float, int]] = field(default_factory=list)  # share of the step, and bytes


@dataclass
class _Block:
    born: float
    size: int
    row: Row
    died: float = np.inf
    kind: str = OTHER
    grows_with_batch: bool = False


def without_a_trace(facts: TrialFacts, limit: int | None) -> StepMemory | None:
    """Returns what was alive when the trial ended, or XLA's own analysis of its step."""
    kinds = dict.fromkeys(KINDS, 0)
    for _, size, kind in facts.storages:
        kinds[kind] += size
    kinds[ACTIVATIONS] += facts.compiled_bytes.get("temporaries", 0)
    kinds[OTHER] += sum(facts.compiled_bytes.get(name, 0) for name in ("arguments", "outputs"))
    if not (peak := sum(kinds.values())):
        return None
    limit, overhead = limit or facts.limit_bytes, facts.overhead_bytes or None
    return StepMemory(peak, limit, kinds, overhead, compiled_bytes=facts.compiled_bytes)


def of_trace(trace: Trace, facts: TrialFacts, batch: int | None, limit: int | None) -> StepMemory:
    """Looks at the trace's last cycle. `limit` stands in for that of this machine."""
    cycles = cycles_of(trace)
    start, end = cycles[-1]
    blocks, resident = _blocks(trace, facts, cycles[:, 1])
    own = [one for one in blocks if one.died > start and one.born < end]
    times = np.array([start, *(t for one in own for t in (max(one.born, start), one.died))])
    order = np.argsort(times, kind="stable")
    order = order[times[order] <= end]

    sizes = np.array([one.size for one in own], np.int64)
    born, died = np.array([(one.born, one.died) for one in own]).reshape(-1, 2).T
    grows = np.array([one.grows_with_batch for one in own], bool)

    def curve(each: Ints) -> Ints:
        summed: Ints = np.cumsum(np.append(0, np.column_stack((each, -each)))[order])
        return summed + resident.total()

    def needs(factor: float) -> int:
        """Returns the memory for a batch that is so many times as large, beside the overhead."""
        each = (sizes * np.where(grows, factor, 1)).astype(np.int64)
        pooled = each * (each < _POOLED_BYTES) * (not facts.device)
        holes = min(
            pooled[died <= at].sum(), _MOST_HOLES * pooled[(born <= at) & (died > at)].sum()
        )
        return int((curve(each).max() + holes) / _USABLE)

    total = curve(sizes)
    at = times[order][total.argmax()]
    at_peak = [one for one in own if one.born <= at < one.died]
    kinds = Counter(resident)
    for one in at_peak:
        kinds[one.kind] += one.size
    limit, largest = limit or facts.limit_bytes, None
    if limit and batch and grows.any():
        room, tried = (
            limit - facts.overhead_bytes,
            range(1, limit * batch // int(sizes[grows].max()) + 2),
        )
        largest = bisect.bisect_right(tried, room, key=lambda size: needs(size / batch))
        largest -= largest % 10 ** max(0, len(str(largest)) - 3)
    slots = ((times[order] - start) / (end - start) * (_POINTS - 1)).astype(int)
    highest = np.zeros(_POINTS, np.int64)
    np.maximum.at(highest, slots, total)
    carried = total[np.maximum(np.searchsorted(slots, np.arange(_POINTS)) - 1, 0)]
    shares = np.linspace(0, 1, _POINTS).round(4).tolist()
    return StepMemory(
        peak_bytes=kinds.total(),
        limit_bytes=limit,
        by_kind={kind: kinds[kind] for kind in KINDS},
        overhead_bytes=facts.overhead_bytes,
        batch=batch,
        largest_batch=largest,
        lines=_by_line(at_peak, facts.places),
        kept=_kept(blocks, cycles[:, 0].tolist(), facts.places),
        savings=_savings(at_peak, kinds, facts.places, batch),
        curve=list(zip(shares, np.maximum(highest, carried).tolist(), strict=True)),
    )


def _blocks(
    trace: Trace, facts: TrialFacts, updates: np.ndarray[tuple[int], np.dtype[np.float64]]
) -> tuple[list[_Block], Counter[str]]:
    """Returns the allocations, and the bytes by kind of what was there before them."""
    host = HostTimeline(trace, facts.places, cycles_of(trace))
    events, rows = trace.of(Kind.ALLOCATION), host.rows
    events = events[events.thread == bool(facts.device)]
    blocks, alive = list[_Block](), dict[int, _Block]()
    columns = events.start, events.length, events.link, host.owners_at(events.start)
    for time, size, address, owner in zip(*(one.tolist() for one in columns), strict=True):
        if size > 0:
            blocks.append(alive.setdefault(address, _Block(time, int(size), rows[owner])))
        elif address in alive:
            alive.pop(address).died = time
    for one in blocks:
        update = updates[min(int(np.searchsorted(updates, one.born)), len(updates) - 1)]
        if one.row.phase == phases.OPTIMIZER:
            one.kind = OPTIMIZER
        elif one.row.phase == phases.BACKWARD and one.died >= update:
            one.kind = GRADIENTS
        else:
            one.kind = OTHER if one.row.phase == phases.DATA else ACTIVATIONS
            one.grows_with_batch = True
    resident = Counter[str]()
    for address, size, kind in facts.storages:
        resident[kind] += size * (address not in alive)
    # A gradient that is added to another, or cleared before the update ends, has a weight's size.
    sizes = {size for _, size, kind in facts.storages if kind == WEIGHTS}
    in_forward = {one.size for one in blocks if one.row.phase == phases.FORWARD}
    for one in blocks:
        if one.row.phase == phases.BACKWARD and one.size in sizes and one.size not in in_forward:
            one.kind, one.grows_with_batch = GRADIENTS, False
    return blocks, resident


def _by_line(blocks: list[_Block], places: list[Place]) -> list[LineBytes]:
    sizes = Counter[tuple[str | None, str | None]]()
    for one in blocks:
        place = places[one.row.place]
        sizes[place.where, like_layers(place.layer) or None] += one.size
    return [LineBytes(*key, size) for key, size in sizes.most_common(_MOST_LINES)]


def _kept(blocks: list[_Block], starts: list[float], places: list[Place]) -> list[LineBytes]:
    """Returns the lines of which something is still alive from each of two earlier cycles."""
    if len(starts) < 3:
        return []
    first, second = (
        _by_line([b for b in blocks if b.died == np.inf and since <= b.born < until], places)
        for since, until in (starts[-3:-1], starts[-2:])
    )
    return [one for one in second if any(one.where == other.where for other in first)]


def _savings(
    at_peak: list[_Block], kinds: Counter[str], places: list[Place], batch: int | None
) -> list[Saving]:
    """Returns the most that each change frees at this peak. Another moment may then be the peak."""
    active = [one for one in at_peak if one.kind == ACTIVATIONS]
    found = [Saving("an 8-bit optimizer", kinds[OPTIMIZER] * 3 // 4)]
    if (batch or 0) > 1:
        found.append(Saving("half the batch, with accumulation", kinds[ACTIVATIONS] // 2))
    if not any("aten::_to_copy" in one.row.inner for one in active if one.row.name != "aten::to"):
        found.append(Saving("bfloat16 autocast", kinds[ACTIVATIONS] // 2))
    in_loss = sum(one.size for one in active if any(name in one.row.name for name in _LOSSES))
    found.append(Saving("a loss that is computed in chunks", in_loss))
    lists: dict[str, Counter[str]] = {}
    for one in active:
        parts = places[one.row.place].layer.split(".")
        if (at := next((n for n, part in enumerate(parts) if part.isdecimal()), None)) is not None:
            lists.setdefault(".".join([*parts[:at], "*"]), Counter())[parts[at]] += one.size
    for name, each in lists.items():
        if len(each) > 2:  # one block's are there again while it is recomputed
            found.append(Saving(f"checkpointing {name}", each.total() - max(each.values())))
    notable = [one for one in found if one.bytes >= _NOTABLE * kinds.total()]
    return sorted(notable, key=lambda one: -one.bytes)
