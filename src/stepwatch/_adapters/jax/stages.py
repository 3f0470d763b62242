"""What `jax.jit` returns, and the functions that are compiled ahead of time from it."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

from stepwatch._adapters.jax.watcher import Watcher
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, stand_in
from stepwatch._recorder import identities
from stepwatch._recorder.hot import Probe, Replayer, core

_watchers: dict[int, Watcher] = {}  # by the `id` of a traced, lowered or compiled function


def attach(patches: Patches, jax: Any) -> None:
    for advance in ("Traced.lower", "Lowered.compile"):
        patches.advise(jax.stages, advance, _hand_on, None)
    watching = Replayer(core, _watch_call, frames=1, by_subject=True)
    patches.advise(jax.stages, "Compiled.__call__", watching, None)


def watched(jitted: Any, watcher: Watcher) -> Probe:
    """Returns a stand-in: a jitted function is called straight from C++, and so has no seam."""

    def staging(*args: Any, **kwargs: Any) -> Advised:
        _follow((yield from watcher.observe(*args, **kwargs)), watcher)

    # These trace the function, and a later call finds that trace in JAX's cache.
    advices: dict[str, Any] = {"lower": staging, "trace": staging, "eval_shape": watcher.observe}
    own = {n: stand_in(getattr(jitted, n), one) for n, one in advices.items() if hasattr(jitted, n)}
    return stand_in(jitted, watcher.replayer(), own={**own, "stepwatch_watcher": watcher})


def _follow(stage: Any, watcher: Watcher | None) -> None:
    """The calls of the function that a stage leads to will go to `watcher`."""
    if watcher is not None:
        with contextlib.suppress(TypeError):
            weakref.finalize(stage, _watchers.pop, id(stage), None).atexit = False
            _watchers[id(stage)] = watcher


def _hand_on(stage: Any, /, *_: Any, **__: Any) -> Advised:
    _follow((yield), _watchers.get(id(stage)))


def _watch_call(compiled: Any, /, *args: Any, **kwargs: Any) -> Advised | None:
    watcher = _watchers.get(id(compiled))
    identities.number_of(compiled)  # so that no replay outlives it
    return watcher.advice_for_a_stage(compiled, *args, **kwargs) if watcher else None
