"""Names what a compiler is working on, and why it does so again."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping

from stepwatch._recorder import names, run_state, session, stacks
from stepwatch._recorder.hot import Span
from stepwatch._recorder.hot_types import stack_from
from stepwatch._runfile import ops
from stepwatch._runfile.notes import Retrace, Retraces

SHAPE, VALUE, ANEW = "shape", "value", "anew"  # what differs from the call before
_MOST_FUNCTIONS = 256

Arguments = Mapping[str, tuple[str, object]]  # by name: SHAPE or VALUE, and what it is now


class _LatestArguments(dict[str, Arguments]):
    """By function."""


class _RetraceCauses(dict[str, Counter[tuple[str, str | None]]]):
    """By function."""


def enter(span: Span, function: str, *, counts: bool = True) -> bool:
    """Of a compile that comes in several stages, one `counts`."""
    return span.ready() and span.enter(
        ops.COMPILING, names.number(function, names.FUNCTION), counts
    )


def traced_with(function: str, arguments: Arguments) -> None:
    """Compares a trace's arguments with those of the last one. Only names reach the run."""
    latest = run_state.part(_LatestArguments)
    before = latest.get(function)
    if before is not None:
        changed = [(own[0], name) for name, own in arguments.items() if before.get(name) != own]
        traced_again(function, *min(changed, default=(ANEW, None)))
    if before is not None or len(latest) < _MOST_FUNCTIONS:
        latest[function] = arguments


def traced_again(function: str, change: str, argument: str | None) -> None:
    known = run_state.part(_RetraceCauses)
    if function in known or len(known) < _MOST_FUNCTIONS:
        causes = known.setdefault(function, Counter())
        causes[change, argument] += 1
        if causes[change, argument] == max(causes.values()):
            where = stacks.place_of(stack_from(sys._getframe()))
            cause = Retrace(change=change, argument=argument, where=where)
            session.note(Retraces({function: cause}))
