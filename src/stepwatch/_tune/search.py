"""Tries one change at a time on top of those kept, and confirms the lot in fresh pairs."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable

from stepwatch._analysis.comparisons import pairs
from stepwatch._analysis.comparisons.compared import TriedChange
from stepwatch._analysis.comparisons.whole_job import LEAD, Length, length_of, was_stopped
from stepwatch._analysis.figures import changes_of
from stepwatch._changes.registry import EFFECTS, SETTINGS, spelled
from stepwatch._tune import effects
from stepwatch._tune.candidates import Baseline, Candidate, candidates_of
from stepwatch._tune.gains import FEWEST_PAIRED, WORTHWHILE, MeasuredGain, gain_of, projection_of
from stepwatch._tune.trials import Changes, Trial, TrialError
from stepwatch._units import counted, duration

FIRST_STEPS = 12  # of the first trial, which finds the pace and the length
_FEWEST_STEPS = 20
_TRIALS_A_BUDGET = 50  # a trial's steps get this part of the budget
_STRETCH = 2.5  # or so much more, to reach the end of an epoch or of the job
_MOST_ROUNDS, _MOST_PAIRS = 3, 8
_RESERVED_PAIRS = 3
_HANG_FACTOR, _HANG_GRACE_S = 3, 20.0
_MUCH_LONGER = 1.8  # trials that have become fast are made longer again, by this at least

RunTrial = Callable[[Changes, int, float, bool], Trial]


class OutOfTimeError(Exception):
    """The budget is spent."""


def spell(changes: Changes) -> str:
    return " ".join(f"{name}={spelled(value)}" for name, value in changes.items())


def steps_for(step_s: float, length: Length, seconds: float) -> int:
    """Returns a trial's length: the whole job if it is short, or else whole epochs if they are."""
    fitting = max(_FEWEST_STEPS, int(seconds / max(step_s, 1e-6)))
    most = int(_STRETCH * fitting)
    if length.steps and length.steps <= most:
        return length.steps + 1  # so that it ends by itself
    if length.epoch and length.epoch + LEAD <= most:
        fewest = 2 if 2 * length.epoch + LEAD <= most else 1
        return max(fewest, (fitting - LEAD) // length.epoch) * length.epoch + LEAD
    return min(fitting, length.epoch or fitting)


class Search:
    """Its state is the result so far, at whatever moment it is interrupted."""

    def __init__(
        self,
        run: RunTrial,
        allow: str,
        budget_s: float,
        say: Callable[[str], None],
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self._runner, self._allow, self._say, self._now = run, allow, say, now
        self._budget_s, self._deadline = budget_s, now() + budget_s
        self.length, self.steps = Length(), 0
        self.repeatable = effects.Repeatable()
        self.unchanged: list[Trial] = []
        self.kept: dict[str, TriedChange] = {}
        self.rejected: list[TriedChange] = []
        self.untried: list[Changes] = []
        self.gain: MeasuredGain | None = None  # of all that is kept
        self.pairs = 0
        self.busy: list[float] = []  # the share of each trial's loop that other processes took
        self._best: list[Trial] = []  # with all that is kept
        self._best_steps = 0
        self._tried: list[Changes] = []
        self._repeats_data = False

    @property
    def changes(self) -> Changes:
        return {name: one.value for name, one in self.kept.items()}

    @property
    def _left_s(self) -> float:
        return self._deadline - self._now()

    def run(self) -> None:
        """Raises `TrialError` if the unchanged script can't be measured."""
        self._measure_unchanged()
        while found := candidates_of(self._baseline()):
            self.untried = [one.changes for one in found]
            if not self._has_time_for_a_trial():
                break
            try:
                self._try(found[0])
            except OutOfTimeError:
                break
        else:
            self.untried = []
        if self.kept:
            self._confirm()

    def _baseline(self) -> Baseline:
        tried = [*self._tried, *({name: value} for name, value in self.changes.items())]
        tried = [one for at, one in enumerate(tried) if one not in tried[:at]]
        facts = self._allow, self._repeats_data, bool(self.kept)
        return Baseline(self._best[-1], self.length, tried, *facts)

    def _run(self, changes: Changes, steps: int, limit_s: float, collects: bool = True) -> Trial:
        if (left_s := self._left_s) <= 0:
            raise OutOfTimeError
        try:
            trial = self._runner(changes, steps, min(limit_s, left_s), collects)
        except TrialError as error:
            if error.timed_out and left_s <= limit_s:
                raise OutOfTimeError from error
            raise
        if not trial.job.has_steps:
            raise TrialError("showed no training step")
        process = trial.job.training.process
        if (process.settings.threads or 1) <= (process.cores or 1):  # or it waits for its own
            self.busy.append(float(trial.job.contention_s.sum()) / (trial.job.loop_s or 1.0))
        return trial

    def _measure_unchanged(self) -> None:
        self._say(f"a first trial of {FIRST_STEPS} steps")
        first = self._run({}, FIRST_STEPS, self._budget_s)
        self.length = length_of(first.job)
        step_s = projection_of(first, Length()).step_s
        seconds = max(self._budget_s / _TRIALS_A_BUDGET, first.around_s / _STRETCH)
        self.steps = steps_for(step_s, self.length, seconds)
        # A second baseline, a change and a pair must all fit into what is left.
        affordable = int((self._left_s / 4 - first.around_s) / max(step_s, 1e-6))
        if affordable < min(self.steps, self.length.steps or self.steps):
            self.steps = max(FIRST_STEPS, min(affordable, self.length.epoch or affordable))
        is_whole = self.length.steps and self.steps > self.length.steps
        self._say(f"unchanged, for {'the whole job' if is_whole else counted(self.steps, 'step')}")
        planned_s = first.elapsed_s + self.steps * step_s
        try:
            trial = self._run({}, self.steps, max(self._budget_s / 4, _HANG_FACTOR * planned_s))
        except TrialError as error:
            if not (error.timed_out and self.length.epoch and self.steps > self.length.epoch):
                raise
            self.steps = max(FIRST_STEPS, self.length.epoch - 1)
            self._say(f"an epoch's end takes too long: again, for {counted(self.steps, 'step')}")
            trial = self._run({}, self.steps, self._budget_s)
        self.length = length_of(trial.job)
        projection_of(trial, self.length)
        if not was_stopped(trial.job):
            self.steps = (self.length.steps or 0) + 1
        self.repeatable = effects.Repeatable.of(first.evidence, trial.evidence)
        self.unchanged = self._best = [trial]
        self._best_steps = self.steps

    def _has_time_for_a_trial(self) -> bool:
        """Whether one fits beside the pairs that confirm what is kept.

        A gain that there is no time to confirm still says more than no trial at all.
        """
        trial_s, reserved = self._best[-1].elapsed_s, _RESERVED_PAIRS * bool(self.kept)
        return self._left_s >= trial_s + reserved * (self.unchanged[0].elapsed_s + trial_s)

    def _limit_s(self, like: Trial, changes: Changes) -> float:
        compiling_s = self._budget_s / 3 if "compile" in changes else 0.0
        return _HANG_FACTOR * like.elapsed_s + _HANG_GRACE_S + compiling_s

    def _run_on_top(self, changes: Changes) -> Trial:
        changes = self.changes | changes
        return self._run(changes, self._best_steps, self._limit_s(self._best[0], changes))

    def _try(self, candidate: Candidate) -> None:
        changes = candidate.changes
        self._say(f"trying {spell(changes)}")
        self._tried.append(changes)
        rows = [
            TriedChange(setting=name, value=value, together_with=sorted(changes.keys() - {name}))
            for name, value in changes.items()
        ]
        try:
            if "jax_compilation_cache" in changes:
                self._run_on_top(changes)  # which fills the cache
            trials = [self._run_on_top(changes)]
            effect = self._effect(changes, trials[0])
            gain = gain_of(self._best, trials, self.length)
            is_allowed = EFFECTS.index(effect.kind) <= EFFECTS.index(self._allow)
            while (
                is_allowed
                and not effect.harm
                and self._needs_another_round(candidate, gain, len(trials))
            ):
                if len(self._best) <= len(trials):
                    self._best.append(self._run_on_top({}))
                trials.append(self._run_on_top(changes))
                gain = gain_of(self._best, trials, self.length)
        except TrialError as error:
            self._reject(rows, f"its trial {error}")
            return
        rows = [_described(row, trials[0], effect, gain) for row in rows]
        is_clear = gain.loop.verdict == "faster" or (len(trials) > 1 and gain.always_faster)
        helps = is_clear and gain.speedup >= WORTHWHILE
        if effect.harm:
            self._repeats_data |= "num_workers" in changes
            self._reject([dataclasses.replace(row, speedup=None) for row in rows], effect.harm)
        elif not any(row.edit for row in rows):
            self._reject(rows, "it changes nothing in this script")
        elif not is_allowed and helps:
            rows = [dataclasses.replace(row, needs=effect.kind) for row in rows]
            self._reject(rows, f"it needs --allow {effect.kind}")
        elif not helps:
            also = f", and it needs --allow {effect.kind}" * (not is_allowed)
            self._reject(
                rows, ("slower" if gain.loop.verdict == "slower" else "no clear gain") + also
            )
        else:
            self._keep(rows, trials)

    def _effect(self, changes: Changes, trial: Trial) -> effects.Effect:
        expected = effects.worst(SETTINGS[name].effect for name in changes)
        return effects.effect_of(self._best[0].evidence, trial.evidence, self.repeatable, expected)

    def _needs_another_round(self, candidate: Candidate, gain: MeasuredGain, rounds: int) -> bool:
        """Whether another round may settle it. A promising change gets a second chance."""
        is_promising = gain.speedup >= WORTHWHILE or (rounds == 1 and candidate.gain >= 0.15)
        is_unsettled = gain.loop.verdict not in ("faster", "slower") and rounds < _MOST_ROUNDS
        return is_promising and is_unsettled and self._has_time_for_a_trial()

    def _reject(self, rows: list[TriedChange], reason: str) -> None:
        self._say(f"  rejected: {reason}")
        self.rejected += [dataclasses.replace(row, reason=reason) for row in rows]

    def _keep(self, rows: list[TriedChange], trials: list[Trial]) -> None:
        effect = f"{rows[0].effect}{', unchecked' * bool(rows[0].unchecked)}"
        self._say(f"  about {rows[0].speedup:.2f} times faster, effect: {effect}")
        for row in rows:
            if earlier := self.kept.get(row.setting):  # a better value of the same setting
                row = dataclasses.replace(
                    row,
                    speedup=(row.speedup or 1.0) * (earlier.speedup or 1.0),
                    effect=effects.worst([str(row.effect), str(earlier.effect)]),
                )
            self.kept[row.setting] = row
        self._best = trials
        self.gain = gain_of(self.unchanged, trials, self.length)
        self._lengthen_trials()

    def _lengthen_trials(self) -> None:
        """Gives trials that have become fast more steps.

        They stay within an epoch if the unchanged ones did, or the two would differ in kind.
        """
        step_s = projection_of(self._best[0], self.length).step_s
        steps = steps_for(step_s, self.length, self._budget_s / _TRIALS_A_BUDGET)
        if self.length.epoch and self.steps <= self.length.epoch:
            steps = min(steps, self.length.epoch)
        if steps >= _MUCH_LONGER * self._best_steps and self._has_time_for_a_trial():
            limit_s = self._limit_s(self.unchanged[0], self.changes)
            try:
                self._best, self._best_steps = [self._run(self.changes, steps, limit_s)], steps
            except TrialError as error:
                self._give_up(f"a longer trial {error}")

    def _confirm(self) -> None:
        """Times the kept changes again, in fresh pairs that collect no evidence."""
        sides = {
            "A": ({}, self.steps, self._limit_s(self.unchanged[0], {})),
            "B": (self.changes, self._best_steps, self._limit_s(self._best[0], self.changes)),
        }
        pair_s = self.unchanged[0].elapsed_s + self._best[0].elapsed_s

        def run(side: str, pair: int) -> Trial:
            self._say(f"confirming, pair {pair}: {spell(sides[side][0]) or 'unchanged'}")
            return self._run(*sides[side], collects=False)

        try:
            for a, b in pairs.alternate(run):
                self.gain, self.pairs = gain_of(a, b, self.length, in_pairs=True), len(a)
                is_narrow = self.pairs >= FEWEST_PAIRED and pairs.is_narrow(self.gain.job)
                if is_narrow or self.pairs >= _MOST_PAIRS or self._left_s < pair_s:
                    break
        except OutOfTimeError:
            self._say(f"the budget of {duration(self._budget_s)} is used up")
        except TrialError as error:
            self._give_up(f"a confirming trial {error}")
        if self.pairs and self.gain and not self.gain.is_worthwhile:
            low, high = self.gain.interval
            found = f"{self.gain.speedup:.2f} times as fast ({low:.2f} to {high:.2f})"
            if self.pairs < FEWEST_PAIRED:
                found += ", and a larger --budget would allow more"
            self._give_up(f"not confirmed: {counted(self.pairs, 'fresh pair')} gave {found}")

    def _give_up(self, reason: str) -> None:
        self._reject(list(self.kept.values()), reason)
        self.kept, self.gain, self.pairs = {}, None, 0
        self._best, self._best_steps = self.unchanged, self.steps


def _described(
    row: TriedChange, trial: Trial, effect: effects.Effect, gain: MeasuredGain
) -> TriedChange:
    made = next(one for one in changes_of(trial.job) if one.setting == row.setting)
    return dataclasses.replace(
        row,
        speedup=gain.speedup,
        effect=None if effect.harm else effect.kind,
        drift=effect.drift,
        unchecked=effect.unchecked,
        where=made.where,
        also_at=made.also_at,
        edit=made.edit,
    )
