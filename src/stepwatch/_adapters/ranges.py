"""Opt-in: shows each phase as a range in `torch.profiler` and in NVTX."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from stepwatch._recorder import faults, names
from stepwatch._recorder.hot import core

End = Callable[[], object]


class Ranges(threading.local):
    def __init__(self) -> None:
        self._open: list[tuple[int, list[End]]] = []

    def __call__(self, name: int, enters: bool) -> None:
        try:
            if enters:
                self._begin(name)
            else:
                self._end(name)
        except Exception as error:
            core.on_edge = None
            faults.report("phases are no longer shown as ranges", error)

    def _begin(self, name: int) -> None:
        if name in names.table:
            text = names.table[name][0]
            self._open.append((name, [*filter(None, (_in_torch(text), _in_nvtx(text)))]))

    def _end(self, name: int) -> None:
        """Both kinds of range must nest, so those of a span that overlaps this one start again."""
        above = []
        while any(number == name for number, _ in self._open):
            number, ends = self._open.pop()
            for end in ends:
                end()
            if number == name:
                break
            above.append(number)
        for number in reversed(above):
            self._begin(number)


def _in_torch(text: str) -> End | None:
    profiler = sys.modules.get("torch.autograd.profiler")
    if not getattr(profiler, "_is_profiler_enabled", False):
        return None
    shown = profiler.record_function(text)  # type: ignore[union-attr]
    shown.__enter__()
    return lambda: shown.__exit__(None, None, None)


def _in_nvtx(text: str) -> End | None:
    cuda, end = sys.modules.get("torch.cuda"), None
    if nvtx := _nvtx_package():
        nvtx.push_range(text)
        end = nvtx.pop_range
    elif cuda and hasattr(cuda, "nvtx") and cuda.is_initialized():
        cuda.nvtx.range_push(text)
        end = cuda.nvtx.range_pop
    return end


@functools.cache
def _nvtx_package() -> Any:
    with contextlib.suppress(ImportError):
        import nvtx

        return nvtx
    return None
