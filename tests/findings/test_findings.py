import dataclasses

import pytest
from pytest import approx
from support import ROOT, verdict

import stepwatch as sw
from stepwatch._analysis.whatif import loader_model


@pytest.fixture
def loop(clock, recorded):
    def run(steps=20, wait=0.0, first={}, after={}, options={}, **body):  # noqa: B006
        def job():
            clock.sleep(30)
            for step, _ in enumerate(sw.steps(clock.loader(steps, wait))):
                for phase, seconds in {**body, **(first if step == 0 else {})}.items():
                    clock.spend(phase, seconds)
            for phase, seconds in after.items():
                clock.spend(phase, seconds)

        return recorded(job, **options)

    return run


@pytest.mark.parametrize(
    ("wait", "kind", "severity"),
    [
        (4.9, "compute-bound", None),
        (5, "input-bound", "moderate"),
        (19.9, "input-bound", "moderate"),
        (20, "input-bound", "severe"),
    ],
)
def test_input_bound_has_two_thresholds(loop, wait, kind, severity):
    *leading, finding = loop(wait=wait, forward=100 - wait)["findings"]
    assert [one["kind"] for one in leading] == ["compute-bound"] * (severity == "moderate")
    assert (finding["kind"], finding["severity"]) == (kind, severity)
    assert finding["cost_s"] == approx(20 * wait if severity else 0)


def test_a_slow_validation_loader_is_not_blamed_on_training(clock, recorded):
    def job():
        for _ in sw.steps(clock.loader(34)):
            clock.spend("forward", 1)
        for _ in sw.steps(clock.loader(6, wait=10), "validation"):
            clock.spend("forward", 1)

    report = recorded(job)
    (finding,) = report["findings"]
    assert (finding["kind"], finding["cost_s"]) == ("validation-heavy", 66)
    assert "66% of the loop" in finding["message"]
    assert "91% of that waiting for its loader" in finding["message"]
    assert (report["time_s"]["data"], report["train"]["samples"]) == (0, 34 * 8)


def test_findings_come_costliest_first(loop):
    report = loop(wait=0.5, forward=1.7, after={"checkpoint": 56})
    assert [(f["kind"], f["cost_s"]) for f in report["findings"]] == [
        ("checkpoint-heavy", 56),
        ("input-bound", 10),
    ]


def test_compiling_is_no_part_of_step_time(loop):
    report = loop(steps=200, forward=0.012, first={"compile": 38})
    assert (verdict(report), report["time_s"]["compile"]) == ("compile-heavy", 38)
    assert report["train"]["step_s"]["max"] == approx(0.012)
    assert report["train"]["batch_s"] == approx(0.012)


def test_a_slow_first_step_is_warm_up_counted_in_totals_alone(loop):
    report = loop(forward=1, first={"forward": 100})
    train = report["train"]
    assert (train["warmup_steps"], train["warmup_s"], train["step_s"]["max"]) == (1, 100, 1)
    assert (train["samples_per_s"], train["samples"], report["time_s"]["forward"]) == (8, 160, 119)


def test_the_user_may_set_the_warm_up(loop):
    train = loop(forward=1, first={"forward": 100}, options={"warmup": 0})["train"]
    assert (train["warmup_steps"], train["step_s"]["max"]) == (0, 100)
    assert loop(forward=1, options={"warmup": 7})["train"]["warmup_steps"] == 7


def test_the_wait_for_the_very_first_batch_is_no_verdict(loop):
    report = loop(forward=1, first={"data": 15})
    assert verdict(report) == "compute-bound"
    assert "much of it in warm-up" in report["findings"][0]["message"]


@pytest.mark.parametrize("steps", [0, 1, 4])
def test_a_few_steps_give_no_verdict(loop, steps):
    assert [f["kind"] for f in loop(steps, wait=9, forward=1)["findings"]] == ["too-little-data"]


def test_a_slow_phase_of_the_users_is_not_called_healthy(loop):
    (finding,) = loop(forward=1, upload=3)["findings"]
    assert (finding["kind"], finding["phase"], finding["cost_s"]) == ("slow-line", "upload", 60)


def test_a_body_that_is_not_split_is_unexplained(loop):
    (finding,) = loop(other=3)["findings"]
    assert (finding["kind"], finding["severity"]) == ("unexplained", None)
    assert "stepwatch.phase" in finding["advice"]


def test_the_first_line_says_where_most_of_the_time_goes(loop):
    verdict, waiting = loop(wait=6, forward=90, other=4)["findings"]
    assert "the model takes 90% of the loop" in verdict["message"]
    assert (waiting["kind"], waiting["cost_s"]) == ("input-bound", 120)


def test_a_model_that_takes_a_quarter_is_not_the_bound(loop):
    (finding,) = loop(forward=24, other=76)["findings"]
    assert (finding["kind"], finding["cost_s"]) == ("unexplained", 20 * 76)
    assert "the model takes only 24%" in finding["message"]
    (finding,) = loop(forward=20, sync=80)["findings"]
    assert (finding["kind"], finding["cost_s"]) == ("communication-bound", 20 * 80)


@pytest.mark.parametrize("phase", ["validation", "checkpoint"])
def test_what_happened_once_is_not_priced_as_recurring(loop, phase):
    (finding,) = loop(forward=1, after={phase: 20})["findings"]
    assert (finding["phase"], finding["prediction"]) == (phase, None)
    assert "often" not in finding["advice"]


def test_a_rule_that_raises_loses_only_its_own_finding(loop, monkeypatch, capsys):
    monkeypatch.delenv("STEPWATCH_STRICT")
    monkeypatch.setattr("stepwatch._findings.input_bound._limit", lambda *_: 1 / 0)
    assert verdict(loop(wait=3, forward=1, after={"checkpoint": 40})) == "checkpoint-heavy"
    assert "the rule input_bound failed" in capsys.readouterr().err


def test_a_pause_dilutes_no_share(loop):
    assert verdict(loop(wait=1, forward=3, paused=1000)) == "input-bound"


@pytest.mark.fake_clock
@pytest.mark.parametrize("is_hand_over", [False, True])
def test_a_slow_hand_over_is_not_blamed_on_the_workers_lines(monkeypatch, is_hand_over):
    """A stored run with real workers, as if handing a batch over had taken 100 ms or 1 ms."""
    measured, seconds = loader_model.in_workers, 0.1 if is_hand_over else 0.001
    monkeypatch.setattr(
        loader_model,
        "in_workers",
        lambda *run: dataclasses.replace(measured(*run), hand_over_s=seconds),
    )
    found = sw.load(ROOT / "tests" / "samples" / "format-1").to_dict()["findings"][0]
    assert found["kind"] == "input-bound"
    assert (found["limited_by"] == "hand-over") == is_hand_over
    assert ("hot spot" in found["message"]) != is_hand_over
    assert ("a few tensors" in found["advice"]) == is_hand_over
