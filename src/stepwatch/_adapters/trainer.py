"""What a framework's own training loop declares: its epochs, its steps and its plan."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any

from stepwatch._adapters import spans
from stepwatch._devices import metrics
from stepwatch._passive import dict_of, shape_of
from stepwatch._recorder import bounds, loaders, names, session
from stepwatch._recorder.hot import core
from stepwatch._runfile import ops
from stepwatch._runfile.notes import Plan


def epoch_starts(number: int) -> None:
    core.seen |= names.DATA | names.TRAINER
    bounds.leave_to_trainer()
    core.mark(ops.EPOCH, ops.BY_TRAINER, number)


def epoch_ends() -> None:
    core.mark(ops.EPOCH_END, ops.BY_TRAINER)


def step_starts() -> None:
    core.mark(ops.STEP, ops.BY_TRAINER)


def step_has_batch(size: int, tokens: int | None = None) -> None:
    core.mark(ops.STEP_BATCH, ops.BY_TRAINER, size)
    if tokens is not None:
        core.mark(ops.TOKENS, 0, tokens)


def tokens_in(batch: Any) -> int | None:
    """Returns how many a tokenizer's batch holds, with its padding."""
    tokens = (dict_of(batch) or {}).get("input_ids")
    shape = None if tokens is None else shape_of(tokens)
    return None if shape is None else math.prod(shape)


def steps_end() -> None:
    core.mark(ops.STEP_END, ops.BY_TRAINER)


def plan(**lengths: Any) -> None:
    """Frameworks write an unknown length as None, -1 or infinity."""
    known = {
        key: int(length)
        for key, length in lengths.items()
        if isinstance(length, (int, float)) and 0 <= length < math.inf
    }
    if session.current and session.current.first_time(f"plan {known}"):
        session.note(Plan.read(known))


def resumes_at(steps_done: int) -> None:
    if session.current and session.current.first_time("resume"):
        session.note(Plan(first_step=steps_done))


def loads_from(loader: object) -> None:
    if loader is not None:
        loaders.number_of(loader, declared=True)


def log(values: Mapping[str, Any] | None) -> None:
    """Records the metrics that are plain numbers. The prefix "val_" marks those of validation."""
    for name, value in (dict_of(values) or {}).items():
        if type(name) is str and issubclass(type(value), numbers.Real):
            validates = name.startswith("val_") and spans.VALIDATION.enter()
            metrics.deliver(core.now(), name.removeprefix("val_"), value)
            if validates:
                spans.VALIDATION.leave()
