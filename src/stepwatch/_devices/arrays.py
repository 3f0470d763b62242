"""Arrays whose values may not exist yet, and how to wait for each kind."""

from __future__ import annotations

from stepwatch._devices import waiter
from stepwatch._devices.waiter import Wait
from stepwatch._hints import Any


def is_asynchronous(value: Any) -> bool:
    if hasattr(type(value), "backing_device"):  # TensorFlow, whose missing attributes are slow
        return "GPU" in value.backing_device
    return hasattr(value, "block_until_ready") or hasattr(value, "wait_to_read")  # JAX, MXNet


def pending(array: Any) -> Wait | None:
    """A call that returns once an asynchronous array is computed; None if it is already."""
    if hasattr(array, "is_ready"):
        try:
            return None if array.is_ready() else array.block_until_ready
        except RuntimeError:  # donated
            return None
    wait: Wait = getattr(array, "wait_to_read", None) or array.numpy
    return wait


def follow(value: Any) -> None:
    """Books the time until `value` is computed to the phase that ends next."""
    if is_asynchronous(value) and (wait := pending(value)):
        waiter.watch(wait)


def to_float(value: Any) -> float:
    if hasattr(value, "asscalar"):
        return float(value.asscalar())
    return float(value.item() if hasattr(value, "item") else value)
