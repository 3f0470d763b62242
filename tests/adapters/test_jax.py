import pytest
from support import (
    SCRIPTS,
    assert_shares,
    counts,
    kinds,
    latest,
    plain_outcome,
    python,
    run_planted,
    script,
    stepwatch,
)

PLAIN, VALIDATED = [12, 12, 96, 1, False], [12, 12, 96, 1, True]
# Steps, updates, samples, trainings, and whether there is validation.
LOOPS = {
    "donated": PLAIN,
    "ahead_of_time": PLAIN,
    "never_jitted": PLAIN,
    "marked": PLAIN,
    "multi_steps": [12, 3, 96, 1, False],
    "two_trainings": [24, 24, 192, 2, False],
    "by_hand": PLAIN,
    "all_in_one_argument": PLAIN,
    "by_hand_and_validated": VALIDATED,
    "by_hand_outside_jit": PLAIN,
    "accumulated_by_hand": [12, 3, 96, 1, False],
    "linen_in_two_calls": VALIDATED,
    "nnx_and_validated": VALIDATED,
    "one_function_with_a_flag": VALIDATED,
    "on_two_devices": PLAIN,
    "adversarial": PLAIN,
    "sampled_inside": [12, 12, None, 1, False],
    "long_and_irregular": [600, 600, 540 * 8 + 60 * 3, 1, False],
    "jitted_again_after_a_short_batch": [12, 12, 88, 2, False],
    "scanned": [12, None, None, 1, False],
    "no_training": [0, None, None, 0, False],
}


def test_a_loader_that_hides_behind_the_device_costs_nothing():
    report, own = run_planted("jax_planted.py", 0, "marked")
    assert counts(report) == (24, 24, 24 * 768, 1)
    assert report["loop_s"] == pytest.approx(own["loop_s"], rel=0.1)
    assert report["loop_time_s"]["compute"] > 0.9 * report["loop_s"]
    assert own["time_s"]["log"] < 0.25 * own["loop_s"]
    assert report["metrics"]["train"]["loss"] > 0
    assert {"name": "train_step", "count": 2}.items() <= next(
        one for one in report["compiles"] if one["name"] == "train_step"
    ).items()


def test_a_clean_up_that_holds_the_gil_at_exit_is_not_the_devices_work():
    job = script("""
        import atexit, ctypes, jax
        import stepwatch as sw
        atexit.register(ctypes.PyDLL(None).sleep, 4)
        step = jax.jit(lambda weights: (weights @ weights).sum())
        weights = jax.numpy.eye(1024)
        step(weights).block_until_ready()
        for _ in sw.steps(range(3)):
            sw.log(loss=step(weights))
    """)
    assert stepwatch("run", "--quiet", job).returncode == 0
    assert 0 < latest()["loop_s"] < 3


def test_a_slow_loader_is_charged_only_while_the_device_is_idle():
    report, own = run_planted("jax_planted.py", 5, "marked")
    spent = report["loop_time_s"]
    assert report["findings"][0]["kind"] == "input-bound"
    assert spent["data"] < own["time_s"]["data"]
    assert spent["compute"] == pytest.approx(own["device_s"], rel=0.4)


def test_a_loop_with_no_marks_has_its_phases():
    report, own = run_planted("jax_unmarked.py", 0.2, 0.1, 0.2)
    assert counts(report)[:3] == (36, 36, 36 * 8)
    assert_shares(report, own, points=5)
    assert report["basis"]["plan"]["from"] == "inferred"
    assert "jax_unmarked.py:55" in report["basis"]["validation"]["why"]


def test_a_loop_with_no_marks_is_charged_for_the_devices_work_and_not_for_the_dispatch():
    report, own = run_planted("jax_planted.py", 0.3)
    assert counts(report)[:2] == (31, 31)
    spent = report["loop_time_s"]
    assert spent["compute"] > 0.8 * own["loop_s"]
    assert spent.get("data", 0) + spent.get("other", 0) < 0.5 * own["time_s"]["data"]


def test_each_way_to_write_a_loop_is_counted():
    two_devices = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    assert plain_outcome("jax_loops.py", env=two_devices) == LOOPS


def test_jitted_functions_behave_as_they_do_without_stepwatch():
    plain = python(SCRIPTS / "jax_unharmed.py")
    watched = stepwatch("run", "--quiet", SCRIPTS / "jax_unharmed.py")
    assert (plain.returncode, watched.returncode) == (0, 0), watched.stderr
    assert watched.stdout == plain.stdout


def test_an_evaluation_with_no_jit_is_validation_and_its_first_compile_no_recompile():
    source = """
        import time
        import jax, jax.numpy as jnp, numpy as np

        def predict(weights, inputs):
            return jnp.tanh(inputs @ weights[0]) + weights[1]

        def accuracy(weights, inputs):
            time.sleep(0.5)
            return predict(weights, inputs).mean()

        @jax.jit
        def update(weights, inputs):
            gradients = jax.grad(lambda w: predict(w, inputs).sum())(weights)
            return [w - 0.1 * g for w, g in zip(weights, gradients)]

        weights = [jnp.ones((4, 2)), jnp.ones(2)]
        for epoch in range(6):
            for _ in range(10):
                weights = update(weights, np.ones((8, 4)))
            score = accuracy(weights, np.ones((50, 4)))
            print(score)
    """
    stepwatch("run", script(source))
    report = latest()
    assert counts(report)[:3] == (60, 60, 480)
    assert report["loop_time_s"]["validation"] > 2
    assert "slow-line" not in kinds(report)
    assert "recompiled" not in str(report["findings"])
