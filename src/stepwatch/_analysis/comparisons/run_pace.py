"""What a comparison needs of one run: its time for a unit of work, and how sure that is."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from stepwatch._analysis import lines
from stepwatch._analysis.comparisons.intervals import bootstrap_error
from stepwatch._analysis.events.backdated import Counter
from stepwatch._analysis.job import Job
from stepwatch._analysis.layers import SELF, layers_of
from stepwatch._analysis.memory import memory_of
from stepwatch._analysis.table.warmup import FEWEST_STEADY_STEPS
from stepwatch._analysis.training import Training
from stepwatch._analysis.trends import regrouped
from stepwatch._runfile import notes, phases
from stepwatch._runfile.columns import Floats

OCCASIONAL = (phases.ROLLOUT, phases.COMPILE, phases.VALIDATION, phases.CHECKPOINT)
_PARTS = _MOST_LINES = 5
_LONE_ERROR = 0.2  # of something that happened once


@dataclass(frozen=True)
class Amount:
    """The steady part of a run, counted in one unit."""

    steady: float
    whole: float
    error: float  # of seconds a unit
    drift: float  # relative: how far the pace wanders between long stretches


@dataclass(frozen=True)
class RunPace:
    name: str
    started_at: float | None
    settings: dict[str, str]
    work: dict[str, Amount]  # by unit: steps, and samples and tokens where they are known
    training_s: dict[str, float]  # by phase, after warm-up
    occasional_s: dict[str, Floats]  # each time that it happened
    knows_padding: bool  # then its tokens are the real ones
    warmup_s: float
    cpu_share: float  # of the loop, in which the process was running
    losses: dict[str, tuple[Floats, Floats]]  # by name: the work done so far, and the value
    label: str = ""  # what the user called it
    peak_bytes: int | None = None  # the device's, or else the host's
    parts: dict[tuple[str, str], float] = field(default_factory=dict)  # a step's, by phase and part


def pace_of(job: Job) -> RunPace | None:
    """Returns a run's pace, or None if it has too few steady steps."""
    if not job.has_steps:
        return None
    training, table, steps = job.training, job.training.table, job.training.table.steps
    steady = training.is_steady
    if steps.count[steady].sum() < FEWEST_STEADY_STEPS:
        return None
    spent = {name: table.seconds_of(name)[steady] for name in training.step_phases}
    cycles = steps.cycles[steady]
    seconds = regrouped(np.sum(list(spent.values()), axis=0), cycles)
    amounts = {"step": steps.count.astype(float)}
    if (steps.samples > 0).all():
        unit = str(job.work.unit).removesuffix("s")
        amounts[unit] = _of_the_job(steps.samples.astype(float), job.work.samples)
    if (steps.tokens > 0).all():
        amounts["token"] = steps.real_tokens() * (job.work.tokens or 1) / steps.tokens.sum()
    first, memory = int(np.argmax(steady)), memory_of(training)
    occasional = {
        name: table.seconds_of(name)[first * (name == phases.COMPILE) :] for name in OCCASIONAL
    }
    return RunPace(
        name=job.name,
        started_at=job.attempts[0].started_at,
        settings=_settings(job),
        work={
            unit: _work(seconds, regrouped(each[steady], cycles), each.sum())
            for unit, each in amounts.items()
        },
        training_s={name: float(each.sum()) for name, each in spent.items()},
        occasional_s={name: each[each > 0] for name, each in occasional.items() if each.any()},
        knows_padding=steps.padding() is not None,
        warmup_s=int(steps.start[first] - steps.start[0]) / 1e9,
        cpu_share=_cpu_share(training),
        losses=_losses(training),
        peak_bytes=used.peak_bytes if (used := memory.device or memory.host) else None,
        parts=_parts(job),
    )


def _parts(job: Job) -> dict[tuple[str, str], float]:
    """Returns the seconds of each innermost layer, and of each line outside the model."""
    rows, found = layers_of(job.training), {}
    for row, after in zip(rows, [*rows[1:], None], strict=False):
        if after is None or after.depth <= row.depth:
            name = (
                f"{row.type}'s own code"
                if row.name == SELF
                else f"the layer {row.name} ({row.type})"
            )
            found[phases.FORWARD, name], found[phases.BACKWARD, name] = (
                row.forward_s,
                row.backward_s,
            )
    for phase in job.loop_time_s.keys() - {phases.BACKWARD, phases.FORWARD}:
        for line in lines.busiest(job.samples_of(phase))[:_MOST_LINES]:
            if line.frame.is_users:
                found[phase, f"the line {line}"] = line.share.value * job.loop_time_s[phase]
    return {key: seconds / (job.work.steps or 1) for key, seconds in found.items()}


def _cpu_share(training: Training) -> float:
    """Returns the loop's share on the CPU, or the process's if the loop is too brief to sample."""
    process, rate = training.process, training.rate(Counter.CPU_MS)
    whole = process.highest(Counter.CPU_MS) / max(process.wall_s, 1e-9)
    return min(1.0, (whole if rate is None else rate) / 1e3)


def _of_the_job(own: Floats, total: int | None) -> Floats:
    return own * (total / own.sum()) if total else own


def _work(seconds: Floats, amount: Floats, whole: float) -> Amount:
    # A machine's wandering moves both. A stall moves only means, and bursts only medians.
    parts = np.array_split(seconds / amount, min(_PARTS, len(seconds)))
    paces = np.array([(np.median(part), part.mean()) for part in parts])
    drift = float((paces.std(axis=0) / np.maximum(paces.mean(axis=0), 1e-12)).min())
    return Amount(float(amount.sum()), float(whole), bootstrap_error(seconds, amount), drift)


def error_of_sum(times: Floats) -> float:
    if len(times) == 1:
        return float(_LONE_ERROR * times[0])
    return float(times.std(ddof=1) * len(times) ** 0.5)


def _losses(training: Training) -> dict[str, tuple[Floats, Floats]]:
    steps = training.table.steps
    done = np.append(0, np.cumsum(steps.samples if (steps.samples > 0).all() else steps.count))
    found = {}
    for series in training.process.series:
        if "loss" in series.name.lower():
            name = series.name if series.mode == "train" else f"validation {series.name}"
            at = done[series.values.row + 1].astype(float)
            found[name] = (at, series.values.value)
    return found


def _settings(job: Job) -> dict[str, str]:
    """Returns what may explain a difference between runs."""
    meta, process = job.training.process.file.meta, job.noted(notes.Process)
    changes = job.noted(notes.Given).changes.items()
    found = {
        "command": " ".join((process.command or [])[1:]),
        "git commit": process.commit,
        "uncommitted edits": {True: "yes", False: "no", None: None}[process.is_dirty],
        "Python": meta.get("python"),
        **job.noted(notes.Frameworks),
        "host": meta.get("host"),
        "CPU": process.cpu,
        "cores": process.cores and f"{process.cores:g}",
        "device": job.noted(notes.Device).name,
        "ranks": len(job.ranks),
        "--with": " ".join(f"{name}={str(value).lower()}" for name, value in changes) or "nothing",
    }
    hidden = ("number", "declared", "forks")
    found |= {
        f"loader {key}": value
        for key, value in vars(job.training.process.loader).items()
        if key not in hidden
    }
    return {key: str(value) for key, value in found.items() if value is not None}
