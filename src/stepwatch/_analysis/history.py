"""The runs of one job in order, and the points at which its speed or memory really changed."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from stepwatch._analysis.results import SCHEMA

_LEAST_CHANGE, _SPREADS = math.log(1.1), 4
_NEIGHBOURS = 5  # earlier runs that give the level
_LONE_CHANGE = math.log(1.25)  # with few runs on either side, the noise is unknown


@dataclass(frozen=True)
class ListedRun:
    """All that is kept of a run, since there may be thousands."""

    started_at: float | None
    name: str
    path: str
    status: str | None
    wall_s: float | None
    steps: int
    step_s: float | None
    peak_bytes: int | None  # the device's, or else the host's
    commit: str | None
    dirty: bool | None
    machine: str  # runs are comparable only on the same one
    verdict: str


@dataclass(frozen=True)
class RunList:
    schema: int
    runs: list[ListedRun]
    unreadable: list[str]


@dataclass(frozen=True)
class HistoryRow(ListedRun):
    speed_change: float | None  # its step's time over that of the runs before, if that is real
    memory_change: float | None
    is_new_machine: bool


@dataclass(frozen=True)
class History:
    schema: int
    name: str
    runs: list[HistoryRow]


def history_of(name: str, runs: Sequence[ListedRun]) -> History:
    changes: dict[str, dict[str, float]] = {"step_s": {}, "peak_bytes": {}}
    for machine in {one.machine for one in runs}:
        for figure, found in changes.items():
            own = [one for one in runs if one.machine == machine and getattr(one, figure)]
            for at, ratio in _changes([math.log(getattr(one, figure)) for one in own]).items():
                # With the same clean commit, it is the machine or the data that has changed.
                before, run = own[at - 1], own[at]
                if not run.commit or run.commit != before.commit or run.dirty or before.dirty:
                    found[run.path] = ratio
    rows = [
        HistoryRow(
            **vars(one),
            speed_change=changes["step_s"].get(one.path),
            memory_change=changes["peak_bytes"].get(one.path),
            is_new_machine=at > 0 and one.machine != runs[at - 1].machine,
        )
        for at, one in enumerate(runs)
    ]
    return History(SCHEMA, name, rows)


def _changes(logs: list[float]) -> dict[int, float]:
    """Returns the ratio at each position from which the level differs, and stays different."""
    gaps = [abs(b - a) for a, b in itertools.pairwise(logs)]
    least = (
        max(_LEAST_CHANGE, _SPREADS * statistics.median(gaps)) if len(gaps) > 3 else _LONE_CHANGE
    )
    found, since = {}, 0
    for at in range(1, len(logs)):
        level = statistics.median(logs[max(since, at - _NEIGHBOURS) : at])
        offsets = [one - level for one in logs[at : at + 2]]
        if min(offsets) > least or max(offsets) < -least:
            found[at], since = math.exp(offsets[0]), at
    return found
