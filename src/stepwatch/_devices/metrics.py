"""`log`: metrics, read once the device has them."""

from __future__ import annotations

import struct
from typing import Any

from stepwatch._recorder import names, session
from stepwatch._recorder.hot import Span, core
from stepwatch._runfile import ops

_RECORDING = Span(core, 0, 0, 0)
_FLOAT, _BITS = struct.Struct("d"), struct.Struct("q")


def log(**values: Any) -> None:
    """Records numbers, to be averaged by batch size. It never waits for a device."""
    if not _RECORDING.ready():
        return
    core.seen |= names.BY_HAND
    now = core.now()
    for name, value in values.items():
        _deliver(now, name, value)


def _deliver(time: int, name: str, value: Any) -> None:
    try:
        number = float(value.item() if hasattr(value, "item") else value)
    except Exception:  # a value may be anything
        session.warn_of_misuse(f"log({name}=...) got no single number: it is left out")
        return
    metric = names.number(name, names.METRIC)
    if not names.overflowed(metric):
        core.put(time, ops.METRIC, metric, _BITS.unpack(_FLOAT.pack(number))[0])
