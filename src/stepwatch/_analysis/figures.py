"""A job's figures: all of a report but its findings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stepwatch._analysis import lines, machine_use, outlier_samples
from stepwatch._analysis.flops import flops_of
from stepwatch._analysis.job import Job
from stepwatch._analysis.layers import layers_of
from stepwatch._analysis.lines import Line
from stepwatch._analysis.live.position import position_of
from stepwatch._analysis.loop.rules import Reason
from stepwatch._analysis.memory import memory_of
from stepwatch._analysis.ranks import attempts
from stepwatch._analysis.results import (
    SCHEMA,
    AttemptRow,
    ChangeRow,
    Compiled,
    DeviceUse,
    EpochRow,
    Flops,
    Git,
    JobError,
    LayerRow,
    LineRow,
    Means,
    Memory,
    PhaseRow,
    Progress,
    RankRow,
    SlowSample,
    StartupRow,
    SystemUse,
    Work,
)
from stepwatch._analysis.startup import startup_of
from stepwatch._analysis.table.epochs import Epochs, overall_means
from stepwatch._runfile import notes, phases
from stepwatch._runfile.phases import Path

_NOT_SEEN = {
    "steps": "No training step was seen.",
    "samples": "The batches' sizes can't be told.",
    phases.DATA: "No loader and no code that makes batches was seen.",
    phases.VALIDATION: "No validation was seen.",
    phases.ROLLOUT: "No rollout was seen.",
}

_MOST_LINES = 3  # of a phase
_LEAST_SHARE = 0.01  # of the loop, for a phase's lines to be listed
_LISTED = (phases.DATA, phases.ROLLOUT, phases.OTHER)


@dataclass(frozen=True)
class Figures:
    schema: int
    name: str
    path: str | None
    command: list[str] | None
    changes: list[ChangeRow]
    started_at: float | None
    status: str | None
    exit_status: int | None
    error: JobError | None
    wall_s: float | None
    loop_s: float | None
    time_s: dict[str, float]
    loop_time_s: dict[str, float]
    phases: list[PhaseRow]
    train: Work
    basis: dict[str, Reason]
    epochs: Sequence[EpochRow]
    metrics: Means
    layers: list[LayerRow]
    flops: Flops
    startup: list[StartupRow]
    compiles: list[Compiled]
    device: DeviceUse | None
    lines: list[LineRow]
    system: SystemUse | None
    memory: Memory
    slow_samples: list[SlowSample]
    git: Git
    beside_s: dict[str, dict[str, float]]
    own_cost_s: float | None
    progress: Progress
    ranks: list[RankRow]
    attempts: list[AttemptRow]
    notes: list[str]


def _status(job: Job) -> str | None:
    is_hidden = job.attempt.exit_status is None and job.noted(notes.End).hides_its_status
    return "exited" if is_hidden and job.status == "finished" else job.status


def figures_of(job: Job) -> Figures:
    first = job.first
    return Figures(
        schema=SCHEMA,
        name=job.name,
        path=job.folder or None,
        command=list(command) if (command := job.noted(notes.Process).command) else None,
        changes=changes_of(job),
        started_at=job.attempts[0].started_at,
        status=_status(job),
        exit_status=job.attempt.exit_status,
        error=job.error,
        wall_s=job.wall_s,
        loop_s=job.loop_s,
        time_s=job.time_s,
        loop_time_s=job.loop_time_s,
        phases=_tree(job),
        train=job.work,
        basis=_basis(job),
        epochs=Epochs(job.first.table, job.first.series) if job.first else [],
        metrics=overall_means(first.series) if first else {},
        layers=layers_of(job.training) if job.has_steps else [],
        flops=flops_of(job.training) if job.has_steps else Flops(why_unknown="no step was seen"),
        startup=startup_of(job.training, job.time_s.get(phases.STARTUP, 0.0)) if first else [],
        compiles=machine_use.compiled(first, first.table.compiles) if first else [],
        device=machine_use.device(job.training) if first else None,
        lines=_lines(job),
        system=machine_use.system(job.training, job.workers) if first else None,
        memory=memory_of(job.training) if first else Memory(),
        slow_samples=outlier_samples.of(job).samples,
        git=Git(job.noted(notes.Process).commit, job.noted(notes.Process).is_dirty),
        beside_s=job.beside(),
        own_cost_s=job.own_cost_s,
        progress=job.progress,
        ranks=_ranks(job),
        attempts=attempts.described(job.attempts),
        notes=job.notes,
    )


def changes_of(job: Job) -> list[ChangeRow]:
    rows = []
    for setting, value in job.noted(notes.Given).changes.items():
        made = job.noted(notes.Changes).get(setting, notes.Change())
        where, others = next(iter(made.places), None), list(made.places[1:])
        rows.append(ChangeRow(setting, value, where, others, made.edit))
    return rows


def _basis(job: Job) -> dict[str, Reason]:
    found = job.first.thread.basis if job.first else {}
    is_seen = {"steps": job.has_steps, "samples": job.work.samples is not None}
    basis = {
        what: found[what]
        if what in found and is_seen.get(what, what in job.time_s)
        else Reason(None, why)
        for what, why in _NOT_SEEN.items()
    }
    plan = position_of(job.training).reason if job.first else Reason(None, _NOT_SEEN["steps"])
    return basis | {"plan": plan}


def _ranks(job: Job) -> list[RankRow]:
    waited = job.waits.waited_s if job.waits else {}
    return [
        RankRow(
            n, rank.file.meta.get("host"), phases.by_phase(rank.own_times), rank.work, waited.get(n)
        )
        for n, rank in job.ranks.items()
    ]


def _tree(job: Job) -> list[PhaseRow]:
    """Depth first. Own times sum to the wall time."""
    totals: dict[Path, list[float]] = {}
    for path, seconds in job.own_times.items():
        in_loop = job.loop_own_times.get(path, 0.0)
        path = (phases.PAUSED,) if phases.PAUSED in path else path or (phases.OTHER,)
        for depth in range(1, len(path) + 1):
            total, own, loop = totals.get(path[:depth], (0.0, 0.0, 0.0))
            totals[path[:depth]] = [
                total + seconds,
                own + seconds * (depth == len(path)),
                loop + in_loop,
            ]

    def order(path: Path) -> list[tuple[float, float, str]]:
        return [
            (phases.order(name), -totals[path[: n + 1]][0], name) for n, name in enumerate(path)
        ]

    shown = [path for path in totals if totals[path][0] or path[-1] in job.time_s]
    return [PhaseRow(list(path), *totals[path]) for path in sorted(shown, key=order)]


def _lines(job: Job) -> list[LineRow]:
    """Returns those behind the data wait, the script's own code and slow steps, costliest first.

    Of a line in the workers, `time_s` is its part of the trainer's wait.
    """
    if not job.has_steps:
        samples, seconds = lines.without_a_loop(job.training) if job.first else ([], 0.0)
        return [_line_row("script", None, line, seconds) for line in lines.busiest(samples)[:10]]
    training, rows = job.training, []
    for phase, seconds in job.loop_time_s.items():
        seconds -= float(job.unfollowed_s.sum()) if phase == phases.OTHER else 0.0
        is_listed = phase in _LISTED or phase not in phases.BUILT_IN
        if is_listed and seconds >= _LEAST_SHARE * (job.loop_s or 0):
            source = "workers" if phase == phases.DATA and job.training_workers else "loop"
            found = lines.busiest(job.samples_of(phase))[:_MOST_LINES]
            rows += [_line_row(source, phase, line, seconds) for line in found]
    stalled, nodes = training.stall_s > 0, training.table.training_nodes()
    if job.training_workers:
        nodes &= ~training.table.tree.waiting()
    for line in lines.busiest([lines.in_loop(training, nodes, stalled)])[:1]:
        rows.append(
            _line_row("slow steps", None, line, float(training.table.seconds(nodes)[stalled].sum()))
        )
    return sorted(rows, key=lambda row: -row.time_s)


def _line_row(source: str, phase: str | None, line: Line, seconds: float) -> LineRow:
    frame, time_s = line.frame, line.share.value * seconds
    return LineRow(
        source, phase, frame.where, frame.file, frame.function, time_s, line.samples, line.library
    )
