"""`stepwatch export`."""

from __future__ import annotations

import re
import sys

import click

from stepwatch._api.report import load, reloaded
from stepwatch._cli import output
from stepwatch._recorder import faults
from stepwatch._runfile import folders
from stepwatch._views.exports import FILES, TRACKERS, WITH_A_SERVER

_MOST_STEPS_IN_A_TRACE = 200_000  # of all ranks: some 100 MB of JSON


@click.command()
@click.argument("run", required=False)
@click.argument("path", required=False)
@click.option(
    "--to", required=True, type=click.Choice([*FILES, *TRACKERS]), help="The tool or the format."
)
@click.option("--steps", metavar="FIRST:LAST", help="Export only these steps.")
@click.option("--follow", is_flag=True, help="Keep a tracker up to date until the run ends.")
@click.option("--server", is_flag=True, help="Send it to the configured MLflow or W&B server.")
@click.option("--join", is_flag=True, help="Add the timings to the job's own run on that server.")
def export(
    run: str | None,
    path: str | None,
    to: str,
    steps: str | None,
    follow: bool,
    server: bool,
    join: bool,
) -> None:
    """Export a run to a file or an experiment tracker.

    RUN is a folder or a name. PATH defaults to one in the run's folder.
    """
    from stepwatch._views.exports.dispatch import require_steps, to_tracker
    from stepwatch._views.exports.tracker import TrackerServer

    if follow and to not in TRACKERS:
        raise click.UsageError(f"--follow works with {', '.join(TRACKERS)}")
    remote = None
    if server or join:
        if to not in WITH_A_SERVER or path:
            targets = " or ".join(WITH_A_SERVER)
            raise click.UsageError(f"--server and --join go with {targets}, and take no path")
        remote = TrackerServer(join, follow, lambda news: faults.say(f"stepwatch: {news}"))
    chosen = None if steps is None else _range(steps)
    report = load(found := folders.resolve(run))
    with output.writing(path or "the export"):
        if follow:
            later = (one._job for one in reloaded(report, found))
            written = to_tracker(report._job, later, to, path, chosen, remote)
        elif remote:
            require_steps(report._job, chosen)
            written = to_tracker(report._job, (), to, path, chosen, remote)
        else:
            written = report.export(to, path, steps=chosen)
    faults.say(f"stepwatch: wrote {written}")
    count = sum(rank.train.steps or 0 for rank in report._data.ranks)
    if to == "perfetto" and not chosen and count > _MOST_STEPS_IN_A_TRACE:
        faults.say("stepwatch: a trace this long may not open: pick a range with --steps")


def _range(text: str) -> range:
    if found := re.fullmatch(r"(\d*)[:-](\d*)", text):
        return range(int(found[1] or 1), int(found[2] or sys.maxsize - 1) + 1)
    raise click.UsageError(f"--steps needs a first and a last step, as in 100:200, not {text}")
