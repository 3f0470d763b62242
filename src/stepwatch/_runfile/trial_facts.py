"""What a trial of `explain` leaves beside its traces. These files are no part of the format."""

from __future__ import annotations

import dataclasses
import json
import os
from dataclasses import dataclass, field
from typing import NamedTuple

TIME_TRACE, MEMORY_TRACE, _FILE = "time.trace.json", "memory.trace.json", "facts.json"
# A trace's event of this name and a number says "the thread is at this place from now on".
MARKER, STEP_MARKER = "stepwatch:", "stepwatch:step"
NOWHERE, IN_STEPWATCH = 0, 1  # the first two places


class Place(NamedTuple):
    """A line, as reached from another place."""

    caller: int = NOWHERE
    file: str = ""
    line: int = 0
    function: str = ""
    is_users: bool = False
    layer: str = ""
    recomputes: bool = False

    @property
    def where(self) -> str | None:
        return f"{os.path.basename(self.file)}:{self.line}" if self.file else None


@dataclass
class TrialFacts:
    """A cycle lasts from one update to the next. Places go by their index, as text in a key."""

    framework: str = "torch"
    device: str | None = None  # None for a CPU
    places: list[Place] = field(default_factory=lambda: [Place(), Place()])
    unprofiled: list[int] = field(default_factory=list)  # the recorder's time at each cycle's edge
    flops_per_s: dict[str, float] = field(default_factory=dict)  # measured peaks, by precision
    bytes_per_s: float | None = None
    call_s: float | None = None  # of an operator that has next to nothing to do
    has_denormals: bool = False
    zeros: dict[str, float] = field(default_factory=dict)  # their share of a product's operand
    line_runs: dict[str, int] = field(default_factory=dict)  # by place, in the profiled steps
    new_hooks: dict[str, int] = field(default_factory=dict)  # registered, and never removed
    hooks: int = 0
    graph_breaks: list[tuple[str | None, str]] = field(default_factory=list)  # where, and why
    storages: list[tuple[int, int, str]] = field(default_factory=list)  # address, bytes and kind
    overhead_bytes: int = 0  # in use, but in no tensor
    limit_bytes: int | None = None
    ran_out_of_memory: bool = False
    compiled_bytes: dict[str, int] = field(default_factory=dict)  # XLA's, for its largest program

    def write(self, folder: str) -> None:
        with open(os.path.join(folder, _FILE), "w", encoding="ascii") as file:
            json.dump(dataclasses.asdict(self), file)

    @classmethod
    def read(cls, folder: str) -> TrialFacts | None:
        try:
            with open(os.path.join(folder, _FILE), encoding="ascii") as file:
                found = json.load(file)
        except (OSError, ValueError):
            return None
        return cls(**found | {"places": [Place(*one) for one in found["places"]]})
