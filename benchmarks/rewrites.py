"""Does `explain` name each slow model's line and cure, and does the gain lie in its range?"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "tests" / "explain" / "scripts" / "slow_models.py"
CURES = {
    "time_steps": "slicing",
    "growing_output": "concatenation",
    "loss_by_sample": "python_loop",
    "attention": "attention",
    "layer_norm": "layer_norm",
    "doubles": "precision",
    "converted_table": "copies",
    "one_hot": "zeros",
    "hooks": "hooks",
    "recomputed": "recomputation",
    "heads": "python_loop",
    "gelu": "gelu",
    "graph_convolution": "zeros",
    "large_embedding": "dense_embedding",
    "lstm_cell": "recurrent_cell",
}


def explain(*arguments):
    command = [sys.executable, "-m", "stepwatch", "explain", "--json", str(SCRIPT), *arguments]
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return json.loads(done.stdout) | {"took_s": time.monotonic() - began}


def profilers_top_row(name):
    """Returns the first row of torch.profiler's own table, by self time, over five steps."""
    source = f"""
import runpy, sys, torch
from torch.optim.optimizer import register_optimizer_step_post_hook

def show(profile):
    print(max(profile.key_averages(), key=lambda row: row.self_cpu_time_total).key)
    sys.exit()

schedule = torch.profiler.schedule(wait=3, warmup=1, active=5)
(profile := torch.profiler.profile(schedule=schedule, on_trace_ready=show)).start()
register_optimizer_step_post_hook(lambda *_: profile.step())
sys.argv[1:] = [{name!r}]
runpy.run_path({str(SCRIPT)!r}, run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    return done.stdout.strip()


def judge(name):
    slow, mended = explain(name), explain(name, "mended")
    first, lines = slow["findings"][0], SCRIPT.read_text().splitlines()
    line = lines[int(first["where"].rpartition(":")[2]) - 1] if first["where"] else ""
    is_named = first["setting"] == CURES[name] and line.endswith(f"cause: {name}")
    wrong = [one["setting"] for one in mended["findings"] if one["kind"] == "costly-operator"]
    gain, predicted = slow["step_s"] / mended["step_s"], first["prediction"]
    longest, shortest = predicted["predicted_range_s"][::-1] if predicted else (1, 1)
    low, high = slow["step_s"] / longest, slow["step_s"] / shortest
    print(
        f"{name:18} {'named' if is_named else 'MISSED':7}"
        f"{','.join(str(one['setting']) for one in slow['findings']):22} gain {gain:5.1f} "
        f"{f'({low:.1f} to {high:.1f})' if predicted else '':16} twin: {wrong or 'clean'}  "
        f"{slow['took_s']:.0f} s; torch.profiler: {profilers_top_row(name)}",
        flush=True,
    )
    return is_named, not wrong, bool(predicted), bool(predicted) and low <= gain <= high


if __name__ == "__main__":
    results = [judge(name) for name in sys.argv[1:] or CURES]
    named, clean, predicted, in_range = map(sum, zip(*results, strict=True))
    print(
        f"named {named} of {len(results)}; clean twins {clean}; in range {in_range} of {predicted}"
    )
