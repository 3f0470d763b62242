"""Ends a trial without the script's `finally` and `atexit` code, where uploads live.

A process that is done completes its record, leaves a marker and waits. The launcher then kills
the whole job, so no parent goes on to its next command, and no rank loses a peer too early.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from stepwatch._adapters.patches import Patches
from stepwatch._changes.change import AfterImport, before
from stepwatch._recorder import ending, hot, session
from stepwatch._runfile import ops

_MARKER = "ended-"
_LONGEST_WAIT_S = 30.0  # for the kill, in case the launcher has died

_loaders: weakref.WeakSet[Any] = weakref.WeakSet()  # iterators that have workers


def prepare(patches: Patches, after_import: AfterImport) -> None:
    """Makes the step limit call `now`, and drops the exit handlers of a script that ends sooner."""
    has_trained = False

    def at_training(op: int, subject: int, value: int) -> None:
        nonlocal has_trained
        if op in (ops.STEP, ops.BACKWARD, ops.UPDATE):
            has_trained = True
            hot.unobserve(at_training)

    def skip_other_handlers() -> None:
        """A helper program that the job runs keeps its handlers: the job may need their work."""
        run = session.current
        if run is not None and (has_trained or run.flusher.eager):
            failed = bool(run.exit or getattr(sys, "last_value", None))
            run.close_at_exit()
            _finish_workers_and_output()
            os._exit(int(failed))

    def register(*args: Any, original: Callable[..., Any] = atexit.register, **kwargs: Any) -> Any:
        handler = original(*args, **kwargs)
        atexit.unregister(skip_other_handlers)
        original(skip_other_handlers)  # the last one is called first
        return handler

    def in_torch(torch: Any) -> None:
        path = "utils.data.dataloader._MultiProcessingDataLoaderIter._reset"
        before(patches, torch, path, lambda call: _loaders.add(call.args[0]))

    ending.instead = now
    hot.observe(at_training)
    atexit.register(skip_other_handlers)
    patches.put(atexit, "register", register)
    after_import("torch", in_torch)


def now() -> NoReturn:
    """Ends the trial from any thread of the job. With several ranks, each must call it."""
    try:
        if run := session.current:
            run.close()
            _finish_workers_and_output()
            name = f"{_MARKER}{os.getpid()}-of-{run.ranks or 1}"
            open(os.path.join(run.config["trial"]["scratch"], name), "w").close()
        time.sleep(_LONGEST_WAIT_S)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(1)


def ranks_that_ended(scratch: str) -> tuple[int, int]:
    """Returns how many ranks have called `now`, and how many they say there are."""
    counts = [name.rpartition("-")[2] for name in os.listdir(scratch) if name.startswith(_MARKER)]
    return len(counts), max(map(int, counts), default=1)


def _finish_workers_and_output() -> None:
    """A loader's worker completes its own record only when it is shut down."""
    flushes = [getattr(stream, "flush", bool) for stream in (sys.stdout, sys.stderr)]
    for finish in (*(iterator._shutdown_workers for iterator in _loaders), *flushes):
        with contextlib.suppress(Exception):
            finish()
