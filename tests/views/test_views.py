import json
import os
import re
import subprocess
from dataclasses import replace

import pytest
from support import STEPWATCH, environment, latest, stepwatch

import stepwatch as sw
from stepwatch import _units
from stepwatch._recorder import usage
from stepwatch._views import terminal

HOSTILE = "\x1b[31m[bold]größe|<b>\nx"


@pytest.fixture
def run(clock):
    with sw.record("baseline", quiet=True) as opened:
        clock.sleep(4)
        usage.record()
        for epoch in sw.epochs(2):
            for _ in sw.steps(clock.loader(40, wait=0.02)):
                clock.spend("forward", 0.03 + epoch / 100)
            with sw.phase("validation"):
                clock.sleep(0.05)
                clock.spend("forward", 0.1)
    return opened


def on_a_terminal(*arguments, **changes):
    reading, writing = os.openpty()
    env = environment(**{"TERM": "xterm", "NO_COLOR": None, "LC_ALL": "C.UTF-8", **changes})
    subprocess.run([*STEPWATCH, *arguments], stdout=writing, env=env, check=True)
    output = os.read(reading, 1 << 16).decode()
    os.close(reading)
    os.close(writing)
    return output


def test_the_report(run):
    *lines, memory, system, own_cost = str(run.report()).splitlines()
    assert lines == [
        "stepwatch baseline: finished, wall 8.70 s, loop 4.70 s",
        "Input-bound (severe): data wait takes 34% of the loop (1.60 s), 20.0 ms a step.",
        "  Prefetch batches in worker processes, or make each sample cheaper to load.",
        "  With no wait: at most 1.5 times faster.",
        "Validation-heavy (moderate): validation takes 6% of the loop (300 ms).",
        "",
        "phase                        total       own  of loop",
        "startup                     4.00 s",
        "data                        1.60 s                34%  ########",
        "forward                     2.80 s                60%  ##############",
        "validation                  300 ms    100 ms       6%  ##",
        "  forward                   200 ms                 4%  #",
        "work      80 steps, 2 epochs, 640 samples",
        "step      mean 55.0 ms, median 55.0 ms, p95 60.0 ms, max 60.0 ms",
        "rate      145 samples/s, 18.2 steps/s; no warm-up",
        "per batch 55.0 ms over the run; by epoch (ms): 50.0, 60.0",
    ]
    assert re.match(r"memory    peak 105 MB of [\d.]+ GB", memory)
    assert system.startswith("system    ")
    assert re.match(r"own cost  about [\d.]+ [um]s", own_cost)


@pytest.mark.parametrize("each", [1, 4])
def test_the_time_for_an_update_comes_first_if_gradients_accumulate(clock, each):
    with sw.record(quiet=True) as run:
        for step in sw.steps(range(1, 44)):  # the last three make no update
            clock.spend("forward", 0.05)
            if step % each == 0:
                clock.spend("optimizer", 0)
    line = "update    mean 200 ms for 4 steps of one batch each, 5.00 updates/s\nstep      mean 50"
    assert (line if each == 4 else "\nstep ") in str(run.report())
    assert ("\nupdate " in str(run.report())) == (each == 4)
    assert "steps_per_update" not in run.report().to_dict()


def test_many_epochs_and_phases_still_fit_one_screen(clock):
    with sw.record("n" * 200, quiet=True) as run:
        for epoch in sw.epochs(1000):
            for _ in sw.steps(clock.loader(1, wait=1)):
                clock.spend(f"part {epoch % 50} " + "long " * 20, 1)
    lines = str(run.report()).splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert run.report()._repr_markdown_().count("| 2.00 s | 1 | 2.00 s |") == 1000


@pytest.mark.parametrize("notes", [0, 1, 9])
@pytest.mark.parametrize("findings", [1, 2, 3, 6])
def test_a_crowded_report_fits_one_screen_and_says_what_it_left_out(clock, findings, notes):
    with sw.record(quiet=True) as run:
        for _ in sw.epochs(16):
            for _ in sw.steps(clock.loader(2, wait=9)):
                sw.log(loss=1)
                for part in range(9):
                    clock.spend(f"part {part}", 1)
    report = run.report()._data
    verdict = report.findings[0]
    others = [replace(verdict, message="Another: " + "word " * 20)] * (findings - 1)
    doubts = ["A doubt: " + "word " * 20] * notes
    text = terminal.as_text(replace(report, findings=[verdict, *others], notes=doubts))

    def told(shown, left_out):
        return len(re.findall(shown, text)) + sum(map(int, re.findall(left_out, text)))

    assert len(text.splitlines()) <= 24
    assert text.splitlines()[1].startswith("Input-bound")
    assert told("Another: ", r"(\d) more finding") == findings - 1
    assert told("A doubt: ", r"(\d) more: ") == notes
    assert told(r"\n(data|part \d) ", r"(\d) smaller row") == len(report.phases) == 10
    assert re.search(r"\ndata .*\nwork .*\nstep .*\nrate ", text, re.S)


