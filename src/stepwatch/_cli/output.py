"""The forms in which a command gives its result."""

from __future__ import annotations

import contextlib
import functools
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import click

from stepwatch._api.report import Report
from stepwatch._api.result import Result
from stepwatch._api.source_report import Source
from stepwatch._recorder import faults


@dataclass(frozen=True)
class Form:
    as_json: bool
    markdown: bool
    html: str | None

    def show(self, result: Result[Any] | Report | Source) -> None:
        from stepwatch._views.console import encodable

        if self.html is not None:
            with writing(self.html):
                result.to_html(self.html)
            faults.say(f"stepwatch: wrote {self.html}")
        if self.as_json:
            print(json.dumps(result.to_dict(), indent=2))
        elif self.markdown:
            sys.stdout.write(encodable(result._repr_markdown_(), sys.stdout))
        elif isinstance(result, Report):
            result._show(sys.stdout)
        else:
            print(encodable(str(result), sys.stdout))


@contextlib.contextmanager
def writing(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise click.UsageError(f"can't write {what}: {error.strerror or error}") from None
    except (ImportError, ValueError) as error:
        raise click.UsageError(str(error)) from None


def options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and hands them to the command as `form`."""

    @click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
    @click.option("--markdown", is_flag=True, help="Print the full result as Markdown.")
    @click.option("--html", metavar="FILE", help="Also write a self-contained HTML page.")
    @functools.wraps(command)
    def with_form(as_json: bool, markdown: bool, html: str | None, **arguments: Any) -> None:
        if as_json and markdown:
            raise click.UsageError("give --json or --markdown, not both")
        command(form=Form(as_json, markdown, html), **arguments)

    return with_form


unprotected = click.option(
    "--unprotected", is_flag=True, help="Let the script write to the real files."
)
