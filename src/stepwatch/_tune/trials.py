"""One short run of the user's script, with some changes."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any

from stepwatch._analysis.comparisons import whole_job
from stepwatch._analysis.job import Job
from stepwatch._changes.registry import Value
from stepwatch._runfile.format import RunFileError
from stepwatch._runfile.reader import RunFiles
from stepwatch._trial import evidence
from stepwatch._trial.launch import TrialSpec, run_in_background
from stepwatch._trial.protection import Protection
from stepwatch._units import duration

Changes = dict[str, Value]


class TrialError(Exception):
    """The message completes "the trial ..."."""

    def __init__(self, cause: str, log: str | None = None, *, timed_out: bool = False) -> None:
        super().__init__(cause)
        self.log, self.timed_out = log, timed_out


@dataclass(frozen=True)
class Trial:
    job: Job
    elapsed_s: float  # from the process's start to its exit
    evidence: evidence.Evidence = field(default_factory=evidence.Evidence)

    @property
    def around_s(self) -> float:
        """Starting and ending, apart from compiling."""
        inside = (self.job.loop_s or 0.0) + whole_job.compiling_outside_s(self.job)
        return max(0.0, self.elapsed_s - inside)


@dataclass
class Trials:
    command: list[str]
    folder: str  # for their runs
    temporary: str  # for compilers' caches, which they share
    given: dict[str, Any]  # the planned length
    protection: Protection
    count: int = 0

    def __call__(self, changes: Changes, steps: int, limit_s: float, collects: bool) -> Trial:
        """Runs one trial, or raises `TrialError`. `collects` asks for evidence, at a small cost."""
        self.count += 1
        name = "+".join(changes) or "unchanged"
        out = os.path.join(self.folder, f"{self.count:02}-{name}")
        trial = TrialSpec(
            self.command,
            name,
            self.protection,
            out=out,
            max_steps=steps,
            given=self.given | ({"with": changes} if changes else {}),
            settings={"caches": self.temporary},
            setup=["stepwatch._trial.evidence:collect"] * collects,
            environment={"TORCHINDUCTOR_CACHE_DIR": os.path.join(self.temporary, "inductor")},
            writable=[self.temporary],
        )
        run = run_in_background(trial, limit_s)
        status, log = run.status, run.log
        if run.timed_out:
            raise TrialError(f"was still running after {duration(limit_s)}", log, timed_out=True)
        try:
            job = Job(RunFiles(out))
        except RunFileError as error:
            raise TrialError(f"left no record: {error}", log) from None
        if status:
            raise TrialError(run.cause(job.error), log)
        return Trial(job, run.elapsed_s, evidence.read(out))
