"""`Trainer(..., callbacks=[stepwatch.transformers.Callback()])`"""

from __future__ import annotations

from typing import Any

from stepwatch._api import callbacks as _callbacks

try:
    from transformers import TrainerCallback as _Base
except ModuleNotFoundError as error:
    if error.name != "transformers":
        raise
    raise _callbacks.missing("Hugging Face", "transformers") from None

__all__ = ["Callback"]


class Callback(_callbacks.Recording, _Base):  # type: ignore[misc]
    """Times `Trainer.train`. Its arguments are those of `stepwatch.record`."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._start()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._stop()
