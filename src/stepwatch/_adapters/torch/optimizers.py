"""Optimizers' steps. A library's class gets a probe, and the user's own is left as it is."""

from __future__ import annotations

import gc
import threading
import weakref
from typing import Any

from stepwatch._adapters import spans
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, within
from stepwatch._adapters.torch import torch_settings
from stepwatch._adapters.torch.probes import probes_of
from stepwatch._recorder import stacks
from stepwatch._recorder.hot_types import Describer
from stepwatch._runfile import ops, phases


def attach(patches: Patches, torch: Any, describe: Describer) -> None:
    probes, base = probes_of(patches), torch.optim.Optimizer
    done: weakref.WeakSet[type] = weakref.WeakSet()
    own_steps = _OwnSteps(describe)

    def time_class(kind: type) -> None:
        if not stacks.is_a_librarys(kind):
            if base not in done:
                done.add(base)
                own_steps.attach(patches, torch)
        elif kind not in done and kind is not base:
            done.add(kind)
            probes.put(kind, "step", spans.OPTIMIZER, None, leave=ops.UPDATE, describe=describe)

    def on_new_optimizer(optimizer: Any) -> Advised:
        yield
        torch_settings.add_optimizer(optimizer)
        time_class(type(optimizer))

    if patches.advise(base, "_patch_step_function", on_new_optimizer, phases.OPTIMIZER):
        in_use = [kind for kind in _subclasses(base) if hasattr(vars(kind).get("step"), "hooked")]
        for kind in in_use:
            time_class(kind)
        # A scheduler that was made before we attached holds on to its optimizer's bare step.
        for found in gc.get_objects() if in_use else ():
            if issubclass(type(found), base) and "step" in vars(found):
                probes.put(found, "step", None, None, advice=_timing(found, describe))
    probes.put(base, "zero_grad", spans.AROUND_OPTIMIZER, None)
    scaler = "amp.GradScaler" if hasattr(torch.amp, "GradScaler") else "cuda.amp.GradScaler"
    probes.put(torch, f"{scaler}.step", spans.AROUND_OPTIMIZER, None)
    probes.put(torch, f"{scaler}.update", spans.AROUND_OPTIMIZER, None, leave=ops.ROUND)


def _timing(optimizer: Any, describe: Describer) -> Any:
    return lambda *_, **__: within(spans.OPTIMIZER, leave=(ops.UPDATE, *describe(optimizer)))


class _OwnSteps(threading.local):
    """torch runs every `step` inside a profiler's range, and calls a hook of its own after it."""

    def __init__(self, describe: Describer) -> None:
        self._describe = describe
        self._range: Any = None
        self._mark: tuple[int, ...] = ()

    def attach(self, patches: Patches, torch: Any) -> None:
        probes, kind = probes_of(patches), torch.autograd.profiler.record_function
        patches.advise(kind, "__enter__", self._enter, phases.OPTIMIZER)
        patches.advise(kind, "__exit__", self._exit, phases.OPTIMIZER)
        probes.put(torch.optim.Optimizer, "_optimizer_step_code", None, "updates", advice=self._ran)

    def _enter(self, opened: Any) -> None:
        if opened.name.startswith("Optimizer.step#") and spans.OPTIMIZER.enter():
            self._range, self._mark = opened, ()

    def _ran(self, optimizer: Any) -> None:
        if self._range is not None and f"#{type(optimizer).__name__}." in self._range.name:
            self._mark = (ops.UPDATE, *self._describe(optimizer))

    def _exit(self, closed: Any, /, error: Any = None, *_: Any) -> None:
        if closed is self._range:
            self._range = None
            spans.OPTIMIZER.leave(*(() if error else self._mark))


def _subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [found for child in children for found in (child, *_subclasses(child))]
