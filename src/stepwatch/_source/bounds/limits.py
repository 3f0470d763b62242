"""Exits that are taken when a counter reaches a number, and the iterations until then."""

from __future__ import annotations

import ast
import contextlib
import math
from dataclasses import dataclass

from stepwatch._passive.storage import Unreadable
from stepwatch._source.bounds import iterables, objects, syntax
from stepwatch._source.bounds.iterables import LoopCounter
from stepwatch._source.bounds.loop_exits import Exit
from stepwatch._source.bounds.nests import Loop, Nest
from stepwatch._source.bounds.values import Variables
from stepwatch._source.statements import Statement, names_in, overlap, path_of

_OPPOSITES: dict[type, type] = {
    ast.Lt: ast.GtE,
    ast.LtE: ast.Gt,
    ast.Gt: ast.LtE,
    ast.GtE: ast.Lt,
    ast.NotEq: ast.Eq,
}
_FAR = 1_000_000_007  # a value at which `%` and `//` show that they aren't linear


@dataclass(frozen=True)
class Threshold:
    """A comparison on one variable: it holds when `slope * variable + offset` reaches 0."""

    variable: ast.expr
    slope: float
    offset: float
    relation: type  # ast.Gt, ast.GtE or ast.Eq

    def checks_passed(self, value: int, stride: int) -> float:
        """Returns how many checks, at `value`, `value + stride` and so on, fail before it holds."""
        checks = round(-(self.slope * value + self.offset) / (self.slope * stride), 6)
        if self.relation is ast.Eq:
            return checks if checks >= 0 and checks == int(checks) else math.inf
        if self.slope * stride < 0:
            return math.inf
        return max(0, math.ceil(checks) if self.relation is ast.GtE else math.floor(checks) + 1)


@dataclass(frozen=True)
class Increment:
    level: int  # of the loop that makes it
    line: float
    amount: int | None  # None unless it is the same in every iteration


@dataclass(frozen=True, eq=False)
class Limit:
    threshold: Threshold
    increment: Increment
    level: int  # of the loop that it ends
    scope: int  # the outermost loop through which its counter keeps counting
    value: int  # at the first step
    check_line: float
    step_line: float

    def iterations(self, stride: int) -> float:
        """Returns how many iterations take steps, if the counter gains `stride` in each."""
        made = self.increment
        at_start = self.value - (made.amount or stride) * (made.line < self.step_line)
        next_check = at_start + stride * (made.line < self.check_line)
        next_check += stride * (self.check_line < self.step_line)
        return self.threshold.checks_passed(next_check, stride) + 1


def threshold_of(way_out: Exit, loop: Loop, nest: Nest, variables: Variables) -> Threshold | None:
    """Returns the exit's test, if that compares one changing variable with a fixed number."""
    match way_out.tests:
        case [(ast.Compare(left, [op], [right]) as test, outcome)]:
            relation = type(op) if outcome else _OPPOSITES.get(type(op))
        case _:
            return None
    assigned = loop.assigned.union(*(n.targets for n in nest.loops if n.caller is loop.caller))
    found = names_in(test) & assigned or names_in(test) & {*syntax.state_changes(loop.caller.tree)}
    if len(found) != 1 or relation not in (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq):
        return None
    (path,) = found
    if relation in (ast.Lt, ast.LtE):
        left, right, relation = right, left, ast.Gt if relation is ast.Lt else ast.GtE
    try:
        supposed = (variables.supposing(path, value) for value in (0, 1, _FAR))
        zero, one, far = (each.number(left) - each.number(right) for each in supposed)
    except Unreadable:
        return None
    if math.isfinite(zero) and not (one != zero and math.isclose(one - zero, (far - zero) / _FAR)):
        return None
    return Threshold(ast.parse(path, mode="eval").body, one - zero, zero, relation)


