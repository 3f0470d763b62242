"""A profile's rows, each of which one finding may claim."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from stepwatch._analysis.trace.attribution import Row
from stepwatch._analysis.trace.profile import Profile, seconds_of
from stepwatch._analysis.trace.profile_rows import grouped
from stepwatch._findings import gain, thresholds
from stepwatch._findings.finding import Finding
from stepwatch._runfile.phases import BACKWARD
from stepwatch._units import duration, percent

_KNOCK_ON = 0.6


class Claims:
    def __init__(self, profile: Profile, lines: Mapping[str, str | None]) -> None:
        self.profile, self.lines, self.left = profile, lines, list(profile.rows)

    def share(self, rows: list[Row]) -> float:
        return seconds_of(rows) / self.profile.step_s

    def matters(self, rows: list[Row]) -> bool:
        return self.share(rows) >= thresholds.COSTLY_OPERATOR

    def where(self, rows: list[Row]) -> str | None:
        """Returns the line that has most of their time."""
        return next(iter(grouped(rows, lambda row: self.profile.places[row.place].where)), None)

    def by_line(self, *names: str) -> Iterator[list[Row]]:
        """Yields the unclaimed rows of some of aten's operators at each line, if they matter."""
        own = [row for row in self.left if row.name.removeprefix("aten::") in names]
        groups = grouped(own, lambda row: self.profile.places[row.place].where).values()
        return filter(self.matters, groups)

    def finding(
        self,
        rows: list[Row],
        cause: str,
        evidence: str,
        edit: str,
        saved: tuple[float, float] | None,
        where: str | None = None,
    ) -> Finding:
        """Claims the rows. `saved` is the least and the most of their time that the edit saves.

        In `evidence`, "{at}" stands for the line.
        """
        claimed, cost, where = set(rows), seconds_of(rows), where or self.where(rows)
        self.left = [row for row in self.left if row not in claimed]
        level = "severe" if self.share(rows) >= thresholds.SEVERE else "moderate"
        text = evidence.replace("{at}", f" at {where}" if where else "")
        taken = f" That takes {percent(self.share(rows))} of the step ({duration(cost)})."
        step_s, prediction = self.profile.step_s, None
        if saved:
            # With less to evict from the caches, the rest of the step gets faster too.
            most = min(step_s, cost * saved[1])
            most += (step_s - most) * most / step_s * _KNOCK_ON
            prediction = gain.of_seconds(step_s, "With that", cost * saved[0], most)
        return Finding(
            kind="costly-operator",
            setting=cause,
            phase=next(iter(grouped(rows, lambda row: row.phase)), None),
            cost_s=cost,
            severity=level,
            where=where,
            message=f"Costly operator ({level}): {text}.{taken if rows else ''}",
            advice=edit if saved else f"{edit} {gain.UNKNOWN}",
            prediction=prediction,
        )


def calls_of(rows: list[Row]) -> int:
    return round(sum(row.calls for row in rows if row.phase != BACKWARD))
