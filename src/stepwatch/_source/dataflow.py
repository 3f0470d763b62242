"""How values flow to and from a job's model calls and backward passes.

These are facts about the source. What a call is for is decided in `_analysis/loop`.
"""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from stepwatch._source import evaluations, feedback, manual_updates, slices
from stepwatch._source.feedback import CallFlow
from stepwatch._source.slices import ActiveStatement, Lines, Stack
from stepwatch._source.statements import Names, Statement, callee_of, names_in, overlap

_COUNTERS = ("range", "trange", "count")


@dataclass(frozen=True)
class ModelCall:
    stack: Stack
    argument: int | str | None  # the position or keyword of its input
    with_grad: bool


@dataclass(frozen=True)
class Backward:
    stack: Stack
    differentiable: Names  # given only where no model call was seen


@dataclass
class LoopLines:
    """The fields of the note `LoopSource`, which describes them."""

    read: Lines = field(default_factory=list)
    model: Lines = field(default_factory=list)
    batch: Lines = field(default_factory=list)
    targets: Lines = field(default_factory=list)
    loss: Lines = field(default_factory=list)
    update: Lines = field(default_factory=list)
    evaluation: Lines = field(default_factory=list)
    skips: Lines = field(default_factory=list)
    updates_after_each_backward: bool = False


@dataclass
class Reading:
    calls: dict[int, CallFlow]
    lines: LoopLines


def read(calls: Mapping[int, ModelCall], backwards: Sequence[Backward]) -> Reading:
    """Returns what becomes of each call's result, and how the loop's lines relate to the calls."""
    calls = {key: call for key, call in calls.items() if call.stack}
    backward_stacks = [one.stack for one in backwards if one.stack]
    flows, reach_the_loss = {}, _statements_behind(backward_stacks)
    for key, call in calls.items():
        flows[key] = feedback.flow_of(call.stack, _input_of(call))
        flows[key].is_learnt_from = any(place.statement in reach_the_loss for place in call.stack)

    lines, stacks = LoopLines(), [call.stack for call in calls.values()]
    model_calls = {place.statement for stack in stacks for place in stack}
    differentiable = frozenset().union(*(one.differentiable for one in backwards))
    lines.read = [one for s in (*stacks, *backward_stacks) for place in s for one in _extent(place)]
    # What comes of a call that feeds itself is an input again, and no loss.
    looped = [call.stack for key, call in calls.items() if flows[key].feedback_lines]
    unlooped = model_calls - {place.statement for stack in looped for place in stack}
    # A function that only unrolls the model, as a solver does, prepares states and no batches.
    learning = [place for stack in backward_stacks for place in stack]
    solvers = {place.body for stack in looped for place in stack} - {one.body for one in learning}
    beside_backward = {line for one in learning for line in one.lines(one.body.statements)}
    for call in (one for one in calls.values() if one.with_grad):
        before = model_calls if call.stack in looped else unlooped
        made, computed = _sources(call.stack, _input_of(call), before, differentiable)
        if any(place.body in solvers for place in call.stack):
            made = [line for line in made if line in beside_backward]
        lines.batch += made
        lines.loss += computed
        for place in call.stack:
            lines.model += place.lines([place.statement])
            lines.loss += place.lines(_returned_from_the_model(place))
            lines.evaluation += place.lines(evaluations.beside(place))
            lines.skips += place.lines(_skips_before(place))
    inputs = set(lines.batch) - set(lines.loss)
    for stack in backward_stacks:
        made, computed = _sources(stack, _read_on(stack[0]), model_calls, differentiable)
        lines.batch += made
        lines.targets += [line for line in made if line not in inputs]
        lines.loss += computed + stack[0].lines([stack[0].statement])
        for place in stack:
            found = manual_updates.after(place)
            lines.update += place.lines(found)
            always = any(one.conditions <= place.statement.conditions for one in found)
            lines.updates_after_each_backward |= always and _share_a_loop(place, found, stack)
    lines.loss = [line for line in lines.loss if line not in inputs]
    for own in vars(lines).values():
        if isinstance(own, list):
            own[:] = sorted(set(own))
    return Reading(flows, lines)


