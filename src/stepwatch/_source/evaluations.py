"""Finds the statements that evaluate a model which is only a plain function."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping

from stepwatch._source import slices, trees
from stepwatch._source.slices import ActiveStatement
from stepwatch._source.statements import Statement, callee_of, functions_in, overlap


def beside(step: ActiveStatement) -> list[Statement]:
    """Returns those that now and then give the step's state to a function that the step also runs.

    What uses their results is included, since that is where the host waits for them.
    """
    own = step.statement
    state = own.assigns & own.reads
    if not (state and own.loops):
        return []
    functions = {body.name: body.scope for body in functions_in(step.tree)}
    in_step = _reached(own, functions)
    occasional = [
        one
        for one in step.body.statements
        if own.loops[0] in one.loops
        and (own.loops[-1] not in one.loops or one.conditions - own.conditions)
    ]
    found = [
        one
        for one in occasional
        if overlap(one.reads, state)
        and not overlap(one.writes, state)
        and _reached(one, functions) & in_step
    ]
    return found + slices.derived(occasional, frozenset().union(*(one.writes for one in found)))


def _reached(statement: Statement, functions: Mapping[str, trees.Scope]) -> set[str]:
    """Returns the file's functions that a statement calls, and those that they mention in turn."""
    reached: set[str] = set()
    names: Iterable[str | None] = [callee_of(call) for call in statement.calls]
    while fresh := functions.keys() & set(names) - reached:
        reached |= fresh
        nodes = (node for name in fresh for node in ast.walk(functions[name]))
        names = [node.id for node in nodes if isinstance(node, ast.Name)]
    return reached
