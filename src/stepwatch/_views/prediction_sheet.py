"""A prediction."""

from __future__ import annotations

from stepwatch._analysis.whatif.prediction import Answer
from stepwatch._findings.gain import in_words
from stepwatch._units import counted, duration, ranks
from stepwatch._views.sheet import Bar, Sheet


def sheet(whatif: Answer) -> Sheet:
    changes = [] if whatif.workers is None else [counted(whatif.workers, "worker")]
    changes += [f"{phase} {factor:.3g} times as fast" for phase, factor in whatif.faster.items()]
    if (late := whatif.without_ranks) is not None:
        changes.append(
            f"{ranks(late)} at the other ranks' speed" if late else "no straggler to fix"
        )
    low, high = whatif.predicted_range_s
    predicted = f"{duration(whatif.predicted_loop_s)} ({duration(low)} to {duration(high)})"
    facts = [
        ("recorded", f"loop {duration(whatif.loop_s)}"),
        ("predicted", f"loop {duration(low)} at best" if whatif.bound else f"loop {predicted}"),
    ]
    if whatif.bound:
        facts.append(("note", f"this is only a bound, because {whatif.bound}"))
    return Sheet(
        f"{whatif.name}: with {', '.join(changes)}",
        in_words(whatif).capitalize() + ".",
        facts=facts,
        bars=[
            Bar("recorded", whatif.loop_s),
            Bar("predicted", whatif.predicted_loop_s, (low, high)),
        ],
    )
