import pytest
from support import counts, run_planted, script, stepwatch


def test_a_loader_that_hides_behind_the_device_costs_nothing():
    report, own = run_planted("jax_planted.py", 0)
    assert counts(report) == (24, None, 24 * 768, 1)
    assert report["loop_s"] == pytest.approx(own["loop_s"], rel=0.1)
    assert report["loop_time_s"]["compute"] > 0.9 * report["loop_s"]
    assert own["time_s"]["log"] < 0.25 * own["loop_s"]
    assert report["metrics"]["train"]["loss"] > 0
    assert {"name": "train_step", "count": 2}.items() <= next(
        one for one in report["compiles"] if one["name"] == "train_step"
    ).items()


def test_a_slow_loader_is_charged_only_while_the_device_is_idle():
    report, own = run_planted("jax_planted.py", 5)
    spent = report["loop_time_s"]
    assert report["findings"][0]["kind"] == "input-bound"
    assert spent["data"] < own["time_s"]["data"]
    assert 0.4 < spent["compute"] / (24 * own["alone_s"]) < 2.5


def test_a_loop_with_no_marks_is_told_what_to_add():
    done = stepwatch("run", script("import jax\nprint(jax.jit(lambda x: x + 1)(1))"))
    assert done.stdout == "2\n"
    assert "A plain JAX loop needs two marks" in done.stderr
