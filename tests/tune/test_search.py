"""The search's arithmetic and choices, on jobs that run on the fake clock."""

import contextlib
import dataclasses
import json

import numpy as np
import pytest

import stepwatch as sw
from stepwatch._analysis.comparisons.compared import TriedChange
from stepwatch._analysis.comparisons.whole_job import Length, length_of, project
from stepwatch._recorder import session
from stepwatch._runfile import notes
from stepwatch._trial.evidence import Evidence
from stepwatch._tune.search import Search, steps_for
from stepwatch._tune.trials import Trial, TrialError
from stepwatch._tune.tuning import Tuning, result_of
from stepwatch._views.tuning_sheet import _by_trial

START_S = 4.0


@dataclasses.dataclass
class Planted:
    """Stands for the launcher. `costs` has the seconds a step that each setting saves."""

    clock: object
    facts: dict
    costs: dict = dataclasses.field(default_factory=dict)
    epochs: int = 50
    per_epoch: int = 40
    step_s: float = 0.05
    validation_s: float = 0.5
    first_step_s: dict = dataclasses.field(default_factory=dict)
    shifts_loss: tuple = ()
    meddle: object = lambda number, changes, collects: 1.0  # returns a factor on the steps
    wait_s: object = lambda changes: 0.0  # for each batch
    calls: list = dataclasses.field(default_factory=list)

    def now(self):
        return self.clock.ns / 1e9

    def seconds(self, *settings):
        step_s = self.step_s + sum(s for name, s in self.costs.items() if name not in settings)
        once = sum(self.first_step_s.get(name, 0) for name in settings)
        return START_S + once + self.epochs * (self.per_epoch * step_s + self.validation_s)

    def __call__(self, changes, steps, limit_s, collects):
        began = self.now()
        self.calls.append((dict(changes), collects))
        step_s = self.step_s + sum(s for name, s in self.costs.items() if name not in changes)
        step_s *= self.meddle(len(self.calls), changes, collects)
        with sw.record(quiet=True, steps=self.epochs * self.per_epoch) as run:
            session.note(notes.Given.read({"with": changes}))
            session.note(
                notes.Changes({n: notes.Change(edit=n, places=["job.py:3"]) for n in changes})
            )
            now = {name: changes.get(name, value) for name, value in self.facts.items()}
            flags = {name: None for name, value in now.items() if value is True}
            session.note(notes.Settings(flags=flags, threads=now.get("threads"), cores=2))
            if "num_workers" in now:
                session.note(notes.Loader(declared=True, num_workers=now["num_workers"]))
            self.clock.sleep(START_S)
            once_s = sum(self.first_step_s.get(name, 0) for name in changes)
            done = self.train(steps, step_s, once_s, self.wait_s(changes))
        shift = 1e-4 * any(name in changes for name in self.shifts_loss)
        evidence = Evidence(
            losses={str(n): 1 + shift for n in range(done)}, facts={"device": "cpu"}
        )
        return Trial(run.report()._job, self.now() - began, evidence)

    def train(self, most, step_s, once_s, wait_s):
        done, batches = 0, [np.zeros((8, 2))] * self.per_epoch
        with contextlib.closing(iter(sw.epochs(self.epochs))) as epochs:
            for _ in epochs:
                for _ in (steps := iter(sw.steps(batches))):
                    self.clock.spend("data", wait_s)
                    self.clock.spend("forward", step_s + once_s * (not done))
                    if (done := done + 1) == most:
                        steps.finish()  # now, and not within a later trial
                        session.note(notes.Stopped(max_steps=most))
                        return done
                self.clock.spend("validation", self.validation_s)
        return done

    def search(self, allow="reordered", budget_s=300):
        search = Search(self, allow, budget_s, lambda _: None, self.now)
        try:
            search.run()
        except KeyboardInterrupt:
            return dataclasses.replace(result_of(search, "job", "runs"), interrupted=True)
        return result_of(search, "job", "runs")


def settings(rows):
    return [row.setting for row in rows]


@pytest.mark.parametrize("steps", [50, 90, 2001])
def test_a_few_epochs_tell_the_whole_job(clock, steps):
    job = Planted(clock, {}, first_step_s={"compile": 30.0})
    trial = job({"compile": True}, steps, 1e9, True)
    length = length_of(trial.job)
    assert (length.steps, length.epoch) == (2000, 40)
    seconds = project(trial.job, length.epoch).seconds(length, trial.around_s)
    assert seconds == pytest.approx(job.seconds("compile"), rel=0.002)


def test_a_cut_epoch_is_not_taken_for_the_epochs_length(clock):
    assert length_of(Planted(clock, {})({}, 12, 1e9, True).job) == Length(2000, 40)


@pytest.mark.parametrize(
    ("length", "steps"),
    [
        (Length(200, 50), 201),
        (Length(9000, 30), 100),
        (Length(9000, 100), 210),
        (Length(9000, 200), 210),
        (Length(9000, 3000), 100),
        (Length(), 100),
    ],
)
def test_trials_end_a_little_after_whole_epochs(length, steps):
    assert steps_for(0.0625, length, 6.25) == steps


