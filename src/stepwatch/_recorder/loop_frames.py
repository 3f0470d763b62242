"""The frames between a script and its training step, as the loops that they are in."""

from __future__ import annotations

import dis
import functools
import inspect
import os
from types import CodeType, FrameType

from stepwatch._recorder import loaders, stacks
from stepwatch._source import statements, trees
from stepwatch._source.bounds.nests import Caller, Nest
from stepwatch._source.bounds.values import Variables

_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_MOST_FRAMES = 128
_MOST_NESTS = 256


class LoopFrames:
    """`opened_at` has the line of each frame, by its and its code's `id`, when the run opened."""

    def __init__(self, opened_at: dict[tuple[int, int], int]) -> None:
        self._opened_at = opened_at
        self._nests: dict[tuple[int, ...], tuple[Nest, list[CodeType]]] = {}

    def nest_at(self, frame: FrameType, *, merges: bool) -> tuple[Nest, list[Variables]]:
        """Returns the loops around a frame, and each one's variables. Don't keep those."""
        frames = self._job_frames(frame)
        key = tuple([part for one in frames for part in (id(one.f_code), one.f_lasti)])
        if key not in self._nests:
            if len(self._nests) >= _MOST_NESTS:
                self._nests.clear()
            # The code is kept, so that nothing else gets its identity.
            codes = [one.f_code for one in frames]
            self._nests[key] = Nest(*self._callers(frames), merges=merges), codes
        nest = self._nests[key][0]
        depths = [loop.caller.depth for loop in nest.loops]
        variables = {depth: _variables(frames[depth]) for depth in set(depths)}
        return nest, [variables[depth] for depth in depths]

    def script_loops_around(self, frame: FrameType) -> bool:
        """Whether the user's own code has a loop around a frame."""
        return any(
            stacks.kind_of((one.f_code, 0, one.f_globals)) == stacks.USERS and _is_in_loop(one)
            for one in self._job_frames(frame)
        )

    def _job_frames(self, innermost: FrameType) -> list[FrameType]:
        """Returns the frames up to the script, a notebook's cell or a child process's target."""
        frames: list[FrameType] = []
        frame: FrameType | None = innermost
        while frame is not None and len(frames) < _MOST_FRAMES:
            module, code = frame.f_globals.get("__name__"), frame.f_code
            is_outside_run = self._opened_at.get((id(frame), id(code)), 0) == frame.f_lineno
            # A forked child still has its parent's frames.
            if is_outside_run or module == "multiprocessing.process":
                break
            frames.append(frame)
            if module == "__main__" and code.co_name == "<module>":
                break
            frame = frame.f_back
        return frames

    def _callers(self, frames: list[FrameType]) -> tuple[list[Caller], str | None]:
        """Returns the frames that matter, outermost first, up to a loop that can't be read."""
        found: list[Caller] = []
        named = [(depth, one) for depth, one in enumerate(frames) if not _is_expression(one)]
        callees = ["", *(one.f_code.co_name for _, one in named)]
        for (depth, frame), callee in reversed(list(zip(named, callees, strict=False))):
            code, file = frame.f_code, frame.f_code.co_filename
            place = code, frame.f_lineno or ~frame.f_lasti, frame.f_globals
            is_users, line = stacks.kind_of(place) == stacks.USERS, stacks.line_of(place)
            # A generator's loops run beside those of its caller. A library's, such as a bar's,
            # hands items on one for one.
            is_generator = code.co_flags & inspect.CO_GENERATOR
            in_loop = _is_in_loop(frame)
            if not (is_users or (in_loop and not is_generator)):
                continue
            tree = None if is_generator else trees.tree_of(file)
            body = tree and statements.body_around(tree, line)
            if tree and body and (statement := body.at(line)):
                opened_at = self._opened_at.get((id(frame), id(code)), 0)
                found.append(Caller(file, tree, body, statement, callee, depth, opened_at))
            elif in_loop:
                # The loop that draws from a generator says nothing of the generator's steps.
                return [] if is_generator else found, f"{os.path.basename(file)}:{line}"
        return found, None


def _is_expression(frame: FrameType) -> bool:
    return frame.f_code.co_name.endswith(("comp>", "<genexpr>", "<lambda>"))


def _is_in_loop(frame: FrameType) -> bool:
    """Whether a backward jump spans the frame's instruction."""
    return any(first <= frame.f_lasti <= last for first, last in _jumps_in(frame.f_code))


@functools.lru_cache(_MOST_FRAMES)
def _jumps_in(code: CodeType) -> list[tuple[int, int]]:
    """Returns each jump's target and offset. A trainer's function takes milliseconds to decode."""
    return [(one.argval, one.offset) for one in dis.get_instructions(code) if one.opcode in _JUMPS]


def _variables(frame: FrameType) -> Variables:
    is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
    own = stacks.variables_of(frame) if is_function else frame.f_locals
    return Variables([own, frame.f_globals], loaders.noted_length)
