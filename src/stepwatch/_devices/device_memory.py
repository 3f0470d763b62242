"""Records the counters that a framework's allocator keeps on the host. It resets none of them."""

from __future__ import annotations

import sys

from stepwatch._recorder import session, usage
from stepwatch._recorder.hot import core
from stepwatch._runfile import notes, ops


def record(peak: int, allocated: int, reserved: int) -> None:
    usage.latest[ops.DEVICE_ALLOCATED] = allocated
    readings = {
        ops.DEVICE_MEMORY: peak,
        ops.DEVICE_ALLOCATED: allocated,
        ops.DEVICE_RESERVED: reserved,
    }
    for op, value in readings.items():
        if value or op == ops.DEVICE_MEMORY:
            core.put(core.now(), op, 0, value)


def record_of_xla() -> None:
    """For JAX's first device, once the job has started its back end. A CPU's has no counters."""
    backend = getattr(sys.modules.get("jax._src.xla_bridge"), "_default_backend", None)
    if backend is None or backend.platform == "cpu":
        return
    if stats := backend.local_devices()[0].memory_stats():
        record(
            *(stats.get(name, 0) for name in ("peak_bytes_in_use", "bytes_in_use", "pool_bytes"))
        )
        if session.current and session.current.first_time("JAX's memory"):
            session.note(notes.Device(memory=stats.get("bytes_limit")))


def record_of_tensorflow() -> None:
    """For the first GPU, once the job has started the runtime. It doesn't tell the limit."""
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    if getattr(context, "_initialized", False) and getattr(context, "_num_gpus", 0):
        stats = context.get_memory_info("GPU:0")  # type: ignore[union-attr]
        record(stats["peak"], stats["current"], 0)
