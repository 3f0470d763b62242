"""The queue's time limit will end the job, or has ended it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from stepwatch._analysis.job import Job
from stepwatch._analysis.live import eta
from stepwatch._analysis.live.position import position_of
from stepwatch._findings.finding import Finding
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import notes, phases
from stepwatch._units import clock

_AT_THE_LIMIT_S = 3.0  # a killed process hasn't written its last moments
_MARGIN = 1.1


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    progress, room_s = job.progress, job.progress.deadline_s
    if room_s is None or not job.has_steps or job.status == "finished":
        return
    training, is_running = job.training, job.status == "running"
    left = eta.estimate(training, position_of(training))
    if not (left and left.seconds > room_s if is_running else room_s < _AT_THE_LIMIT_S):
        return
    step, ahead_s = progress.step or 0, max(0.0, room_s) * is_running
    if left and progress.steps:
        step += int((progress.steps - step) * ahead_s / max(left.seconds, 1e-9))
    place = f"step {step:,}" + (f" of {progress.steps:,}" if progress.steps else "")
    message = f"Deadline: the queue's time limit ended the job at {place}."
    if is_running:
        verb = "may" if progress.at_the_latest else "will"
        message = f"Deadline: the queue's time limit {verb} end the job in {clock(ahead_s)}, "
        message += f"at about {place}."
    advice = "Ask for more time, or resume from a checkpoint in a further job."
    if left:
        file = training.process.file
        began = job.noted(notes.Process).queued_start or file.meta["unix_time"]
        minutes = math.ceil((file.unix_until - began + left.high) * _MARGIN / 60)
        advice = f"Ask for --time={clock(minutes * 60)}, or resume from a checkpoint."
    yield Finding(
        kind="deadline",
        severity="severe",
        message=f"{message} {_lost(job, ahead_s)}",
        advice=advice,
    )


def _lost(job: Job, ahead_s: float) -> str:
    table, until = job.training.table, job.training.process.file.until
    saves = table.occasions.end[table.tree.booked_to(phases.CHECKPOINT)[table.occasions.node]]
    verb = "will be" if job.status == "running" else "is"
    if not len(saves):
        return f"No checkpoint has been seen, so without one all its training {verb} lost."
    unsaved_s = (until - int(saves[-1])) / 1e9 + ahead_s
    if len(saves) > 1 and ahead_s:
        unsaved_s %= max(1, int(saves[-1] - saves[0])) / (len(saves) - 1) / 1e9
    return f"About {clock(unsaved_s)} of training since the last checkpoint {verb} lost."
