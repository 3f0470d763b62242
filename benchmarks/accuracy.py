"""The largest gap between a phase's share and the script's own clock, in points of the loop."""

import json
import os
import sys
from pathlib import Path

from timing import show, use_scratch_folder

import stepwatch as sw

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import MXNET_PYTHON, SCRIPTS, call, gaps, second_keras_epoch

CASES = [
    ("PyTorch", 2, "torch_planted.py 0 - -"),
    ("PyTorch, two workers", 2, "torch_planted.py 2 fork -"),
    *((f"Keras on {name}", 3, "keras_planted.py plain") for name in ("tensorflow", "jax", "torch")),
    ("tf.function", 3, "tf_planted.py function"),
    ("TensorFlow, eager", 3, "tf_planted.py eager"),
    ("tf.compat.v1", 3, "tf_planted.py session"),
    ("Lightning", 3, "lightning_planted.py lightning.pytorch 2"),
    ("Hugging Face Trainer", 3, "huggingface_planted.py trainer"),
    ("accelerate", 3, "huggingface_planted.py accelerate"),
    ("MXNet, Module", 3, "mxnet_planted.py module"),
    ("MXNet, Gluon", 3, "mxnet_planted.py gluon"),
]


def measure(name, target, job):
    script, *arguments = job.split()
    python = MXNET_PYTHON if "MXNet" in name else sys.executable
    env = {"KERAS_BACKEND": name.split()[-1]} if "Keras" in name else {}
    done = call(python, "-m", "stepwatch", "run", SCRIPTS / script, *arguments, env=env, check=True)
    report, own = sw.load().to_dict(), json.loads(done.stdout.splitlines()[-1])
    found = gaps(*second_keras_epoch(report, own)) if "Keras" in name else gaps(report, own)
    worst = max(found, key=found.get)
    show(name, found[worst], target, f"in {worst}")


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    with use_scratch_folder() as scratch:
        os.chdir(scratch)
        for case in CASES:
            measure(*case)
