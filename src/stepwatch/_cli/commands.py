"""The commands, as click knows them."""

from __future__ import annotations

import sys

import click

from stepwatch._cli import run_options
from stepwatch._cli.bench import bench
from stepwatch._cli.compare import compare
from stepwatch._cli.demo import demo
from stepwatch._cli.explain import explain
from stepwatch._cli.export import export
from stepwatch._cli.read import history, list_runs, report
from stepwatch._cli.schema import schema
from stepwatch._cli.selftest import selftest
from stepwatch._cli.tune import tune
from stepwatch._cli.watch import watch
from stepwatch._cli.whatif import whatif
from stepwatch._runfile.format import RELEASE, RunFileError

_HELP_OF_RUN = click.Command(
    "run",
    help="Time an unmodified script, and exit with its status.",
    options_metavar="[OPTIONS] (SCRIPT.py | -m MODULE | -- COMMAND) [ARGS]...",
    params=[
        click.Option([name], metavar=metavar, is_flag=metavar is None, help=text)
        for name, (metavar, _, text) in run_options.OPTIONS.items()
    ],
)


@click.group(
    commands=[
        _HELP_OF_RUN,
        demo,
        list_runs,
        report,
        watch,
        explain,
        whatif,
        tune,
        bench,
        compare,
        history,
        export,
        schema,
        selftest,
    ],
    invoke_without_command=True,
    context_settings={"help_option_names": run_options.HELP},
)
@click.version_option(RELEASE, prog_name="stepwatch")
@click.pass_context
def _stepwatch(context: click.Context) -> None:
    """Where the time went in a training job, and why."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def invoke(arguments: list[str]) -> None:
    try:
        with _stepwatch.make_context("stepwatch", arguments) as context:
            _stepwatch.invoke(context)
    except click.exceptions.Exit as done:
        sys.exit(done.exit_code)
    except click.ClickException as error:
        raise run_options.BadCallError(error.format_message()) from None
    except RunFileError as error:
        raise run_options.BadCallError(str(error)) from None
