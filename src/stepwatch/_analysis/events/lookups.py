"""What the numbers in a file's records stand for, and the job's plan, as its notes give them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stepwatch._runfile import notes
from stepwatch._runfile.format import AUTOMATIC, HANG_AFTER_S
from stepwatch._runfile.notes import CallSite, Lines
from stepwatch._runfile.reader import ProcessFile

Name = tuple[str, str]  # its text, and who used it

LOST: Name = ("(name lost)", AUTOMATIC)


def names_of(file: ProcessFile) -> dict[int, Name]:
    table = file.note(notes.Tree).names
    return {int(number): (str(text), str(kind)) for number, (text, kind) in table.items()}


def call_sites_of(file: ProcessFile) -> dict[int, CallSite]:
    return {int(number): site for number, site in file.note(notes.CallSites).items()}


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    is_users: bool = True

    @property
    def where(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def is_in(self, lines: Lines) -> bool:
        return any(file == self.file and first <= self.line <= last for file, first, last in lines)


def frames_of(noted: Sequence[Sequence[Any]]) -> tuple[Frame, ...]:
    return tuple(
        Frame(str(f), int(line), str(name), *map(bool, own)) for f, line, name, *own in noted
    )


@dataclass(frozen=True)
class SampledStack:
    frames: tuple[Frame, ...] = ()  # the user's and the training loop's, innermost first
    called: str | None = None  # the library function that the first frame called
    innermost: Frame | None = None  # the library function that was running
    transform: str | None = None  # the innermost of a library's callable objects
    is_importing: bool = False
    is_in_stepwatch: bool = False  # in its own code, or in the standard library's on its behalf

    @property
    def own_frame(self) -> Frame | None:
        return next((frame for frame in self.frames if frame.is_users), None)


def sampled_stack(file: ProcessFile, number: int) -> SampledStack:
    if noted := file.entry(notes.SampledStacks, number):
        innermost = frames_of([noted[2]])[0] if noted[2] else None
        return SampledStack(frames_of(noted[0]), noted[1], innermost, *noted[3:6])
    line = file.entry(notes.SampledLines, number)
    return SampledStack(frames_of([line] if line else []))


@dataclass(frozen=True)
class JobPlan:
    """The job's length and settings, as the user gave them or else as its trainer or marks did."""

    epochs: int | None = None
    steps: int | None = None
    steps_per_epoch: int | None = None
    first_step: int = 0
    one_pass: bool = False  # nothing says that the loader is walked more than once
    max_steps: int | None = None
    unit: str = "samples"
    warmup: int | None = None
    hang_after: float = HANG_AFTER_S
    is_given: bool = False


def plan_of(file: ProcessFile) -> JobPlan:
    declared, given = file.note(notes.Plan), file.note(notes.Given)
    is_given = given.epochs is not None or given.steps is not None
    length = given if is_given else declared
    return JobPlan(
        epochs=length.epochs,
        steps=length.steps,
        steps_per_epoch=declared.steps_per_epoch,
        first_step=declared.first_step,
        one_pass=declared.one_pass,
        max_steps=given.max_steps,
        unit=declared.unit,
        warmup=given.warmup,
        hang_after=given.hang_after or HANG_AFTER_S,
        is_given=is_given,
    )


class LayerName(NamedTuple):
    model: str
    path: str  # as in `named_modules()`
    type: str
    parameters: int  # its own, without its children's


def layer_names_of(file: ProcessFile) -> dict[str, LayerName]:
    return {number: LayerName(*name) for number, name in file.note(notes.Layers).items()}
