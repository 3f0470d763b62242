"""Each export, read back by the tool that it is for."""

import csv
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from pytest import approx
from simulated_ranks import record_ranks
from support import ROOT, STEPWATCH, python, script, stepwatch, wait_for
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import stepwatch as sw
from stepwatch._runfile import folders


@pytest.fixture
def report(clock, hostile):
    with sw.record(hostile, quiet=True) as run:
        for _ in sw.epochs(2):
            for step, _ in enumerate(sw.steps(clock.loader(10, 0.02))):
                with sw.phase("forward"):
                    clock.sleep(0.03)
                    clock.spend(hostile, 0.01)
                sw.log(loss=step, **{hostile: -np.inf if step else 1, "..": 2})
            for _ in sw.steps(clock.loader(2, 0.25), "validation"):
                sw.log(loss=7)
    return run.report()


def test_tables(report, hostile):
    with open(report.export("csv"), newline="") as file:
        rows = list(csv.DictReader(file))
    frame, loop_s = report.to_pandas(), report.to_dict()["loop_s"]
    assert [row["step"] + "/" + row["epoch"] for row in rows[9:11]] == ["10/1", "11/2"]
    assert [row["metric.validation.loss"] for row in rows[8:10]] == ["", "7.0"]
    assert not any(cell[:1] in tuple("=+-@\t") for row in rows for cell in (*row, *row.values()))
    assert frame.filter(like="time_s.").to_numpy().sum() == approx(loop_s)
    assert frame["step_s"].tolist() == approx([0.06] * 20)
    stored = pyarrow.parquet.read_table(report.export("parquet", steps=range(3, 6))).to_pydict()
    assert list(stored) == list(rows[0]) == list(frame.columns)
    assert (stored["metric.loss"], stored["samples"]) == ([2, 3, 4], [8, 8, 8])


def test_a_table_has_the_rows_of_all_ranks(clock):
    frame = sw.load(record_ranks(clock, np.full((3, 20), 0.001), saves=[5])).to_pandas()
    assert frame.groupby("rank")["time_s.checkpoint"].agg(["sum", "size"]).values.tolist() == [
        [1, 20], [0, 20], [0, 20],
    ]  # fmt: skip


def tracks_of(path):
    """Checks what the Trace Event Format asks: the fields, and that a thread's slices nest."""
    events, names, tracks = json.loads(Path(path).read_text())["traceEvents"], {}, defaultdict(list)
    for event in events:
        assert type(event["pid"]) is type(event["tid"]) is int and type(event["name"]) is str
        if event["ph"] == "M":
            assert event["name"] in ("process_name", "thread_name")
            names[event["pid"], event["tid"]] = event["args"]["name"]
        else:
            assert event["ph"] == "X" and event["ts"] >= 0 and event["dur"] >= 0
            tracks[event["pid"], event["tid"]].append(event)
    named = defaultdict(list)
    for (pid, tid), slices in tracks.items():
        open_until = []
        for one in sorted(slices, key=lambda one: one["ts"]):
            start, end = round(one["ts"] * 1e3), round((one["ts"] + one["dur"]) * 1e3)
            open_until = [until for until in open_until if until > start]
            assert all(end <= until for until in open_until)
            open_until.append(end)
        named[names[pid, 0].partition(" on ")[0], names[pid, tid]] += slices
    return named


def test_a_trace_of_some_steps(report):
    assert stepwatch("export", "--to=perfetto", "--steps=9:11").returncode == 0
    tracks = tracks_of(Path(report.to_dict()["path"], "trace.json"))
    assert [one["name"] for one in tracks["rank 0", "steps"]] == ["step 9", "step 10", "step 11"]
    spent = defaultdict(float)
    for one in tracks["rank 0", "training"]:
        spent[one["name"][:10]] += one["dur"] / 1e6
    expected = {"data": 0.56, "forward": 0.12, '=1,"../../': 0.03, "validation": 0.5}
    assert spent == approx(expected)


def test_a_trace_has_a_track_for_each_rank_and_worker(clock):
    tracks = tracks_of(sw.load(record_ranks(clock, np.full((2, 9), 0.001))).export("perfetto"))
    assert {rank for rank, _ in tracks} == {"rank 0", "rank 1"}
    tracks = tracks_of(sw.load(ROOT / "tests" / "samples" / "format-1").export("perfetto", "t"))
    assert [one["name"] for one in tracks["rank 0", "worker 0"]] == ["load"] * 96


def scalars(folder, tag):
    reader = EventAccumulator(folder, size_guidance={"scalars": 0}).Reload()
    return {one.step: one.value for one in reader.Scalars(tag)} if reader.Tags()["scalars"] else {}


def test_tensorboard(report):
    folder = report.export("tensorboard")
    assert scalars(folder, "phase/data") == approx(dict.fromkeys(range(1, 21), 0.02))
    assert scalars(folder, "metric/validation.loss") == {10: 7, 20: 7}
    assert report.export("tensorboard") == os.path.join(folder, "export-2")


