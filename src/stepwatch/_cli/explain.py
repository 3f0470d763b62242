"""`stepwatch explain`."""

from __future__ import annotations

import os
import re

import click

from stepwatch._cli import output, trial_options
from stepwatch._cli.run import command_of
from stepwatch._launch.child import StartError
from stepwatch._recorder import faults


@click.command(
    cls=trial_options.JobCommand, options_metavar=f"[OPTIONS] (TRACE | {trial_options.JOB[1:]}"
)
@click.option("--budget", default="1m", metavar="1m", help="Time limit for the trial. Default: 1m.")
@click.option("--memory", metavar="SIZE", help="Find the largest batch for this much, as in 24GB.")
@output.unprotected
@output.options
def explain(
    job: list[str], budget: str, memory: str | None, unprotected: bool, form: output.Form
) -> None:
    """Show which lines and operators take a step's time and memory.

    TRACE is a file of torch.profiler, or a folder with one for each rank.
    """
    from stepwatch._analysis.trace.trace_file import TraceError
    from stepwatch._explain import traces, trial
    from stepwatch._explain.explanation import Explanation
    from stepwatch._trial import protection

    seconds, limit = trial_options.budget_s(budget), None if memory is None else _bytes(memory)
    first = job[0] if job else ""
    is_a_folder = os.path.isdir(first) and not os.path.exists(os.path.join(first, "__main__.py"))
    try:
        if is_a_folder or first.lower().endswith(traces.SUFFIXES):
            if job[1:]:
                raise click.UsageError("give one trace or a folder of them, after the options")
            found = traces.of_files(first)
        else:
            command, name = command_of(job, "explain")
            trial_options.prepare(form)
            chosen = protection.choose(unprotected)
            faults.say(f"stepwatch explain: running the first steps of {name}")
            found = trial.of_job(command, name, seconds, limit, chosen)
    except (
        TraceError,
        trial.CannotExplainError,
        protection.CannotProtectError,
        StartError,
    ) as error:
        raise click.UsageError(str(error)) from None
    form.show(Explanation(found))


def _bytes(text: str) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d*)?) ?([mgt])(i?)b?", text.strip().lower())
    if not (found and float(found[1])):
        raise click.UsageError(f"--memory needs a size such as 24GB or 512MiB, not {text}")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** ("mgt".index(found[2]) + 2))
