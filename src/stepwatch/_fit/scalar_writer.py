"""TensorBoard scalars, in a train and a validation folder."""

from __future__ import annotations

import os
from typing import Any


class TensorBoardLog:
    """With no folder it writes nothing."""

    def __init__(self, folder: str | os.PathLike[str] | None, after: int) -> None:
        self._folder, self._after = folder, after
        self._writers: dict[str, Any] = {}
        self.resumed_at: int | None = None
        if folder is not None:
            try:
                from tensorboardX import SummaryWriter
            except ModuleNotFoundError:
                raise ImportError(
                    "fit(tensorboard=...) needs tensorboardX: pip install tensorboardX"
                ) from None
            self._open = SummaryWriter

    def write(self, mode: str, step: int, tag: str, value: float) -> None:
        if self._folder is None or step <= self._after:
            return
        if mode not in self._writers:
            # What a crashed run wrote after its last snapshot is hidden.
            purge = None if self.resumed_at is None else self.resumed_at + 1
            path = os.path.join(self._folder, mode)
            # A suffix of its own: within one second, a second writer would replace the file.
            suffix = f".{os.urandom(3).hex()}"
            self._writers[mode] = self._open(
                path, purge_step=purge, flush_secs=10, filename_suffix=suffix
            )
        self._writers[mode].add_scalar(tag, value, step)

    def close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()
