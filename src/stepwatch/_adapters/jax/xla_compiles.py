"""Each trace and compile by name, with the FLOPs of what was compiled and the flags that are on."""

from __future__ import annotations

import contextlib
import re
import sys
import threading
from typing import Any

from stepwatch._adapters import spans
from stepwatch._adapters.jax import costs, traced_facts
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, stand_in
from stepwatch._recorder import compiles, names, session, settings
from stepwatch._recorder.hot import core
from stepwatch._runfile import phases
from stepwatch._runfile.notes import Settings

_JITTED = re.compile(r"jit[(_](.*?)\)?")


def attach(patches: Patches, jax: Any) -> None:
    local = threading.local()

    def on_enter(stage: Any) -> None:
        name, event = str(getattr(stage, "fun_name", "")), str(getattr(stage, "event", ""))
        if "/compile/" in event:
            traced_facts.note_tracing()
            bare = found[1] if (found := _JITTED.fullmatch(name)) else name
            if compiles.enter(spans.COMPILE, bare, counts="backend_compile" in event):
                local.stage = stage
            if "backend_compile" in event:
                _note_rank(jax)

    def on_exit(stage: Any, /, *_: Any) -> None:
        if getattr(local, "stage", None) is stage:
            local.stage = None
            spans.COMPILE.leave()

    def as_a_stage(fmt: str, fun_name: str, event: str | None = None) -> Advised:
        """Older versions make each stage's block with a generator, which has no class to patch."""
        block = yield
        ends = {"__enter__": on_enter, "__exit__": on_exit}
        methods = {name: stand_in(getattr(type(block), name), own) for name, own in ends.items()}
        block.__class__ = type("Stage", (type(block),), methods)
        block.fun_name, block.event = fun_name, event

    # Not `jax.monitoring`: a script may clear its listeners.
    stages = "_src.dispatch.LogElapsedTimeContextManager"
    if patches.advise(jax, f"{stages}.__exit__", on_exit, None):
        patches.advise(jax, f"{stages}.__enter__", on_enter, phases.COMPILE)
    else:
        patches.advise(jax, "_src.dispatch.log_elapsed_time", as_a_stage, phases.COMPILE)
    patches.advise(jax, "_src.compiler.compile_or_get_cached", _read_cost, None)


def _read_cost(*_: Any, **__: Any) -> Advised:
    executable = yield
    if (run := session.current) and run.first_time("JAX's cache"):
        has_cache = getattr(sys.modules["jax"].config, "jax_compilation_cache_dir", None)
        run.note(Settings(compile_cache=None if has_cache else "off"))
    if core.inside(names.TRAINERS_STEP | names.COMPUTE) or traced_facts.thread.trace is not None:
        with contextlib.suppress(Exception):  # not every back end has an analysis
            costs.of_the_run().compiled(executable.cost_analysis())


def note_flags(*, is_jitted: bool = True) -> None:
    config = sys.modules["jax"].config
    if config.jax_disable_jit or not is_jitted:
        costs.of_the_run().runs_op_by_op()
    for flag in ("jax_disable_jit", "jax_debug_nans"):
        if getattr(config, flag, False):
            settings.flag_is_on(flag, flag, flag.removeprefix("jax_"), flag.upper())


def _note_rank(jax: Any) -> None:
    """At a compile, since asking any earlier would start the back end."""
    if (run := session.current) and run.first_time("JAX's rank") and jax.process_count() > 1:
        run.become_a_rank(jax.process_index(), jax.process_count())
