"""`stepwatch compare --commands`: runs two commands in alternation."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import sys
import time
from collections.abc import Callable

import click

from stepwatch._analysis.comparisons import comparison, pairs
from stepwatch._analysis.comparisons.run_pace import RunPace
from stepwatch._api.compare_runs import Comparison, paces_of
from stepwatch._launch import child
from stepwatch._launch.recorded_job import run_job
from stepwatch._recorder import faults, session
from stepwatch._runfile import folders
from stepwatch._trial import protection

_FEWEST_PAIRS, _ENOUGH_PAIRS, _MOST_PAIRS = 6, 20, 100
_CHEAP_S = 120.0  # brief runs are noisy, and more of them cost little


def run_pairs(
    a: str, b: str, repeat: int | None, max_steps: int | None, unit: str | None, unprotected: bool
) -> Comparison:
    commands = {"A": _command(a), "B": _command(b)}
    if session.turned_off():
        raise click.UsageError("STEPWATCH=0 turns recording off, so nothing can be compared")
    try:
        start = protection.protected(child.run, protection.choose(unprotected))
        folder = folders.create("compare", None)
    except protection.CannotProtectError as error:
        raise click.UsageError(str(error)) from None
    except OSError as error:
        raise click.UsageError(f"can't write to {folders.home()}: {error.strerror}") from None

    def run(side: str, pair: int) -> RunPace:
        return _run(side, commands[side], os.path.join(folder, side, str(pair)), max_steps, start)

    began, runs = time.monotonic(), pairs.alternate(run)
    for pair in range(1, (repeat or _MOST_PAIRS) + 1):
        faults.say(f"stepwatch compare: pair {pair}" + (f" of {repeat}" if repeat else ""))
        result = comparison.compare(*next(runs), True, [f"the runs are in {folder}"], unit)
        is_narrow = pair >= _FEWEST_PAIRS and pairs.is_narrow(result)
        is_enough = pair >= _ENOUGH_PAIRS and time.monotonic() - began > _CHEAP_S
        if repeat is None and (is_narrow or is_enough):
            break
    return Comparison(result)


def _command(line: str) -> list[str]:
    try:
        words = shlex.split(line, posix=os.name == "posix")
    except ValueError as error:
        raise click.UsageError(f"can't read the command {line}: {error}") from None
    if not words:
        raise click.UsageError("--commands needs two commands, and one is empty")
    if words[0].endswith(".py"):
        return [sys.executable, *words]
    if os.name == "posix" and ("=" in words[0] or re.search(r"[|&;<>$*~]", line)):
        return ["sh", "-c", line]
    return words


def _run(
    side: str, command: list[str], out: str, max_steps: int | None, start: Callable[..., int]
) -> RunPace:
    try:
        status, folder = run_job(
            command,
            name=side,
            out=out,
            given={"max_steps": max_steps} if max_steps else {},
            settings={},
            watch=lambda _: contextlib.nullcontext(),
            stdout=sys.stderr,  # standard output is the result's
            run=start,
        )
    except child.StartError as error:
        raise click.UsageError(str(error)) from None
    if status < 0:
        child.exit_like(status)
    if status or folder is None:
        cause = f"exited with status {status}" if status else "couldn't be recorded"
        raise click.UsageError(f"command {side} {cause}: its run is in {out}")
    notes: list[str] = []
    if not (paces := paces_of(folder, side, notes)):
        raise click.UsageError(f"nothing to compare: {notes[0]}. See `stepwatch report {out}`")
    return paces[0]
