"""Asks git whether the job's tracked files differ from their commit. The job itself never does."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

from stepwatch._recorder import origin
from stepwatch._recorder.flusher import start_thread
from stepwatch._runfile.notes import Process

# It takes no lock, and starts no program that the repository's settings name for watching files.
_STATUS = ("git", "--no-optional-locks", "-c", "core.fsmonitor=false", "status", "-s", "-uno")
_PATIENCE_S = 20


class GitStatus:
    def __init__(self) -> None:
        self.found: list[Process] = []  # the note, once git has answered

    def start(self, command: Sequence[str]) -> None:
        script = next((word for word in command if word.endswith(".py")), "")
        folders = os.path.dirname(os.path.abspath(script or "x")), os.getcwd()
        if folder := next(filter(origin.git_folder, folders), None):
            start_thread(lambda: self._ask(folder))

    def _ask(self, folder: str) -> None:
        import subprocess

        with contextlib.suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(
                _STATUS, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True,
                timeout=_PATIENCE_S, check=True,
            )  # fmt: skip
            self.found.append(Process(is_dirty=bool(done.stdout)))
