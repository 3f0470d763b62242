"""trl's trainers: a rollout with its generation, its rewards and its reference model."""

from __future__ import annotations

import functools
from typing import Any

from stepwatch._adapters import generation, spans
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, stand_in, within
from stepwatch._passive import attribute
from stepwatch._recorder import names
from stepwatch._recorder.hot import Span, core
from stepwatch._runfile import phases


def attach_rollouts(patches: Patches, module: Any) -> None:
    """For GRPO and RLOO."""
    kind = getattr(module, "GRPOTrainer", None) or module.RLOOTrainer
    patches.time(kind, "_generate_and_score_completions", spans.ROLLOUT, phases.ROLLOUT)
    patches.time(kind, "_generate_single_turn", spans.GENERATE, None)  # vLLM's too
    patches.advise(kind, "_calculate_rewards", _rewards, phases.REWARD)
    patches.advise(kind, "_get_per_token_logps_and_entropies", _scores, phases.REFERENCE)
    attach_adapters(patches, module)


def _rewards(trainer: Any, /, *args: Any, **_: Any) -> Advised:
    generation.completions_seen(args[3] if len(args) > 3 else None)
    return within(spans.REWARD)


def _scores(trainer: Any, model: Any = None, /, *_: Any, **__: Any) -> Advised | None:
    is_the_reference = model is not None and model is attribute(trainer, "ref_model")
    return within(spans.REFERENCE) if is_the_reference else None


def attach_adapters(patches: Patches, module: Any) -> None:
    """With peft, the reference is the model itself, within a block that switches its adapter."""

    def as_reference(*_: Any, **__: Any) -> Advised:
        block = yield
        kind: type = type(block)
        block.__class__ = _timed(kind)

    patches.advise(module, "use_adapter", as_reference, None)


@functools.cache
def _timed(kind: type) -> type:
    def enter(_: Any) -> None:
        spans.REFERENCE.enter()

    def leave(*_: Any) -> None:
        spans.REFERENCE.leave()

    ends = {"__enter__": enter, "__exit__": leave}
    return type(
        kind.__name__, (kind,), {n: stand_in(getattr(kind, n), own) for n, own in ends.items()}
    )


def attach_reward_functions(patches: Patches, module: Any) -> None:
    """trl times each reward function in a block that bears its name."""
    opened: dict[int, Span] = {}

    def enter(block: Any) -> None:
        if core.inside(names.REWARDS) and type(name := attribute(block, "name")) is str:
            span = Span(core, names.number(name.rpartition(".")[2], names.BLOCK), 0, 0)
            if not name.endswith("_calculate_rewards") and span.enter():
                opened[id(block)] = span

    def leave(block: Any, /, *_: Any) -> None:
        if span := opened.pop(id(block), None):
            span.leave()

    patches.advise(module, "ProfilingContext.__enter__", enter, None)
    patches.advise(module, "ProfilingContext.__exit__", leave, None)
