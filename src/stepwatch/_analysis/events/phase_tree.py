"""The phases that a thread has been in."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from stepwatch._analysis.events.lookups import LOST, Name, names_of
from stepwatch._runfile import format as fmt
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Flags, Ints
from stepwatch._runfile.format import AUTOMATIC
from stepwatch._runfile.notes import Tree
from stepwatch._runfile.phases import Path
from stepwatch._runfile.reader import ProcessFile
from stepwatch._runfile.records import UNRECORDED

Stack = tuple[Name, ...]  # the open phases, outermost first

# Waits for batches that no model gets. They are no phases, and so in no path.
UNUSED_DATA: Name = (phases.DATA, "unused")  # a whole pass
SKIPPED_DATA: Name = (phases.DATA, "skipped")  # some batches of a pass that is learnt from
NO_PHASES = (UNUSED_DATA, SKIPPED_DATA)
_UNRECORDED: Stack = ((phases.UNRECORDED, ""),)


def automatic(*path: str) -> Stack:
    return tuple((name, AUTOMATIC) for name in path)


class PhaseTree:
    """Numbers each stack of open phases as a node. A set of nodes is an array of flags."""

    def __init__(self) -> None:
        self.stacks: list[Stack] = []
        self.paths: list[Path] = []
        self._nodes: dict[Stack, int] = {}
        self._sets: dict[object, Flags] = {}

    def node_of(self, stack: Stack) -> int:
        if stack not in self._nodes:
            self._nodes[stack] = len(self.stacks)
            self.stacks.append(stack)
            self.paths.append(_path_of(stack))
            self._sets.clear()
        return self._nodes[stack]

    def changed(self, nodes: Ints, change: Callable[[Stack], Stack]) -> Ints:
        into = np.bincount(nodes)
        for node in np.flatnonzero(into).tolist():
            into[node] = self.node_of(change(self.stacks[node]))
        return into[nodes]

    def translate(self, file: ProcessFile, recorded: NDArray[np.uint16]) -> Ints:
        """Returns the nodes for those that the recorder numbered."""
        names, stacks = names_of(file), list[Stack]([()])
        for parent, name in file.note(Tree).nodes[1 : fmt.MAX_NODES + 1]:
            if len(stacks[parent]) > fmt.MAX_DEPTH:
                raise fmt.RunFileError(f"{file.path} nests phases more than {fmt.MAX_DEPTH} deep")
            stacks.append((*stacks[parent], names.get(name, LOST)))
        nodes = np.array([*map(self.node_of, stacks), self.node_of((LOST,))])
        found, unrecorded = nodes.take(recorded, mode="clip"), self.node_of(_UNRECORDED)
        found[recorded == UNRECORDED] = unrecorded
        return found

    def where(self, test: Callable[[Path], bool]) -> Flags:
        return np.array([test(path) for path in self.paths], bool)

    def inside(self, *names: str) -> Flags:
        tests = (any(name in names for name in path) for path in self.paths)
        return self._remembered(("inside", names), tests)

    def booked_to(self, *names: str) -> Flags:
        tests = (phases.booked_phase(path) in names for path in self.paths)
        return self._remembered(("booked to", names), tests)

    def holding(self, name: Name) -> Flags:
        return self._remembered(("holding", name), (name in stack for stack in self.stacks))

    def _remembered(self, key: object, tests: Iterable[bool]) -> Flags:
        if key not in self._sets:
            self._sets[key] = np.fromiter(tests, bool)
        return self._sets[key].copy()

    def waiting(self) -> Flags:
        """Training's `data`, with the phases that the user has marked inside it."""
        return self.inside(phases.DATA) & ~self.inside(*phases.NOT_TRAINING)


def _path_of(stack: Stack) -> Path:
    path: list[str] = []
    for depth, (text, kind) in enumerate(stack):
        # That a closure runs forward inside the optimizer doesn't make it a part of that.
        has_inner = any(inner == AUTOMATIC for _, inner in stack[depth + 1 :])
        is_a_shell = kind == AUTOMATIC and text in phases.MODEL_WORK and has_inner
        if kind == AUTOMATIC and text in (phases.FORWARD, phases.COMPUTE):
            text = phases.POLICY if path == [phases.ROLLOUT] else text
        # A phase that is marked both by hand and by an adapter is one phase.
        if not (is_a_shell or (text, kind) in NO_PHASES) and path[-1:] != [text]:
            path.append(text)
    return tuple(path)
