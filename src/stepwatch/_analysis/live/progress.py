"""Where a job is right now: what the live line, `watch` and a report's `progress` show."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence

from stepwatch._analysis.events.lookups import Frame, frames_of
from stepwatch._analysis.live import eta
from stepwatch._analysis.live.position import position_of
from stepwatch._analysis.memory import growth_of
from stepwatch._analysis.process import Process
from stepwatch._analysis.results import Hang, Progress, StackFrame
from stepwatch._analysis.training import Training
from stepwatch._runfile import notes, phases
from stepwatch._runfile.notes import CurrentStacks, Idle
from stepwatch._runfile.reader import ProcessFile
from stepwatch._runfile.writer import is_local

_HEARTBEAT_S = 2.0
_GRACE_S = 180.0
_FAR_LONGER = 5  # than the same phase ever took
_IDLE_LONGER, _SPINS_LONGER = 2, 30  # than `hang_after`, with nothing to compare with
_OF_A_STEP = (phases.DATA, phases.TRANSFER, phases.SYNC, *phases.MODEL_WORK)
_NEVER_HUNG = (phases.COMPILE, phases.PAUSED, phases.STARTUP, phases.SHUTDOWN, phases.UNRECORDED)


def progress_of(
    training: Training | None, status: str | None, launchers: Sequence[ProcessFile] = ()
) -> Progress:
    """`launchers` may know the queue's time limit."""
    progress = Progress(eta_s=0.0, eta_range_s=[0.0, 0.0]) if status == "finished" else Progress()
    if training is None:
        return progress
    process, position = training.process, position_of(training)
    step = process.plan.first_step + position.done
    progress = dataclasses.replace(
        progress,
        at=process.file.unix_until if process.file.meta else None,
        step=step,
        steps=None if position.left is None else step + position.left,
        epoch=position.epoch,
        epochs=position.epochs,
        step_in_epoch=position.in_epoch,
        steps_per_epoch=position.epoch_length,
    )
    limits = (file.note(notes.Process).deadline for file in (process.file, *launchers))
    if (deadline := next(filter(None, limits), None)) and progress.at:
        left_s = deadline - progress.at
        # A job that lives on long after it has had its limit raised.
        progress = dataclasses.replace(progress, deadline_s=left_s if left_s > -_GRACE_S else None)
    if status not in ("running", "killed"):
        return progress
    stack = frames_of(process.file.entry(CurrentStacks, process.thread.track) or [])
    path, is_between_steps = process.thread.silences.place
    has_begun = path or position.done or not is_between_steps
    progress = dataclasses.replace(
        progress,
        phase=phases.booked_phase(path) if has_begun else phases.STARTUP,
        where=next((frame.where for frame in stack[::-1] if frame.is_users), None),
    )
    if status == "killed":
        return progress
    left = eta.estimate(training, position)
    # After its last step, a script may do anything for any time.
    is_done = (position.left == 0 and not path) or process.file.was_replaced
    return dataclasses.replace(
        progress,
        eta_s=left.seconds if left else None,
        eta_range_s=[left.low, left.high] if left else None,
        eta_scope=position.scope if left else None,
        at_the_latest=bool(left and position.at_most),
        memory_full_in_s=min(
            filter(None, (one.full_in_s for one in growth_of(training))), default=None
        ),
        hang=None if is_done else _hang(process, stack, position.done),
    )


def _hang(process: Process, stack: tuple[Frame, ...], done: int) -> Hang | None:
    """Tells a hang from work that is long by nature, by how long the same phase took before."""
    file, quiet, after_s = process.file, process.thread.silences, process.plan.hang_after
    unheard_s = time.time() - max(file.written_at, file.unix_until)
    if not is_local(file.meta) or unheard_s <= _HEARTBEAT_S:
        unheard_s = 0.0  # another host's clock may differ, or the process may be dead
    # A thread whose training is over stays silent, while another may train on.
    seconds = min(quiet.ns, file.until - process.learnt_at) / 1e9 + unheard_s
    if seconds < after_s or any(name in _NEVER_HUNG for name in quiet.place[0]):
        return None
    frames = [StackFrame(frame.file, frame.line, frame.function) for frame in stack]
    usual = quiet.longest_ns.get(quiet.place)
    if unheard_s >= after_s and quiet.ns < 1e9 and quiet.longest_ns:
        # Its last records may not have been written, so any phase may be the one that it is in.
        usual = max(quiet.longest_ns.values())
    if usual is None or not done:
        return _first_hang(process, done, Hang(seconds, None, frames, first_time=True))
    if seconds < _FAR_LONGER * usual / 1e9:
        return None
    return Hang(seconds, None if unheard_s >= after_s else usual / 1e9, frames)


def _first_hang(process: Process, done: int, hang: Hang) -> Hang | None:
    """A first step may compile for any time, but that takes CPU time, and a deadlock doesn't."""
    path, is_between_steps = process.thread.silences.place
    phase, after_s = phases.booked_phase(path), process.plan.hang_after
    if not (phase in _OF_A_STEP or not (done or is_between_steps)):
        return None
    since = process.file.note(Idle).since
    idle_s = min((process.file.until - since) / 1e9, hang.seconds) if since else 0.0
    if idle_s >= _IDLE_LONGER * after_s:
        return dataclasses.replace(hang, idle_s=idle_s)
    # NCCL and MPI wait by spinning.
    return hang if phase == phases.SYNC and hang.seconds >= _SPINS_LONGER * after_s else None
