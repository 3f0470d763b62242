"""The lines behind the time, from stack samples.

A phase's time is measured. The samples only say how it is split.
"""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.events.lookups import Frame, SampledStack, sampled_stack
from stepwatch._analysis.events.positions import covered
from stepwatch._analysis.loop.rules import TRAINER
from stepwatch._analysis.process import Process
from stepwatch._analysis.sampled_shares import Share, independent_samples
from stepwatch._analysis.table.node_times import OUTSIDE
from stepwatch._analysis.table.step_table import LineSamples
from stepwatch._analysis.training import Training
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Flags

_CULPRIT_SHARE = 0.25  # no more than two or three lines have that much
_FEWEST_FOR_THE_GIL = 3  # samples
_STANDS_OUT = 0.8  # of its function's time, for one or two lines
# In these, stepwatch's frames only pass a call on, to an iterator or a copy that has no frame.
_PASSED_ON = (phases.DATA, phases.TRANSFER)
_LEARNING = (phases.BACKWARD, phases.OPTIMIZER, phases.COMPUTE)


@dataclass(frozen=True)
class Samples:
    process: Process
    taken: LineSamples

    def stacks(self) -> Iterable[tuple[SampledStack, int, int]]:
        """Yields each stack with its weight and its number of samples."""
        weights, counts = (
            np.bincount(self.taken.site, self.taken.weight),
            np.bincount(self.taken.site),
        )
        for site in np.flatnonzero(counts).tolist():
            yield sampled_stack(self.process.file, site), int(weights[site]), int(counts[site])


@dataclass(frozen=True)
class Line:
    """`share` is of the sampled time. With `is_function` it is that of the line's function."""

    frame: Frame
    share: Share
    samples: int
    library: str | None = None  # the function that has most of its time
    is_function: bool = False

    def __str__(self) -> str:
        where, function = self.frame.where, self.frame.function
        if self.is_function:
            return f"{function} (around {where})"
        is_plain = function == "<module>" or (self.library and not self.frame.is_users)
        place = where if is_plain else f"{where} in {function}"
        return f"{place} ({self.library})" if self.library else place


def in_loop(training: Training, nodes: Flags, rows: Flags | None = None) -> Samples:
    """Returns the samples of the host's work in some nodes and rows of the loop.

    Those in stepwatch's own code have no line, but count towards the whole.
    """
    taken = _host_work(training, nodes, rows)
    unknown = np.where(_is_in_stepwatch(training, taken), 0, taken.site)
    return Samples(training.process, taken.replace(site=unknown))


def without_a_loop(training: Training) -> tuple[list[Samples], float]:
    """Returns the samples of a whole process but for its imports, and their seconds."""
    process, taken = training.process, training.table.samples
    importing = [
        n for n in np.unique(taken.site).tolist() if sampled_stack(process.file, n).is_importing
    ]
    own = taken[~np.isin(taken.site, importing) & (taken.site > 0)]
    return [Samples(process, own)], process.wall_s * own.weight.sum() / max(1, taken.weight.sum())


def stepwatchs_share(training: Training, nodes: Flags) -> Share:
    """Returns the part of some nodes' time that went to stepwatch's own code."""
    taken = _host_work(training, nodes, None)
    own = int(taken.weight[_is_in_stepwatch(training, taken)].sum())
    return Share(own / max(1, int(taken.weight.sum())), independent_samples(taken.weight))


def is_a_device_wait(process: Process, taken: LineSamples) -> Flags:
    """Returns which samples are at a call that can wait for a device, and had let go of the GIL."""
    waits: Flags = np.isin(taken.site, process.waiting_sites) & ~taken.gil_was_held
    return waits


def _host_work(training: Training, nodes: Flags, rows: Flags | None) -> LineSamples:
    taken = training.table.samples
    taken = taken[(taken.row != OUTSIDE) & nodes[taken.node]]
    taken = taken[~is_a_device_wait(training.process, taken)]
    return taken if rows is None else taken[rows[taken.row]]


def _is_in_stepwatch(training: Training, taken: LineSamples) -> Flags:
    file, sites = training.process.file, np.unique(taken.site).tolist()
    own = [site for site in sites if sampled_stack(file, site).is_in_stepwatch]
    passes_on = training.table.tree.where(lambda path: bool(path) and path[-1] in _PASSED_ON)
    found: Flags = np.isin(taken.site, own) & ~passes_on[taken.node]
    return found


