"""A prediction as plain text."""

from __future__ import annotations

import textwrap

from stepwatch._analysis.summary import Data
from stepwatch._findings.gain import gain
from stepwatch._units import counted, duration
from stepwatch._views.wording import plain


def render(whatif: Data) -> str:
    changes = [] if whatif["workers"] is None else [counted(whatif["workers"], "worker")]
    changes += [f"{phase} {factor:.3g} times as fast" for phase, factor in whatif["faster"].items()]
    low, high = map(duration, whatif["predicted_range_s"])
    predicted = f"{duration(whatif['predicted_loop_s'])} ({low} to {high})"
    rows = [
        ("recorded", f"loop {duration(whatif['loop_s'])}"),
        ("predicted", f"loop {low} at best" if whatif["bound"] else f"loop {predicted}"),
        ("gain", gain(whatif)),
    ]
    if whatif["bound"]:
        rows.append(("note", f"this is a bound: {whatif['bound']}"))
    lines = textwrap.wrap(plain(f"stepwatch {whatif['name']}: with {', '.join(changes)}"), 80)
    for label, text in rows:
        lines += textwrap.wrap(text, 80, initial_indent=f"{label:<10}", subsequent_indent=" " * 10)
    return "\n".join(lines)
