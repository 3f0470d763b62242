"""`stepwatch report`, `list` and `history`."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

import click

from stepwatch._api.report import load
from stepwatch._api.result import Result
from stepwatch._api.source_report import Source
from stepwatch._cli import output
from stepwatch._recorder import faults
from stepwatch._runfile import folders
from stepwatch._units import counted


@click.command()
@click.argument("run", required=False)
@click.option("--source", is_flag=True, help="Show the loop's source, with the time of each line.")
@output.options
def report(run: str | None, source: bool, form: output.Form) -> None:
    """Show where a run's time went.

    RUN is a folder or a name, and defaults to the latest run. A folder of runs gives its latest.
    """
    loaded = load(path := folders.resolve(run))
    if run and path in (runs := folders.all_runs(os.path.expanduser(run))):
        faults.say(f"stepwatch: the latest of {counted(len(runs), 'run')} is {path}")
    form.show(Source(loaded) if source else loaded)


@click.command("list")
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False))
@click.option("--json", "as_json", is_flag=True, help="Print the rows as JSON.")
def list_runs(folder: str | None, as_json: bool) -> None:
    """List the runs, oldest first.

    FOLDER holds runs, and defaults to the one that they are written to.
    """
    from stepwatch._api.listing import runs_in
    from stepwatch._views import console, plain_data, run_table

    listed = runs_in(folder)
    if as_json:
        print(json.dumps(plain_data.plain_data(listed), indent=2))
    elif listed.runs or listed.unreadable:
        console.write(run_table.render(listed, by_path=bool(folder)), sys.stdout)
    else:
        print(f"no runs in {folder or folders.home()}")


class _History(Result[Any]):
    _view = "history_sheet"


@click.command()
@click.argument("name", required=False)
@output.options
def history(name: str | None, form: output.Form) -> None:
    """Show a job's speed and memory by commit.

    NAME is the name of its runs, and defaults to that of the latest run.
    """
    from stepwatch._analysis.history import history_of
    from stepwatch._api.listing import runs_in

    runs = runs_in(None).runs
    name = name or (runs[-1].name if runs else None)
    if not (own := [one for one in runs if one.name == name]):
        raise click.UsageError(
            f"there is no run{f' named {name}' * bool(name)} in {folders.home()}"
        )
    form.show(_History(history_of(str(name), own)))
