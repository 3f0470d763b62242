"""Runs a trial so that nothing of it outlives it."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO

import psutil

from stepwatch._launch.child import StartError, killed_with_the_launcher
from stepwatch._trial import abrupt_end

_POLL_S, _LIST_CHILDREN_S = 0.05, 0.5
_STRAGGLER_S = 5.0  # for the other ranks, once one has ended: some may be on other machines


class BackgroundProcess:
    """Takes the place of `child.run`. In a session of its own, a trial gets no Ctrl-C to catch."""

    def __init__(self, limit_s: float, variables: Mapping[str, str], scratch: str) -> None:
        self._limit_s, self._variables, self._scratch = limit_s, variables, scratch
        self._children: set[psutil.Process] = set()
        self._has_ended = threading.Event()
        self.timed_out = self._has_reached_its_end = False
        self.elapsed_s = 0.0

    def __call__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        once_started: Callable[[], object],
        output: IO[str],
    ) -> int:
        began = time.monotonic()
        try:
            job = subprocess.Popen(
                command,
                env={**environment, **self._variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise StartError(f"can't start {command[0]}: {error.strerror}") from None
        try:
            threading.Thread(target=self._watch, args=(job, began), daemon=True).start()
            once_started()
            is_linux = sys.platform == "linux"
            with killed_with_the_launcher(job.pid) if is_linux else contextlib.nullcontext():
                try:
                    status = job.wait()
                    return 0 if self._has_reached_its_end else status
                finally:
                    self._note_children(job)  # now: the end of this block kills their parent
        finally:
            self.elapsed_s = time.monotonic() - began
            self._has_ended.set()
            self._kill(job)

    def _watch(self, job: subprocess.Popen[bytes], began: float) -> None:
        listed_at, ends_at = began, math.inf
        while not self._has_ended.wait(_POLL_S):
            now = time.monotonic()
            ended, ranks = abrupt_end.ranks_that_ended(self._scratch)
            if ended:
                ends_at = min(ends_at, now if ended >= ranks else now + _STRAGGLER_S)
            is_over = now >= ends_at or now - began > self._limit_s
            if is_over or now - listed_at >= _LIST_CHILDREN_S:
                listed_at = now
                self._note_children(job)
            if is_over:
                self._has_reached_its_end, self.timed_out = bool(ended), not ended
                job.kill()
                return

    def _note_children(self, job: subprocess.Popen[bytes]) -> None:
        """Remembers the descendants: ranks may have sessions of their own, and outlive a parent."""
        if job.returncode is None:
            with contextlib.suppress(psutil.Error):
                self._children = self._children | {
                    *psutil.Process(job.pid).children(recursive=True)
                }

    def _kill(self, job: subprocess.Popen[bytes]) -> None:
        with contextlib.suppress(AttributeError, OSError):
            os.killpg(job.pid, signal.SIGKILL)
        job.kill()
        for process in self._children:
            with contextlib.suppress(psutil.Error):
                process.kill()
        job.wait()
