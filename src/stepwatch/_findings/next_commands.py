"""The commands that a finding sends the reader on to."""

from __future__ import annotations

import os
import shlex

from stepwatch._analysis.job import Job
from stepwatch._runfile import notes
from stepwatch._runfile.secrets import MASK

_LONGEST = 80  # characters: a longer command would bury the advice
_EXPLAINED = ("compute-bound", "overhead-bound", "host-sync", "memory-growth", "out-of-memory")
_TUNED = ("input-bound", "costly-setting", "optimizer-heavy", "gc")
_BY_LINE = ("slow-line", "unexplained")


def job_of(job: Job) -> list[str] | None:
    """Returns the job as `run` takes it, or None if the run doesn't hold all of its command."""
    words = list(job.noted(notes.Process).command or ())
    if words[1:] and os.path.basename(words[0]).startswith("python") and words[1].endswith(".py"):
        words = words[1:]
    is_a_script = any(word.endswith(".py") or word == "-m" for word in words)
    is_whole = not any(MASK in word or word.startswith("ipykernel") for word in words)
    is_direct = words[:1] and words[0].endswith(".py")
    return [*["--"] * (not is_direct), *words] if is_a_script and is_whole else None


def explain(job: Job) -> list[str] | None:
    words = job_of(job)
    return ["stepwatch", "explain", *words] if words else None


def after(job: Job, kind: str) -> list[str] | None:
    """Returns the command that takes a verdict further, if there is one and the job is known."""
    if kind in _BY_LINE:
        return ["stepwatch", "report", "--source", job.folder]
    is_profiled = job.noted(notes.Frameworks).keys() & {"torch", "jax", "tensorflow"}
    verb = "explain" if kind in _EXPLAINED and is_profiled else "tune" if kind in _TUNED else None
    return ["stepwatch", verb, *words] if verb and (words := job_of(job)) else None


def in_words(command: list[str] | None) -> str:
    text = shlex.join(command or ())
    return f"`{text}`" if 0 < len(text) <= _LONGEST else "`stepwatch explain` on the script"