def in_workers(workers: list[Process], *, slow_only: bool = False) -> list[Samples]:
    """While they were making a batch, or one that took twice as long as usual."""
    found = []
    for worker in workers:
        taken, made = worker.table.samples, worker.batches_made
        taken = taken[worker.table.tree.inside(phases.LOAD)[taken.node]]
        if slow_only and len(made):
            made = made[made.are_slow()]
            taken = taken[covered(taken.time, made.end - made.ns, made.end)]
        found.append(Samples(worker, taken))
    return found


def gil_share(sources: list[Samples]) -> float | None:
    held = np.concatenate([samples.taken.gil_was_held for samples in sources])
    return float(held.mean()) if len(held) >= _FEWEST_FOR_THE_GIL else None


def share_of(sources: list[Samples], counts: Callable[[SampledStack], object]) -> Share:
    """Returns the part of the sampled time whose stacks pass a test."""
    stacks = [one for samples in sources for one in samples.stacks()]
    own = sum(weight for stack, weight, _ in stacks if counts(stack))
    return Share(own / max(1, sum(weight for _, weight, _ in stacks)), _independent(sources))


def _independent(sources: list[Samples]) -> float:
    return sum(independent_samples(samples.taken.weight) for samples in sources)


def busiest(sources: list[Samples]) -> list[Line]:
    """Returns the lines that have enough samples, largest first. Their shares don't overlap."""
    return [line for line in _all_lines(sources) if line.share.is_evident]


def most_seen(sources: list[Samples]) -> Line | None:
    """Returns the user's line with the most samples, however few. Its share may be far off."""
    return next((line for line in _all_lines(sources) if line.frame.is_users), None)


def hot_spots(sources: list[Samples]) -> list[Line]:
    """As `busiest`, but a function whose time is spread over many lines counts as one."""
    functions = defaultdict[tuple[str, str], list[Line]](list)
    for line in _all_lines(sources):
        functions[line.frame.file, line.frame.function].append(line)
    spots = []
    for (_, name), own in functions.items():
        shares = [line.share.value for line in own]
        if name == "<module>" or sum(shares[:2]) >= _STANDS_OUT * sum(shares):
            spots += own
        else:
            share = Share(sum(shares), own[0].share.of_samples)
            spots.append(
                dataclasses.replace(
                    own[0], share=share, samples=sum(one.samples for one in own), is_function=True
                )
            )
    return sorted((one for one in spots if one.share.is_evident), key=lambda one: -one.share.value)


def culprits(sources: list[Samples]) -> list[Line]:
    """Returns the hot spots that surely have a quarter of the sampled time, largest first."""
    return [line for line in hot_spots(sources) if line.share.least >= _CULPRIT_SHARE]


def culprit(sources: list[Samples]) -> Line | None:
    return next(iter(culprits(sources)), None)


def _all_lines(sources: list[Samples]) -> list[Line]:
    weights, counts = Counter[Frame | None](), Counter[Frame | None]()
    libraries = defaultdict[Frame | None, Counter[str | None]](Counter)
    for samples in sources:
        runs_it_all = _line_that_trains(samples.process)
        for stack, weight, count in samples.stacks():
            frame, library = _blamed(stack, runs_it_all)
            weights[frame] += weight
            counts[frame] += count
            libraries[frame][library] += weight
    total, taken = max(1, weights.total()), _independent(sources)
    library_of = {frame: own.most_common(1)[0][0] for frame, own in libraries.items()}
    return [
        Line(frame, Share(weight / total, taken), counts[frame], library_of[frame])
        for frame, weight in weights.most_common()
        if frame is not None
    ]


def _blamed(stack: SampledStack, runs_it_all: Frame | None) -> tuple[Frame | None, str | None]:
    """The user's innermost line, with the library function that it called."""
    if not stack.frames:
        return None, None
    own, inner = stack.own_frame, stack.frames[0]
    if own is not None and own == runs_it_all and inner == own:
        return stack.innermost or own, None
    if own is None or own == runs_it_all:
        return inner, stack.called
    return own, stack.called if inner == own else inner.function


def _line_that_trains(process: Process) -> Frame | None:
    """A line such as `model.fit()`, inside which a library runs the whole loop."""
    table = process.table
    taken = table.samples[table.samples.row != OUTSIDE]
    learning = Samples(process, taken[table.tree.booked_to(*_LEARNING)[taken.node]])
    lines = {stack.own_frame for stack, _, _ in learning.stacks()}
    steps = process.thread.basis.get("steps")
    in_a_library = (steps is not None and steps.source == TRAINER) or any(
        not frame.is_users for stack, _, _ in learning.stacks() for frame in stack.frames
    )
    return lines.pop() if len(lines) == 1 and in_a_library else None
