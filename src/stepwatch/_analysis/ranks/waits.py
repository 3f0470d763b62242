"""Who waits for whom. Ranks are lined up by step: their hosts' clocks may differ.

In each step, the rank that waits least came last, and its wait is the communication itself.
What the others wait beyond that is their lead.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch._analysis.table.compaction import COMPARED_BLOCK, stride_for
from stepwatch._analysis.training import Training
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Flags, Ints

Seconds32 = NDArray[np.float32]

_FEWEST_ROWS = 5
_AT_THE_GRADIENTS = (phases.BACKWARD, phases.COMPUTE)
_IN_STEP = 1.1  # ranks whose paces differ by more don't wait for each other
_SURE = 3.0  # standard errors


@dataclass(frozen=True)
class RankSteps:
    """One rank's steps, each with what follows it."""

    count: int
    stride: int
    sync: Seconds32
    gradients: Seconds32
    forward: Seconds32
    is_apart: Flags  # warm-up, or near a validation, a checkpoint, a compile or a pause
    mean_s: dict[str, float]  # of each phase, in the other steps
    measures_waits: bool


def sampled(count: int, stride: int) -> Ints:
    blocks = np.arange(0, count, COMPARED_BLOCK * stride)
    cycles = np.add.outer(blocks, np.arange(COMPARED_BLOCK)).ravel()
    return cycles[cycles < count]


def rank_steps_of(training: Training) -> RankSteps:
    steps, seconds_of = training.table.steps, training.table.seconds_of
    # After lost records the steps can't be counted; and the last step has no known end.
    whole, cycles = steps[: np.append(steps.is_whole, False).argmin()], np.cumsum(steps.cycles)
    count = int(whole.cycles.sum()) - 1
    stride = stride_for(int(cycles[-1]) - 1 if whole.is_merged.any() else count)
    rows = np.searchsorted(cycles, sampled(max(count, 0), stride), "right")
    apart = seconds_of(*phases.NOT_TRAINING) > 0
    # The others notice at their next round of the optimizers.
    reach = -(-int(cycles[-1]) // (training.work.updates or int(cycles[-1])))
    apart = np.convolve(apart, np.ones(min(reach, COMPARED_BLOCK) + 1))[: len(apart)] > 0
    apart = (apart | ~training.is_steady)[rows]
    spent = {name: seconds_of(name)[rows] for name in training.step_phases}

    def table(*names: str) -> Seconds32:
        total = sum((spent[name] for name in names if name in spent), np.zeros(len(rows)))
        return total.astype(np.float32)

    sync, thread = table(phases.SYNC), training.process.thread
    return RankSteps(
        count=max(count, 0),
        stride=stride,
        sync=sync,
        gradients=table(*_AT_THE_GRADIENTS),
        forward=table(phases.FORWARD),
        is_apart=apart,
        mean_s={
            name: float(each[~apart].mean()) for name, each in spent.items() if not apart.all()
        },
        # A device waits for the collectives that weren't seen within any phase.
        measures_waits=bool(sync.any() and (thread.collectives or not thread.device_known_until)),
    )


@dataclass(frozen=True)
class Straggler:
    ranks: list[int]  # the latest first
    late_s: float  # a step
    cost_s: float
    error_s: float
    phase: str
    excess_s: float  # a step, in that phase


class Waits:
    """Of at least two ranks."""

    def __init__(self, steps_by_rank: Mapping[int, RankSteps]) -> None:
        self.ranks, self._steps = list(steps_by_rank), list(steps_by_rank.values())
        self.count = min(one.count for one in self._steps)
        stride = max(one.stride for one in self._steps)
        self.rows = sampled(self.count, stride)
        strides = {one.stride for one in self._steps}
        self._picks = {own: np.searchsorted(sampled(self.count, own), self.rows) for own in strides}
        self._usable = ~np.any([self._of(one, one.is_apart) for one in self._steps], axis=0)
        self.is_measured = all(one.measures_waits for one in self._steps)
        self.phases = self._waiting_phases()
        self.lead = np.stack([self._waiting(one) for one in self._steps])
        self.lead -= self.lead.min(axis=0)
        paces = [sum(one.mean_s.values()) for one in self._steps]
        self._are_in_step = self.is_measured or max(paces) <= _IN_STEP * min(paces)
        scale = self.count / max(1, len(self.rows))
        waited = (self.lead.sum(axis=1, dtype=float) * scale).tolist()
        self.waited_s = dict(zip(self.ranks, waited, strict=True)) if self._are_in_step else {}

    def _of(self, one: RankSteps, values: NDArray[Any]) -> NDArray[Any]:
        return values[self._picks[one.stride]]

    def _spread(self, *names: str) -> float:
        return float(np.ptp([sum(one.mean_s.get(n, 0.0) for n in names) for one in self._steps]))

    def _waiting_phases(self) -> tuple[str, ...]:
        """Where waits aren't measured, they are in backward, or in a forward that syncs buffers."""
        if self.is_measured:
            return (phases.SYNC,)
        usual = (phases.SYNC, *_AT_THE_GRADIENTS)
        in_forward = self._spread(phases.FORWARD) > 2 * self._spread(*usual)
        return (*usual, phases.FORWARD) if in_forward else usual

    def _waiting(self, one: RankSteps) -> Seconds32:
        total = one.sync + one.gradients * (phases.BACKWARD in self.phases)
        total += one.forward * (phases.FORWARD in self.phases)
        return self._of(one, total).astype(np.float32)

    @property
    def _says_something(self) -> bool:
        return self._are_in_step and self._usable.sum() >= _FEWEST_ROWS

    @property
    def mean_lead_s(self) -> float:
        """A step: what the job would gain if all ranks arrived together."""
        return float(self.lead.mean(axis=0)[self._usable].mean()) if self._says_something else 0.0

    def straggler(self) -> Straggler | None:
        """The ranks that the others wait for, step after step."""
        if not self._says_something:
            return None
        lead = self.lead[:, self._usable]
        means = lead.mean(axis=1)
        is_late = means < 0.5 * np.quantile(means, 0.75, method="higher")
        if not is_late.any():
            return None
        own, next_latest = lead[is_late].min(axis=0), lead[~is_late].min(axis=0)
        behind = lead[~is_late].mean(axis=0) - own
        late_s, error = float(behind.mean()), float(behind.std()) / len(behind) ** 0.5
        if np.median(behind) >= 0.6 * late_s:  # in every step: it would come that much sooner
            gain = float(np.minimum(own + late_s, next_latest).mean())
        else:  # now and then: those steps would be as the others are
            gain = float(next_latest.mean()) - float(own.mean()) / (~is_late).sum()
        ranks = [self.ranks[at] for at in np.argsort(means).tolist() if is_late[at]]
        phase, excess = self._excess_of(ranks[0], ~is_late)
        is_explained = self.is_measured or excess >= 0.3 * late_s
        if late_s < _SURE * error or gain <= 0 or not is_explained:
            return None
        steps = self.count + 1
        return Straggler(ranks, late_s, gain * steps, 2 * error * steps, phase, excess)

    def _excess_of(self, rank: int, are_peers: Flags) -> tuple[str, float]:
        peers = [one for one, is_peer in zip(self._steps, are_peers, strict=True) if is_peer]
        excess = {
            name: seconds - float(np.median([peer.mean_s.get(name, 0.0) for peer in peers]))
            for name, seconds in self._steps[self.ranks.index(rank)].mean_s.items()
            if name not in self.phases
        }
        return max(excess.items(), key=lambda item: item[1], default=(phases.OTHER, 0.0))
