"""The examples and the demo, run as their docstrings say."""

import os
import re
import sys
from pathlib import Path

import pytest
from support import ROOT, call, counts, latest, python, slow, stepwatch

import stepwatch as sw

EXAMPLES = ROOT / "examples"


def fits_one_screen(output):
    lines = output[re.search(r"^stepwatch \S+: finished", output, re.M).start() :].splitlines()
    return len(lines) <= 24 and max(map(len, lines)) <= 80


def test_the_demo():
    shown, _, rest = stepwatch("demo").stdout.partition("\nThe fix ")
    slow, fixed = sw.load("demo").to_dict(), sw.load("demo-fixed").to_dict()
    assert fits_one_screen(shown)
    assert rest.endswith("$ stepwatch report demo --html demo.html\n")
    assert counts(slow) == (368, 368, 16 * 1437, 16)
    # Only what a busy machine did to this run may come before the verdict on the job itself.
    noise = ("slowdown", "passing-stall", "periodic-stall")
    verdict = next(found for found in slow["findings"] if found["kind"] not in noise)
    assert verdict["kind"] == "input-bound"
    assert re.search(r"is demo_job.py:\d+ in rotate|is rotate \(.*demo_job.py", verdict["message"])
    assert re.search(r"predicted loop .*really took .* times faster", rest, re.S)
    assert slow["epochs"][-1]["metrics"] == fixed["epochs"][-1]["metrics"]
    assert slow["epochs"][-1]["metrics"]["validation"]["accuracy"] > 0.9


def test_torch_digits():
    assert "import stepwatch" not in (EXAMPLES / "torch_digits.py").read_text()
    done = stepwatch("run", EXAMPLES / "torch_digits.py")
    assert float(done.stdout.split()[-1]) > 0.85
    assert fits_one_screen(done.stderr)
    assert counts(latest()) == (225, 225, 5 * 1437, 5)
    assert {"data", "transfer", "validation", "checkpoint"} <= latest()["loop_time_s"].keys()


def test_link_prediction():
    done = python(EXAMPLES / "link_prediction.py")
    assert len(re.findall("mean epoch time .* over 4 epochs.* negative sampling", done.stderr)) == 3
    assert counts(latest()) == (168, 168, 84_000, 12)
    assert latest()["epochs"][-1]["metrics"]["validation"]["auc"] > 0.9


def test_keras_xor():
    done = python(EXAMPLES / "keras_xor.py", env={"KERAS_BACKEND": "jax"})
    assert [round(float(line.split()[-1])) for line in done.stdout.splitlines()[:4]] == [0, 1, 1, 0]
    assert fits_one_screen(done.stderr)
    assert counts(latest()) == (1000, 1000, 4000, 1000)


def test_jax_digits():
    assert float(stepwatch("run", EXAMPLES / "jax_digits.py").stdout.split()[-1]) < 0.2
    assert counts(latest()) == (580, 580, 20 * 1797, 20)
    assert {one["name"]: one["count"] for one in latest()["compiles"]}["train_step"] == 2


@pytest.mark.slow
def test_finetune_gpt2():
    done = stepwatch("run", EXAMPLES / "finetune_gpt2.py")
    assert "tokens/s" in done.stderr
    assert (counts(latest()), latest()["train"]["tokens"]) == ((8, 8, 16, 1), 16 * 32)


@pytest.mark.parametrize("name", ["feeds_tf_session.py", slow("feeds_torch.py")])
def test_all_three_feeds_are_ranked_and_learn(name):
    shown = python(EXAMPLES / name, 1000).stdout
    accuracies = re.findall(r"validation accuracy, .*: (.*)", shown)
    assert [float(accuracy) > 0.9 for accuracy in accuracies] == [True] * 3
    assert len(re.findall(r" [um]s +[\d,]+ +\d\.\d\d ", shown)) == 3


def test_the_demo_of_a_slow_line():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shown = call(EXAMPLES / "demo.sh", env={"PATH": path}).stdout
    assert "a tensor is indexed 64 times a step at recurrent.py:24" in " ".join(shown.split())
    before, after = re.findall(r"epoch 3: loss (.*)", shown)
    assert before == after and float(after) < 0.5
    # Against each run's own forward, since the two may meet different neighbours.
    slow, mended = (sw.load(name).to_dict()["loop_time_s"] for name in ("slow", "mended"))
    assert mended["backward"] / mended["forward"] < 0.5 * slow["backward"] / slow["forward"]
    assert re.search(r"compare slow mended\n.*^backward ", shown, re.S | re.M)
