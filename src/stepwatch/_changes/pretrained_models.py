"""Changes to a Hugging Face model: its activation checkpointing, and its attention."""

from __future__ import annotations

from typing import Any

from stepwatch._changes.change import Override, users_line


def gradient_checkpointing(change: Override, module: Any) -> None:
    def skipped(_: Any) -> Any:
        def leave_off(*_: Any, **__: Any) -> None:
            change.made("gradient_checkpointing=False", users_line())

        return leave_off

    change.patches.wrap(module, "PreTrainedModel.gradient_checkpointing_enable", skipped, None)


def attention(change: Override, module: Any) -> None:
    def choose(call: Any) -> None:
        model, config = call.args[0], call.get("config")
        if getattr(config, "_attn_implementation", None) == "eager" and model._supports_sdpa:
            config._attn_implementation = change.value
            change.made(f'attn_implementation="{change.value}"', users_line())

    change.before(module, "PreTrainedModel.__init__", choose)
