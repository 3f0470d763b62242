"""Sorts the processes in a folder into runs, and each run into its attempts.

Launches that don't claim the same rank are one attempt: each node has its own. A rank that
comes again starts the next attempt, or a new run if the earlier one had finished.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from stepwatch._analysis.ranks import status
from stepwatch._analysis.ranks.rank import Rank
from stepwatch._analysis.results import AttemptRow
from stepwatch._runfile import notes
from stepwatch._runfile.reader import ProcessFile


@dataclass
class Attempt:
    ranks: dict[int, Rank] = field(default_factory=dict)
    others: list[Rank] = field(default_factory=list)  # processes with no rank of their own
    launchers: list[ProcessFile] = field(default_factory=list)

    @property
    def files(self) -> list[ProcessFile]:
        return [*self.launchers, *(one.file for one in (*self.ranks.values(), *self.others))]

    @property
    def status(self) -> str | None:
        trainers = [rank.file for rank in self.ranks.values()]
        return status.status_of(self.launchers, trainers) if self.files else None

    @property
    def exit_status(self) -> int | None:
        known = [code for one in self.launchers if (code := status.exit_status_of(one)) is not None]
        return max(known, key=abs, default=None)

    @property
    def started_at(self) -> float | None:
        return min((file.meta["unix_time"] for file in self.files if file.meta), default=None)

    @property
    def first(self) -> Rank | None:
        """The lowest rank that trained."""
        ranks = (self.ranks[number] for number in sorted(self.ranks))
        return min(ranks, key=lambda rank: not rank.steps, default=None)


def start_order(file: ProcessFile) -> tuple[int, float]:
    return file.meta.get("requeues", 0), file.meta.get("unix_time", 0.0)


def runs_of(processes: Sequence[Rank], launchers: Sequence[ProcessFile]) -> list[list[Attempt]]:
    """Oldest first. There is always one, though it may be empty."""
    attempts: list[Attempt] = []
    ordered = _joined_across_exec(sorted(processes, key=lambda one: start_order(one.file)))
    training = {one.file.meta.get("launch") for one in ordered if _has_a_claim(one)}
    idle = []
    for process in ordered:
        if not _has_a_claim(process) and process.file.meta.get("launch") in training:
            idle.append(process)
            continue
        if not attempts or _starts_anew(attempts[-1], process):
            attempts.append(Attempt())
        _add(attempts[-1], process)
    for process in idle:
        _of_launch(attempts, process.file)[-1].others.append(process)
    for launcher in sorted(launchers, key=start_order):
        if own := _of_launch(attempts, launcher):
            own[-1].launchers.append(launcher)
        elif attempts and launcher.meta.get("rank"):  # its rank is missing
            attempts[-1].launchers.append(launcher)
        else:
            attempts.append(Attempt(launchers=[launcher]))
    attempts.sort(key=lambda attempt: max(map(start_order, attempt.files)))
    runs = [attempts[:1] or [Attempt()]]
    for attempt in attempts[1:]:
        if _continues(runs[-1][-1], attempt):
            runs[-1].append(attempt)
        else:
            runs.append([attempt])
    return runs


def _joined_across_exec(ordered: list[Rank]) -> list[Rank]:
    """Of the programs that one process ran in turn, the last that trained stands for all."""
    chains: list[list[Rank]] = []
    replaced: dict[tuple[object, ...], list[Rank]] = {}
    for one in ordered:
        key = tuple(map(one.file.meta.get, ("launch", "host", "pid_namespace", "pid")))
        chain = replaced.pop(key, [])
        if not chain:
            chains.append(chain)
        chain.append(one)
        if one.file.was_replaced:
            replaced[key] = chain
    joined = []
    for chain in chains:
        last = max(range(len(chain)), key=lambda at: (chain[at].steps > 0, at))
        chain[last].earlier = chain[:last]
        joined += chain[last:]
    return joined


def _has_a_claim(process: Rank) -> bool:
    return bool(process.steps or process.file.note(notes.Process).rank is not None)


def _of_launch(attempts: list[Attempt], file: ProcessFile) -> list[Attempt]:
    launch = file.meta.get("launch")
    return [
        attempt
        for attempt in attempts
        if any(rank.file.meta.get("launch") == launch for rank in attempt.ranks.values())
    ]


def _starts_anew(attempt: Attempt, process: Rank) -> bool:
    file, holder = process.file, attempt.ranks.get(process.file.rank)
    earlier = (holder or next(iter(attempt.ranks.values()))).file
    if not (file.meta and earlier.meta):
        return False
    is_same_launch = earlier.meta["launch"] == file.meta["launch"]
    if holder is None:
        sizes_differ = None not in (earlier.ranks, file.ranks) and earlier.ranks != file.ranks
        return sizes_differ or start_order(earlier)[0] != start_order(file)[0]
    if not is_same_launch:
        return True
    return file.ranks is not None and earlier.unix_until <= file.meta["unix_time"]


def _add(attempt: Attempt, process: Rank) -> None:
    holder = attempt.ranks.setdefault(process.file.rank, process)
    if holder is not process:
        kept, other = (process, holder) if process.steps > holder.steps else (holder, process)
        attempt.ranks[process.file.rank] = kept
        attempt.others.append(other)


def _continues(earlier: Attempt, later: Attempt) -> bool:
    before, after = earlier.files[0].meta, later.files[0].meta
    if before.get("name") != after.get("name"):
        return False
    is_requeued = after.get("requeues", 0) > before.get("requeues", 0)
    return is_requeued or earlier.status in ("killed", "failed", "interrupted")


def described(attempts: list[Attempt]) -> list[AttemptRow]:
    """With what each restart cost: the time without training, and the work that wasn't saved."""
    rows = []
    for number, attempt in enumerate(attempts, 1):
        first, down_s, unsaved_s = attempt.first, None, None
        resumed = next(
            (one.first for one in attempts[number:] if one.first and one.first.steps), None
        )
        if first and first.trained_until and resumed and resumed.loop_began_at:
            saved_at = max((rank.saved_at or 0.0 for rank in attempt.ranks.values()), default=0.0)
            down_s = max(0.0, resumed.loop_began_at - max(first.trained_until, saved_at))
            unsaved_s = max(0.0, first.trained_until - saved_at) if saved_at else None
        steps, wall_s = (first.steps, first.wall_s) if first else (0, None)
        began, ranks = attempt.started_at, len(attempt.ranks)
        rows.append(AttemptRow(attempt.status, began, ranks, steps, wall_s, down_s, unsaved_s))
    return rows if attempts[-1].files else []
