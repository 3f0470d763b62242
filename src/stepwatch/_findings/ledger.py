"""The loop's seconds, by phase and by step. What one finding claims, no other can."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from stepwatch._analysis import lines
from stepwatch._analysis.job import Job
from stepwatch._findings import thresholds
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Flags, Floats, Ints
from stepwatch._units import duration, percent

_OF_THE_MODEL = (*phases.MODEL_WORK, phases.GENERATE, phases.REFERENCE)
_NOT_THE_MODEL = set(phases.BUILT_IN) - set(_OF_THE_MODEL)
_MOST_PHASES = 8


class Ledger:
    """Of several ranks, totals are their mean, spread over the steps as in the first rank."""

    def __init__(self, job: Job) -> None:
        self._job, self._left = job, dict[str, Floats]()
        unseen = (phases.PAUSED, phases.UNRECORDED)
        self.phases = [name for name in job.loop_time_s if name not in unseen]
        self.active_s = sum(job.loop_time_s[name] for name in self.phases)
        self.contended_s = 0.0  # what a busy machine has claimed

    def left(self, phase: str) -> Floats:
        """Returns each cycle's seconds of a phase that no finding has claimed."""
        if phase not in self._left:
            own, total = self._job.training.table.seconds_of(phase), self.spent_s(phase)
            if len(self._job.ranks) > 1:
                own = (
                    own * (total / own.sum()) if own.sum() else np.full(len(own), total / len(own))
                )
            self._left[phase] = own
        return self._left[phase]

    def spent_s(self, phase: str) -> float:
        return self._job.loop_time_s.get(phase, 0.0)

    def left_s(self, phase: str) -> float:
        return float(self._left[phase].sum()) if phase in self._left else self.spent_s(phase)

    def left_in_steps(self) -> Floats:
        """Returns each cycle's unclaimed training time."""
        table = self._job.training.table
        claimed = [name for name in self._job.training.step_phases if name in self._left]
        unclaimed = table.seconds(table.training_nodes() & ~table.tree.booked_to(*claimed))
        return sum((self._left[name] for name in claimed), unclaimed)

    def claim(self, phase: str, seconds: Floats | float = np.inf) -> float:
        """Takes seconds of each cycle, or a total, as far as they are left. Returns their sum."""
        left = self.left(phase)
        if not isinstance(seconds, np.ndarray):
            seconds = left * min(1.0, seconds / left.sum()) if left.sum() else left
        taken = np.clip(seconds, 0.0, left)
        self._left[phase] = left - taken
        return float(taken.sum())

    def mean(self, seconds: Floats, rows: Flags | Ints) -> float:
        """Returns the mean for a step, of which a row may have many."""
        return float(seconds[rows].sum() / self._job.training.table.steps.count[rows].sum())

    def growth(self, slow: Flags | Ints, usual: Flags | Ints) -> dict[str, float]:
        """Returns by how much each phase's mean is longer in the slow cycles, largest first."""
        largest = sorted(self._job.training.step_phases, key=self.spent_s, reverse=True)
        left = {name: self.left(name) for name in largest[:_MOST_PHASES]}
        grown = {
            name: self.mean(each, slow) - self.mean(each, usual) for name, each in left.items()
        }
        return dict(sorted(grown.items(), key=lambda item: -item[1]))

    @cached_property
    def model_work(self) -> dict[str, float]:
        """The seconds of the model's phases, claimed or not, with the user's phases inside them."""
        work: dict[str, float] = {}
        for path, seconds in self._job.loop_own_times.items():
            inner = [name for name in path if name in _OF_THE_MODEL]
            if inner and phases.booked_phase(path) not in _NOT_THE_MODEL:
                work[inner[-1]] = work.get(inner[-1], 0.0) + seconds
        return work

    @cached_property
    def stepwatch_s(self) -> float:
        """The part of `other` that went to stepwatch's own code. No finding may charge it."""
        training = self._job.training
        share = lines.stepwatchs_share(training, training.table.tree.booked_to(phases.OTHER))
        return share.value * self.spent_s(phases.OTHER)

    @cached_property
    def model_share(self) -> float:
        """The model's share of the loop, without stepwatch's time and the first batches' wait."""
        steady_s = self.active_s - self.stepwatch_s - float(self._job.training.warmup_wait_s.sum())
        return sum(self.model_work.values()) / max(steady_s, 1e-9)

    def model_s(self, *model_phases: str) -> float:
        """Returns what is left of the model's phases, or of some of them."""
        return sum(self.left_s(name) for name in model_phases or phases.MODEL_WORK)

    def claim_of_model(self, seconds: float, *model_phases: str) -> float:
        """Takes seconds from the model's phases, in proportion."""
        names, left = model_phases or phases.MODEL_WORK, self.model_s(*model_phases)
        own = [name for name in names if self.left_s(name)]
        return sum(self.claim(name, seconds * self.left_s(name) / left) for name in own)

    def share(self, seconds: float) -> float:
        return round(seconds / self.active_s, 9)

    def severity(self, seconds: float) -> str | None:
        """Returns None for a cost that is too small to tell of."""
        # A wait for a core may fall in any phase, so beside it only a severe cause is certain.
        if self.contended_s and seconds < thresholds.SEVERE * (self.active_s - self.contended_s):
            return None
        if self.share(seconds) >= thresholds.SEVERE:
            return "severe"
        return "moderate" if self.share(seconds) >= thresholds.MODERATE else None

    def of_loop(self, seconds: float) -> str:
        return f"{percent(self.share(seconds))} of the loop ({duration(seconds)})"

    def data_wait_in_words(self) -> str:
        if phases.DATA not in self.phases:
            return "data wait was not measured"
        waited = self.spent_s(phases.DATA)
        in_warmup = self._job.training.warmup_wait_s.sum() > thresholds.MAIN_PART * waited
        text = f"data wait takes {percent(self.share(waited))}"
        return f"{text}, much of it in warm-up" if in_warmup and self.severity(waited) else text

    def own_time_in_words(self) -> str:
        """Returns a clause to add to a verdict, or nothing if stepwatch's time is small."""
        share = self.share(self.stepwatch_s)
        return f"; stepwatch's own code takes about {percent(share)}" * (
            share >= thresholds.MODERATE
        )
