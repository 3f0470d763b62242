"""`explain` on real GPUs' traces, against HolisticTraceAnalysis, and on a trace of a gigabyte.

`traces.py FOLDER...`, where each folder has one trace for each rank, as those under `tests/data`
of facebookresearch/HolisticTraceAnalysis do. It needs that package.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hta.trace_analysis import TraceAnalysis

EXPLAIN = [sys.executable, "-m", "stepwatch", "explain", "--json"]
os.environ["HTA_DISABLE_NS_ROUNDING"] = "1"  # else it shortens each kernel to whole microseconds


def compare(folder):
    ranks = json.loads(subprocess.check_output([*EXPLAIN, folder]))["ranks"]
    peer = TraceAnalysis(trace_dir=folder, include_last_profiler_step=True)
    times = peer.get_temporal_breakdown(visualize=False).set_index("rank")
    overlaps = peer.get_comm_comp_overlap(visualize=False).set_index("rank")
    gaps = {"kernel time": [], "idle time": [], "overlap": []}
    for one in ranks:
        device, theirs = one["device"], times.loc[one["rank"] or 0]
        busy_us = theirs["kernel_time(us)"] - theirs["idle_time(us)"]
        gaps["kernel time"].append((device["span_s"] - device["idle_s"]) * 1e6 / busy_us - 1)
        gaps["idle time"].append(device["idle_s"] * 1e6 / theirs["idle_time(us)"] - 1)
        if device["overlap"] is not None:
            gaps["overlap"].append(device["overlap"] - overlaps.loc[one["rank"] or 0].iloc[0] / 100)
    largest = (f"{name} {max(map(abs, own)):.2%}" for name, own in gaps.items() if own)
    print(
        f"{Path(folder).name}, {len(ranks)} ranks; largest gaps: {', '.join(largest)}", flush=True
    )


def stream(folder):
    """Repeats a real trace's events, each time later, until the file has a gigabyte."""
    path = max(Path(folder).glob("*.json*"), key=os.path.getsize)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        events = [one for one in json.load(file)["traceEvents"] if one.get("ph") == "X"]
    span = max(one["ts"] + one["dur"] for one in events) - min(one["ts"] for one in events)
    with tempfile.NamedTemporaryFile("w", suffix=".json") as large:
        large.write('{"traceEvents": [{}')
        while large.tell() < 10**9:
            large.write("," + json.dumps(events, indent=1)[1:-1])
            for one in events:
                one["ts"] += span
                if "correlation" in one.get("args", ()):
                    one["args"]["correlation"] += 10**8
        large.write("]}")
        large.flush()
        timed = ["/usr/bin/time", "--format=%M", *EXPLAIN, large.name]
        began = time.monotonic()
        done = subprocess.run(timed, capture_output=True, text=True, check=True)
        print(
            f"{large.tell() / 1e9:.2f} GB in {time.monotonic() - began:.0f} s, "
            f"with {int(done.stderr.split()[-1]) * 1024 / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        compare(folder)
    stream(sys.argv[1])
