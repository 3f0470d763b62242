"""What long runs cost to keep and to read, each at one size and at ten times that.

Give `marked`, `attached`, `ranks`, `day` or `listed` to run only those parts.
"""

import itertools
import json
import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
from timing import seconds, show, use_scratch_folder

import stepwatch as sw

STEPWATCH = [sys.executable, "-m", "stepwatch"]
EPOCH = 5000  # steps of the attached job
REFRESHES = 2


def marked_job(steps):
    """Each phase takes a microsecond or so that varies, or times would compress unfairly well."""
    steps, noise, process, memory = int(steps), random.Random(0), psutil.Process(), []
    works = itertools.cycle([range(noise.randrange(10, 150)) for _ in range(100_003)])
    for step, _ in enumerate(sw.steps([0], limit=steps, cycle=True, size=32)):
        for name in ("forward", "backward", "optimizer"):
            with sw.phase(name):
                sum(next(works))
        if step % (steps // 10) == steps // 10 - 1:
            memory.append(process.memory_info().rss / 1e6)
    print(json.dumps({"memory": memory, "ended": time.time()}))


def attached_job(workers=0, epoch=EPOCH, step_s=0):
    import torch

    model, loss_of = torch.nn.Linear(4, 2), torch.nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    workers, samples, step_s = int(workers), 4 * int(epoch), float(step_s)
    data = torch.utils.data.TensorDataset(torch.randn(samples, 4), torch.ones(samples).long())
    loader = torch.utils.data.DataLoader(
        data, 4, num_workers=workers, persistent_workers=workers > 0
    )
    for _ in range(3):
        for inputs, labels in loader:
            optimizer.zero_grad()
            loss_of(model(inputs), labels).backward()
            optimizer.step()
            if step_s:
                time.sleep(step_s)


def refreshes(run, copy):
    """Plays a run's last flushes as if this process were writing them, and times each look."""
    from stepwatch._analysis.live.live_run import LiveRun
    from stepwatch._analysis.process import Readers
    from stepwatch._api.report import read_report
    from stepwatch._runfile import format as fmt
    from stepwatch._runfile.chunks import Chunks
    from stepwatch._views.html import page

    (source,) = Path(run).glob("process-*")
    chunks = Chunks(source)
    meta = json.loads(next(iter(chunks))[1]) | {"pid": os.getpid(), "unix_time": time.time()}
    start = chunks.position
    *ends, _ = [chunks.position for kind, _ in chunks if kind == fmt.RECORDS]
    live, readers, terminal, web, rows = LiveRun(copy), Readers(), [], [], []

    def make_page():
        report = read_report(copy, readers.read)
        page.content_of(report._job, report._data)
        rows.append(len(report._job.training.table))

    Path(copy).mkdir()
    with open(source, "rb") as old, open(Path(copy, source.name), "wb", buffering=0) as new:
        new.write(old.read(start)[: fmt.PREAMBLE.size] + fmt.json_chunk(fmt.META, meta))
        for end in ends[-REFRESHES - 1 :]:
            new.write(old.read(end - old.tell()))
            terminal.append(seconds(live.refresh))
            web.append(seconds(make_page))
    print(json.dumps([statistics.median(terminal[1:]), statistics.median(web[1:]), rows[-1]]))


def lengthened(run, folder, epochs):
    from long_runs import lengthen

    lengthen(run, folder, int(epochs) - 3)


def call(*command):
    """Returns its output, seconds and peak megabytes. A child's peak starts at its parent's."""
    began = time.perf_counter()
    process = subprocess.Popen(
        [*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    output = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, output
    return output, time.perf_counter() - began, usage.ru_maxrss / 1e3


def show_reading(label, folder, steps, ranks=1):
    output, spent, megabytes = call(*STEPWATCH, "report", folder, "--json")
    assert json.loads(output)["train"]["steps"] == steps
    assert len(json.loads(output)["ranks"]) == ranks or ranks == 1
    show(f"{label}: seconds to report", spent, ranks * steps / 10**6)
    show(f"{label}: MB to report", megabytes, 300)


def marked():
    usual = None
    for millions in (1, 10):
        steps, folder, label = millions * 10**6, Path(f"marked-{millions}"), f"{millions}M marked"
        output = call(*STEPWATCH, "run", "--out", folder, __file__, "marked_job", steps)[0]
        (own,) = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
        show(f"{label}: seconds to exit", time.time() - own["ended"], 1)
        assert f"{steps:,} steps" in output, output
        size = sum(file.stat().st_size for file in folder.iterdir())
        show(f"{label}: bytes a step", size / steps, 50)
        growth = max(own["memory"][5:]) / max(own["memory"][:5])
        show(f"{label}: memory, late / early", growth, 1.05, f"{own['memory'][-1]:.0f} MB")
        show_reading(label, folder, steps)
        if millions == 1:
            call(*STEPWATCH, "report", folder, "--html", page := folder / "page.html")
            show(f"{label}: MB of HTML", page.stat().st_size / 1e6, 8)
        output = call(sys.executable, __file__, "refreshes", folder, f"{folder}-copy")[0]
        *looks, rows = json.loads(output)
        show(f"{label}: thousands of rows", rows / 1e3, 400)
        usual = usual or looks
        for view, now, then in zip(("watch", "watch --web"), looks, usual, strict=True):
            show(f"{label}: {view}, over 1M's", now / then, 1.5, f"{now * 1e3:,.0f} ms a refresh")


def attached():
    """A real PyTorch job with no marks, made long by repeating its second epoch."""
    call(*STEPWATCH, "run", "--quiet", "--out", "attached", __file__, "attached_job")
    for millions in (1, 10):
        steps, folder = millions * 10**6, f"attached-{millions}"
        call(sys.executable, __file__, "lengthened", "attached", folder, steps // EPOCH)
        show_reading(f"{millions}M attached", folder, steps)


def ranks():
    """Four ranks of the marked job."""
    job = shlex.join([sys.executable, __file__, "marked_job", "2000000"])
    each = f"for rank in 0 1 2 3; do RANK=$rank WORLD_SIZE=4 {job} & done; wait"
    call(*STEPWATCH, "run", "--quiet", "--out", "ranks", "--", "sh", "-c", each)
    show_reading("four ranks of 2M marked", "ranks", 2 * 10**6, ranks=4)


def day():
    """The same job with two workers and steps of half a second, made a day long."""
    call(*STEPWATCH, "run", "--quiet", "--out", "slow", __file__, "attached_job", 2, 40, 0.5)
    call(sys.executable, __file__, "lengthened", "slow", "day", 172_800 // 40)
    show_reading("a day with two workers", "day", 172_800)


def listed():
    """Copies of a quiet run of 1,000 steps. A report at exit leaves what a first `list` does."""
    call(*STEPWATCH, "run", "--quiet", "--out", "short", __file__, "marked_job", 1000)
    for runs in (100, 1000):
        for number in range(runs):
            shutil.copytree("short", f"runs-{runs}/{number}")
        first, again = (call(*STEPWATCH, "list", f"runs-{runs}") for _ in range(2))
        assert first[0] == again[0]
        assert again[0].count("finished") == runs
        show(f"list of {runs:,} runs: seconds", again[1], 1, f"{first[1]:.1f} s the first time")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (marked, attached, ranks, day, listed)}
    if sys.argv[1:] and sys.argv[1] not in parts:
        globals()[sys.argv[1]](*sys.argv[2:])
    else:
        with use_scratch_folder() as scratch:
            os.chdir(scratch)
            for name in sys.argv[1:] or parts:
                parts[name]()
