"""A whole report: a job's figures with its findings."""

from __future__ import annotations

from dataclasses import dataclass, field

from stepwatch._analysis.figures import Figures, figures_of
from stepwatch._analysis.job import Job
from stepwatch._analysis.results import NOT_IN_JSON, Work
from stepwatch._findings import OnFault, findings_of, next_commands
from stepwatch._findings.finding import Finding


@dataclass(frozen=True)
class TrainingRow:
    start_s: float
    loop_s: float | None
    train: Work
    time_s: dict[str, float]
    findings: list[Finding]


@dataclass(frozen=True)
class Verdict:
    """The first finding, for a program."""

    kind: str
    severity: str | None
    where: str | None
    next_command: list[str] | None  # the one that takes it further, where the run was started


@dataclass(frozen=True)
class JobReport(Figures):
    verdict: Verdict
    findings: list[Finding]
    trainings: list[TrainingRow]
    steps_per_update: float | None = field(metadata=NOT_IN_JSON)  # if they accumulate


def report_of(job: Job, on_fault: OnFault) -> JobReport:
    findings = findings_of(job, on_fault)
    first = findings[0]

    def row(one: Job) -> TrainingRow:
        start = int(one.training.table.steps.start[0]) - one.training.process.file.start
        own = findings if one is job else findings_of(one, on_fault, is_whole_job=False)
        return TrainingRow(start / 1e9, one.loop_s, one.work, one.loop_time_s, own)

    return JobReport(
        **vars(figures_of(job.with_earlier_programs())),
        verdict=Verdict(
            first.kind, first.severity, first.where, next_commands.after(job, first.kind)
        ),
        findings=findings,
        trainings=[*map(row, job.trainings)],
        steps_per_update=job.training.steps_per_update if job.has_steps else None,
    )
