"""Findings that rest on how step time varies, on the fake clock."""

import pytest
from pytest import approx
from support import kinds

import stepwatch as sw
from stepwatch._recorder import usage
from stepwatch._recorder.hot import core
from stepwatch._runfile import ops


@pytest.fixture
def findings(clock, recorded):
    """Steps of one second of forward. `wait` and `also` are functions of the step, from 1."""

    def run(steps, wait=lambda step: 0, also=lambda step: None, epochs=1, startup=0):
        def loader(epoch):
            for step in range(epoch * steps + 1, (epoch + 1) * steps + 1):
                clock.sleep(wait(step))
                yield step

        def job():
            clock.sleep(startup)
            for epoch in range(epochs):
                for step in sw.steps(loader(epoch), size=1):
                    clock.spend("forward", 1)
                    also(step)

        return recorded(job)["findings"]

    return run


def test_a_loader_that_slows_down_is_one_finding_with_its_step(findings):
    (found,) = findings(350, wait=lambda step: 2 * (step >= 250))
    assert (found["kind"], found["phase"], found["step"]) == ("slowdown", "data", 250)
    assert found["cost_s"] == approx(2 * 100)  # the last step holds the end of the loop too


def test_a_gradual_slowdown_is_told_from_a_jump(findings, clock):
    found = findings(300, also=lambda step: clock.spend("backward", max(0, step - 100) / 100))[0]
    assert (found["kind"], found["phase"]) == ("slowdown", "backward")
    assert "grows" in found["message"]
    assert found["step"] == approx(100, abs=10)


@pytest.mark.parametrize(("later_size", "kind"), [(8, "slowdown"), (24, "compute-bound")])
def test_steps_that_are_longer_for_larger_batches_are_no_slowdown(
    clock, recorded, later_size, kind
):
    def job():
        for step in sw.steps(range(200), size=lambda step: 8 if step < 100 else later_size):
            clock.spend("forward", 1 if step < 100 else 3)

    assert kinds(recorded(job)) == [kind]


def test_a_slow_spell_that_passes_is_no_slowdown(findings, clock):
    found = findings(300, also=lambda step: clock.spend("backward", 2 * (100 < step < 150)))
    assert [one["kind"] for one in found] == ["compute-bound", "passing-stall"]
    assert (found[1]["step"], found[1]["cost_s"]) == (101, approx(2 * 49))
    assert "steps 101 to 149" in found[1]["message"]


def test_a_stretch_that_is_slower_and_spiky_is_charged_once(findings, clock):
    found = findings(400, also=lambda step: step > 200 and clock.sleep(1 + 20 * (step % 20 == 7)))
    assert {one["kind"] for one in found} == {"periodic-stall", "slowdown"}
    assert sum(one["cost_s"] for one in found) == approx(200 + 10 * 20, abs=2)


def test_a_periodic_stall_has_its_period_and_its_price(findings, clock):
    (found,) = findings(200, also=lambda step: clock.sleep(10 * (step % 20 == 7)))
    assert (found["kind"], found["period_steps"], found["step"]) == ("periodic-stall", 20, 7)
    assert found["cost_s"] == approx(100)
    assert found["prediction"]["speedup"] == approx(1.5, rel=1e-4)


def test_the_rhythm_of_accumulation_is_no_stall(findings, clock):
    (found,) = findings(200, also=lambda step: clock.spend("optimizer", 5 * (step % 8 == 0)))
    assert found["kind"] == "compute-bound"


def test_the_stall_at_each_epochs_start(findings):
    (found,) = findings(20, wait=lambda step: 8 * (step % 20 == 1), epochs=5)
    assert (found["kind"], found["period_steps"], found["cost_s"]) == ("periodic-stall", 20, 32)
    assert "each epoch waits 8.00 s" in found["message"]


def test_recompiles_are_told_from_the_first_compile(findings, clock):
    found = findings(50, also=lambda step: step % 10 == 1 and clock.spend("compile", 5))[0]
    assert "recompiled in 4 steps between 11 and 41" in found["message"]
    # Without them the loop takes 55 s. Up to a tenth of a compile may be work that stays.
    assert found["prediction"]["predicted_range_s"] == approx([55, 57])


