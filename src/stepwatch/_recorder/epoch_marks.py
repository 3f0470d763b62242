"""Epoch marks."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._recorder import arguments, epoch_log, names, session
from stepwatch._recorder.hot import ON, core
from stepwatch._runfile import ops
from stepwatch._runfile.notes import Plan


class MarkedEpochs:
    def __init__(self, numbers: range) -> None:
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[int]:
        for number in self._numbers:
            if core.mark(ops.EPOCH, ops.BY_HAND, number):
                core.seen |= names.BY_HAND
                epoch_log.epoch_starts()
                if number == self._numbers.start:
                    session.note(Plan(epochs=self._numbers.stop, first_epoch=number))
            try:
                yield number
            finally:
                if core.state == ON:
                    core.mark(ops.EPOCH_END, ops.BY_HAND)


def epochs(n: int, *, start: int = 0) -> MarkedEpochs:
    """`range(start, n)`, marking each number as an epoch."""
    return MarkedEpochs(range(arguments.count("start", start), arguments.count("n", n)))
