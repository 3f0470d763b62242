"""`stepwatch report` and `stepwatch list`."""

from __future__ import annotations

import json
import sys

import click

from stepwatch._api.report import load
from stepwatch._runfile import folders
from stepwatch._runfile.format import RunFileError


@click.command()
@click.argument("run", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@click.option("--markdown", is_flag=True, help="Print the whole report as Markdown.")
def report(run: str | None, as_json: bool, markdown: bool) -> None:
    """Show where a run's time went.

    RUN is a folder or a name, and defaults to the latest run.
    """
    from stepwatch._views.terminal import encodable

    if as_json and markdown:
        raise click.UsageError("give --json or --markdown, not both")
    loaded = load(run)
    if as_json:
        print(json.dumps(loaded.to_dict(), indent=2))
    elif markdown:
        sys.stdout.write(encodable(loaded._repr_markdown_(), sys.stdout))
    else:
        loaded._show(sys.stdout)


@click.command("list")
def list_runs() -> None:
    """List the runs, oldest first."""
    from stepwatch._views import listing, terminal

    reports, unreadable = list[dict[str, object]](), []
    for folder in folders.all_runs():
        try:
            reports.append(load(folder).to_dict() | {"epochs": []})
        except RunFileError as error:
            unreadable.append(str(error))
    if reports or unreadable:
        terminal.write(listing.render(reports, unreadable), sys.stdout)
    else:
        print(f"no runs in {folders.home()}")
