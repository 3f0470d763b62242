"""`stepwatch run`."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import sys
from collections.abc import Iterator
from typing import Any

import click

from stepwatch._api.monitor import Monitor
from stepwatch._api.record import name_of_script
from stepwatch._api.report import show_at_exit
from stepwatch._launch import child
from stepwatch._launch.job import run_job
from stepwatch._recorder import faults
from stepwatch._runfile import cluster

_COUNT = click.IntRange(min=1)
_SECONDS = click.FloatRange(0, 1e9, min_open=True)


class _RunCommand(click.Command):
    """Everything from the script, `-m` or `--` on is the job's, whatever it looks like."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [param for param in self.params if isinstance(param, click.Option)]
        take_a_value = {name for option in options if not option.is_flag for name in option.opts}
        own = 0
        while own < len(args) and args[own].startswith("-") and args[own] not in ("-m", "--"):
            own += 2 if args[own] in take_a_value else 1
        rest = super().parse_args(ctx, args[:own])
        ctx.params["job"] = args[own:]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS]", "(SCRIPT.py | -m MODULE | -- COMMAND)", "[ARGS]..."]


@click.command(cls=_RunCommand)
@click.option("--out", metavar="DIR", help="The run's own folder.")
@click.option("--name", metavar="N", help="The run's name. Default: the script's.")
@click.option("--epochs", type=_COUNT, metavar="N", help="The planned number of epochs.")
@click.option("--steps", type=_COUNT, metavar="N", help="The planned number of steps.")
@click.option("--max-steps", type=_COUNT, metavar="N", help="End the script after N steps.")
@click.option(
    "--data-parallel", type=_COUNT, metavar="N", help="How many ranks get batches of their own."
)
@click.option("--hang-after", type=_SECONDS, metavar="S", help="The shortest hang. Default: 10 s.")
@click.option("--exact", is_flag=True, help="Wait for the device at each phase edge.")
@click.option("--ranges", is_flag=True, help="Show the phases in torch.profiler and NVTX.")
@click.option("--quiet", is_flag=True, help="Print nothing but warnings.")
def run(
    job: list[str], out: str | None, quiet: bool, exact: bool, ranges: bool, **plan: Any
) -> None:
    """Time a script that is not changed, and exit as it did."""
    if plan["epochs"] and plan["steps"]:
        raise click.UsageError("give --epochs or --steps, not both")
    command, default_name = _command_of(job)
    try:
        status, folder = run_job(
            command,
            name=plan["name"] or default_name,
            out=out,
            given={key: value for key, value in plan.items() if value is not None},
            settings={"exact": exact, "ranges": ranges},
            watch=functools.partial(_monitor, draws=not quiet),
        )
    except child.StartError as error:
        raise click.UsageError(str(error)) from None
    if folder is not None and not quiet and cluster.is_first():
        try:
            with faults.guard("there is no report"):
                show_at_exit(folder)
        except KeyboardInterrupt:
            pass
    child.exit_like(status)


@contextlib.contextmanager
def _monitor(invitation: dict[str, Any], draws: bool) -> Iterator[None]:
    monitor = Monitor(invitation["folder"], invitation["launch"], draws)
    monitor.start()
    try:
        yield
    finally:
        monitor.stop()


def _command_of(job: list[str]) -> tuple[list[str], str]:
    """The command to start, and a name for its run."""
    if job[1:] == [] and job[:1] in ([], ["-m"], ["--"]):
        raise click.UsageError("run needs SCRIPT.py, -m MODULE or -- COMMAND")
    if job[0] == "-m":
        return [sys.executable, *job], job[1]
    if job[0] == "--" and not job[1].endswith(".py"):
        scripts = [word for word in job if word.endswith(".py")]
        return job[1:], name_of_script((scripts or job[1:])[0])
    script, *arguments = job[1:] if job[0] == "--" else job
    if not os.path.exists(script):
        hint = f": to run a command, write `stepwatch run -- {script}`" * bool(shutil.which(script))
        raise click.UsageError(f"there is no script {script}{hint}")
    return [sys.executable, script, *arguments], name_of_script(script)
