"""The arguments of Keras's `Model.compile`."""

from __future__ import annotations

from typing import Any

from stepwatch._changes.change import CallArguments, Override, users_line


def _set(change: Override, keras: Any, default: object) -> None:
    def edit(call: CallArguments) -> None:
        if call.get(change.setting, default) != change.value:
            call.set(change.setting, change.value)
            change.made(f"model.compile(..., {change.setting}={change.value})", users_line())

    change.before(keras, "Model.compile", edit)


def run_eagerly(change: Override, keras: Any) -> None:
    _set(change, keras, False)


def steps_per_execution(change: Override, keras: Any) -> None:
    _set(change, keras, 1)
