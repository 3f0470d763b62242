"""Lightning, the Hugging Face Trainer and accelerate: 2 epochs of 10 steps, 4 to an update."""

import pytest
from support import ROOT, assert_shares, counts, latest, plain_outcome, python, run_planted


def assert_planted_costs(report, own, expected=(20, 6, 76, 2)):
    assert_shares(report, own, points=3)
    assert (counts(report), report["notes"], report["status"]) == (expected, [], "finished")


def test_lightning():
    report, own = run_planted("lightning_planted.py", "lightning.pytorch", 2)
    assert_planted_costs(report, own)
    sanity_check = report["time_s"]["validation"] - report["loop_time_s"]["validation"]
    assert sanity_check >= 2 * 0.18
    assert report["metrics"].keys() == {"train", "validation"}
    assert any("num_workers=0" in finding["advice"] for finding in report["findings"])

    report, resumed = run_planted("lightning_planted.py", "lightning.pytorch", 3, "resume")
    assert_planted_costs(report, resumed, (10, 3, 38, 1))
    assert report["epochs"][-1]["number"] == 3


def test_lightning_resumed_in_mid_epoch_knows_its_position_and_total():
    positions = plain_outcome("lightning_resumed.py", 4, 10, 17)
    assert len(positions) == 26 + 20 + 13 + 3
    for done, step, steps in positions:
        assert (step, steps) == (done, 30)


def test_lightnings_callback_under_its_other_package_name():
    own = plain_outcome("lightning_planted.py", "pytorch_lightning", 2, "callback")
    assert_planted_costs(latest(), own)
    assert (
        own["weights"] == plain_outcome("lightning_planted.py", "pytorch_lightning", 2)["weights"]
    )


def test_the_hugging_face_trainer():
    report, own = run_planted("huggingface_planted.py", "trainer")
    assert_planted_costs(report, own)
    assert (report["train"]["tokens"], report["metrics"].keys()) == (380, {"train", "validation"})
    assert own["weights"] == plain_outcome("huggingface_planted.py", "trainer")["weights"]

    resumed = plain_outcome("huggingface_planted.py", "trainer", "callback", "resume")
    assert_planted_costs(latest(), resumed, (6, 2, 22, 1))
    assert latest()["epochs"][0]["number"] == 2


def test_accelerate():
    assert_planted_costs(*run_planted("huggingface_planted.py", "accelerate"))


@pytest.mark.parametrize("framework", ["keras", "lightning", "transformers"])
def test_a_callback_whose_framework_is_missing_says_what_to_install(framework):
    done = python(
        "-S", "-c", f"import stepwatch.{framework}", env={"PYTHONPATH": str(ROOT / "src")}
    )
    assert done.stderr.splitlines()[-1].endswith(f"pip install {framework}")
