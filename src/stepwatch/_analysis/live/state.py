"""What a live view shows: the progress, rates, metrics, epochs, CPU and memory."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from stepwatch._analysis.events.backdated import Counter
from stepwatch._analysis.live.pace import recent_rows
from stepwatch._analysis.live.position import position_of
from stepwatch._analysis.results import Means, Progress
from stepwatch._analysis.table.epochs import Epochs
from stepwatch._analysis.training import Training
from stepwatch._runfile import phases
from stepwatch._runfile.notes import Given

_FOR_THE_RATE, _FOR_THE_SPARKLINE, _RECENT_EPOCHS = 50, 60, 64


@dataclass(frozen=True)
class ClosedEpoch:
    number: int
    ordinal: int
    batch_s: float | None
    elapsed_s: float
    metrics: Means


@dataclass(frozen=True)
class LiveState:
    name: str
    status: str
    progress: Progress = field(default_factory=Progress)  # with no `step` if nothing was recorded
    rank: int = 0
    elapsed_s: float = 0.0
    why_no_eta: str | None = None
    steps_per_s: float | None = None
    steps_per_update: float | None = None  # if they accumulate
    samples_per_s: float | None = None
    tokens_per_s: float | None = None  # without the padding, if `padding` is known
    padding: float | None = None
    unit: str = "samples"
    metrics: dict[str, float] = field(default_factory=dict)
    loop_time_s: dict[str, float] = field(default_factory=dict)
    recent_step_s: list[float] = field(default_factory=list)
    closed_epochs: list[ClosedEpoch] = field(default_factory=list)
    cores: float | None = None
    memory_bytes: int | None = None


def live_state(training: Training, status: str, progress: Progress) -> LiveState:
    process, table, file = training.process, training.table, training.process.file
    recent = table.steps[recent_rows(training)] if len(table) else table.steps
    each, timed = recent.step_ns / recent.count / 1e9, recent[-_FOR_THE_RATE:]
    seconds, reason = int(timed.step_ns.sum()) / 1e9, position_of(training).reason
    is_sized = seconds and (timed.samples >= 0).all()
    has_tokens = seconds and (timed.tokens > 0).all()
    cpu, memory = process.readings_of(Counter.CPU_MS)[-5:], process.readings_of(Counter.MEMORY_MIB)
    has_cpu = len(cpu) and np.ptp(cpu.time)
    return LiveState(
        name=str(file.note(Given).name or file.meta["name"]),
        status=status,
        progress=progress,
        rank=file.rank,
        elapsed_s=(file.until - file.start) / 1e9,
        why_no_eta=None if reason.source else reason.why,
        steps_per_s=int(timed.count.sum()) / seconds if seconds else None,
        steps_per_update=training.steps_per_update,
        samples_per_s=int(timed.samples.sum()) / seconds if is_sized else None,
        tokens_per_s=float(timed.real_tokens().sum()) / seconds if has_tokens else None,
        padding=timed.padding(),
        unit=str(process.plan.unit),
        metrics={s.name: float(s.values.value[-1]) for s in process.series if s.mode == "train"},
        loop_time_s={name: s for name, s in training.time_s.items() if name != phases.SHUTDOWN},
        recent_step_s=each[-_FOR_THE_SPARKLINE:].tolist(),
        closed_epochs=[
            ClosedEpoch(
                one.number, one.ordinal, one.batch_s, (one.end - file.start) / 1e9, one.metrics
            )
            for one in Epochs(table, process.series)[-_RECENT_EPOCHS:]
            if one.end is not None
        ],
        cores=float(np.ptp(cpu.value) * 1e6 / np.ptp(cpu.time)) if has_cpu else None,
        memory_bytes=int(memory.value[-1]) << 20 if len(memory) else None,
    )
