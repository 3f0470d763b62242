"""Whether a model call's result comes back as its input, and which code it passes on the way."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from stepwatch._source import slices
from stepwatch._source.slices import ActiveStatement, Lines, Stack
from stepwatch._source.statements import Names, Statement, callee_of, names_in, overlap, path_of

# A value that goes through these is only being converted or computed with.
_ARITHMETIC = ("torch", "F", "nn", "np", "numpy", "jax", "jnp", "tf", "math", "random")
_CONVERSIONS = ("int", "float", "list", "tuple", "len", "min", "max", "Variable", "Tensor")


@dataclass(frozen=True)
class FeedbackCall:
    """The fields of the note of the same name, which describes them."""

    lines: Lines
    is_named_step: bool
    takes_state: bool
    other_results: int


@dataclass
class CallFlow:
    """The fields of the note `CallSite` that come from the source."""

    feedback_lines: Lines = field(default_factory=list)
    feedback_calls: list[FeedbackCall] = field(default_factory=list)
    is_recurrent: bool = False
    is_optional: bool = False
    is_learnt_from: bool = False


@dataclass(frozen=True)
class _Cycle:
    place: ActiveStatement  # in the frame of the loop
    inputs: Names  # of the call, in that frame
    statements: list[Statement]  # from the call's to the one that makes its next input


def flow_of(stack: Stack, inputs: Names) -> CallFlow:
    """Returns how the result of the call at the top of a stack gets back into `inputs`."""
    flow = CallFlow(is_recurrent=_cycle_of(stack, stack[0].statement.reads) is not None)
    if cycle := _cycle_of(stack, inputs):
        place, calls = cycle.place, dict(_calls_in(cycle))
        flow.feedback_lines, flow.feedback_calls = place.lines(cycle.statements), [*calls.values()]
        inner = stack[: stack.index(place)]
        flow.is_optional = any(one.statement.conditions or _returns_early(one) for one in inner)
        flow.is_optional |= any(place.statement.conditions - one.conditions for one in calls)
    return flow


def _returns_early(place: ActiveStatement) -> bool:
    before = place.body.statements[: place.body.statements.index(place.statement)]
    return any(isinstance(one.node, ast.Return) for one in before)


def _cycle_of(stack: Stack, wanted: Names) -> _Cycle | None:
    """Returns the statements that turn a call's result into `wanted`, in its nearest loop."""
    for depth, place in enumerate(stack):
        if depth:
            wanted = slices.passed_by(place, stack[depth - 1].body, wanted)
        call = place.statement
        if call.loops:
            behind = slices.sources(place, wanted, call.loops[-1])[0]
            if call not in behind:
                return None
            between = behind[: behind.index(call)][::-1]
            return _Cycle(place, wanted, [call, *slices.derived(between, call.writes)])
        wanted = slices.sources(place, wanted)[1]
    return None


def _calls_in(cycle: _Cycle) -> Iterator[tuple[Statement, FeedbackCall]]:
    """Yields the statements that hand the cycle's values to code that is no tensor arithmetic."""
    for at, one in enumerate(cycle.statements[1:], 1):
        fresh = frozenset().union(*(earlier.writes for earlier in cycle.statements[:at]))
        later = cycle.statements[at + 1 :]
        call = next((c for c in one.calls if _leaves_arithmetic(c, fresh)), None)
        if call is None or not one.assigns:
            continue
        state = cycle.inputs.union(one.writes, *(other.writes for other in later)) - fresh
        needed = cycle.inputs.union(*(other.reads for other in later))
        results = getattr(one.node.targets[0], "elts", []) if type(one.node) is ast.Assign else []
        yield (
            one,
            FeedbackCall(
                lines=cycle.place.lines([one]),
                is_named_step=callee_of(call) == "step",
                takes_state=overlap(_arguments_of(call), state),
                other_results=sum(path_of(result) not in needed for result in results),
            ),
        )


def _leaves_arithmetic(call: ast.Call, values: Names) -> bool:
    """Returns whether a call gives one of the values to a function of the job or of a library."""
    root = (path_of(call.func) or "").partition(".")[0]
    is_a_class = (callee_of(call) or "")[:1].isupper()
    is_own_method = isinstance(call.func, ast.Attribute) and overlap(names_in(call.func), values)
    is_other_code = root and root not in (*_ARITHMETIC, *_CONVERSIONS)
    return bool(is_other_code and not (is_a_class or is_own_method)) and overlap(
        _arguments_of(call), values
    )


def _arguments_of(call: ast.Call) -> Names:
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    return frozenset().union(*map(names_in, given))
