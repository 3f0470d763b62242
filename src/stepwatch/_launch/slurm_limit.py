"""Asks Slurm for the job's time limit, which it puts in the environment only from 23.02 on."""

from __future__ import annotations

import contextlib
import os

from stepwatch._runfile import cluster
from stepwatch._runfile.notes import Process

_PATIENCE_S = 20


def is_needed() -> bool:
    """Only the first rank asks, so that a large job doesn't flood the controller."""
    is_queued = os.environ.get("SLURM_JOB_ID", "").isdecimal()
    return is_queued and cluster.is_first() and not cluster.time_limit()


def ask() -> Process | None:
    """Returns the job's start and end, or None if it has no limit or Slurm doesn't answer."""
    import subprocess

    command = ("squeue", "--noheader", f"--jobs={os.environ['SLURM_JOB_ID']}", "--format=%S %e")
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        done = subprocess.run(
            command, env={**os.environ, "SLURM_TIME_FORMAT": "%s"}, stdin=subprocess.DEVNULL,
            capture_output=True, timeout=_PATIENCE_S, check=True,
        )  # fmt: skip
        start, end = map(float, done.stdout.split())
        return Process(queued_start=start, deadline=end)
    return None
