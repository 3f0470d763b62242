"""The real trl, peft and `generate`, against each script's own clock."""

import pytest
from support import run_planted, slow, verdict


def assert_rows(report, own):
    assert own["time_s"]
    for phase, seconds in own["time_s"].items():
        found = sum(row["total_s"] for row in report["phases"] if row["path"][-1] == phase)
        assert found == pytest.approx(seconds, abs=0.02 * report["loop_s"]), phase


@pytest.mark.parametrize("job", ["grpo", slow("grpo_with_adapter")])
def test_a_rollout_has_its_generation_each_reward_and_the_reference(job):
    report, own = run_planted("language_models.py", job)
    assert_rows(report, own)
    paths = [row["path"] for row in report["phases"]]
    assert ["rollout", "reward", "judge"] in paths
    assert ["rollout", "reference"] in paths
    assert (verdict(report), report["train"]["samples"]) == ("rollout-bound", 6 * 2 * 4)


@pytest.mark.parametrize("job", ["dpo", "by_hand", "distillation"])
def test_a_reference_or_a_teacher_has_a_row(job):
    assert_rows(*run_planted("language_models.py", job))


def test_a_loop_that_only_generates_has_steps_and_tokens():
    report, own = run_planted("language_models.py", "only_generates")
    assert_rows(report, own)
    assert (report["train"]["steps"], report["train"]["generated_tokens"]) == (8, 8 * 4 * 16)
    assert report["progress"]["steps"] == 8
