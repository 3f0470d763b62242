"""Where each rank stands when a job doesn't move, and which of them is the cause."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from stepwatch._analysis.live.progress import progress_of
from stepwatch._analysis.ranks import status
from stepwatch._analysis.results import Culprit, Hang, Progress
from stepwatch._analysis.training import Training
from stepwatch._runfile import notes, phases

_MAY_WAIT = (phases.SYNC, *phases.MODEL_WORK)
STILL_S = 2.0


@dataclass(frozen=True)
class RankState:
    rank: int
    host: str | None
    status: str
    step: int = 0
    phase: str | None = None
    where: str | None = None
    still_s: float = 0.0
    hang: Hang | None = None
    error: str | None = None
    lost_a_peer: bool = False
    queued_collectives: int | None = None  # so far, if it hands them to a device


def state_of(training: Training) -> RankState:
    file, thread = training.process.file, training.process.thread
    state, host = status.own_status(file), file.meta.get("host")
    if state == "finished":
        return RankState(file.rank, host, state)
    now, end = progress_of(training, state), file.note(notes.End)
    return RankState(
        rank=file.rank,
        host=host,
        status=state,
        step=now.step or 0,
        phase=now.phase or thread.last_phase,
        where=end.where or now.where,
        still_s=thread.silences.ns / 1e9,
        hang=now.hang,
        error=end.error,
        lost_a_peer=file.note(notes.Process).lost_a_peer,
        queued_collectives=thread.collectives if training.process.follows_a_device else None,
    )


def with_culprit(progress: Progress, ranks: Sequence[RankState]) -> Progress:
    """A rank that only waits for another is no hang, however long the other may rightly take."""
    ranks = _with_device_waits(ranks)
    running = [one for one in ranks if one.status == "running"]
    culprit = _that_died(ranks, running) or _that_hangs(running) or _that_hung(ranks, running)
    if culprit is None:
        all_wait = all(one.phase == phases.SYNC for one in running)
        return progress if all_wait else replace(progress, hang=None)
    found = Culprit(
        rank=culprit.rank,
        host=culprit.host,
        state="hung" if _is_stuck(culprit) else "failed" if culprit.error else "dead",
        error=culprit.error,
        step=culprit.step,
        phase=culprit.phase,
        where=culprit.where,
        waiting=[one.rank for one in ranks if one is not culprit and _waits(one)],
    )
    if not running:
        return replace(progress, culprit=found)
    hang = culprit.hang or Hang(max(one.still_s for one in running), None, [])
    progress = replace(progress, step=found.step, phase=found.phase, where=found.where)
    return replace(progress, culprit=found, hang=hang, eta_s=None, eta_range_s=None)


def _with_device_waits(ranks: Sequence[RankState]) -> list[RankState]:
    """A host that has queued a collective which another hasn't is in `sync`, wherever it blocks."""
    fewest = min((one.queued_collectives or 0 for one in ranks), default=0)
    ahead = [one for one in ranks if (one.queued_collectives or 0) > fewest and _is_stuck(one)]
    return [replace(one, phase=phases.SYNC) if one in ahead else one for one in ranks]


def _is_stuck(one: RankState) -> bool:
    return one.status == "running" or (one.status == "killed" and one.still_s >= STILL_S)


def _waits(one: RankState) -> bool:
    return one.lost_a_peer or (one.status in ("running", "killed") and one.phase in _MAY_WAIT)


def _that_died(ranks: Sequence[RankState], running: list[RankState]) -> RankState | None:
    causes = [one for one in ranks if one.status in ("failed", "killed") and not one.lost_a_peer]
    if failed := [one for one in causes if one.error]:
        return failed[0] if len(failed) < len(ranks) else None
    causes = [one for one in causes if not (_is_stuck(one) and one.phase == phases.SYNC)]
    # A launcher kills the survivors, and then their files look like the first victim's.
    was_outlived = running or any(one.lost_a_peer for one in ranks)
    return causes[0] if len(causes) == 1 and was_outlived else None


def _that_hangs(running: list[RankState]) -> RankState | None:
    hangs = [(one, one.hang) for one in running if one.hang and not one.hang.first_time]
    if silent := [one for one, hang in hangs if hang.usual_s is None]:
        return silent[0] if len(silent) < len(running) else None
    last = _furthest_behind(running)
    return last if last and last.hang else None


def _that_hung(ranks: Sequence[RankState], running: list[RankState]) -> RankState | None:
    """In a job that was killed, or that timed out, while it stood still."""
    stuck = [one for one in ranks if one.lost_a_peer or _is_stuck(one)]
    last = _furthest_behind(stuck) if len(stuck) == len(ranks) and not running else None
    return last if last and any(map(_waits, stuck)) else None


def _furthest_behind(ranks: list[RankState]) -> RankState | None:
    def progress(one: RankState) -> tuple[bool, bool, int, float]:
        is_waiting = one.lost_a_peer or one.phase == phases.SYNC
        return is_waiting, one.phase in _MAY_WAIT, one.step, phases.order(one.phase or "")

    ordered = sorted(ranks, key=progress)
    is_alone = len(ordered) > 1 and progress(ordered[0]) < progress(ordered[-1])
    return ordered[0] if is_alone and not progress(ordered[0])[0] else None
