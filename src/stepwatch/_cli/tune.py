"""`stepwatch tune`."""

from __future__ import annotations

import os
import re
import signal
import sys

import click

from stepwatch._changes.settings import EFFECTS, REORDERED
from stepwatch._cli import output
from stepwatch._cli.run import command_of
from stepwatch._launch.child import StartError
from stepwatch._recorder import session

INTERRUPTED = 130
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Leaves everything from the script, `-m` or `--` on to the job, as `run` does."""
        valued = {
            name
            for option in self.params
            if isinstance(option, click.Option) and not option.is_flag
            for name in option.opts
        }
        at = 0
        while at < len(args) and args[at].startswith("-") and args[at] not in ("-m", "--"):
            at += 1 + (args[at] in valued)
        rest = super().parse_args(ctx, args[:at])
        ctx.params["job"] = args[at:]
        return rest


@click.command(
    cls=_Command, options_metavar="[OPTIONS] (SCRIPT.py | -m MODULE | -- COMMAND) [ARGS]..."
)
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

    seconds = _seconds(budget)
    if epochs and steps:
        raise click.UsageError("give --epochs or --steps, not both")
    if session.turned_off():
        raise click.UsageError("STEPWATCH=0 turns recording off, so nothing can be tuned")
    page = form.html and os.path.abspath(os.path.expanduser(form.html))
    if page and (os.path.isdir(page) or not os.access(os.path.dirname(page), os.W_OK)):
        raise click.UsageError(f"can't write {form.html}")  # now, and not after the trials
    command, name = command_of(job, "tune")
    given = {key: count for key, count in (("epochs", epochs), ("steps", steps)) if count}
    # A trial has a session of its own, so these would leave it running.
    for number in filter(None, (signal.SIGTERM, getattr(signal, "SIGHUP", None))):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        result = tuning.tune(
            command, name, job, given, allow, seconds, protection.choose(unprotected)
        )
    except (tuning.CannotTuneError, protection.CannotProtectError, StartError) as error:
        raise click.UsageError(str(error)) from None
    form.show(result)
    if result.to_dict()["interrupted"]:
        sys.exit(INTERRUPTED)


def _seconds(text: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d*)?)([smh]?)", text.strip())
    if not (found and float(found[1])):
        raise click.UsageError(f"--budget needs a time such as 90s, 5m or 1h, not {text}")
    return float(found[1]) * _SECONDS[found[2]]
