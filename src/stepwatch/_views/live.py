"""The live line, the line after each epoch, and the hang alert, as plain text."""

from __future__ import annotations

from stepwatch._analysis.live.state import ClosedEpoch, LiveState
from stepwatch._analysis.results import Hang, Progress
from stepwatch._findings import hang
from stepwatch._runfile import phases
from stepwatch._units import clock, duration, percent, three_digits
from stepwatch._views import wording
from stepwatch._views.wording import plain

_IN_A_STEP = (phases.DATA, phases.TRANSFER, phases.OTHER, *phases.MODEL_WORK)


def line(now: LiveState, width: int | None = None) -> str:
    """Returns the live line. On a narrow terminal, the parts that matter least give way."""
    parts = sorted(enumerate(_parts(now)), key=lambda part: part[1][0])
    while True:
        text = "  ".join(text for _, (_, text) in sorted(parts) if text)
        if width is None or len(text) <= width or len(parts) == 1:
            return text[:width]
        parts.pop()


def _parts(now: LiveState) -> list[tuple[int, str]]:
    """Returns the line's parts in order, each with its priority: the lowest is dropped last."""
    at, loop_s, waited = (
        now.progress,
        sum(now.loop_time_s.values()),
        now.loop_time_s.get(phases.DATA),
    )
    in_epoch = at.step_in_epoch is not None and at.steps_per_epoch != at.steps
    latest = dict(list(now.metrics.items())[:3])
    is_in_a_step = at.phase in _IN_A_STEP and not at.hang
    return [
        (8, plain(now.name)),
        (4, f"epoch {out_of(at.epoch, at.epochs)}" if at.epoch else ""),
        (7, f"[{out_of(at.step_in_epoch, at.steps_per_epoch)}]" if in_epoch else ""),
        (0, f"step {out_of(at.step, at.steps)}"),
        (5, wording.metrics({"train": latest})),
        (3 if at.eta_s is None else 6, update_rate(now)),
        (3 if at.eta_s is None else 6, rate(now)),
        (7, token_rate(now)),
        (9, f"data {percent(waited / loop_s)}" if waited is not None and loop_s else ""),
        (3, clock(now.elapsed_s)),
        (1, wording.time_left(at)),
        (10, wording.eta_range(at)),
        (2, f"time limit in {clock(max(0, at.deadline_s or 0))}" if misses_deadline(at) else ""),
        (
            2 if runs_out(at) else 9,
            f"memory full in {clock(full)}" if (full := at.memory_full_in_s) else "",
        ),
        (10 if is_in_a_step else 2, doing(now)),
    ]


def misses_deadline(at: Progress) -> bool:
    return at.deadline_s is not None and at.eta_s is not None and at.eta_s > at.deadline_s


def runs_out(at: Progress) -> bool:
    return at.memory_full_in_s is not None and (at.eta_s or 0.0) > at.memory_full_in_s


def warnings(at: Progress) -> dict[str, str]:
    """Returns a line on each thing that will end the job before its time, by its kind."""
    found, left = {}, f"but the job needs another {clock(at.eta_s or 0)}"
    left += " at the most" * at.at_the_latest
    if misses_deadline(at):
        found["deadline"] = f"the queue's time limit comes in {clock(max(0, at.deadline_s or 0))}"
    if runs_out(at):
        found["memory"] = (
            f"memory keeps growing, and will be full in {clock(at.memory_full_in_s or 0)}"
        )
    return {kind: f"stepwatch: warning: {text}, {left}" for kind, text in found.items()}


def doing(now: LiveState) -> str:
    phase, stuck = plain(now.progress.phase), now.progress.hang
    if stuck:
        return f"HANG in {phase} for {clock(stuck.seconds)}"
    return f"in {phase}" if now.status == "running" else now.status


def out_of(done: int | None, total: int | None) -> str:
    return f"{done or 0:,}" + ("" if total is None else f"/{total:,}")


def rate(now: LiveState) -> str:
    return _pace(now.steps_per_s, "step") if now.steps_per_s else ""


def update_rate(now: LiveState) -> str:
    """With gradient accumulation, a trainer's user counts these as steps."""
    per_s, each = now.steps_per_s, now.steps_per_update
    return _pace(per_s / each, "update") if per_s and each else ""


def _pace(per_s: float, unit: str) -> str:
    return f"{three_digits(per_s)} {unit}s/s" if per_s >= 0.995 else f"{duration(1 / per_s)}/{unit}"


def token_rate(now: LiveState) -> str:
    kind = "real tokens" if now.padding else "tokens"
    return f"{three_digits(now.tokens_per_s)} {kind}/s" if now.tokens_per_s else ""


def epoch_line(now: LiveState, epoch: ClosedEpoch) -> str:
    parts = [f"epoch {out_of(epoch.number, now.progress.epochs)}", wording.metrics(epoch.metrics)]
    if epoch.batch_s is not None:
        parts.append(f"{duration(epoch.batch_s)}/batch")
    parts.append(f"{clock(epoch.elapsed_s)} elapsed")
    if now.progress.eta_s is not None and now.progress.eta_scope == "job":
        parts.append(f"{clock(now.progress.eta_s + now.elapsed_s - epoch.elapsed_s)} left")
    return "  ".join(filter(None, parts))


def alert(progress: Progress, stuck: Hang) -> list[str]:
    return [plain(f"stepwatch: {hang.message(progress, stuck)}"), *wording.stack(stuck.stack)]
