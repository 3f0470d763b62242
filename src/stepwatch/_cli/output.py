"""The forms in which a command gives its result."""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from stepwatch._api.report import Report
from stepwatch._api.result import Result


@dataclass(frozen=True)
class Form:
    as_json: bool
    markdown: bool

    def show(self, result: Result | Report) -> None:
        from stepwatch._views.terminal import encodable

        if self.as_json:
            print(json.dumps(result.to_dict(), indent=2))
        elif self.markdown:
            sys.stdout.write(encodable(result._repr_markdown_(), sys.stdout))
        elif isinstance(result, Report):
            result._show(sys.stdout)
        else:
            print(encodable(str(result), sys.stdout))


def options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and hands them to the command as `form`."""

    @click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
    @click.option("--markdown", is_flag=True, help="Print it all as Markdown.")
    @functools.wraps(command)
    def with_form(as_json: bool, markdown: bool, **arguments: Any) -> None:
        if as_json and markdown:
            raise click.UsageError("give --json or --markdown, not both")
        command(form=Form(as_json, markdown), **arguments)

    return with_form