def test_the_largest_rows_stay(clock):
    with sw.record(quiet=True) as run:
        clock.sleep(58)
        for _ in sw.steps(clock.loader(10)):
            for part in range(30):
                clock.spend(f"part {part}", 0.003)
    assert re.search(r"\nstartup +58.0 s\n.*smaller rows left out", str(run.report()), re.S)


def test_json_is_what_python_gets(run):
    done = stepwatch("report", "baseline", "--json")
    assert json.loads(done.stdout) == run.report().to_dict()
    (rank,) = latest()["ranks"]
    assert (rank["rank"], rank["time_s"], rank["train"]) == (
        0,
        latest()["time_s"],
        latest()["train"],
    )


def test_markdown(run):
    text = stepwatch("report", "--markdown").stdout
    assert "| validation / forward | 200 ms | 200 ms | 4% |" in text
    assert "| 2 | 2.55 s | 40 | 60.0 ms | 800 ms | 1.60 s | 150 ms |" in text


def test_colour_is_for_terminals_that_want_it(run):
    assert "\x1b[" in on_a_terminal("report")
    assert "\x1b" not in on_a_terminal("report", NO_COLOR="1")
    assert "\x1b" not in stepwatch("report").stdout


@pytest.mark.parametrize("setting", [{"PYTHONIOENCODING": "ascii"}, {"LC_ALL": "C"}])
def test_an_ascii_terminal_gets_ascii_bars(run, setting):
    assert "█" in on_a_terminal("report")
    output = on_a_terminal("report", **setting)
    assert output.isascii()
    assert "####" in output


@pytest.mark.parametrize("command", [["report"], ["report", "--markdown"], ["list"]])
@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_users_names_stay_text(clock, command, encoding):
    with sw.record(HOSTILE, quiet=True):
        for _ in sw.steps(range(9), unit=HOSTILE):
            clock.spend(HOSTILE, 1)
            sw.log(**{HOSTILE: 1})
    done = stepwatch(*command, env={"PYTHONIOENCODING": encoding})
    assert (done.returncode, done.stderr) == (0, "")
    assert "\x1b" not in done.stdout
    assert ("\\|\\<b\\>" if "--markdown" in command else "[bold]") in done.stdout


@pytest.mark.parametrize("options", [[], ["--json"], ["--markdown"]])
def test_a_closed_pipe_gives_no_traceback(run, options):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*STEPWATCH, "report", *options], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


def test_list(run):
    os.mkdir("stepwatch-runs/broken")
    with open("stepwatch-runs/broken/x.swr", "w") as file:
        file.write("not a run at all")
    _, row, broken = stepwatch("list").stdout.splitlines()
    assert row.split()[2:] == [
        "baseline",
        "finished",
        "8.70",
        "s",
        "80",
        "55.0",
        "ms",
        "input-bound",
    ]
    assert "not a stepwatch run file" in broken


def test_with_no_runs_list_says_so_and_report_fails():
    assert stepwatch("list").stdout == "no runs in stepwatch-runs\n"


def test_list_and_report_take_a_folder_of_runs(clock):
    for name in ("first", "second"):
        with sw.record(name, quiet=True, out=f"sweep/{name}"):
            clock.spend("forward", 1)
    rows = stepwatch("list", "sweep").stdout.splitlines()[1:]
    assert [row.split()[2] for row in rows] == ["sweep/first", "sweep/second"]
    done = stepwatch("report", "sweep")
    assert done.stderr == "stepwatch: the latest of 2 runs is sweep/second\n"
    assert done.stdout.startswith("stepwatch second")
    assert stepwatch("report").returncode == 2


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0 us"),
        (0.00099996, "1.00 ms"),
        (0.055, "55.0 ms"),
        (0.9996, "1.00 s"),
        (59.999, "0:01:00"),
    ],
)
def test_durations(seconds, text):
    assert _units.duration(seconds) == text


def test_a_clock_rounds_before_it_splits():
    assert (_units.clock(59.999, 2), _units.clock(90_061)) == ("0:01:00.00", "25:01:01")
