"""`stepwatch tune`."""

from __future__ import annotations

import sys

import click

from stepwatch._changes.registry import EFFECTS, REORDERED
from stepwatch._cli import output, trial_options
from stepwatch._cli.run import command_of
from stepwatch._launch.child import StartError

INTERRUPTED = 130


@click.command(cls=trial_options.JobCommand, options_metavar=f"[OPTIONS] {trial_options.JOB}")
@click.option(
    "--budget", default="5m", metavar="5m", help="Time limit, such as 90s or 1h. Default: 5m."
)
@click.option(
    "--allow",
    type=click.Choice(EFFECTS),
    default=REORDERED,
    help="How much a change may affect the results. Default: reordered.",
)
@click.option(
    "--epochs", type=click.IntRange(min=1), metavar="N", help="The planned number of epochs."
)
@click.option(
    "--steps", type=click.IntRange(min=1), metavar="N", help="The planned number of steps."
)
@output.unprotected
@output.options
def tune(
    job: list[str],
    budget: str,
    allow: str,
    epochs: int | None,
    steps: int | None,
    unprotected: bool,
    form: output.Form,
) -> None:
    """Try fixes on an unmodified script, and keep those that work."""
    from stepwatch._trial import protection
    from stepwatch._tune import tuning

    seconds = trial_options.budget_s(budget)
    if epochs and steps:
        raise click.UsageError("give --epochs or --steps, not both")
    trial_options.prepare(form)
    command, name = command_of(job, "tune")
    given = {key: count for key, count in (("epochs", epochs), ("steps", steps)) if count}
    try:
        result = tuning.tune(
            command, name, job, given, allow, seconds, protection.choose(unprotected)
        )
    except (tuning.CannotTuneError, protection.CannotProtectError, StartError) as error:
        raise click.UsageError(str(error)) from None
    form.show(result)
    if result.to_dict()["interrupted"]:
        sys.exit(INTERRUPTED)
