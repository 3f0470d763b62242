"""Runs a protected trial in the background, and says how it ended."""

from __future__ import annotations

import collections
import contextlib
import os
import re
import shutil
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepwatch._launch.recorded_job import run_job
from stepwatch._trial.background import BackgroundProcess
from stepwatch._trial.protection import Protection, protected

_SETUP = "stepwatch._trial.setup:begin"
_LONGEST_CAUSE = 200
_REFUSED = re.compile("Permission denied|Read-only file system")


@dataclass(frozen=True)
class TrialSpec:
    """What to run.

    `setup` names functions as "module:function". Each Python process of the job calls them
    before the script, as `function(config, after_import)`. `config` holds `settings`, and under
    "folder" the run's folder, where they may leave new files for the launcher.
    `after_import(name, call)` calls `call(module)` once the script has imported that module.
    """

    command: Sequence[str]
    name: str
    protection: Protection
    out: str  # the run's folder
    max_steps: int | None = None
    given: Mapping[str, Any] = field(default_factory=dict)  # further options of `run`
    settings: Mapping[str, Any] = field(default_factory=dict)  # must be JSON
    setup: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)  # on top of the launcher's
    writable: Sequence[str] = ()  # the client's own folders, whose files outlast the trial


@dataclass(frozen=True)
class Outcome:
    status: int  # 0 if the trial reached its end; a signal's is negative
    elapsed_s: float
    timed_out: bool
    log: str  # the file with the job's output

    @property
    def refusal(self) -> str | None:
        """The last line of output that tells of a write which the kernel refused."""
        with open(self.log, encoding="utf-8", errors="replace") as lines:
            refused = collections.deque(filter(_REFUSED.search, lines), 1)
        return refused[0].strip() if refused else None

    def cause(self, error: Any) -> str:
        """Completes "the trial ..." for one that failed, given the report's `error` or None."""
        if self.status == -getattr(signal, "SIGKILL", 9):
            return "was killed, as when memory runs out"
        text = f"exited with status {self.status}"
        if error:
            place = f" at {error.where}" if error.where else ""
            message = " ".join((error.message or "").split())[:_LONGEST_CAUSE]
            text = f"failed{place} with {error.type}" + f": {message}" * bool(message)
        elif self.status < 0:
            text = f"died of signal {-self.status}"
        refusal = f". A write couldn't be diverted: {self.refusal}" if self.refusal else ""
        return text + refusal[:_LONGEST_CAUSE]


def run_in_background(trial: TrialSpec, limit_s: float) -> Outcome:
    """Runs a trial with seeded generators and no trackers, and throws its writes away.

    The job's output goes to `<out>.log`. The job is ended without
    its `finally` and `atexit` code: at `max_steps`, or when code in it calls `abrupt_end.now()`.
    `session.on_close` is called first. After `limit_s`, or on a KeyboardInterrupt, it is killed.
    No process of it is left. Raises `child.StartError` if the command can't be started.
    """
    log, scratch = f"{trial.out}.log", f"{trial.out}.scratch"
    os.makedirs(scratch)
    process = BackgroundProcess(limit_s, trial.environment, scratch)
    limit = {"max_steps": trial.max_steps} if trial.max_steps else {}
    own = {"scratch": scratch}
    try:
        with open(log, "w", encoding="utf-8") as output:
            status, _ = run_job(
                trial.command,
                name=trial.name,
                out=trial.out,
                given={**trial.given, **limit},
                settings={**trial.settings, "trial": own, "setup": [_SETUP, *trial.setup]},
                watch=lambda _: contextlib.nullcontext(),
                stdout=output,
                run=protected(process, trial.protection, [scratch, *trial.writable]),
            )
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return Outcome(status, process.elapsed_s, process.timed_out, log)
