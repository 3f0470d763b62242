"""What recording costs each framework's smallest job. Arguments pick some of them."""

import gc
import os
import subprocess
import sys
import warnings
from pathlib import Path

from small_jobs import JOBS
from timing import paired, seconds, show, use_scratch_folder

import stepwatch as sw

MXNET_PYTHON = Path(__file__).parent.parent / ".venv-mxnet" / "bin" / "python"
SECONDS_EACH = 20


def measure(name):
    train, steps = JOBS[name](), []

    def timed(recorded):
        train(recorded)  # attaching empties the interpreter's caches
        return seconds(lambda: train(recorded))

    def attached():
        with sw.record(attach=True, quiet=True) as run:
            spent = timed(True)
        steps[:] = steps or [run.report().to_dict()["train"]["steps"] // 2]
        return spent

    timed(False)
    gc.freeze()
    rounds = max(15, int(SECONDS_EACH / 4 / attached()))
    ratio, (low, high), base = paired(lambda: timed(False), attached, rounds)
    show(name, ratio, 1.03, f"{low:.3f} to {high:.3f}; {base / steps[0] * 1e6:.0f} us a step")


if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS="1", TF_CPP_MIN_LOG_LEVEL="3")
    warnings.simplefilter("ignore")
    if len(sys.argv) == 2:
        with use_scratch_folder() as scratch:
            os.chdir(scratch)
            measure(sys.argv[1])
    else:
        for name in sys.argv[1:] or JOBS:
            python = MXNET_PYTHON if name == "MXNet" else sys.executable
            subprocess.run([python, __file__, name], check=True)
