"""Attaches each adapter when the script imports its framework."""

from __future__ import annotations

import functools
import importlib
import os

from stepwatch._adapters import ADAPTERS
from stepwatch._adapters.patches import Patches
from stepwatch._hints import Any
from stepwatch._launch import imports
from stepwatch._recorder import bounds, faults, frames, limit, session
from stepwatch._recorder.hot import core

IS_THE_SCRIPT = "STEPWATCH_SCRIPT"  # set for the one process that `stepwatch run` starts

current: Attachment | None = None


class Attachment:
    def __init__(self) -> None:
        global current
        current = self
        self._patches = Patches()
        self._triggers = [
            (module, functools.partial(self._attach, adapter)) for module, adapter in ADAPTERS
        ]
        for module, trigger in self._triggers:
            imports.after_import(module, trigger)

    def _attach(self, adapter: str, module: Any) -> None:
        path, _, function = adapter.partition(":")
        with faults.guard(f"{module.__name__} is not timed"):
            attach = getattr(importlib.import_module(f"stepwatch._adapters.{path}"), function)
            attach(self._patches, module)
            self._patches.warn_of_missing(module.__name__)
        bounds.load_reader()

    def detach(self) -> None:
        global current
        current = None
        for module, trigger in self._triggers:
            imports.cancel(module, trigger)
        self._patches.undo()


def in_launched_process() -> None:
    if session.current is None:
        return
    # The script leaves a file whatever it does. Its children do so only if they train or load.
    if os.environ.pop(IS_THE_SCRIPT, None):
        session.current.flusher.eager = True
        session.current.wake()
    limit.enforce()
    session.on_start.append(limit.enforce)
    frames.hide_own_frames_at_exit()
    Attachment()
    _change_if_asked(session.current.config)


def _change_if_asked(config: dict[str, Any]) -> None:
    for entry in config.get("setup", ()):  # a trial's side within the job
        module, _, function = entry.partition(":")
        getattr(importlib.import_module(module), function)(config, _guarded_after_import)
    if wanted := config.get("given", {}).get("with"):
        from stepwatch._changes import change

        change.apply(wanted, imports.after_import)


def _guarded_after_import(name: str, trigger: imports.Trigger) -> None:
    def guarded(module: Any) -> None:
        with faults.guard(f"a trial is not fully set up for {name}"):
            trigger(module)

    imports.after_import(name, guarded)


def show_ranges_if_asked() -> None:
    core.on_edge = None
    if session.current is not None and session.current.config.get("ranges"):
        from stepwatch._adapters.ranges import Ranges

        core.on_edge = Ranges()


def keep_marks_out_of_graphs(phase: Any, marks: list[Any]) -> None:
    """Marks by hand must not change what a compiler makes of the function around them."""

    def teach(module: Any) -> None:
        from stepwatch._adapters.torch import tracing

        with faults.guard("marks inside torch.compile may break its graphs"):
            tracing.teach(module, phase, marks)

    imports.after_import("torch._dynamo", teach)
