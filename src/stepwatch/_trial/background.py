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
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import IO

import psutil

from stepwatch._launch.child import StartError, killed_with_the_launcher
from stepwatch._trial import abrupt_end

_MARK = "STEPWATCH_TRIAL"  # inherited, so it finds a process that has left its parent and session
_POLL_S = 0.05
_STRAGGLER_S = 5.0  # for the other ranks, once one has ended: some may be on other machines


class BackgroundProcess:
    """Takes the place of `child.run`. In a session of its own, a trial gets no Ctrl-C to catch."""

    def __init__(self, limit_s: float, variables: Mapping[str, str], scratch: str) -> None:
        self._limit_s, self._variables, self._scratch = limit_s, variables, scratch
        self._mark = uuid.uuid4().hex
        self._has_ended, self._killing = threading.Event(), threading.Lock()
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
                env={**environment, **self._variables, _MARK: self._mark},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise StartError(f"can't start {command[0]}: {error.strerror}") from None
        with contextlib.ExitStack() as stack:
            try:
                if sys.platform == "linux":
                    stack.enter_context(killed_with_the_launcher(job.pid))
                threading.Thread(target=self._watch, args=(job, began), daemon=True).start()
                once_started()
                status = job.wait()
                return 0 if self._has_reached_its_end else status
            finally:
                self.elapsed_s = time.monotonic() - began
                self._has_ended.set()
                self._kill(job)
                job.wait()

    def _watch(self, job: subprocess.Popen[bytes], began: float) -> None:
        ends_at = math.inf
        while not self._has_ended.wait(_POLL_S):
            now = time.monotonic()
            ended, ranks = abrupt_end.ranks_that_ended(self._scratch)
            if ended:
                ends_at = min(ends_at, now if ended >= ranks else now + _STRAGGLER_S)
            if now >= ends_at or now - began > self._limit_s:
                self._has_reached_its_end, self.timed_out = bool(ended), not ended
                self._kill(job)
                return

    def _kill(self, job: subprocess.Popen[bytes]) -> None:
        """Kills the job's process group, its descendants, and every process with the mark."""
        with self._killing:
            found: set[psutil.Process] = set()
            if job.returncode is None:
                with contextlib.suppress(psutil.Error):
                    found.update(psutil.Process(job.pid).children(recursive=True))
            with contextlib.suppress(AttributeError, OSError):
                os.killpg(job.pid, signal.SIGKILL)
            job.kill()
            killed: set[psutil.Process] = set()
            while left := (found | self._marked()) - killed:  # one may fork before it is killed
                for process in left:
                    with contextlib.suppress(psutil.Error):
                        process.kill()
                killed |= left

    def _marked(self) -> set[psutil.Process]:
        found = set()
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.environ().get(_MARK) == self._mark:
                    found.add(process)
        return found
