"""The settings that can be changed. None of them defines an experiment."""

from __future__ import annotations

from collections.abc import Callable

SAME, REORDERED, NUMERICS = EFFECTS = "same", "reordered", "numerics"  # the mildest first

Value = bool | int | str


def _at_least(least: int) -> Callable[[str], Value]:
    def read(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= 4096):
            raise ValueError(f"a whole number from {least} to 4096")
        return int(text)

    return read


def _one_of(*values: Value) -> Callable[[str], Value]:
    def read(text: str) -> Value:
        known = {spelled(value): value for value in values}
        if text.lower() not in known:
            raise ValueError(" or ".join(known))
        return known[text.lower()]

    return read


def spelled(value: Value) -> str:
    """Returns a value as it is written after `--with`."""
    return str(value).lower()


class Setting:
    """`appliers` has, for each module whose import triggers one, a function in this package.

    `effect` is what to expect. It stands only where a trial can't check it.
    """

    def __init__(self, read: Callable[[str], Value], effect: str, **appliers: str) -> None:
        self.read, self.effect, self.appliers = read, effect, appliers


_ON, _OFF, _EITHER = _one_of(True), _one_of(False), _one_of(True, False)

SETTINGS = {
    "num_workers": Setting(_at_least(0), REORDERED, torch="loader_options:num_workers"),
    "persistent_workers": Setting(_EITHER, REORDERED, torch="loader_options:persistent_workers"),
    "prefetch_factor": Setting(_at_least(1), SAME, torch="loader_options:prefetch_factor"),
    "pin_memory": Setting(_EITHER, SAME, torch="loader_options:pin_memory"),
    "threads": Setting(_at_least(1), NUMERICS, torch="torch:threads"),
    "detect_anomaly": Setting(_OFF, SAME, torch="debugging:detect_anomaly"),
    "cuda_launch_blocking": Setting(_OFF, SAME, os="debugging:cuda_launch_blocking"),
    "gc_freeze": Setting(_ON, SAME, os="gc_freeze:freeze"),
    "fused_optimizer": Setting(_ON, NUMERICS, torch="torch:fused_optimizer"),
    "tf32": Setting(_ON, NUMERICS, torch="torch:tf32"),
    "autocast": Setting(_one_of("bfloat16", False), NUMERICS, torch="torch:autocast"),
    "channels_last": Setting(_ON, NUMERICS, torch="torch:channels_last"),
    "compile": Setting(_ON, NUMERICS, torch="torch:compile_models"),
    "gradient_checkpointing": Setting(
        _OFF, SAME, **{"transformers.modeling_utils": "pretrained_models:gradient_checkpointing"}
    ),
    "attention": Setting(
        _one_of("sdpa"), NUMERICS, **{"transformers.modeling_utils": "pretrained_models:attention"}
    ),
    "run_eagerly": Setting(
        _OFF, NUMERICS, keras="keras_compile:run_eagerly", tensorflow="tensorflow:run_eagerly"
    ),
    "steps_per_execution": Setting(_at_least(1), SAME, keras="keras_compile:steps_per_execution"),
    "dataset_prefetch": Setting(_ON, SAME, tensorflow="tensorflow:dataset_prefetch"),
    "jax_disable_jit": Setting(_OFF, NUMERICS, jax="jax:turn_off"),
    "jax_debug_nans": Setting(_OFF, SAME, jax="jax:turn_off"),
    "jax_compilation_cache": Setting(_ON, SAME, jax="jax:compilation_cache"),
}


def parse(text: str) -> tuple[str, Value]:
    """Reads SETTING=VALUE. The error completes "--with needs ..."."""
    name, has_value, value = text.partition("=")
    if name not in SETTINGS:
        raise ValueError(f"one of the settings {', '.join(SETTINGS)}")
    if not has_value:
        raise ValueError(f"{name}=VALUE")
    try:
        return name, SETTINGS[name].read(value)
    except ValueError as wanted:
        raise ValueError(f"{wanted} for {name}") from None
