"""What `stepwatch run` costs each job of small_jobs.py, in whole epochs and from the first step.

Three processes take turns: a bare one, one under `stepwatch run`, and a second bare one as the
control. Arguments pick some of the jobs.
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

from small_jobs import JOBS
from turns import costs, raced

import stepwatch as sw

SCRIPT = Path(__file__).with_name("small_jobs.py").resolve()
MXNET_PYTHON = SCRIPT.parent.parent / ".venv-mxnet" / "bin" / "python"


def measure(name, seconds):
    """Returns the bare step in milliseconds, and the shares of the other columns."""
    python = MXNET_PYTHON if name == "MXNet" else sys.executable
    bare = [python, SCRIPT, name]
    attached = [python, "-m", "stepwatch", "run", "--out", "run", *bare[1:]]
    with raced({"bare": bare, "control": bare, "attached": attached}, seconds) as sides:
        bare, control, attached = sides.values()
        attached.finish()
        report = sw.load(attached.folder / "run").to_dict()
    assert report["train"]["steps"] == attached.steps, (report["train"]["steps"], attached.steps)
    own = report["own_cost_s"] / attached.wall_s
    return bare.wall_s / bare.steps * 1e3, *costs(attached, bare), own, *costs(control, bare)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--seconds", type=float, default=40, help="for each of the three")
    parser.add_argument("--launches", type=int, default=1, help="to take the mean of")
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", TF_CPP_MIN_LOG_LEVEL="3")
    # Else it is up to chance whether a process gives large tensors' pages back at each step.
    os.environ.update(MALLOC_MMAP_THRESHOLD_=str(32 << 20), MALLOC_TRIM_THRESHOLD_=str(1 << 30))
    print(f"{'':<30}{'attached':>9}{'':27}{'control':>9}")
    columns = "wall", "CPU", "median", "reported", "wall", "CPU", "median"
    print(f"{'':<22}{'step ms':>8}" + "".join(f"{one:>9}" for one in columns))
    for job in options.jobs or JOBS:
        rows = [measure(job, options.seconds) for _ in range(options.launches)]
        step_ms, *shares = map(statistics.fmean, zip(*rows, strict=True))
        print(f"{job:<22}{step_ms:8.2f}" + "".join(f"{one:+9.1%}" for one in shares), flush=True)