def test_the_gain_is_for_the_whole_job_and_from_fresh_pairs(clock):
    facts = {"detect_anomaly": True, "threads": 16}
    job = Planted(clock, facts, {"detect_anomaly": 0.1, "threads": 0.05})
    found = job.search()
    truth = job.seconds() / job.seconds("detect_anomaly", "threads")
    assert settings(found.changes) == ["detect_anomaly", "threads"]
    assert found.speedup == pytest.approx(truth, rel=0.005)
    assert found.interval[0] < truth < found.interval[1]
    assert found.before_s == pytest.approx(job.seconds(), rel=0.005)
    fresh = [bool(changes) for changes, collects in job.calls if not collects]
    assert fresh == [False, True, True, False] * 2 and found.pairs == 4

    data = json.loads(json.dumps(Tuning(found).to_dict()))
    assert data["changes"][1].items() >= {"value": 2, "effect": "same", "where": "job.py:3"}.items()
    assert "3.3 times faster (3.3 to 3.4) with these 2 changes" in str(Tuning(found))


@pytest.mark.parametrize(("epochs", "kept"), [(4, []), (400, ["threads"])])
def test_a_one_off_cost_is_spread_over_the_real_length(clock, epochs, kept):
    facts, costs = {"threads": 16}, {"threads": 0.02}
    job = Planted(clock, facts, costs, epochs=epochs, first_step_s={"threads": 10.0})
    found = job.search()
    assert settings(found.changes) == kept, found.rejected


def test_a_healthy_job_gets_nothing_once_the_numerical_changes_have_been_tried(clock):
    job = Planted(clock, {"threads": 2})
    found = job.search()
    assert (found.changes, found.speedup) == ([], 1.0)
    tried = [name for changes, _ in job.calls for name in changes]
    assert tried == ["autocast"] * 2
    assert "Nothing found" in str(Tuning(found))


def test_workers_that_lack_a_core_are_tried_again_with_fewer_threads(clock):
    job = Planted(clock, {"threads": 2, "num_workers": 0})
    job.wait_s = lambda changes: 0.0 if {"num_workers", "threads"} <= changes.keys() else 0.05
    found = job.search()
    assert settings(found.changes) == ["num_workers", "threads"]
    assert (found.changes[1].value, found.effect) == (1, "same")


def test_a_lucky_trial_is_not_confirmed(clock):
    job = Planted(clock, {"detect_anomaly": True})
    job.meddle = lambda number, *_: 0.5 if number == 3 else 1.0
    found = job.search()
    assert (found.changes, found.speedup, found.interval) == ([], 1.0, None)
    assert found.rejected[0].reason.startswith("not confirmed: 4 fresh pairs gave 1.00")


def test_other_numerics_need_to_be_allowed(clock):
    job = Planted(clock, {"threads": 16}, {"threads": 0.1}, shifts_loss=("threads",))
    barred = job.search()
    assert barred.changes == [] and barred.rejected[0].needs == "numerics"
    assert "With --allow numerics, threads=2 may be 2.6 times faster" in " ".join(
        str(Tuning(barred)).split()
    )
    (kept,) = job.search("numerics").changes
    assert (kept.effect, kept.drift) == ("numerics", pytest.approx(1e-4))


def test_a_trial_that_fails_is_a_rejected_change(clock):
    def meddle(number, changes, collects):
        if "detect_anomaly" in changes:
            raise TrialError("was killed")
        return 1.0

    facts = {"detect_anomaly": True, "threads": 16}
    found = Planted(clock, facts, {"threads": 0.1}, meddle=meddle).search()
    assert settings(found.changes) == ["threads"]
    assert [row.reason for row in found.rejected] == ["its trial was killed"]


@pytest.mark.parametrize("budget_s", [70, 100, 150])
def test_it_keeps_to_the_budget(clock, budget_s):
    facts = {"detect_anomaly": True, "threads": 16}
    job = Planted(clock, facts, {"detect_anomaly": 0.1, "threads": 0.05})
    began = job.now()
    found = job.search(budget_s=budget_s)
    assert job.now() - began <= budget_s
    assert found.pairs and len(found.changes) + len(found.untried) == 2


def test_ctrl_c_gives_what_there_is_as_unconfirmed(clock):
    def meddle(number, changes, collects):
        if not collects:
            raise KeyboardInterrupt
        return 1.0

    found = Planted(
        clock, {"detect_anomaly": True}, {"detect_anomaly": 0.1}, meddle=meddle
    ).search()
    assert (settings(found.changes), found.pairs) == (["detect_anomaly"], 0)
    assert "Not confirmed: perhaps 2.6 times faster" in str(Tuning(found))


def test_changes_that_were_tried_together_are_rejected_together():
    def pair(workers):
        both = {"num_workers": workers, "persistent_workers": True}
        return [
            TriedChange(setting=name, value=value, together_with=[*both.keys() - {name}])
            for name, value in both.items()
        ]

    alone = TriedChange(setting="threads", value=1)
    assert [*_by_trial([*pair(2), *pair(6), alone])] == [pair(2), pair(6), [alone]]