@pytest.mark.parametrize(("busy", "most"), [(0, "2.0"), (0.5, "2.5"), (1, "3.3")])
def test_a_busy_cpu_may_gain_more_than_the_time_that_is_saved(
    findings, clock, monkeypatch, busy, most
):
    def save(step):
        clock.spend("checkpoint", 1)
        usage.record()

    monkeypatch.setattr(usage, "_cpu_ms", lambda: int(busy * clock()) // 10**6)
    gain = findings(50, also=save)[0]["prediction"]["message"]
    assert gain == f"Saving half as often or less: 1.3 to {most} times faster."


def test_collections_are_a_cause_of_their_own(findings, clock):
    def collect(step):
        if step % 10 == 5:
            clock.sleep(4)
            core.put(core.now(), ops.GC_PAUSE, 0, 4_000_000)

    (found,) = findings(100, also=collect)
    assert (found["kind"], found["cost_s"]) == ("gc", approx(40))


@pytest.mark.parametrize(("levels_off_at", "kind"), [(999, "memory-growth"), (30, "compute-bound")])
def test_memory_that_levels_off_is_no_alarm(findings, monkeypatch, levels_off_at, kind):
    monkeypatch.setattr("stepwatch._recorder.usage.record", lambda: None)

    def grow(step):
        core.put(core.now(), ops.MEMORY, 0, 500 + 10 * min(step, levels_off_at))

    assert findings(100, also=grow)[0]["kind"] == kind


def test_memory_that_a_compiler_keeps_is_no_alarm(findings, clock, monkeypatch):
    monkeypatch.setattr("stepwatch._recorder.usage.record", lambda: None)

    def compile_and_grow(step):
        if step <= 90:
            clock.spend("compile", 0.01)
        core.put(core.now(), ops.MEMORY, 0, 500 + 10 * min(step, 90))

    assert [one["kind"] for one in findings(100, also=compile_and_grow)] == ["compute-bound"]


@pytest.mark.parametrize(("startup", "kind"), [(59, "compute-bound"), (61, "slow-startup")])
def test_start_up_is_a_finding_only_past_a_minute(findings, startup, kind):
    assert findings(100, startup=startup)[0]["kind"] == kind


@pytest.mark.parametrize(("cores_used", "is_busy"), [(0.3, True), (2, False)])
def test_a_wait_for_a_core_is_blamed_on_other_processes_alone(
    findings, clock, monkeypatch, cores_used, is_busy
):
    monkeypatch.setattr("stepwatch._recorder.usage.record", lambda: None)
    monkeypatch.setattr("stepwatch._recorder.usage.cores", lambda: 2.0)

    def wait_for_a_core(step):
        clock.spend("backward", 2 * (step > 100))
        core.put(core.now(), ops.RUN_DELAY, 0, 2000 * max(0, step - 100))
        core.put(core.now(), ops.CPU_TIME, 0, round(cores_used * (clock.ns - 10**12) / 1e6))

    (found,) = findings(200, also=wait_for_a_core)
    assert (found["kind"], found["step"]) == ("busy-machine" if is_busy else "slowdown", 101)
    assert found["cost_s"] == approx(200, abs=2)


@pytest.mark.parametrize(("wait", "is_reported"), [(0.15, False), (0.5, True)])
def test_on_a_busy_machine_only_a_severe_cause_is_reported(
    findings, monkeypatch, wait, is_reported
):
    monkeypatch.setattr("stepwatch._recorder.usage.record", lambda: None)
    monkeypatch.setattr("stepwatch._recorder.usage.cores", lambda: 2.0)

    def wait_for_a_core(step):
        core.put(core.now(), ops.RUN_DELAY, 0, 400 * step)
        core.put(core.now(), ops.CPU_TIME, 0, 600 * step)

    found = [one["kind"] for one in findings(100, wait=lambda step: wait, also=wait_for_a_core)]
    assert ("busy-machine" in found, "input-bound" in found) == (True, is_reported)
