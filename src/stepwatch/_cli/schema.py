"""`stepwatch schema`."""

from __future__ import annotations

import json
import pkgutil

import click

RESULTS = {
    "report": "_findings.job_report:JobReport",
    "explain": "_findings.explained:Explained",
    "list": "_analysis.history:RunList",
    "history": "_analysis.history:History",
    "compare": "_analysis.comparisons.compared:Compared",
    "bench": "_analysis.comparisons.compared:Ranking",
    "tune": "_analysis.comparisons.compared:Tuned",
    "whatif": "_analysis.whatif.prediction:Answer",
}


@click.command()
@click.argument("command", type=click.Choice(list(RESULTS)))
def schema(command: str) -> None:
    """Print the JSON Schema of a command's --json."""
    from stepwatch._views.json_schema import schema_of

    print(json.dumps(schema_of(pkgutil.resolve_name(f"stepwatch.{RESULTS[command]}")), indent=2))
