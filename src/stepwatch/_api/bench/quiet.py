"""Waits until no feed works in the background."""

from __future__ import annotations

import contextlib
import time

import psutil

PATIENCE_S = 2.0
_LOOK_S = 0.002


def wait_for_quiet() -> bool:
    """False if other threads or child processes are still busy after `PATIENCE_S`."""
    children, deadline = psutil.Process().children(recursive=True), time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        before = time.process_time() - time.thread_time()
        time.sleep(_LOOK_S)
        threads_s = time.process_time() - time.thread_time() - before
        if threads_s < _LOOK_S / 4 and not any(map(_is_running, children)):
            return True
    return False


def _is_running(child: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return child.status() == psutil.STATUS_RUNNING
    return False
