"""What a run keeps of each process, so that a thousand of them fit in memory."""

from __future__ import annotations

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from stepwatch._analysis.loop.step_rules import NO_LEARNING
from stepwatch._analysis.ranks.culprit import RankState, state_of
from stepwatch._analysis.ranks.waits import RankSteps, rank_steps_of
from stepwatch._analysis.results import Work
from stepwatch._analysis.table.thread_reader import Thread
from stepwatch._analysis.training import Training, training_threads
from stepwatch._runfile import phases
from stepwatch._runfile.phases import Path

_COUNTS = ("steps", "updates", "epochs")
_AMOUNTS = ("samples", "tokens", "environment_steps", "generated_tokens")


class Rank:
    """Only one that `has_company` gets what it takes to be compared with others."""

    def __init__(self, training: Training, has_company: bool = False) -> None:
        process, table = training.process, training.table
        self.file, self.wall_s, self.loop_s = process.file, process.wall_s, training.loop_s
        self.learning_seen = process.thread.basis.get("steps") != NO_LEARNING
        self.own_times, self.loop_own_times = table.own_times, table.loop_own_times
        threads = [training] if training.is_a_part else training_threads(process)
        self.training_threads = len(threads)
        self.work = _of_threads(threads) if len(threads) > 1 else training.work
        self.steps = self.work.steps or 0
        self.threads_s = time_of(process.other_threads)
        self.gc_s = int(table.gc_pauses.ns.sum()) / 1e9
        self.step_times: RankSteps | None = (
            rank_steps_of(training) if has_company and len(table) else None
        )
        self.state: RankState | None = state_of(training) if has_company else None
        self.earlier: list[Rank] = []  # what its process ran before `exec`
        self.loop_began_at = self.trained_until = self.saved_at = None  # Unix times
        if len(table):
            saves = table.occasions[table.tree.booked_to(phases.CHECKPOINT)[table.occasions.node]]
            saves = saves[(saves.end > table.steps.start[0]) & (saves.end < self.file.until)]
            self.loop_began_at = self.file.unix_time_of(int(table.steps.start[0]))
            self.trained_until = self.file.unix_time_of(int(table.steps.end[-1]))
            self.saved_at = self.file.unix_time_of(int(saves.end[-1])) if len(saves) else None

    def with_earlier(self) -> Rank:
        """Returns it with the counts and times of all that its process ran."""
        if not self.earlier:
            return self
        whole, parts = copy.copy(self), [*self.earlier, self]
        whole.own_times = _added(one.own_times for one in parts)
        whole.loop_own_times = _added(one.loop_own_times for one in parts)
        whole.wall_s = sum(one.wall_s for one in parts)
        whole.loop_s = sum(one.loop_s or 0.0 for one in parts) or None
        if works := [one.work for one in reversed(parts) if one.steps]:
            totals = summed(works, also=_COUNTS)
            kept = {name: getattr(totals, name) for name in (*_AMOUNTS, *_COUNTS)}
            whole.work = dataclasses.replace(works[0], **kept)  # rates don't add up in turn
        return whole


def _added(tables: Iterable[Mapping[Path, float]]) -> dict[Path, float]:
    found: dict[Path, float] = defaultdict(float)
    for table in tables:
        for path, seconds in table.items():
            found[path] += seconds
    return dict(found)


def time_of(threads: Iterable[Thread]) -> dict[str, float]:
    """Returns the threads' seconds by phase, summed."""
    found: dict[str, float] = defaultdict(float)
    for thread in threads:
        for phase, seconds in phases.by_phase(thread.table.own_times).items():
            found[phase] += seconds
    return dict(found)


def summed(works: list[Work], sharing: int = 1, also: tuple[str, ...] = ()) -> Work:
    """Returns the first with the amounts and rates of all. `sharing` of them have each batch."""
    totals: dict[str, Any] = {}
    for key in (*_AMOUNTS, *(f"{name}_per_s" for name in _AMOUNTS), "real_tokens_per_s", *also):
        values = [getattr(work, key) for work in works]
        total = None if None in values else sum(values) / sharing
        totals[key] = total if total is None or key.endswith("_s") else round(total)
    return dataclasses.replace(works[0], **totals)


def _of_threads(threads: list[Training]) -> Work:
    return summed([one.work for one in threads], also=_COUNTS)
