"""What ends a loop besides its iterable: a `while` test, a `break`, a `return` or a `raise`."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from stepwatch._passive.storage import Unreadable
from stepwatch._source.bounds import syntax
from stepwatch._source.bounds.nests import Loop, Nest
from stepwatch._source.bounds.syntax import Condition
from stepwatch._source.bounds.values import Variables
from stepwatch._source.statements import Statement, path_of

_ENDS_THE_JOB = ("sys.exit", "exit", "quit")
_MOST_CASES = 16


@dataclass(frozen=True)
class Exit:
    line: int
    tests: list[Condition]  # all must hold; those that the job's settings decide are left out
    returns: bool  # it leaves all of its function's loops


def exits_of(loop: Loop, nest: Nest, variables: Variables) -> Iterator[Exit]:
    """Yields the exits that the job's settings leave open."""
    own = [one for one in nest.loops if one.caller is loop.caller]
    ways = [
        (loop.node.lineno, [(t, False)], False) for t in [getattr(loop.node, "test", None)] if t
    ]
    for one in loop.body:
        innermost = [around for around in own if one in around.body][-1]
        breaks = isinstance(one.node, ast.Break) and one.loops[-1] is loop.node
        if breaks or (_returns(one) and innermost is loop):
            ways.append((one.first, syntax.conditions_of(one, loop.node), not breaks))
    for line, conditions, returns in ways:
        for case in itertools.islice(_cases(conditions), _MOST_CASES):
            settled = [_outcome(test, own[0], variables) for test, _ in case]
            pairs = list(zip(case, settled, strict=True))
            if all(found in (None, wanted) for (_, wanted), found in pairs):
                yield Exit(line, [test for test, found in pairs if found is None], returns)


def _returns(statement: Statement) -> bool:
    # An error is no planned way out, but the pruning of a trial is.
    if isinstance(statement.node, ast.Raise) and (raised := statement.node.exc):
        name = ast.unparse(raised).partition("(")[0].rpartition(".")[2]
        return name[:1].isupper() and not name.endswith(("Error", "Exception"))
    ends_the_job = any(path_of(call.func) in _ENDS_THE_JOB for call in statement.calls)
    return ends_the_job or isinstance(statement.node, ast.Return)


def _cases(conditions: list[Condition]) -> Iterator[list[Condition]]:
    """Yields the ways in which all the conditions can hold, each free of `and`, `or` and `not`."""
    if not conditions:
        yield []
        return
    (test, outcome), *rest = conditions
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            yield from _cases([(operand, not outcome), *rest])
        case ast.BoolOp(op, parts) if isinstance(op, ast.And) == outcome:
            yield from _cases([*((part, outcome) for part in parts), *rest])
        case ast.BoolOp(_, parts):
            for part in parts:
                yield from _cases([(part, outcome), *rest])
        case ast.Compare(left, [first, second], [middle, right]):
            pair: list[ast.expr] = [
                ast.Compare(left, [first], [middle]),
                ast.Compare(middle, [second], [right]),
            ]
            yield from _cases([(ast.BoolOp(ast.And(), pair), outcome), *rest])
        case _:
            yield from ([(test, outcome), *case] for case in _cases(rest))


def _outcome(test: ast.expr, loop: Loop, variables: Variables) -> bool | None:
    """Returns the outcome that a test has throughout a loop, or None if there is no telling."""
    try:
        return None if loop.changes(test) else variables.is_true(test)
    except Unreadable:
        return None


def may_cut_short(loop: Loop, nest: Nest, variables: Variables) -> bool:
    """Returns whether a `continue` may skip the step, or a caught exception may end the loop."""
    own = loop.caller.statement
    for one in loop.body:
        if isinstance(one.node, ast.Continue) and one.loops[-1] is loop.node:
            conditions = syntax.conditions_of(one, loop.node)
            is_open = all(_outcome(t, loop, variables) in (None, it) for t, it in conditions)
            if is_open and one.first < own.first:
                return True
    around = (node for caller in nest.callers for node in caller.statement.parents)
    tries = (one for one in around if isinstance(one, ast.Try))
    return loop is nest.loops[0] and any(_goes_on(h) for one in tries for h in one.handlers)


def _goes_on(handler: ast.ExceptHandler) -> bool:
    """Returns whether a handler takes a script's own exception for the loop's end."""
    caught = ast.unparse(handler.type) if handler.type else ""
    return caught != "KeyboardInterrupt" and not isinstance(handler.body[-1], ast.Raise)