def limit_of(
    way_out: Exit,
    threshold: Threshold,
    level: int,
    nest: Nest,
    counters: tuple[LoopCounter, ...],
    variables: Variables,
) -> Limit:
    """Raises `Unreadable` if the exit tests no counter. `counters` are those of the header."""
    loop, path = nest.loops[level], path_of(threshold.variable) or ""
    step_line = loop.caller.statement.first + 0.5
    own = next((one for one in counters if path_of(one.variable) == path), None)
    if own and own.first is not None:
        # While the header fetches its first item, the variable isn't set yet.
        value = own.first if loop.is_fetching else variables.integer(own.variable)
        increment = Increment(level, loop.node.lineno - 0.5, own.step)
        return Limit(threshold, increment, level, level, value, way_out.line, step_line)
    value = variables.integer(threshold.variable)
    writes = [one for one in loop.body if overlap(one.assigns, {path})]
    by_calls = [] if writes else syntax.state_changes(loop.caller.tree).get(path, [])
    by_calls = [one for one in by_calls if one not in loop.caller.body.statements]
    amounts = [syntax.increment_of(one, path) for one in writes or by_calls]
    if not amounts or not all(amounts):  # it is also reset, as patience is
        raise Unreadable
    if len(writes) == 1 and amounts[0]:
        increment = _increment(writes[0], amounts[0], level, nest, variables)
    else:  # a counter that is past 0 at the first step is counted up before it
        increment = Increment(level, step_line + (-0.25 if value else 0.25), None)
    scope = _scope(path, level, nest)
    return Limit(threshold, increment, level, scope, value, way_out.line, step_line)


def full_bar(level: int, nest: Nest, variables: Variables) -> Limit | None:
    """Returns the end that is promised by the total of a bar that the loop updates."""
    loop = nest.loops[level]
    for statement in loop.body:
        match statement.node:
            case ast.Expr(ast.Call(ast.Attribute(bar, "update"), amounts, named)):
                amount = [*amounts, *(one.value for one in named), ast.Constant(1)][0]
            case _:
                continue
        with contextlib.suppress(Unreadable):
            subject, count = variables.value(bar), ast.Attribute(bar, "n")
            if iterables.is_bar(type(subject)) and objects.stored(subject, "disable") is False:
                total = variables.number(ast.Attribute(bar, "total"))
                return Limit(
                    Threshold(count, 1, -total, ast.GtE),
                    _increment(statement, amount, level, nest, variables),
                    level,
                    _scope(path_of(count) or "", level, nest),
                    variables.integer(count),
                    check_line=math.inf,
                    step_line=loop.caller.statement.first + 0.5,
                )
    return None


def _increment(
    statement: Statement, amount: ast.expr, level: int, nest: Nest, variables: Variables
) -> Increment:
    loop = nest.loops[level]
    own = (one for one in nest.loops if one.caller is loop.caller)
    made_by = [one for one in own if statement in one.body][-1]
    is_steady = statement.loops[-1] is made_by.node and not loop.changes(amount)
    fixed = None
    if is_steady and not syntax.conditions_of(statement, made_by.node):
        with contextlib.suppress(Unreadable):
            fixed = variables.integer(amount)
    return Increment(nest.loops.index(made_by), statement.first, fixed)


def _scope(path: str, level: int, nest: Nest) -> int:
    """Returns the outermost loop that doesn't start the counter anew in each iteration."""
    while level and _keeps_counting(nest.loops[level - 1], nest.loops[level], path):
        level -= 1
    return level


def _keeps_counting(outer: Loop, inner: Loop, path: str) -> bool:
    is_local = outer.caller is inner.caller
    statements = outer.body if is_local else [*outer.body, *inner.caller.body.statements]
    reset = f"{path.rpartition('.')[0]}.reset"
    for one in statements:
        is_set = overlap(one.assigns, {path}) and not syntax.increment_of(one, path)
        is_handed_back = one is outer.caller.statement
        if (is_set and not is_handed_back) or any(path_of(c.func) == reset for c in one.calls):
            return False
    # A function that is handed a counter counts on its caller's if the caller tests it too.
    tests = (getattr(node, "test", None) for node in (outer.node, *(s.node for s in outer.body)))
    is_shared = path in syntax.state_changes(inner.caller.tree)
    return is_local or is_shared or any(test and path in names_in(test) for test in tests)
