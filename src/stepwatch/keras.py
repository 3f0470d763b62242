"""`model.fit(..., callbacks=[stepwatch.keras.Callback()])`"""

from __future__ import annotations

import math
from typing import Any

from stepwatch._adapters.keras import epoch as _epoch
from stepwatch._api import callbacks as _callbacks
from stepwatch._devices import waiter as _waiter
from stepwatch._recorder import epoch_log as _epoch_log
from stepwatch._recorder import faults as _faults
from stepwatch._recorder import marks as _marks
from stepwatch._recorder.hot import core as _core
from stepwatch._runfile import phases as _phases

try:
    from keras.callbacks import Callback as _Base
except ModuleNotFoundError as error:
    if error.name != "keras":
        raise
    raise _callbacks.missing("Keras", "keras") from None

__all__ = ["Callback"]


class Callback(_callbacks.Recording, _Base):  # type: ignore[misc]
    """Times `fit` or `evaluate`. Other arguments are those of `stepwatch.record`.

    `epoch_ms` holds each epoch's mean milliseconds per batch, and `mean_ms` is the whole
    run's. With `verbose`, they are printed to standard error as they become known.
    """

    def __init__(self, name: str | None = None, *, verbose: bool = False, **options: Any) -> None:
        super().__init__(name, **options)
        self.verbose = verbose
        self.epoch_ms: list[float] = []
        self._batches: list[int] = []
        self._fitting = False
        self._began = 0, list[int]()

    @property
    def mean_ms(self) -> float:
        total = sum(ms * batches for ms, batches in zip(self.epoch_ms, self._batches, strict=True))
        return total / sum(self._batches) if self._batches else math.nan

    def on_train_begin(self, logs: Any = None) -> None:
        self.epoch_ms, self._batches, self._fitting = [], [], True
        self._start()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._began = _core.now(), _core.own_times()
        _epoch.latest = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if _epoch.latest is None or not _epoch.latest.steps:
            return
        ended = max(_epoch.latest.ended, _waiter.last_done())
        spent = _epoch_log.time_by_phase(self._began[1], _epoch.latest.own_times)
        apart = sum(spent[phase] for phase in _phases.NOT_TRAINING)
        self._batches.append(_epoch.latest.steps)
        self.epoch_ms.append((ended - _epoch.latest.began - apart) / self._batches[-1] / 1e6)
        if self.verbose:
            _faults.say(f"epoch {epoch + 1}: {self.epoch_ms[-1]:.3f} ms per batch")

    def on_train_end(self, logs: Any = None) -> None:
        self._fitting = False
        if self.verbose and self._batches:
            _faults.say(f"whole run: {self.mean_ms:.3f} ms per batch")
        self._stop()

    def on_test_begin(self, logs: Any = None) -> None:
        if not self._fitting:
            self._start()
            _marks.begin(_phases.VALIDATION)

    def on_test_end(self, logs: Any = None) -> None:
        if not self._fitting:
            _marks.end(_phases.VALIDATION)
            self._stop()