def test_mlflow(report, monkeypatch):
    assert stepwatch("export", report.to_dict()["path"], "--to=mlflow", "store").returncode == 0
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    import mlflow

    client = mlflow.MlflowClient(Path("store").resolve().as_uri())
    (run,) = client.search_runs([client.get_experiment_by_name("stepwatch").experiment_id])
    history = client.get_metric_history(run.info.run_id, "metric/loss")
    assert [(one.step, one.value) for one in history] == [(n + 1, n % 10) for n in range(20)]
    assert (run.info.status, sorted(os.listdir())) == ("FINISHED", ["stepwatch-runs", "store"])


def test_weights_and_biases(report):
    done = stepwatch("export", report.to_dict()["path"], "--to=wandb", "offline")
    assert done.returncode == 0, done.stderr
    (log,) = Path("offline").glob("wandb/offline-run-*/*.wandb")
    rows = history_of(log)
    assert [(row["_step"], row["metric/loss"]) for row in rows] == [
        (n + 1, n % 10) for n in range(20)
    ]
    first, *_, last = (row["_timestamp"] for row in rows)
    assert last - first == approx(1.64)  # as recorded, although the export took no time


def history_of(log):
    from wandb.proto.wandb_internal_pb2 import Record

    # The log is in LevelDB's framing. This one fits in a block, so no record is split.
    data, at, records = log.read_bytes(), 7, []
    while at + 7 <= len(data):
        end = at + 7 + int.from_bytes(data[at + 4 : at + 6], "little")
        records.append(Record.FromString(data[at + 7 : end]))
        at = end
    return [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in one.history.item}
        for one in records
        if one.HasField("history")
    ]


def test_a_tracker_follows_a_running_job():
    source = """
        import itertools, os, time, stepwatch as sw
        for _ in sw.steps(itertools.takewhile(lambda _: not os.path.exists("stop"), range(4000))):
            time.sleep(0.03)
        """
    with subprocess.Popen([sys.executable, script(source)]) as job:
        folder = wait_for(folders.all_runs)[0]
        follow = [*STEPWATCH, "export", folder, "--to=tensorboard", "live", "--follow"]
        with subprocess.Popen(follow) as exporting:
            wait_for(lambda: os.path.exists("live") and scalars("live", "step/seconds"))
            assert job.poll() is None
            Path("stop").touch()
    steps = sw.load().to_dict()["train"]["steps"]
    assert (exporting.returncode, list(scalars("live", "step/seconds"))) == (
        0,
        [*range(1, steps + 1)],
    )


@pytest.mark.parametrize("to", ["csv", "perfetto", "tensorboard", "mlflow"])
def test_a_failed_export_leaves_the_earlier_one_alone(report, monkeypatch, to):
    def files():
        return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}

    def fail(*_):
        raise OSError("disk full")

    report.export(to, "out/export")
    before = files()
    for name in ("data_frames._cells", "perfetto._nested", "scalars.Scalars._values"):
        monkeypatch.setattr(f"stepwatch._views.exports.{name}", fail)
    with pytest.raises(OSError, match="disk full"):
        report.export(to, "out/export")
    assert files() == before != {}


@pytest.mark.parametrize(
    ("to", "module", "package"),
    [
        ("parquet", "pyarrow", "pyarrow"),
        ("tensorboard", "tensorboardX", "tensorboardX"),
        ("mlflow", "mlflow", "mlflow-skinny"),
        ("wandb", "wandb", "wandb"),
    ],
)
def test_a_missing_extra_says_what_to_install(report, monkeypatch, to, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install {package}"):
        report.export(to, "out")
    assert os.listdir() == ["stepwatch-runs"]


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--steps=50:60", "has steps 1 to 20"), ("--steps=x", "as in 100:200"), ("--follow", "wandb")],
)
def test_bad_options(report, option, cause):
    done = stepwatch("export", "--to=csv", option)
    assert (done.returncode, cause in done.stderr) == (2, True)


def test_phases_show_in_the_torch_profiler_and_nvtx_when_asked():
    source = """
        import json, nvtx, torch, stepwatch as sw
        pushed, push = [], nvtx.push_range
        nvtx.push_range = lambda text: (pushed.append(text), push(text))
        class Model(torch.nn.Linear):
            def forward(self, inputs):
                with sw.phase("compiled away"):
                    return super().forward(inputs).sum()
        model = Model(2, 1)
        model.compile(backend="eager", fullgraph=True)
        model(torch.ones(2))
        with torch.profiler.profile() as profile:
            for batch in sw.steps([torch.ones(2)] * 3):
                with sw.phase("mine"):
                    model(batch).backward()
        parents = {one.name: one.cpu_parent and one.cpu_parent.name for one in profile.events()}
        print(json.dumps([parents.get("forward"), parents.get("backward"), pushed.count("mine")]))
        """
    done = stepwatch("run", "--ranges", script(source))
    assert json.loads(done.stdout or "0") == ["mine", "mine", 3], done.stderr
    assert json.loads(python("job.py").stdout) == [None, None, 0]
