"""A profile's lines and operators, as the rows of `explain`."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from stepwatch._analysis.trace.attribution import PYTHON, RECOMPUTATION, Row
from stepwatch._analysis.trace.profile import Profile, seconds_of
from stepwatch._runfile.phases import BACKWARD

K = TypeVar("K", bound=Hashable)
_MAIN_PART = 0.8


@dataclass(frozen=True)
class LineTime:
    where: str | None  # "recomputation" for all of that
    file: str | None
    function: str | None
    layer: str | None
    phase: str  # of `forward_s`, which is the line's own time
    forward_s: float
    backward_s: float


@dataclass(frozen=True)
class OperatorTime:
    name: str
    where: str | None
    layer: str | None
    calls: float
    forward_s: float
    backward_s: float
    limited_by: str | None
    of_peak: float | None  # the share of the peak at which its products run


def grouped(rows: Iterable[Row], key: Callable[[Row], K]) -> dict[K, list[Row]]:
    """Returns the rows by a key, the costliest group first."""
    groups = defaultdict[K, list[Row]](list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(sorted(groups.items(), key=lambda item: -seconds_of(item[1])))


def like_layers(name: str) -> str:
    """Returns a layer's name with `*` for the number of a repeated block."""
    return re.sub(r"(?<=\.)\d+(?=\.)", "*", name)


def _split(rows: list[Row]) -> tuple[float, float]:
    backward = seconds_of([row for row in rows if row.phase in (BACKWARD, RECOMPUTATION)])
    return max(0.0, seconds_of(rows) - backward), backward


def _layer(profile: Profile, rows: list[Row]) -> str | None:
    name, own = next(
        iter(grouped(rows, lambda r: like_layers(profile.places[r.place].layer)).items())
    )
    return name if name and seconds_of(own) >= _MAIN_PART * seconds_of(rows) else None


def lines_of(profile: Profile) -> list[LineTime]:
    def key(row: Row) -> tuple[object, ...]:
        place = profile.places[row.place]
        if row.phase == RECOMPUTATION:
            return (RECOMPUTATION,)
        return (place.file, place.line) if place.file else (row.phase == BACKWARD or row.phase,)

    found = []
    for rows in grouped(profile.rows, key).values():
        place, phases = profile.places[rows[0].place], Counter[str]()
        for row in rows:
            phases[row.phase] += row.seconds * (row.phase != BACKWARD)  # type: ignore[assignment]
        phase = phases.most_common(1)[0][0]
        if phase == RECOMPUTATION:
            found.append(LineTime(phase, None, None, None, phase, *_split(rows)))
        else:
            named = place.where, place.file or None, place.function or None
            found.append(LineTime(*named, _layer(profile, rows), phase, *_split(rows)))
    return found


def operators_of(profile: Profile) -> list[OperatorTime]:
    def key(row: Row) -> tuple[str, str | None]:
        return row.name, profile.places[row.place].where

    found = []
    for (name, where), rows in grouped((r for r in profile.rows if r.name != PYTHON), key).items():
        first = [row for row in rows if row.phase not in (BACKWARD, RECOMPUTATION)] or rows
        of_peak = profile.least_s(rows) / seconds_of(rows) or None
        calls, layer = sum(row.calls for row in first), _layer(profile, rows)
        limit = profile.limit_of(rows)
        found.append(OperatorTime(name, where, layer, calls, *_split(rows), limit, of_peak))
    return found
