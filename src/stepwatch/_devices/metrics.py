"""`log`: metrics, read once the device has them."""

from __future__ import annotations

import functools
import struct
from time import perf_counter_ns

from stepwatch._devices import arrays, copies, waiter
from stepwatch._hints import Any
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
    now, dispatched, began = core.now(), False, perf_counter_ns()
    for name, value in values.items():
        try:
            if isinstance(value, (float, int)):
                deliver(now, name, float(value))
            elif getattr(value, "is_cpu", True) is False:
                if value.numel() == 1:
                    copies.read_later(value, functools.partial(deliver, now, name))
                else:
                    deliver(now, name, None)
            elif not arrays.is_asynchronous(value):
                deliver(now, name, value)
            else:
                _log_array(now, name, value, follow=not dispatched)
                dispatched = True
        except Exception:  # a value's attributes may be any code
            deliver(now, name, None)
    core.cost_ns += perf_counter_ns() - began


def _log_array(time: int, name: str, array: Any, follow: bool) -> None:
    wait = arrays.pending(array)
    if follow:
        if wait:
            waiter.watch(wait)
        core.mark(ops.DISPATCHED)
    if wait is None:
        deliver(time, name, array)
    else:
        kept = array.copy() if hasattr(array, "wait_to_read") else array  # that kind is mutable
        waiter.waiter().then(functools.partial(deliver, time, name, kept))


def deliver(time: int, name: str, value: Any) -> None:
    try:
        number = value if type(value) is float else arrays.to_float(value)
    except Exception:  # a value may be anything
        session.warn_of_misuse(f"log({name}=...) got no single number: it is left out")
        return
    if metric := _number_of(name):
        core.put(time, ops.METRIC, metric, _BITS.unpack(_FLOAT.pack(number))[0])


@functools.lru_cache(names.MAX_USER_NAMES)
def _number_of(name: str) -> int | None:
    metric = names.number(name, names.METRIC)
    return None if names.overflowed(metric) else metric
