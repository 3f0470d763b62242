"""The settings of every `DataLoader` that the script or its trainer makes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stepwatch._changes.change import CallArguments, Override, is_called_by, users_line

_NEEDING_WORKERS = {
    "persistent_workers": False,
    "prefetch_factor": None,
    "multiprocessing_context": None,
    "timeout": 0,
}


def _set(change: Override, torch: Any, prepare: Callable[[CallArguments], object]) -> None:
    """Sets an argument of each `DataLoader` that `prepare` says can take it."""

    def edit(call: CallArguments) -> None:
        if not prepare(call) or call.get(change.setting) == change.value:
            return
        call.set(change.setting, change.value)
        argument = f"{change.setting}={change.value}"
        if is_called_by("transformers.trainer"):
            change.made(f"TrainingArguments(..., dataloader_{argument})", users_line())
        else:
            change.made(f"DataLoader(..., {argument})", users_line())

    change.before(torch, "utils.data.DataLoader.__init__", edit)


def _has_workers(call: CallArguments) -> bool:
    return bool(call.get("num_workers"))


def num_workers(change: Override, torch: Any) -> None:
    def prepare(call: CallArguments) -> bool:
        if not change.value:
            for name, default in _NEEDING_WORKERS.items():
                call.set(name, default)
        return bool(call.get("num_workers", 0) != change.value)

    _set(change, torch, prepare)


def persistent_workers(change: Override, torch: Any) -> None:
    _set(change, torch, _has_workers)


def prefetch_factor(change: Override, torch: Any) -> None:
    _set(change, torch, _has_workers)


def pin_memory(change: Override, torch: Any) -> None:
    _set(change, torch, lambda _: True)
