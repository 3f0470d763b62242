"""The places from which the job calls its models and runs backward.

A site is noted once, with what its adapter knows of it and what the source around it shows.
Each record then carries only the site's number.
"""

from __future__ import annotations

import ast
from dataclasses import asdict, dataclass
from types import FrameType

from stepwatch._recorder import faults, names, run_state, session, stacks
from stepwatch._recorder.hot import core
from stepwatch._recorder.hot_types import stack_from
from stepwatch._runfile import notes, ops
from stepwatch._runfile.note_types import Note
from stepwatch._source import dataflow, feedback, slices, trees

KEY_FRAMES = 4  # enough to tell apart the callers of a helper that calls the model
_MOST_FRAMES = 6
_MOST_READ = 128  # sites whose source is read

Key = tuple[object, ...]


@dataclass
class Site:
    """Number 0 stands for all sites past the limit."""

    number: int
    frames: list[tuple[str, int, ast.Module]]  # files, lines and trees, innermost first
    where: str | None
    is_backward: bool = False
    learns: bool = False  # a call from which gradients can flow
    in_train_mode: bool = True
    argument: int | str | None = None  # the position or keyword of the call's input
    batch_axis: int | None = 0  # of that input; None if unknown
    is_one_sample: bool = False  # the input has no batch axis
    has_tokens: bool = False
    is_loss: bool = False
    generates: bool = False
    differentiable: frozenset[str] = frozenset()  # the variables that carry a gradient


class _Sites(dict[Key, Site]):
    def __init__(self) -> None:
        self.is_noted = True
        if session.current is not None:
            session.current.flusher.name_notes.append(self._notes)

    def _notes(self) -> list[Note]:
        was_noted, self.is_noted = self.is_noted, True
        return [] if was_noted else _notes_of(list(self.values()))


def key_at(frame: FrameType | None, *also: object) -> Key:
    """Returns a key for the place in the code that `frame` and its callers are at."""
    key = list(also)
    for _ in range(KEY_FRAMES):
        if frame is None:
            break
        key += id(frame.f_code), frame.f_lasti
        frame = frame.f_back
    return tuple(key)


def find(key: Key) -> Site | None:
    return run_state.part(_Sites).get(key)


def add(key: Key, frame: FrameType, framework_folder: str) -> Site:
    """Returns a new site, for its adapter to fill in. The framework's own frames are left out."""
    sites = run_state.part(_Sites)
    if len(sites) >= ops.MOST_SITES:
        return Site(0, [], None)
    stack = [
        one
        for one in stack_from(frame)
        if stacks.kind_of(one) != stacks.PLUMBING
        and not one[0].co_filename.startswith(framework_folder)
    ]
    frames = []
    for one in stack[:_MOST_FRAMES] if len(sites) < _MOST_READ else ():
        run_state.part(stacks.LoopCode)[id(one[0])] = one[0]
        # A trainer tells what its own long files would, and parsing one takes a tenth of a second.
        if core.seen & names.TRAINER and stacks.kind_of(one) != stacks.USERS:
            continue
        # On this thread: before Python 3.11.8, two threads that parse at once can break each other.
        if tree := trees.tree_of(one[0].co_filename):
            frames.append((one[0].co_filename, stacks.line_of(one), tree))
    site = sites[key] = Site(len(sites) + 1, frames, stacks.place_of(stack))
    return site


def changed() -> None:
    """Call it once a site is filled in, and whenever more is learnt about one."""
    run_state.part(_Sites).is_noted = False


def _notes_of(sites: list[Site]) -> list[Note]:
    """Returns the notes on all sites, since a new one may change what is known of the others."""
    reading = dataflow.Reading({}, dataflow.LoopLines())
    with faults.guard("the loop's source is not read"):
        reading = dataflow.read(
            {
                s.number: dataflow.ModelCall(slices.stack_at(s.frames), s.argument, s.learns)
                for s in sites
                if _is_model(s)
            },
            [
                dataflow.Backward(slices.stack_at(s.frames), s.differentiable)
                for s in sites
                if s.is_backward
            ],
        )
    described = {
        str(site.number): notes.CallSite(
            where=site.where,
            batch_axis=site.batch_axis,
            is_one_sample=site.is_one_sample,
            has_tokens=site.has_tokens,
            is_loss=site.is_loss,
            generates=site.generates,
            with_grad=site.learns,
            in_train_mode=site.in_train_mode,
            **asdict(reading.calls.get(site.number, feedback.CallFlow())),
        )
        for site in sites
        if not site.is_backward
    }
    return [notes.CallSites(described), notes.LoopSource(**asdict(reading.lines))]


def _is_model(site: Site) -> bool:
    return not (site.is_backward or site.is_loss)
