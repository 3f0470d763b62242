"""`stepwatch watch`."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from stepwatch._runfile import folders

if TYPE_CHECKING:
    from stepwatch._analysis.live.state import LiveState

_REFRESH_S = 1.0
_PRINT_EVERY_S = 10.0


@click.command()
@click.argument("run", required=False)
@click.option("--web", is_flag=True, help="Serve the HTML report, refreshing, on 127.0.0.1.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: a free one.")
def watch(run: str | None, web: bool, port: int) -> None:
    """Follow a run from another terminal or host, until it ends.

    RUN is a folder or a name, and defaults to the latest run.
    """
    if web:
        from stepwatch._cli.web import serve

        serve(folders.resolve(run), port)
    elif port:
        raise click.UsageError("--port goes with --web")
    else:
        _in_the_terminal(folders.resolve(run))


def _in_the_terminal(path: str) -> None:
    from rich.console import Group
    from rich.live import Live

    from stepwatch._views import console
    from stepwatch._views.watch_screen import render

    states, ascii_only = _follow(path), console.is_ascii_only(sys.stdout)
    terminal = console.console_for(sys.stdout)
    if terminal.is_terminal and not terminal.is_dumb_terminal and not ascii_only:
        with Live(console=terminal, auto_refresh=False) as screen:
            for now in states:
                screen.update(Group(*render(now, ascii_only)), refresh=True)
        return
    shown_at, shown = 0.0, None
    for now in states:
        state = now.status, bool(now.progress.hang)
        if state != shown or time.monotonic() - shown_at >= _PRINT_EVERY_S:
            if shown:
                print()
            console.write(render(now, ascii_only), sys.stdout)
            shown_at, shown = time.monotonic(), state


def _follow(path: str) -> Iterator[LiveState]:
    from stepwatch._analysis.live.live_run import LiveRun
    from stepwatch._analysis.process import read_process
    from stepwatch._runfile.reader import RunFiles

    live = LiveRun(path, only=path if os.path.isfile(path) else None)
    if (now := live.refresh()) is None:
        # This raises what is wrong, unless the job is only starting.
        next(RunFiles(path).read_each(read_process))
    while True:
        if now is not None:
            yield now
            if now.status != "running":
                return
        time.sleep(_REFRESH_S)
        now = live.refresh()
