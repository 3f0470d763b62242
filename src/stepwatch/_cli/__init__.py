"""The `stepwatch` command."""

from __future__ import annotations

import os
import sys

import click

from stepwatch._cli.bench import bench
from stepwatch._cli.compare import compare
from stepwatch._cli.demo import demo
from stepwatch._cli.export import export
from stepwatch._cli.read import list_runs, report
from stepwatch._cli.run import run
from stepwatch._cli.watch import watch
from stepwatch._cli.whatif import whatif
from stepwatch._recorder import faults
from stepwatch._runfile.format import RELEASE, RunFileError

BAD_CALL = 2


@click.group(
    commands=[run, demo, list_runs, report, watch, whatif, bench, compare, export],
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(RELEASE, prog_name="stepwatch")
@click.pass_context
def command(context: click.Context) -> None:
    """Where the time went in a training job, and why."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def main() -> None:
    try:
        with command.make_context("stepwatch", sys.argv[1:]) as context:
            command.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        sys.exit(done.exit_code)
    except (click.ClickException, RunFileError) as error:
        cause = error.format_message() if isinstance(error, click.ClickException) else str(error)
        faults.say("stepwatch: " + " ".join(cause.splitlines()))
        sys.exit(BAD_CALL)
    except BrokenPipeError:
        # The reader has what it wanted. Python would complain as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        sys.exit(130)
