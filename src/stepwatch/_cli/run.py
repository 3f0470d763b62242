"""`stepwatch run`."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator

from stepwatch._cli.run_options import BadCallError
from stepwatch._hints import TYPE_CHECKING, Any, NoReturn
from stepwatch._launch import child
from stepwatch._launch.recorded_job import run_job
from stepwatch._recorder import faults, session
from stepwatch._runfile import cluster
from stepwatch._runfile.folders import holds_other_files, name_of_script

if TYPE_CHECKING:
    from stepwatch._api.at_exit import ExitReport


def run(
    job: list[str],
    out: str | None = None,
    quiet: bool = False,
    exact: bool = False,
    every_step: bool = False,
    ranges: bool = False,
    unprotected: bool = False,
    **given: Any,
) -> NoReturn:
    """What isn't needed to start the job is imported once it runs."""
    if "epochs" in given and "steps" in given:
        raise BadCallError("give --epochs or --steps, not both")
    if "with" in given and session.turned_off():
        raise BadCallError("STEPWATCH=0 turns stepwatch off, so --with can't change the job")
    command, default_name = command_of(job, "run")
    if unprotected and "max_steps" not in given:
        raise BadCallError("--unprotected goes with --max-steps")
    start: Callable[..., int] = child.run
    if "max_steps" in given and not (unprotected or session.turned_off()):
        # The run's folder isn't protected, so it must hold nothing of the user's.
        out = out and (os.path.join(out, "max-steps") if holds_other_files(out) else out)
        start = _protected_start(out)
    watch = _Watch(draws=not quiet, reports=not quiet and cluster.is_first())
    try:
        status, folder = run_job(
            command,
            name=given.get("name") or default_name,
            out=out,
            given=given,
            settings={"exact": exact, "every_step": every_step, "ranges": ranges},
            watch=watch.while_it_runs,
            run=start,
        )
    except child.StartError as error:
        raise BadCallError(str(error)) from None
    if folder is not None and watch.reports:
        with contextlib.suppress(KeyboardInterrupt), faults.guard("there is no report"):
            watch.exit_report.show(folder)
    child.exit_like(status)


def _protected_start(out: str | None) -> Callable[..., int]:
    from stepwatch._trial import protection

    try:
        return protection.protected(child.run, protection.choose(out=out), keeps_writes=True)
    except protection.CannotProtectError as error:
        raise BadCallError(str(error)) from None


class _Watch:
    """What the launcher does beside its job."""

    def __init__(self, draws: bool, reports: bool) -> None:
        self.draws, self.reports = draws, reports

    @functools.cached_property
    def exit_report(self) -> ExitReport:
        from stepwatch._api.at_exit import ExitReport

        return ExitReport()

    @contextlib.contextmanager
    def while_it_runs(self, config: dict[str, Any]) -> Iterator[None]:
        from stepwatch._monitor import Monitor

        monitor = Monitor(config["folder"], config["launch"], self.draws)
        monitor.start()
        with contextlib.ExitStack() as stack:
            stack.callback(monitor.stop)
            if self.reports:
                self.exit_report.read_ahead(config["folder"])
                stack.callback(self.exit_report.stop)
            yield


def command_of(job: list[str], verb: str) -> tuple[list[str], str]:
    """The command to start, and a name for its run."""
    if job[1:] == [] and job[:1] in ([], ["-m"], ["--"]):
        raise BadCallError(f"{verb} needs SCRIPT.py, -m MODULE or -- COMMAND")
    if job[0] == "-m":
        return [sys.executable, *job], job[1]
    if job[0] == "--" and not job[1].endswith(".py"):
        # An argument may be a whole line for a shell, whose other words don't belong in a name.
        words = [one for word in job for one in ([word] if os.path.exists(word) else word.split())]
        scripts = [word for word in words if word.endswith(".py")]
        return job[1:], name_of_script((scripts or job[1:])[0])
    script, *arguments = job[1:] if job[0] == "--" else job
    if not os.path.exists(script):
        hint = f": to run a command, write `stepwatch {verb} -- {script}`" * child.exists(script)
        raise BadCallError(f"there is no script {script}{hint}")
    return [sys.executable, script, *arguments], name_of_script(script)
