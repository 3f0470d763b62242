"""The loops around a training step, across calls, as far as the source alone tells."""

from __future__ import annotations

import ast
import os
from dataclasses import dataclass

from stepwatch._source import trees
from stepwatch._source.bounds import syntax
from stepwatch._source.statements import (
    Body,
    Statement,
    callee_of,
    functions_in,
    names_in,
    overlap,
    path_of,
)

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True, eq=False)
class Caller:
    """A frame on the way to the step."""

    file: str
    tree: ast.Module
    body: Body
    statement: Statement
    callee: str  # the name of the next function in
    depth: int  # frames between it and the step
    opened_at: int  # the line that it was at when the run opened, or 0

    @property
    def call(self) -> ast.Call | None:
        """The call that leads to the step."""
        calls = self.statement.calls
        return next(
            (one for one in calls if callee_of(one) == self.callee), next(iter(calls), None)
        )

    @property
    def loops(self) -> list[ast.For | ast.While]:
        """Those that repeat the call within this run."""
        around = (one for one in self.statement.parents if isinstance(one, ast.For | ast.While))
        repeating = (one for one in around if self.statement.first <= _last_line(one))
        return [one for one in repeating if not trees.holds(one, self.opened_at)]

    @property
    def has_hidden_loop(self) -> bool:
        """Whether a comprehension or `map` repeats the call within this run."""
        found = (one for one in ast.walk(self.statement.node) if isinstance(one, _COMPREHENSIONS))
        repeats = any(part is self.call for one in found for part in ast.walk(one))
        repeats |= any(path_of(call.func) == "map" for call in self.statement.calls)
        return repeats and not trees.holds(self.statement.node, self.opened_at)

    def where(self, line: int) -> str:
        return f"{os.path.basename(self.file)}:{line}"


class Loop:
    def __init__(self, caller: Caller, node: ast.For | ast.While, route: tuple[object, ...]):
        self.caller, self.node, self.where = caller, node, caller.where(node.lineno)
        self.route = (*route, node)  # the same function may be called from several places
        header, *rest = (one for one in caller.body.statements if node in one.parents)
        self.body = [one for one in rest if one.first <= _last_line(node)]
        self.targets = header.assigns
        self.assigned = set[str]().union(*(one.assigns for one in self.body))
        self.is_fetching = caller.statement is header  # the step is a batch of `steps`
        self.is_uneven = False  # an iteration's steps are not just those of the loop inside
        self.sets_bound = False  # its variable is a bound of a loop inside
        self.affects_bound = False  # something that is computed from its variable is

    def changes(self, node: ast.AST) -> bool:
        """Whether an expression may have another value in the next iteration."""
        # A call may change its owner, as `stopper.check(loss)` does. For `self`, the file tells.
        called = (call.func for one in self.body for call in one.calls)
        owners = {
            path_of(getattr(f, "value", f)) for f in called if getattr(f, "attr", "") != "get"
        }
        changed = {*self.assigned, *self.targets, *syntax.state_changes(self.caller.tree)}
        changed = changed.union(*(one.extends for one in self.body), filter(None, owners))
        return overlap(names_in(node), changed - {"self"})


