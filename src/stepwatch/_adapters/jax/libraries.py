"""What Optax and Flax do outside a jitted function, and the updates that they make inside one."""

from __future__ import annotations

import os
import sys
import weakref
from typing import Any

from stepwatch._adapters import spans
from stepwatch._adapters.jax import known_calls, pending_updates, traced_facts
from stepwatch._adapters.jax.traced_facts import Trace
from stepwatch._adapters.jax.watcher import Watcher
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, within

_steps_to_an_update: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def attach_optax(patches: Patches, optax: Any) -> None:
    patches.advise(optax, "apply_updates", _watch_apply, "steps")
    if patches.advise(optax, "MultiSteps.update", _note_accumulation, None):
        patches.advise(optax, "MultiSteps.__init__", _keep_interval, None)


def attach_linen(patches: Patches, linen: Any) -> None:
    _skip_frames_of("flax")
    watcher = Watcher(linen.Module.apply)
    watcher.is_method = True

    def watch(*args: Any, **kwargs: Any) -> Advised | None:
        return watcher.call_eagerly((args, kwargs), Trace()) if known_calls.is_recorded() else None

    patches.advise(linen, "Module.apply", watch, None)


def attach_nnx(patches: Patches, nnx: Any) -> None:
    _skip_frames_of("flax")
    patches.advise(nnx, "Optimizer.update", _time_optimizer, None)
    for kind in ("JitWrapped", "SimpleJitWrapped"):
        patches.advise(nnx, f"transforms.compilation.{kind}.__call__", _time_split_and_merge, None)


def _skip_frames_of(package: str) -> None:
    folder = os.path.dirname(sys.modules[package].__file__ or "") + os.sep
    if folder not in known_calls.plumbing:
        known_calls.plumbing += (folder,)


def _time_optimizer(*_: Any, **__: Any) -> Advised | None:
    return within(spans.AROUND_OPTIMIZER) if known_calls.is_recorded() else None


def _watch_apply(*args: Any, **kwargs: Any) -> Advised:
    if (trace := traced_facts.thread.trace) is not None:
        trace.applies_updates = trace.applies_once = True
    if known_calls.is_recorded():
        yield from within(spans.AROUND_OPTIMIZER)
        pending_updates.after_update((args, kwargs))


def _keep_interval(optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
    interval = args[1] if len(args) > 1 else kwargs.get("every_k_schedule")
    if type(interval) is int and interval > 0:
        _steps_to_an_update[optimizer] = interval


def _note_accumulation(optimizer: Any, /, *_: Any, **__: Any) -> None:
    if traced_facts.thread.trace is not None:
        traced_facts.thread.trace.accumulates = _steps_to_an_update.get(optimizer, 1)


def _time_split_and_merge(function: Any, /, *_: Any, **__: Any) -> Advised | None:
    """NNX takes its modules apart before the jitted call, and puts them together after it."""
    watcher = getattr(getattr(function, "jitted_fn", None), "stepwatch_watcher", None)
    is_timed = watcher is not None and watcher.works_on_a_model and known_calls.is_recorded()
    return within(known_calls.PLAIN_COMPUTE) if is_timed else None
