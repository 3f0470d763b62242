"""The largest gap between a phase's share and the script's own clock, in points of the loop."""

import json
import os
import subprocess
import sys
from pathlib import Path

from timing import show, use_scratch_folder

import stepwatch as sw

SCRIPTS = Path(__file__).parent.parent / "tests" / "frameworks" / "scripts"
CASES = [
    ("PyTorch", 2, ["torch_planted.py", "0", "-", "-"]),
    ("PyTorch, two workers", 2, ["torch_planted.py", "2", "fork", "-"]),
]


def measure(name, target, arguments, folder):
    command = [sys.executable, "-m", "stepwatch", "run", "--quiet", SCRIPTS / arguments[0]]
    done = subprocess.run([*command, *arguments[1:]], capture_output=True, check=True, cwd=folder)
    own, report = json.loads(done.stdout.splitlines()[-1]), sw.load().to_dict()
    gaps = {
        phase: abs(report["loop_time_s"].get(phase, 0) - spent) / report["loop_s"] * 100
        for phase, spent in own["time_s"].items()
    }
    worst = max(gaps, key=gaps.get)
    show(name, gaps[worst], target, f"in {worst}")


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    with use_scratch_folder() as scratch:
        for case in CASES:
            measure(*case, scratch)
