"""Finds the statements that update parameters by hand."""

from __future__ import annotations

import ast
import functools

from stepwatch._source.slices import ActiveStatement
from stepwatch._source.statements import Statement, callee_of, functions_in, overlap, path_of


def after(place: ActiveStatement) -> list[Statement]:
    """Returns the updates that follow a backward pass, with the loops that go round them."""
    statements, backward = place.body.statements, place.statement
    later = statements[statements.index(backward) + 1 :]
    later = [one for one in later if set(backward.loops[:1]) <= set(one.loops)]
    helpers = _functions_that_update(place.tree)
    found = _updates_among(later, set(backward.writes) if _returns_gradients(backward) else set())
    found += [one for one in later if any(callee_of(call) in helpers for call in one.calls)]
    around = {loop for one in found for loop in one.loops} - set(backward.loops)
    return [one for one in later if one in found or one.node in around]


def _returns_gradients(statement: Statement) -> bool:
    return any(callee_of(call) == "grad" for call in statement.calls)


def _updates_among(statements: list[Statement], gradients: set[str]) -> list[Statement]:
    found = []
    for one in statements:
        if overlap(one.reads, gradients) or any(map(_is_a_gradient, one.reads)):
            changed = _changed_in_place(one)
            if changed and not _is_a_gradient(changed):
                found.append(one)
            gradients |= one.writes - {changed}
    return found


def _is_a_gradient(name: str) -> bool:
    return "grad" in name.split(".")[1:]


def _changed_in_place(statement: Statement) -> str | None:
    """Returns the variable that is changed, as by `p -= x`, `p.data = x` or `p.add_(x)`."""
    if isinstance(statement.node, ast.AugAssign):
        return path_of(statement.node.target)
    if any((callee_of(call) or "").endswith("_") for call in statement.calls[:1]):
        changed = statement.touches | statement.extends
        return min(changed - {"torch.nn.utils", "nn.utils"}, default=None)
    return min((name for name in statement.assigns if name.endswith(".data")), default=None)


@functools.lru_cache(64)
def _functions_that_update(tree: ast.Module) -> set[str]:
    return {body.name for body in functions_in(tree) if _updates_among(body.statements, set())}