def _read_on(place: ActiveStatement) -> Names:
    """Returns the variables that a line reads. Semicolons may join several statements on it."""
    own = (one for one in place.body.statements if one.first == place.statement.first)
    return frozenset().union(*(one.reads for one in own))


def _extent(place: ActiveStatement) -> Lines:
    """Returns the lines of its function, without those of the functions that it defines."""
    found: Lines = []
    for one in place.body.statements:
        follows = found and one.first <= found[-1][2] + 1
        found.append((place.file, found.pop()[1] if follows else one.first, one.last))
    return found


def _share_a_loop(place: ActiveStatement, found: list[Statement], stack: Stack) -> bool:
    """Returns whether the update is in the backward pass's own loop, so nothing accumulates."""
    inner_loops = any(one.statement.loops for one in stack[: stack.index(place)])
    return not inner_loops and all(set(place.statement.loops) <= set(one.loops) for one in found)


def _statements_behind(backward_stacks: list[Stack]) -> set[Statement]:
    """Returns the statements whose results reach a loss, by way of buffers too."""
    return {
        statement
        for stack in backward_stacks
        for _, found in slices.sources_on_stack(stack, _read_on(stack[0]), side_effects=True)
        for statement in found
        if statement.writes
    }


def _sources(
    stack: Stack, wanted: Names, model_calls: set[Statement], differentiable: Names
) -> tuple[Lines, Lines]:
    """Returns the lines behind a value that use no model's output, and those that do."""
    made: Lines = []
    computed: Lines = []
    for place, found in slices.sources_on_stack(stack, wanted):
        from_model = set[str]()
        for one in found[::-1]:
            follows_the_model = one in model_calls or overlap(one.reads, from_model)
            if follows_the_model or one.assigns & differentiable:
                from_model |= one.writes if follows_the_model else one.assigns & differentiable
                computed += place.lines([one] * (one not in model_calls))
            else:
                from_model -= one.assigns
                made += place.lines([one] * (not _only_counts(one)))
    return made, computed


def _only_counts(statement: Statement) -> bool:
    return isinstance(statement.node, ast.For) and any(
        callee_of(call) in _COUNTERS for call in statement.calls
    )


def _returned_from_the_model(place: ActiveStatement) -> Iterator[Statement]:
    """Returns the statements from the model call to the loss that its function returns."""
    statements = place.body.statements
    after = statements[statements.index(place.statement) + 1 :]
    following = slices.derived(after, place.statement.writes)
    for end in following if not place.statement.loops else ():
        if isinstance(end.node, ast.Return):
            behind = slices.sources(dataclasses.replace(place, statement=end), end.reads)[0]
            yield from (one for one in following if one is end or one in behind)


def _skips_before(place: ActiveStatement) -> Iterator[Statement]:
    """Yields each earlier `continue` of its own loops, bare `next`, and `islice` with a start.

    A `continue` doesn't count once the loop has stored its item, as when it gathers batches.
    """
    own, statements = place.statement, place.body.statements
    before = statements[: statements.index(own)]
    for at, one in enumerate(before):
        if isinstance(one.node, ast.Continue) and one.loops and one.loops[-1] in own.loops:
            header, *body = (other for other in before[:at] if one.loops[-1] in other.loops)
            if not any(user.extends for user in slices.derived(body, header.assigns)):
                yield one
        elif (
            isinstance(one.node, ast.Expr) and [*map(callee_of, one.calls[:1])] == ["next"]
        ) or any(callee_of(call) == "islice" and len(call.args) > 2 for call in one.calls):
            yield one


def _input_of(model_call: ModelCall) -> Names:
    """Returns the variables in a call's input. Any call in its statement may be the model's."""
    statement, argument = model_call.stack[0].statement, model_call.argument
    found: list[ast.expr] = []
    for call in statement.calls:
        if isinstance(argument, int):
            found += call.args[argument : argument + 1]
        found += [one.value for one in call.args if isinstance(one, ast.Starred)]
        found += [one.value for one in call.keywords if one.arg in (argument, None)]
    return frozenset().union(*map(names_in, found)) or statement.reads
