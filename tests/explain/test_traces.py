"""`explain` on traces in torch.profiler's format, whose times are known exactly."""

import gzip
import json
from pathlib import Path

import pytest
import torch
from support import stepwatch
from traces import gpu_trace

from stepwatch._analysis.trace import trace_file
from stepwatch._analysis.trace.profile import Profile
from stepwatch._runfile.trial_facts import TrialFacts


def explain(*arguments):
    return stepwatch("explain", *arguments)


def test_kernels_idle_time_and_overlap():
    Path("trace.JSON.gz").write_bytes(gzip.compress(json.dumps(gpu_trace()).encode()))
    found = json.loads(explain("--json", "trace.JSON.gz").stdout)
    assert (found["steps"], found["step_s"], found["device"]) == (3, pytest.approx(0.1), "Test GPU")
    kernels = {one["name"]: (one["operator"], one["time_s"]) for one in found["kernels"]}
    assert kernels == {
        "gemm": ("aten::mm", pytest.approx(0.04)),
        "ncclKernel_AllReduce": ("communication", pytest.approx(0.04)),
    }
    device = {"span_s": 0.27, "idle_s": 0.06, "compute_s": 0.12, "communication_s": 0.12}
    assert found["ranks"][0]["device"] == pytest.approx({**device, "overlap": 0.25})
    first = found["findings"][0]
    assert (first["setting"], first["cost_s"]) == ("communication", pytest.approx(0.03))
    assert "Test GPU is idle 22% of the time, and hides 25%" in explain("trace.JSON.gz").stdout


def test_of_a_folder_the_rank_that_computes_longest_is_shown():
    Path("ranks").mkdir()
    for rank, product_ms in enumerate((20, 45, 30)):
        Path(f"ranks/{rank}.json").write_text(json.dumps(gpu_trace(rank, product_ms)))
    found = json.loads(explain("--json", "ranks").stdout)
    assert (found["name"], [one["rank"] for one in found["ranks"]]) == ("1.json", [0, 1, 2])


def test_a_trace_of_torchs_own_has_the_backward_pass_at_its_forward_operator():
    layer = torch.nn.Linear(64, 64)
    with torch.profiler.profile(record_shapes=True, with_stack=True) as profiler:
        for _ in range(4):
            layer(torch.ones(64, 64)).tanh().sum().backward()
    profiler.export_chrome_trace("own.json")
    found = json.loads(explain("--json", "own.json").stdout)
    (tanh,) = [one for one in found["operators"] if one["name"] == "aten::tanh"]
    assert (tanh["calls"], tanh["backward_s"] > 0) == (4, True)
    assert "| aten::tanh" in explain("--markdown", "own.json").stdout


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_a_bare_list_of_events_is_a_trace_too(mark):
    Path("list.json").write_bytes(mark + json.dumps(gpu_trace()["traceEvents"]).encode())
    assert json.loads(explain("--json", "list.json").stdout)["steps"] == 3


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", json.dumps(gpu_trace()).encode()[:900], "is cut short"),
        ("a.json.gz", gzip.compress(json.dumps(gpu_trace()).encode())[:200], "is cut short"),
        ("a.json", b"", "is cut short"),
        ("a.json.gz", b"{}", "Not a gzipped file"),
        ("a.json", b'{"name": "package"}', "not a trace of torch.profiler"),
        ("a.json", b"[1, 2]", "not a trace of torch.profiler"),
        ("missing.json", None, "No such file"),
    ],
    ids=range(7),
)
def test_a_bad_file_gets_one_line(name, content, cause):
    if content is not None:
        Path(name).write_bytes(content)
    done = explain(name)
    assert done.returncode == 2
    assert cause in done.stderr.splitlines()[-1]


def test_each_pass_adds_up_to_its_unprofiled_time():
    def event(name, start, length):
        return {"ph": "X", "cat": "cpu_op", "name": name, "ts": start, "dur": length, "tid": 1}

    backward = "autograd::engine::evaluate_function: SelectBackward0"
    events = [event("aten::select", 0, 10_000), event(backward, 10_000, 490_000)]
    Path("slowed.json").write_text(json.dumps(events))
    profile = Profile(trace_file.read("slowed.json"), TrialFacts(), 1, 0.02, 0.015)
    found = {row.phase: row.seconds for row in profile.rows}
    assert found == pytest.approx({"forward": 0.005, "backward": 0.015})
