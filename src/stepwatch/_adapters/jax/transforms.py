"""Watches what JAX's public transformations make. JAX's own code goes round these names."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from stepwatch._adapters.jax import costs, known_calls, pytrees, stages, traced_facts
from stepwatch._adapters.jax.roles import Given
from stepwatch._adapters.jax.traced_facts import Gradient, Trace
from stepwatch._adapters.jax.watcher import Watcher
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, caller, stand_in
from stepwatch._recorder.frames import PACKAGE_FOLDER

_UNWATCHED = ("jax", "keras")  # Keras's adapter counts its steps
_BODY_OF = {"scan": (0, "f"), "fori_loop": (2, "body_fun"), "while_loop": (1, "body_fun")}


def attach(patches: Patches, jax: Any) -> None:
    if known_calls.is_top_level is bool:
        patches.lose("steps")
        return
    # JAX names the user's line in its errors, and would take a frame of ours for that.
    for module in ("jax._src.source_info_util", "jax._src.traceback_util"):
        if exclude := getattr(sys.modules.get(module), "register_exclusion", None):
            exclude(PACKAGE_FOLDER)
    patches.advise(jax, "jit", functools.partial(_watch_result, _watch_jitted), "steps")
    patches.advise(jax, "pmap", functools.partial(_watch_result, _watch_mapped), "steps")
    for name in ("grad", "value_and_grad"):
        patches.advise(jax, name, _watch_gradients, "steps")
    for name, body in _BODY_OF.items():
        patches.advise(jax.lax, name, functools.partial(_watch_loop, body), "steps")
    stages.attach(patches, jax)


def _watch_result(watch: Callable[[Any, Any], Any], /, *args: Any, **kwargs: Any) -> Advised:
    if str(caller().f_globals.get("__name__")).partition(".")[0] in _UNWATCHED:
        return None
    made = yield
    function = args[0] if args else kwargs.get("fun")
    if function is None:  # only options: the result is a decorator
        return stand_in(made, functools.partial(_watch_result, watch))
    return watch(made, function)


def _watch_jitted(jitted: Any, function: Any) -> Any:
    watcher, options = Watcher(function), getattr(jitted, "_jit_info", None)
    if options is not None:
        watcher.static = (*options.static_argnums, *options.static_argnames)
    return stages.watched(jitted, watcher)


def _watch_mapped(mapped: Any, function: Any) -> Any:
    return stand_in(mapped, Watcher(function, is_mapped=True).replayer())


def _watch_gradients(fun: Any, argnums: Any = 0, *_: Any, **__: Any) -> Advised:
    return stand_in((yield), functools.partial(_take_gradient, Watcher(fun), argnums))


def _take_gradient(watcher: Watcher, positions: Any, /, *args: Any, **kwargs: Any) -> Advised:
    gradient = _gradient_of(positions, (args, kwargs))
    if gradient is not None and known_calls.is_recorded():
        return watcher.call_eagerly((args, kwargs), Trace((gradient,)))
    if gradient is not None and traced_facts.thread.trace is not None:
        traced_facts.thread.trace.gradients += (gradient,)
    # Gradients that the loss itself takes, as a penalty does, are no sign of parameters.
    return traced_facts.run(Trace())


def _gradient_of(positions: Any, given: Given) -> Gradient | None:
    args, kwargs = given
    try:
        chosen = positions if isinstance(positions, (tuple, list)) else [positions]
        chosen = [range(len(args))[at] for at in chosen]
        others = [value for at, value in enumerate(args) if at not in chosen]
        data = [one for one in pytrees.arrays_in((others, kwargs)) if not pytrees.is_key(one)]
        return Gradient(pytrees.shapes_in([args[at] for at in chosen]), pytrees.shapes_in(data))
    except Exception:  # wrong arguments, which JAX is about to explain
        return None


def _watch_loop(body_at: tuple[int, str], /, *args: Any, **kwargs: Any) -> Advised | None:
    costs.of_the_run().has_traced_a_loop = True
    position, keyword = body_at
    body = args[position] if len(args) > position else kwargs.get(keyword)
    return Watcher(body, is_loop=True).advice(*args, **kwargs)
