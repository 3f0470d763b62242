"""What `tune` found."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis.comparisons.compared import TriedChange, Tuned
from stepwatch._units import counted, duration
from stepwatch._views.sheet import Bar, Sheet

_EFFECTS = {
    "same": "The results are the same, bit for bit.",
    "reordered": "The data is the same, in another order or with other random draws.",
    "numerics": "The arithmetic differs, so the results do too.",
}


def sheet(tuned: Tuned) -> Sheet:
    title = f"tune {tuned.name}: {counted(tuned.trials, 'trial')} in {duration(tuned.spent_s)}"
    times = {"unchanged": tuned.before_s, "tuned": tuned.after_s}
    return Sheet(
        title + ", interrupted" * tuned.interrupted,
        _verdict(tuned),
        ["change", "speed-up", "effect"],
        [_row(one, tuned.changes) for one in tuned.changes],
        list(_facts(tuned)),
        [Bar(label, seconds) for label, seconds in times.items() if seconds],
        to_copy=("edit", "or run", "trials"),
    )


def _times(factor: float, like: float | None = None) -> str:
    return f"{factor:.2f}" if (like or factor) < 2 else f"{factor:.1f}"


def _spelled(change: TriedChange) -> str:
    return f"{change.setting}={str(change.value).lower()}"


def _verdict(tuned: Tuned) -> str:
    if not tuned.changes:
        return _nothing(tuned)
    low, high = (_times(end, tuned.speedup) for end in tuned.interval or [])
    these = "this change" if len(tuned.changes) == 1 else f"these {len(tuned.changes)} changes"
    verdict = f"{_times(tuned.speedup)} times faster ({low} to {high}) with {these}"
    if not tuned.is_whole_job:
        verdict += ", up to the last step; work that no trial reached is not measured"
    if not tuned.pairs:
        verdict = f"Not confirmed: perhaps {verdict}"
    if any(one.unchecked for one in tuned.changes):
        return f"{verdict}. The effect on the results couldn't be checked."
    return f"{verdict}. {_EFFECTS[str(tuned.effect)]}"


def _nothing(tuned: Tuned) -> str:
    if barred := [one for one in tuned.rejected if one.needs]:
        best = max(barred, key=lambda one: one.speedup or 0.0)
        return (
            f"No allowed change helps. With --allow {best.needs}, {_spelled(best)} may be "
            f"{_times(best.speedup or 1.0)} times faster."
        )
    if tuned.interrupted or tuned.untried:
        return f"Nothing found {'so far' if tuned.interrupted else 'within the budget'}."
    if tuned.rejected:
        return "Nothing found: none of the changes tried is both safe and clearly faster."
    return "Nothing found: none of tune's settings applies to where this job spends its time."


def _effect(change: TriedChange) -> str:
    drift = "" if change.drift is None else f", loss drift {change.drift:.1g}"
    return f"{change.effect}{drift}{', unchecked' * bool(change.unchecked)}"


def _row(change: TriedChange, kept: list[TriedChange]) -> list[str]:
    is_shared = any(one.setting in change.together_with for one in kept[: kept.index(change)])
    speedup = "as above" if is_shared else f"{_times(change.speedup or 1.0)}x"
    return [_spelled(change), speedup, _effect(change)]


def _facts(tuned: Tuned) -> Iterator[tuple[str, str]]:
    for one in tuned.changes:
        places = ", ".join([one.where, *one.also_at]) if one.where else "after the imports"
        yield "edit", f"{places}: {one.edit}"
    if tuned.command:
        yield "or run", tuned.command
    if tuned.before_s and tuned.after_s:
        times = f"{duration(tuned.before_s)} -> {duration(tuned.after_s)}"
        loop = f"its loop alone is {_times(tuned.loop_speedup)} times faster"
        yield (
            "whole job" if tuned.is_whole_job else "training",
            f"{times} for {counted(tuned.steps or 0, 'step')}; {loop}",
        )
    if tuned.changes:
        fresh = f"confirmed in {counted(tuned.pairs, 'fresh pair')} of runs; " * bool(tuned.pairs)
        yield "basis", f"{fresh}trials of at least {counted(tuned.trial_steps or 0, 'step')}"
    yield from (("rejected", _rejection(one)) for one in _by_trial(tuned.rejected))
    if tuned.untried:
        yield "untried", ", ".join(tuned.untried)
    yield from (("note", note) for note in tuned.notes)
    yield "trials", tuned.path


def _by_trial(changes: list[TriedChange]) -> Iterator[list[TriedChange]]:
    """Yields the changes that were tried together, which stand next to each other."""
    group: list[TriedChange] = []
    for change in changes:
        lacking = set(group[0].together_with) - {one.setting for one in group} if group else set()
        if group and change.setting not in lacking:
            yield group
            group = []
        group.append(change)
    if group:
        yield group


def _rejection(together: list[TriedChange]) -> str:
    first = together[0]
    figures = f" ({_times(first.speedup)}x, {_effect(first)})" if first.speedup else ""
    return f"{' with '.join(map(_spelled, together))}{figures}: {first.reason}"