class Nest:
    """`hidden` is the place of a loop inside the callers' that has no source to read.

    `merges` says that the backward passes of one iteration count as a single step.
    """

    def __init__(self, callers: list[Caller], hidden: str | None, *, merges: bool) -> None:
        self.callers: list[Caller] = []  # outermost first
        self.loops: list[Loop] = []  # outermost first
        self.hidden = hidden
        self.later_stage: str | None = None  # where more training follows the outermost loop
        self._step = callers[-1].call if callers else None
        self._merges = merges
        for caller in callers:
            route = tuple(one.statement.node for one in self.callers)
            self.loops += [Loop(caller, node, route) for node in caller.loops]
            self.callers.append(caller)
            if caller.has_hidden_loop:
                self.hidden = caller.where(caller.statement.first)
                break
        if self.hidden and self.loops:
            self.loops[-1].is_uneven = True
        self._training_functions = self._find_training_functions()
        for caller in self.callers:
            self._find_skipped_steps(caller)
            self._find_other_steps(caller)
        for loop in self.loops:
            self._follow_variable(loop)

    def shared_loops(self, other: Nest) -> int:
        """Returns how many loops, from the outermost in, two nests have in common."""
        return sum(a.route == b.route for a, b in zip(self.loops, other.loops, strict=False))

    def follows(self, leading: Nest) -> bool:
        """Whether this step is in the loops of the leading one, and is no alternative to it."""
        mine, theirs = (
            [test for caller in nest.callers for test in syntax.conditions_of(caller.statement)]
            for nest in (self, leading)
        )
        is_inside = 0 < len(self.loops) == self.shared_loops(leading)
        return is_inside and not syntax.exclude_each_other(mine, theirs)

    def _loops_around(self, caller: Caller, node: ast.AST) -> list[Loop]:
        """Returns the loops that repeat a node of the caller's function."""
        return [
            loop
            for loop in self.loops
            if loop.caller.depth > caller.depth
            or (loop.caller is caller and trees.holds(loop.node, getattr(node, "lineno", 0)))
        ]

    def _tests_for_step(self, caller: Caller) -> list[ast.expr]:
        """Returns the tests that decide whether a step is taken, and not just which one."""
        own = caller.statement
        tests, skips = syntax.conditions_of(own), []
        for other in caller.body.statements:
            conditions = syntax.conditions_of(other)
            if self._is_step(other) and other.loops == own.loops:
                tests = [one for one in tests if not syntax.exclude_each_other([one], conditions)]
            if isinstance(other.node, ast.Continue) and other.first < own.first:
                # Other tests skip a bad batch, or what came before a resume.
                skips += [test for test, _ in conditions if syntax.has(test, ast.Mod)]
        return [test for test, _ in tests] + skips

    def _find_skipped_steps(self, caller: Caller) -> None:
        for test in self._tests_for_step(caller):
            loops = self._loops_around(caller, test)
            varying = [one for one in loops if one.caller is caller and one.changes(test)]
            for loop in (loops if syntax.has(test, ast.Mod) else varying)[-1:]:
                loop.is_uneven = True

    def _find_other_steps(self, caller: Caller) -> None:
        """Notes other training beside the step, which makes a loop uneven or is a later stage."""
        own, statements = caller.statement, caller.body.statements
        earlier = statements[: statements.index(own)]
        for other in statements:
            conditions = syntax.conditions_of(other), syntax.conditions_of(own)
            if other is own or syntax.exclude_each_other(*conditions):
                continue
            if not self._trains(caller, other):
                continue
            if around := self._loops_around(caller, other.node):
                is_merged = self._merges and set(other.loops) <= set(own.loops)
                is_merged &= around[-1] is self.loops[-1] or self._is_step(other)
                around[-1].is_uneven |= not is_merged
            elif (other not in earlier or other.first == own.first) and not caller.opened_at:
                self.later_stage = self.later_stage or caller.where(other.first)

    def _is_step(self, statement: Statement) -> bool:
        if self._step is None:
            return False
        if self.loops and self.loops[-1].is_fetching:  # validation calls the same function
            return ast.dump(self._step) in map(ast.dump, statement.calls)
        return callee_of(self._step) in map(callee_of, statement.calls)

    def _find_training_functions(self) -> set[str]:
        """Returns the names by which the callers' files call what leads to a step."""
        files = {caller.tree for caller in self.callers}
        functions = [one for tree in files for one in functions_in(tree)]
        names: set[str] = set()
        found = [one for one in functions if any(map(self._is_step, one.statements))]
        while new := {prefix + one.name for one in found for prefix in ("", "self.")} - names:
            names |= new
            found = [one for one in functions if any(_calls(s, new) for s in one.statements)]
        return names

    def _trains(self, caller: Caller, statement: Statement) -> bool:
        """Whether a statement takes a step, repeats the caller's call, or calls what steps."""
        own = caller.call if caller is not self.callers[-1] else None
        names = self._training_functions | {(own and path_of(own.func)) or ""}
        return self._is_step(statement) or _calls(statement, names)

    def _follow_variable(self, loop: Loop) -> None:
        """Finds whether an inner loop's bound or a callee's test depends on its variable."""
        grown = (p for one in loop.body if isinstance(one.node, ast.AugAssign) for p in one.assigns)
        same, derived, statements = {*loop.targets, *grown}, {*loop.targets}, loop.body
        outer = None
        for caller in self.callers[self.callers.index(loop.caller) :]:
            if outer:
                same, derived = _passed(same, outer, caller), _passed(derived, outer, caller)
                statements, tests = caller.body.statements, self._tests_for_step(caller)
                loop.is_uneven |= any(overlap(names_in(test), same) for test in tests)
            for one in statements:
                value = getattr(one.node, "value", None)
                if one.first < caller.statement.first and value:
                    derived |= one.assigns if overlap(syntax.inputs_of(value), derived) else set()
            for inner in self.loops[self.loops.index(loop) + 1 :]:
                if inner.caller is caller:
                    header = inner.node.iter if isinstance(inner.node, ast.For) else inner.node.test
                    is_count = isinstance(header, ast.Call) and callee_of(header) == "range"
                    loop.sets_bound |= is_count and overlap(syntax.inputs_of(header), same)
                    loop.affects_bound |= overlap(syntax.inputs_of(header), derived)
            outer = caller


def _calls(statement: Statement, names: set[str]) -> bool:
    return any(path_of(call.func) in names for call in statement.calls)


def _last_line(loop: ast.For | ast.While) -> int:
    """Returns the last line of its body, without the `else`."""
    return loop.body[-1].end_lineno or loop.lineno


def _passed(variables: set[str], outer: Caller, inner: Caller) -> set[str]:
    """Returns the parameters through which a function is handed any of these variables."""
    if (call := outer.call) is None:
        return set()
    names = [name for name in inner.body.parameters if name not in ("self", "cls")]
    given = [*zip(names, call.args, strict=False), *((one.arg, one.value) for one in call.keywords)]
    return {name for name, value in given if name and overlap(syntax.inputs_of(value), variables)}
