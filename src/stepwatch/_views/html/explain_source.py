"""The source that the page of `explain` shows: each timed line, with a few around it."""

from __future__ import annotations

from collections import defaultdict

from stepwatch._analysis.trace.profile_rows import LineTime
from stepwatch._findings.explained import Explained
from stepwatch._views.explain_screen import source_of

Listed = tuple[int | None, str, LineTime | None]  # no number stands for lines that are left out
_AROUND = 3
_LEAST_SHARE = 0.002


def files_of(found: Explained) -> dict[str, list[Listed]]:
    """Returns the lines of each file, the one with the costliest line first."""
    timed = defaultdict[str, dict[int, LineTime]](dict)
    for one in found.lines:
        if one.file and one.forward_s + one.backward_s >= _LEAST_SHARE * (found.step_s or 0.0):
            timed[one.file][int(str(one.where).rpartition(":")[2])] = one
    files = {}
    for file, own in timed.items():
        texts, rows = source_of(file), list[Listed]()
        near = {n + gap for n in own for gap in range(-_AROUND, _AROUND + 1)}
        for number in sorted(n for n in near if n in own or 0 < n < len(texts)):
            if rows and rows[-1][0] != number - 1:
                rows.append((None, "...", None))
            rows.append(
                (number, "".join(texts[number - 1 : number]).expandtabs(4), own.get(number))
            )
        files[file] = rows
    return files
