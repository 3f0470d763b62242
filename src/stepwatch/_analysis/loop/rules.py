"""What a rule returns: a label with its reason, or None if it can't tell."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

TRAINER, MARKS, INFERRED = "trainer", "marks", "inferred"


class Purpose(enum.Enum):
    TRAINING = enum.auto()
    ROLLOUT = enum.auto()
    GENERATION = enum.auto()  # that nothing learns from, before or after the training
    REFERENCE = enum.auto()  # a model that never learns, on the input of one that does
    VALIDATION = enum.auto()
    UNUSED = enum.auto()


@dataclass(frozen=True)
class Label:
    purpose: Purpose
    why: str


@dataclass(frozen=True)
class Reason:
    """How a count was reached: an entry of the report's `basis`."""

    source: str | None  # TRAINER, MARKS or INFERRED; None if there is no count
    why: str


def first_label(rules: Sequence[Callable[[T], Label | None]], subject: T) -> Label | None:
    """Returns the label of the first rule that can tell."""
    return next((label for rule in rules if (label := rule(subject))), None)
