"""The training loop's own source, with the time of each line."""

from __future__ import annotations

import ast
import os
import tokenize
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from stepwatch._analysis import lines
from stepwatch._analysis.events.lookups import Frame
from stepwatch._analysis.job import Job
from stepwatch._analysis.training import Training
from stepwatch._passive.parsing import parse
from stepwatch._runfile import phases, secrets
from stepwatch._runfile.notes import Fingerprints
from stepwatch._source import trees
from stepwatch._source.fingerprint import fingerprint_of

_LEAST_SHARE = 0.02  # of the loop, for a function to be shown
_LONGEST_IDLE_STRETCH = 8  # lines with no time; of a longer stretch, only the ends are shown
_MAIN_PHASE = 0.2  # of a line's time, for a phase to be named beside it


@dataclass(frozen=True)
class SourceLine:
    number: int
    text: str
    time_s: float  # with all that it calls
    phases: list[str]


@dataclass(frozen=True)
class Excerpt:
    file: str
    function: str
    lines: list[SourceLine] = field(default_factory=list)
    problem: str | None = None  # why the text can't be shown


@dataclass(frozen=True)
class Listing:
    loop_s: float
    samples: int
    unsampled_s: float  # of phases in which no sample fell
    excerpts: list[Excerpt]


def listing_of(job: Job) -> Listing:
    """Returns the loop, and then each of the user's functions that takes time in it."""
    if not job.first:
        return Listing(0.0, 0, 0.0, [])
    training = job.training
    spent = defaultdict[Frame, Counter[str]](Counter)
    depths, samples, unsampled_s = dict[tuple[str, str], int](), 0, 0.0
    parts = _by_phase(job)
    for phase, seconds, taken in parts:
        total = int(np.sum(taken.taken.weight))
        samples, unsampled_s = samples + len(taken.taken), unsampled_s + seconds * (not total)
        for stack, weight, _ in taken.stacks() if total else ():
            own = [frame for frame in stack.frames[::-1] if frame.is_users]
            # A comprehension is a frame of its own, on the line of its function.
            for depth, frame in enumerate(
                {(one.file, one.line): one for one in own[::-1]}.values()
            ):
                spent[frame][phase] += seconds * weight / total  # type: ignore[assignment]
                depths.setdefault((frame.file, frame.function), len(own) - depth)
    loop_s, excerpts = sum(seconds for _, seconds, _ in parts), []
    for file, function in sorted(depths, key=depths.__getitem__):
        own_lines = {
            f.line: s for f, s in spent.items() if (f.file, f.function) == (file, function)
        }
        if sum(sum(one.values()) for one in own_lines.values()) >= _LEAST_SHARE * loop_s:
            excerpts.append(_excerpt(training, file, function, own_lines))
    # A lone line that only calls the next function, such as `main()`, says nothing.
    while len(excerpts) > 1 and sum(line.time_s > 0 for line in excerpts[0].lines) == 1:
        if len(excerpts[0].lines) > 1 and any(_is_a_loop(line.text) for line in excerpts[0].lines):
            break
        del excerpts[0]
    return Listing(loop_s, samples, unsampled_s, excerpts)


def _by_phase(job: Job) -> list[tuple[str, float, lines.Samples]]:
    training, tree = job.training, job.training.table.tree
    if not job.has_steps:
        (samples,), seconds = lines.without_a_loop(training)
        return [(phases.OTHER, float(seconds), samples)]
    spent = training.time_s.items()
    return [
        (name, seconds, lines.in_loop(training, tree.booked_to(name))) for name, seconds in spent
    ]


def _is_a_loop(text: str) -> bool:
    return text.lstrip().startswith(("for ", "while "))


def _excerpt(
    training: Training, file: str, function: str, spent: dict[int, Counter[str]]
) -> Excerpt:
    try:
        problem = _change_in(training, file)
        with tokenize.open(file) as opened:
            texts = opened.read().split("\n")
    except FileNotFoundError:
        problem = "is gone"
    except (OSError, SyntaxError, UnicodeError):
        problem = "can't be read"
    shown = sorted(spent) if problem else _extent(parse("\n".join(texts)), sorted(spent))
    texts = [] if problem else secrets.mask_source("\n".join(texts)).split("\n")

    def line(number: int) -> SourceLine:
        by_phase = spent.get(number, Counter())
        total = sum(by_phase.values())
        main = [name for name, seconds in by_phase.items() if seconds >= _MAIN_PHASE * total]
        text = "".join(texts[number - 1 : number])
        return SourceLine(number, text, total, sorted(main, key=phases.order))

    return Excerpt(file, function, [line(number) for number in shown], problem)


def _change_in(training: Training, file: str) -> str | None:
    run = training.process.file
    noted = run.entry(Fingerprints, file)
    if noted is None:
        has_changed = os.path.getmtime(file) > run.meta.get("unix_time", 0.0)
    else:
        has_changed = fingerprint_of(file) != noted
    return "has changed since the run" if has_changed else None


def _extent(tree: ast.Module | None, timed: list[int]) -> list[int]:
    """The outermost loop around each timed line, or else its function or its own statement."""
    wanted = set(timed)
    for number in timed if tree else ():
        around = trees.statements_around(tree, number) if tree else []
        functions = [n for n, one in enumerate(around) if isinstance(one, ast.FunctionDef)]
        inner = around[functions[-1] :] if functions else around
        loops = [one for one in inner if isinstance(one, (ast.For, ast.While))]
        for block in loops[:1] or (inner[:1] if functions else inner[-1:]):
            wanted.update(range(block.lineno, (block.end_lineno or 0) + 1))
    near = _LONGEST_IDLE_STRETCH // 2
    headers = {
        one.lineno for n in timed for one in (trees.statements_around(tree, n) if tree else [])
    }
    return sorted(n for n in wanted if n in headers or any(abs(n - one) <= near for one in timed))
