"""What the commands that run trials share."""

from __future__ import annotations

import os
import re
import signal

import click

from stepwatch._cli import output
from stepwatch._recorder import session

JOB = "(SCRIPT.py | -m MODULE | -- COMMAND) [ARGS]..."
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


class JobCommand(click.Command):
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


def budget_s(text: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d*)?)([smh]?)", text.strip())
    if not (found and float(found[1])):
        raise click.UsageError(f"--budget needs a time such as 90s, 5m or 1h, not {text}")
    return float(found[1]) * _SECONDS[found[2]]


def prepare(form: output.Form) -> None:
    """Refuses now what would fail after the trials, and makes a signal end them."""
    if session.turned_off():
        raise click.UsageError("STEPWATCH=0 turns recording off, so no trial can be measured")
    page = form.html and os.path.abspath(os.path.expanduser(form.html))
    if page and (os.path.isdir(page) or not os.access(os.path.dirname(page), os.W_OK)):
        raise click.UsageError(f"can't write {form.html}")
    # A trial has a session of its own, so these would leave it running.
    for number in filter(None, (signal.SIGTERM, getattr(signal, "SIGHUP", None))):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
