"""Does `explain` account for a step's memory, and does the batch that it predicts fit?

It also runs the planted memory problems and their mended twins. It needs Linux and glibc.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from planted_memory import EXPECTED, KINDS, SCRIPT
from support import line_of

import stepwatch as sw

MODELS = Path(__file__).with_name("memory_models.py")
BATCHES = {"cnn": 32, "transformer": 16, "lora": 8, "recurrent": 64}
LIMIT = 1_500_000_000
# Then freed tensors leave the process, and the kernel's count of its pages is a count of tensors.
UNPOOLED = {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_TRIM_THRESHOLD_": "16384"}


def output(*arguments, env=None):
    with tempfile.TemporaryDirectory() as folder:
        command, env = [sys.executable, *map(str, arguments)], os.environ | (env or {})
        return json.loads(subprocess.check_output(command, cwd=folder, env=env))


def judge_model(name, batch):
    explain = ["-m", "stepwatch", "explain", "--json", "--budget=3m", f"--memory={LIMIT / 1e6}MB"]
    memory = output(*explain, MODELS, name, batch, 40)["memory"]
    measured = output(MODELS, name, batch, 3, env=UNPOOLED)["tensors"]
    largest = memory["largest_batch"]
    peaks = [output(MODELS, name, size, 3)["process"] for size in (largest, round(largest * 1.2))]
    print(
        f"{name:12} split {sum(memory['by_kind'].values()) / 1e6:5.0f} MB, measured "
        f"{measured / 1e6:5.0f} MB ({memory['peak_bytes'] / measured - 1:+.1%}); a batch of "
        f"{largest} takes {peaks[0] / LIMIT:.0%} of the limit, "
        f"and a fifth more {peaks[1] / LIMIT:.0%}",
        flush=True,
    )


def findings(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        run = [sys.executable, "-m", "stepwatch", "run", "--quiet", "--out", folder]
        subprocess.run([*run, SCRIPT, *arguments], capture_output=True)
        return [one for one in sw.load(folder).to_dict()["findings"] if one["kind"] in KINDS]


def judge_problems():
    named = clean = 0
    for name, expected in EXPECTED.items():
        found = [(one["kind"], one["limited_by"], one["where"]) for one in findings(name)]
        named += found == [(*expected, line_of(f"cause: {name}", SCRIPT))]
        clean += not (twin := findings(name, "mended"))
        print(f"{name:22}{found}; twin: {twin or 'clean'}", flush=True)
    print(f"named {named} of {len(EXPECTED)}; clean twins {clean}")


if __name__ == "__main__":
    for name in sys.argv[1:] or [*BATCHES, "problems"]:
        judge_problems() if name == "problems" else judge_model(name, BATCHES[name])
