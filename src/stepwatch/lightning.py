"""`Trainer(callbacks=[stepwatch.lightning.Callback()])`"""

from __future__ import annotations

import importlib as _importlib
import importlib.util as _util
import sys as _sys
from typing import Any

from stepwatch._api import callbacks as _callbacks

__all__ = ["Callback"]


def _bases() -> tuple[type, ...]:
    """Lightning has two package names, and each accepts only its own callbacks."""
    names = ("lightning.pytorch", "pytorch_lightning")
    installed = [name for name in names if _util.find_spec(name.partition(".")[0])]
    if not installed:
        raise _callbacks.missing("Lightning", "lightning")
    chosen = [name for name in installed if name in _sys.modules] or installed
    return tuple(_importlib.import_module(name).Callback for name in chosen)


class Callback(_callbacks.Recording, *_bases()):  # type: ignore[misc]
    """Times `fit`, `validate` or `test`. Its arguments are those of `stepwatch.record`."""

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._start()

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._stop()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._stop(exception)
