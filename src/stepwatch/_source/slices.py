"""Which statements a value comes from, and which it goes on to."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from stepwatch._source.statements import (
    Body,
    Names,
    Statement,
    body_around,
    callee_of,
    names_in,
    overlap,
)

Lines = list[tuple[str, int, int]]  # a file, and a first and a last line


@dataclass(frozen=True)
class ActiveStatement:
    """A statement that is under way, in one frame of a stack."""

    file: str
    tree: ast.Module
    body: Body
    statement: Statement

    def lines(self, statements: Iterable[Statement]) -> Lines:
        """Returns where some statements of the same file are."""
        return [(self.file, one.first, one.last) for one in statements]


Stack = list[ActiveStatement]  # innermost first


def stack_at(frames: Sequence[tuple[str, int, ast.Module]]) -> Stack:
    """Returns the statements under way in some frames, each a file, a line and the file's tree.

    A comprehension's frame is the same place as its function's.
    """
    stack: Stack = []
    for file, line, tree in frames:
        statement = (body := body_around(tree, line)).at(line)
        if statement and not (stack and stack[-1].statement is statement):
            stack.append(ActiveStatement(file, tree, body, statement))
    return stack


def sources(
    place: ActiveStatement,
    wanted: Names,
    within: ast.stmt | None = None,
    *,
    side_effects: bool = False,
) -> tuple[list[Statement], Names]:
    """Returns the statements that make `wanted`, nearest first, and the variables left open.

    It walks back from the statement, and round each loop that holds it, up to `within`.
    With `side_effects`, a call of an object's method counts as a write to that object.
    """
    start, live = place.statement, set(wanted)
    found: list[Statement] = []
    for one in _walk_back(place, within):
        if overlap(one.writes | one.touches if side_effects else one.writes, live):
            always_runs = one.conditions <= start.conditions.union(*(s.conditions for s in found))
            found.append(one)
            live = (live - one.assigns if always_runs else live) | one.reads
    return found, frozenset(live)


def _walk_back(place: ActiveStatement, within: ast.stmt | None) -> Iterator[Statement]:
    """Yields what ran before a statement, latest first, through a loop's earlier rounds too."""
    statements, start = place.body.statements, place.statement
    at, done = statements.index(start), set[Statement]()
    before, after = statements[:at][::-1], statements[at:][::-1]
    for loop in start.loops[::-1]:
        inside = [one for one in (*before, *after) if loop in one.parents]
        yield from (one for one in inside if one not in done)
        done.update(inside)
        if loop is within:
            return
    yield from (one for one in before if one not in done)


def derived(statements: Sequence[Statement], origin: Names) -> list[Statement]:
    """Returns those of some statements, given in the order they run, that use `origin`."""
    live, found = set(origin), []
    for one in statements:
        if overlap(one.reads, live):
            found.append(one)
            live |= one.writes
        elif not one.conditions:
            live -= one.assigns
    return found


def passed_by(caller: ActiveStatement, callee: Body, open_names: Names) -> Names:
    """Returns the caller's variables for those that a function left open."""
    roots = {name.partition(".")[0] for name in open_names}
    needed = [name for name in callee.parameters if name in roots]
    shared = frozenset(name for name in open_names if name.partition(".")[0] not in needed)
    call = next((one for one in caller.statement.calls if callee_of(one) == callee.name), None)
    if call is None or any(isinstance(one, ast.Starred) for one in call.args):
        return shared | caller.statement.reads if needed else shared
    given = list(call.args)
    if isinstance(call.func, ast.Attribute) and callee.parameters[:1] in (["self"], ["cls"]):
        given.insert(0, call.func.value)
    by_name = dict(zip(callee.parameters, given, strict=False))
    for keyword in call.keywords:
        by_name |= dict.fromkeys([keyword.arg] if keyword.arg else needed, keyword.value)
    return shared.union(*(names_in(by_name[name]) for name in needed if name in by_name))


def sources_on_stack(
    stack: Sequence[ActiveStatement], wanted: Names, *, side_effects: bool = False
) -> Iterator[tuple[ActiveStatement, list[Statement]]]:
    """Yields each frame, innermost first, with its statements that make `wanted`."""
    for depth, place in enumerate(stack):
        if depth:
            wanted = passed_by(place, stack[depth - 1].body, wanted)
        found, wanted = sources(place, wanted, side_effects=side_effects)
        yield place, found


def lines_behind(tree: ast.Module, line: int, variables: set[str]) -> set[tuple[int, int]]:
    """Returns the first and last line of each statement that made the variables before `line`."""
    wanted, found = set(variables), set[tuple[int, int]]()
    earlier = body_around(tree, line).statements
    for statement in reversed([one for one in earlier if one.last < line]):
        if overlap(statement.writes | statement.touches, wanted):
            found.add((statement.first, statement.last))
            wanted |= statement.reads
    return found
