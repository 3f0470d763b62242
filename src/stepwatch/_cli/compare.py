"""`stepwatch compare`."""

from __future__ import annotations

import math
import sys

import click

from stepwatch._api.compare_runs import compare as compare_runs
from stepwatch._cli import output
from stepwatch._recorder import faults

FAILED_GATE = 1


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--commands", is_flag=True, help="A and B are commands: run them in turn.")
@click.option(
    "--repeat",
    type=click.IntRange(min=1),
    metavar="N",
    help="Pairs of runs. Default: 6 or more, until the interval is narrow.",
)
@click.option(
    "--max-steps", type=click.IntRange(min=1), metavar="N", help="Stop each run after N steps."
)
@click.option("--unit", metavar="U", help="What counts as equal work: step, sample or token.")
@click.option("--fail-if-slower", metavar="5%", help="Exit 1 if B is slower by more than this.")
@click.option(
    "--fail-if-larger", metavar="10%", help="Exit 1 if B's peak memory is larger by more."
)
@output.unprotected
@output.options
def compare(
    a: str,
    b: str,
    commands: bool,
    repeat: int | None,
    max_steps: int | None,
    unit: str | None,
    fail_if_slower: str | None,
    fail_if_larger: str | None,
    unprotected: bool,
    form: output.Form,
) -> None:
    """Tell whether B is faster than A.

    Each is a run's name or folder, or a folder of several runs.
    """
    allowed = None if fail_if_slower is None else _share("slower", fail_if_slower)
    room = None if fail_if_larger is None else _share("larger", fail_if_larger)
    if (repeat or max_steps or unprotected) and not commands:
        raise click.UsageError("--repeat, --max-steps and --unprotected go with --commands")
    try:
        if commands:
            from stepwatch._cli.compare_commands import run_pairs

            result = run_pairs(a, b, repeat, max_steps, unit, unprotected)
        else:
            result = compare_runs(a, b, unit=unit)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    form.show(result)
    found = result.to_dict()
    if room is not None:
        if (ratio := found["memory_ratio"]) is None:
            raise click.UsageError("--fail-if-larger can't be checked: there are too few steps")
        if ratio > 1 + room:
            faults.say(f"stepwatch: B takes {ratio - 1:.1%} more memory; {room:.1%} is allowed")
            sys.exit(FAILED_GATE)
    if allowed is None:
        return
    if found["ratio"] is None:
        raise click.UsageError("--fail-if-slower can't be checked: there are too few steps")
    if found["verdict"] == "slower" and found["ratio"] > 1 + allowed:
        faults.say(f"stepwatch: B is {found['ratio'] - 1:.1%} slower; {allowed:.1%} is allowed")
        sys.exit(FAILED_GATE)
    if found["verdict"] == "inconclusive":
        faults.say("stepwatch: --fail-if-slower passes, but the comparison is inconclusive")


def _share(way: str, text: str) -> float:
    try:
        if text.endswith("%") and 0 <= float(text[:-1]) < math.inf:
            return float(text[:-1]) / 100
    except ValueError:
        pass
    raise click.UsageError(f"--fail-if-{way} needs a percentage such as 5%, not {text}")
