"""The loop waits for its batches."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from stepwatch._analysis import blame, lines, usage
from stepwatch._analysis.run import Run
from stepwatch._analysis.whatif import loader
from stepwatch._analysis.whatif.prediction import Change
from stepwatch._analysis.whatif.replay import Replay
from stepwatch._findings import gain
from stepwatch._findings.finding import Explained, Finding, severity, share_of_loop, where
from stepwatch._runfile import phases
from stepwatch._units import duration, percent, three_digits

_WORKER_COUNTS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_AS_GOOD = 1.04


def find(run: Run, explained: Explained) -> Iterator[Finding]:
    waited = run.loop_time_s.get(phases.DATA, 0.0)
    # The very first batches come once, however long the job is: no fix saves that wait.
    cost = waited - fmean(rank.warmup_wait_s for rank in run.ranks.values())
    cost -= explained.get(phases.DATA, 0.0)
    if severity(run, cost):
        level = severity(run, cost if phases.DATA in explained else waited)
        per_step = duration(waited / run.cycles.process.steps.fused.sum())
        line, (limit, evidence) = lines.culprit(blame.samples_of(run, phases.DATA)), _limit(run)
        if _is_hand_over(run, cost):  # then the workers' own lines cost the loop nothing
            line, limit = None, "hand-over"
            evidence = " Most of it is the hand-over of batches from the workers."
        if line:
            whose = "the workers' time" if run.training_workers else "it"
            evidence = f" {percent(line.share)} of {whose} is at {line}.{evidence}"
        advice, prediction = _fix(run, limit, cost)
        yield Finding(
            kind="input-bound",
            phase=phases.DATA,
            cost_s=cost,
            severity=level,
            where=where(line),
            limited_by=limit,
            message=f"Input-bound ({level}): data wait takes "
            f"{share_of_loop(run, waited)}, {per_step} a step.{evidence}",
            advice=advice + _about_the_model(run),
            prediction=prediction,
        )


def _is_hand_over(run: Run, waited: float) -> bool:
    replay = run.replay
    handing_s = replay.hand_over_s * len(run.cycles.start)
    return bool(replay.workers and replay.making and handing_s > 0.7 * waited)


def _limit(run: Run) -> tuple[str | None, str]:
    making = run.replay.making
    if making is None or making.cpu_share is None:
        return None, ""
    if making.cpu_share >= loader.BUSY:
        return "cpu", " Loading is limited by CPU."
    reads = usage.figures(run.cycles.process, run.training_workers)["disk_read_bytes_per_s"] or 0
    disk = f" (disk reads: {three_digits(reads / 1e6)} MB/s)" if reads > 5e6 else ""
    idle = percent(1 - making.cpu_share)
    return "storage", f" Loading waits for storage or the like {idle} of its time{disk}."


def _fix(run: Run, limit: str | None, cost: float) -> tuple[str, dict[str, Any]]:
    replay = run.replay
    cheaper = "cache it on a local disk" if limit == "storage" else "make each sample cheaper"
    if (better := _better_workers(replay)) is not None:
        advice = f"The loader has num_workers={replay.workers}: add workers, or {cheaper}."
        if better < (replay.workers or 0):
            advice = f"The loader has num_workers={replay.workers}, which cost more than they save."
        return advice, gain.priced(run, f"num_workers={better}", Change(workers=better))
    if replay.workers is None:
        advice = f"Prepare batches ahead in other processes, or {cheaper}."
    elif replay.making is None:
        advice = f"num_workers={replay.workers} doesn't keep up: {cheaper}, or try more workers."
    elif limit == "hand-over" or replay.making.seconds.mean() < replay.hand_over_s:
        advice = "Workers can't save the cost of handing a batch over: use fewer, larger batches."
        why = "larger batches change the model's time too"
        return advice, gain.bounded("With no wait", run.loop_s or cost, cost, why)
    else:
        advice = f"More workers won't help on {replay.cores:.3g} cores: {cheaper}."
    if replay.making is None:
        loop_s = run.cycles.process.loop_s or cost
        return advice, gain.bounded("With no wait", loop_s, cost, "the loader can't be seen into")
    return advice, gain.priced(run, "Loading twice as fast", Change(faster={phases.DATA: 2}))


def _better_workers(replay: Replay) -> int | None:
    """The fewest that are as good as any that the cores can feed."""
    if replay.workers is None or replay.making is None:
        return None
    most = max(1, replay.cores * min(2, 1.1 / max(replay.making.cores_each, 0.1)))
    counts = [replay.workers, *(n for n in _WORKER_COUNTS if n <= most and n != replay.workers)]
    seconds = {count: replay.best_guess(Change(workers=count)) for count in counts}
    best = next(count for count in counts if seconds[count] <= _AS_GOOD * min(seconds.values()))
    return None if best == replay.workers else best


def _about_the_model(run: Run) -> str:
    if not run.training_workers or not run.loop_time_s.keys() & set(phases.MODEL_WORK):
        return ""
    predicted = run.replay.predict(Change(faster={phases.COMPUTE: 2}))
    is_no_use = not predicted.bound and predicted.speedup < _AS_GOOD
    return " A faster model would gain nothing." * is_no_use
