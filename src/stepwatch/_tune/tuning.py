"""A whole `tune`: from the first warning to the result."""

from __future__ import annotations

import dataclasses
import shlex
import tempfile
import time
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from stepwatch._analysis.comparisons.compared import Tuned
from stepwatch._analysis.comparisons.whole_job import was_stopped
from stepwatch._api.result import Result
from stepwatch._recorder import faults
from stepwatch._runfile import folders
from stepwatch._trial.protection import Kind, Protection
from stepwatch._tune import effects
from stepwatch._tune.search import OutOfTimeError, Search, spell
from stepwatch._tune.trials import TrialError, Trials
from stepwatch._units import clock, duration, percent
from stepwatch._views.wording import plain

_BUSY = 0.1  # of the loop, lost to other processes
_WARNING = """\
stepwatch tune: the script will run many times, for up to {budget} in all.
  {files}, and trackers are off.
  What it sends to other machines happens in each trial. Ctrl-C shows what has been found so far."""


class Tuning(Result[Tuned]):
    _view = "tuning_sheet"


class CannotTuneError(Exception):
    """The message is one line that names the cause."""


def tune(
    command: list[str],
    name: str,
    job: list[str],
    given: dict[str, Any],
    allow: str,
    budget: float,
    protection: Protection,
) -> Tuning:
    """Searches for changes within the budget. `job` is the command as the user wrote it."""
    try:
        folder = folders.create(f"tune-{name}", None)
    except OSError as error:
        raise CannotTuneError(f"can't write to {folders.home()}: {error.strerror}") from None
    is_protected = protection.kind is not Kind.NONE
    files = "What it writes is thrown away" if is_protected else "It writes to the real files"
    faults.say(_WARNING.format(budget=duration(budget), files=files))
    began, interrupted = time.monotonic(), False

    def say(news: str) -> None:
        faults.say(f"  {clock(time.monotonic() - began)}  {plain(news)}")

    with tempfile.TemporaryDirectory(prefix="tune-", ignore_cleanup_errors=True) as temporary:
        trials = Trials(command, folder, temporary, given, protection)
        search = Search(trials, allow, budget - (time.monotonic() - began), say)
        try:
            search.run()
        except KeyboardInterrupt:
            interrupted = True
        except (TrialError, OutOfTimeError) as error:
            raise CannotTuneError(_why_not(error, budget)) from None
    notes = [*_notes(search)] if search.unchanged else []
    with_changes = [word for one in spell(search.changes).split() for word in ("--with", one)]
    return Tuning(
        dataclasses.replace(
            result_of(search, name, folder),
            command=shlex.join(["stepwatch", "run", *with_changes, *job]) if search.kept else None,
            trials=trials.count,
            spent_s=time.monotonic() - began,
            interrupted=interrupted,
            changed_files=[] if is_protected else None,
            notes=notes,
        )
    )


def result_of(search: Search, name: str, folder: str) -> Tuned:
    result = Tuned(
        name=name,
        path=folder,
        rejected=search.rejected,
        untried=[spell(one) for one in search.untried],
        steps=search.length.steps,
        trial_steps=search.unchanged[0].job.work.steps if search.unchanged else None,
    )
    if not (search.kept and (gain := search.gain)):
        return result
    return dataclasses.replace(
        result,
        speedup=gain.speedup,
        interval=gain.interval,
        loop_speedup=1 / (gain.loop.ratio or 1.0),
        before_s=gain.before_s if search.length.steps else None,
        after_s=gain.after_s if search.length.steps else None,
        is_whole_job=not was_stopped(search.unchanged[0].job),
        effect=effects.worst(str(one.effect) for one in search.kept.values()),
        pairs=search.pairs if gain.is_worthwhile else 0,  # as when it is interrupted
        changes=list(search.kept.values()),
    )


def _why_not(error: Exception, budget: float) -> str:
    if isinstance(error, TrialError):
        why = f"the unchanged script {error}" + f". Its output is in {error.log}" * bool(error.log)
    else:
        why = f"{duration(budget)} is too little to measure the unchanged script: raise --budget"
    return plain(why)


def _notes(search: Search) -> Iterator[str]:
    trial, length = search.unchanged[0], search.length
    if not search.repeatable.losses:
        yield (
            "two unchanged runs differ even with the same seeds, so the effects on the results "
            "couldn't be checked: each is the one that its setting usually has"
        )
    elif trial.evidence.facts.get("unseeded"):
        yield (
            "the script isn't seeded, so the trials were given seeds: the effects hold for equal "
            "seeds, and your own runs differ from each other anyway"
        )
    if (lost := fmean(search.busy or [0.0])) >= _BUSY:
        yield f"the trials waited for a core {percent(lost)} of the time: try a quiet machine"
    if not search.kept:
        return
    if not length.steps:
        yield (
            "the job's length is unknown, so the figure is for its steps, without one-off costs. "
            "Give it with --steps or --epochs"
        )
    elif not length.is_all:
        yield f"more training may follow the {length.steps:,} steps that the figure is for"
    if "jax_compilation_cache" in search.kept:
        yield "the compilation cache helps from the second run on, until the code changes"
    if "compile" in search.kept:
        yield "the confirming trials found the compiler's cache warm: a first run compiles longer"
    if "steps_per_execution" in search.kept:
        yield "with steps_per_execution, batch callbacks run once for each group of steps"
