"""One of PyTorch's accelerators, behind the few calls that stepwatch makes of it.

They go to the device type's own module, such as `torch.cuda`. Every version has those, and unlike
`torch.Event` in most, they never give the current device a context when the job uses another.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable

from stepwatch._hints import Any

_WAITS_TO_TIME = ("mps",)  # its `elapsed_time` drains the stream
_LEAST_MEMORY = 0.1  # of the fullest device's; less is a stray tensor


class TorchDevice:
    def __init__(self, kind: str, index: int) -> None:
        self.kind, self.index = kind, index
        self.module = getattr(sys.modules["torch"], kind)
        self.waits_to_time = kind in _WAITS_TO_TIME
        self.is_capturing: Callable[[], bool] = getattr(
            self.module, "is_current_stream_capturing", bool
        )
        self._made: list[Any] = []
        self._spare: list[Any] = []

    def current_stream(self) -> Any:
        return self.module.current_stream(self.index)

    def record(self, stream: Any) -> Any:
        """Returns an event that marks this place in a stream. Give it back with `release`."""
        if not self._spare:
            self._made.append(self._new_event())
            self._spare.append(self._made[-1])
        self._record(event := self._spare.pop(), stream)
        return event

    def release(self, event: Any) -> None:
        self._spare.append(event)

    def elapsed_ns(self, earlier: Any, later: Any) -> int:
        return round(float(earlier.elapsed_time(later)) * 1e6)

    def synchronize(self) -> None:
        self.module.synchronize(self.index)

    def name(self) -> str:
        return str(self._property("name") or self.kind)

    def memory_size(self) -> int | None:
        return int(self._property("total_memory") or 0) or None

    def peak_memory(self) -> int:
        peak = getattr(self.module, "max_memory_allocated", None)
        return int(peak(self.index)) if peak else 0

    def memory_now(self) -> tuple[int, int]:
        """Returns the bytes that are allocated, and those that the allocator has reserved."""
        readers = (
            getattr(self.module, f"memory_{name}", None) for name in ("allocated", "reserved")
        )
        allocated, reserved = (int(read(self.index)) if read else 0 for read in readers)
        return allocated, reserved

    def nvidia_utilisation(self) -> Callable[[], int] | None:
        with contextlib.suppress(Exception):  # optional, and not for every GPU
            if self.kind == "cuda" and not sys.modules["torch"].version.hip:
                import pynvml

                pynvml.nvmlInit()
                # By its UUID: CUDA_VISIBLE_DEVICES renumbers devices, and NVML doesn't.
                handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{self._property('uuid')}")
                pynvml.nvmlDeviceGetUtilizationRates(handle)
                return lambda: int(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu)
        return None

    def _property(self, name: str) -> Any:
        properties = getattr(self.module, "get_device_properties", None)
        return getattr(properties(self.index), name, None) if properties else None

    def _new_event(self) -> Any:
        return self.module.Event(enable_timing=True)

    def _record(self, event: Any, stream: Any) -> None:
        event.record(stream)


class _Mps(TorchDevice):
    """It has one stream, and keeps no peak."""

    def current_stream(self) -> Any:
        return None

    def elapsed_ns(self, earlier: Any, later: Any) -> int:
        # Its times are those of callbacks, and it raises unless the later one came later.
        with contextlib.suppress(RuntimeError):
            return super().elapsed_ns(earlier, later)
        return 0

    def synchronize(self) -> None:
        self.module.synchronize()

    def memory_size(self) -> int | None:
        return int(getattr(self.module, "recommended_max_memory", int)()) or None

    def peak_memory(self) -> int:
        return int(self.module.current_allocated_memory())

    def _record(self, event: Any, stream: Any) -> None:
        event.record()


class _Generic(TorchDevice):
    """A back end whose module has no events. These calls restore the device, so it is set first."""

    def current_stream(self) -> Any:
        return sys.modules["torch"].accelerator.current_stream(self.index)

    def elapsed_ns(self, earlier: Any, later: Any) -> int:
        with self._as_current():
            return super().elapsed_ns(earlier, later)

    def synchronize(self) -> None:
        with self._as_current():
            sys.modules["torch"].accelerator.synchronize(self.index)

    def _new_event(self) -> Any:
        return sys.modules["torch"].Event(self.kind, enable_timing=True)

    def _record(self, event: Any, stream: Any) -> None:
        with self._as_current():
            event.record(stream)

    def _as_current(self) -> Any:
        return sys.modules["torch"].accelerator.device_index(self.index)


_known: dict[tuple[str, int], TorchDevice | None] = {}


def device_of(kind: str, index: int | None) -> TorchDevice | None:
    """Returns None for a device with no streams to follow, such as the CPU or XLA's."""
    key = kind, index or 0
    if key not in _known:
        torch = sys.modules["torch"]
        module = getattr(torch, kind, None)
        made: TorchDevice | None = None
        if kind == "mps":
            made = _Mps(*key) if hasattr(module, "Event") else None
        elif kind != "cpu" and hasattr(module, "Event") and hasattr(module, "current_stream"):
            made = TorchDevice(*key)
        elif kind == plug_in_kind(torch) and hasattr(
            getattr(torch, "accelerator", 0), "device_index"
        ):
            made = _Generic(*key)
        _known[key] = made
    return _known[key]


def devices_in_use() -> list[TorchDevice]:
    """Returns those that hold the job's tensors. Asking starts no driver and makes no context."""
    torch = sys.modules.get("torch")
    if torch is None or getattr(torch.__spec__, "_initializing", False):
        return []
    used: dict[tuple[str, int], int] = {}
    for kind in ("cuda", "xpu", plug_in_kind(torch)):
        module: Any = getattr(torch, kind, None)
        if hasattr(module, "memory_allocated") and getattr(module, "is_initialized", bool)():
            used |= {(kind, n): module.memory_allocated(n) for n in range(module.device_count())}
    if sys.platform == "darwin" and torch.backends.mps.is_available():
        used["mps", 0] = torch.mps.current_allocated_memory()
    least = _LEAST_MEMORY * max(used.values(), default=0)
    return [found for key, size in used.items() if size > least and (found := device_of(*key))]


def accelerator_kind(torch: Any) -> str | None:
    """Returns the type of the machine's accelerator. CUDA's are counted without a context."""
    if sys.platform == "darwin" and torch.backends.mps.is_available():
        return "mps"
    counts = {kind: getattr(torch, kind, None) for kind in (plug_in_kind(torch), "cuda")}
    return next((kind for kind, one in counts.items() if getattr(one, "device_count", int)()), None)


def plug_in_kind(torch: Any) -> str:
    """Returns the device type of the back end that a package has plugged into torch."""
    return str(getattr(torch._C, "_get_privateuse1_backend_name", str)())


inherited: list[object] = []  # whatever else holds events or pinned memory


def _after_fork() -> None:
    """Freeing an event in a forked child aborts it, so there the parent's are never freed."""
    if any(_known.values()):
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object([*inherited, dict(_known)]))
    _known.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
