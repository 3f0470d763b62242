"""Opening and closing runs, other processes, and faults of the disk."""

import os
import shutil
import threading
from pathlib import Path

import pytest
from support import call, latest, python, script, stepwatch, wait_for

import stepwatch as sw
from stepwatch._recorder import flusher, session
from stepwatch._runfile.writer import Writer

LOOP = """
    import stepwatch as sw
    for batch in sw.steps(range(9), limit=20, cycle=True):
        with sw.phase("forward"):
            sw.log(loss=batch)
    print("done")
"""


def runs():
    return sorted(Path("stepwatch-runs").iterdir())


def test_importing_loads_only_the_standard_library_and_starts_nothing():
    source = """
        import sys, _thread
        before = set(sys.modules)
        import stepwatch
        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(sorted(loaded - sys.stdlib_module_names), _thread._count())
    """
    assert python(script(source)).stdout == "['stepwatch'] 0\n"
    assert not os.path.exists("stepwatch-runs")


def test_the_first_use_starts_a_run_that_reports_at_exit():
    done = python(script(LOOP))
    assert done.stdout == "done\n"
    assert "stepwatch job: finished" in done.stderr
    assert latest()["train"]["steps"] == 20


def test_turned_off_it_leaves_nothing_and_the_program_still_works():
    source = LOOP + "    with sw.record() as run, sw.timer():\n        print(batch, run.report())\n"
    done = python(script(source), env={"STEPWATCH": "0"})
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("done\n1 stepwatch job: not recorded")
    assert not os.path.exists("stepwatch-runs")


def test_a_disabled_block_records_nothing():
    with sw.record(enabled=False) as run, sw.phase("forward"):
        pass
    assert (run.path, run.report().to_dict()["wall_s"]) == (None, None)
    assert not os.path.exists("stepwatch-runs")


def test_a_mark_after_a_run_starts_no_other():
    python(script("import stepwatch as sw\nwith sw.record(): pass\nwith sw.phase('x'): pass"))
    assert len(runs()) == 1


def test_a_run_inside_a_run_joins_it(clock):
    with sw.record("outer", quiet=True) as outer:
        with sw.record() as inner:
            clock.spend("a", 1)
        assert inner.report().to_dict()["status"] == "running"
        clock.spend("b", 2)
    assert inner.path == outer.path
    assert latest()["time_s"] == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    ("error", "status"),
    [(KeyboardInterrupt(), "interrupted"), (SystemExit(0), "finished"), (SystemExit(3), "failed")],
)
def test_the_status_follows_the_exception(error, status):
    with pytest.raises(type(error)), sw.record(quiet=True):
        raise error
    assert latest()["status"] == status


@pytest.mark.parametrize("arguments", [{"name": 3}, {"epochs": 0}, {"warmup": -1}, {"progress": 7}])
def test_bad_arguments_are_named_and_leave_no_folder(arguments):
    with pytest.raises((TypeError, ValueError), match=next(iter(arguments))):
        sw.record(**arguments)
    assert not os.path.exists("stepwatch-runs")


def test_runs_of_the_same_second_and_name_stay_apart_and_git_ignores_them():
    for steps in (1, 2, 3):
        with sw.record("../größe 1", quiet=True):
            list(sw.steps(range(steps)))
    assert len(runs()) == 3
    assert sw.load("../größe 1").to_dict()["train"]["steps"] == 3
    call("git", "init")
    assert call("git", "status", "--porcelain").stdout == ""


def test_a_folder_that_is_used_again_loses_nothing_and_hides_no_other_file():
    Path("notes.txt").touch()
    for steps in (1, 2):
        with sw.record(out=".", quiet=True) as run:
            list(sw.steps(range(steps)))
    report = run.report().to_dict()
    assert (report["train"]["steps"], len(list(Path().glob("*.swr")))) == (2, 2)
    assert "1 earlier run" in report["notes"][0]
    assert not os.path.exists(".gitignore")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_join_the_run_if_they_mark_anything(method):
    source = f"""
        import multiprocessing, time, stepwatch as sw

        def work(marks):
            if marks:
                with sw.phase("decode"):
                    time.sleep(0.2)

        if __name__ == "__main__":
            with sw.record(quiet=True):
                for marks in sw.steps([True, False, True]):
                    with sw.phase("forward"):
                        child = multiprocessing.get_context("{method}").Process(
                            target=work, args=(marks,))
                        child.start()
                        child.join()
    """
    assert python(script(source)).stderr == ""
    (folder,) = runs()
    report = latest()
    assert (len(list(folder.glob("*.swr"))), report["train"]["steps"]) == (3, 3)
    assert "decode" not in report["time_s"]
    assert report["beside_s"]["processes"]["decode"] >= 0.4


def test_a_forked_child_that_leaves_the_block_does_not_close_the_run():
    source = """
        import os, sys, stepwatch as sw
        with sw.record():
            for step in sw.steps(range(30)):
                if (child := os.fork()) == 0:
                    sys.exit(0)
                os.waitpid(child, 0)
    """
    assert python("-W", "ignore", script(source)).stderr.count("stepwatch job") == 1
    assert (latest()["train"]["steps"], latest()["notes"]) == (30, [])


def test_an_unwritable_folder_gives_one_warning_or_raises_if_strict(monkeypatch, capsys):
    Path("file").touch()
    with pytest.raises(NotADirectoryError):
        sw.record(out="file/run")
    monkeypatch.delenv("STEPWATCH_STRICT")
    with sw.record(out="file/run") as run:
        assert list(sw.steps([1, 2])) == [1, 2]
    assert capsys.readouterr().err.count("\n") == 1
    assert "not recorded" in str(run.report())


def test_a_folder_that_is_removed_gives_one_warning(monkeypatch, capsys):
    monkeypatch.delenv("STEPWATCH_STRICT")
    with sw.record() as run:
        wait_for(lambda: list(Path(run.path).glob("*.swr")))
        shutil.rmtree(run.path)
        wait_for(lambda: session.current.flusher.writer.error)
        assert list(sw.steps([1, 2])) == [1, 2]
    assert capsys.readouterr().err.count("\n") == 1


@pytest.fixture
def stalled_disk(monkeypatch):
    stalled, free, append = threading.Event(), threading.Event(), Writer.append

    def stall(writer, *data):
        stalled.set()
        free.wait()
        append(writer, *data)

    monkeypatch.setattr(Writer, "append", stall)
    yield stalled, free
    free.set()


def test_while_the_disk_stalls_the_buffer_is_capped_and_the_loss_is_told(clock, stalled_disk):
    stalled, free = stalled_disk
    spans, tick = 600_000, 1e-6
    with sw.record(quiet=True):
        stalled.wait()
        for _ in range(spans):
            clock.spend("forward", tick)
        free.set()
    report = latest()
    kept = round(report["time_s"]["forward"] / tick)
    assert kept < spans
    assert report["time_s"]["unrecorded"] == pytest.approx((spans - kept) * tick)
    dropped = int(report["notes"][0].split(" records were dropped")[0].replace(",", ""))
    assert 0 <= dropped - 2 * (spans - kept) <= 12  # a few samples of CPU and memory too


def test_a_stalled_disk_does_not_hold_up_the_exit(stalled_disk, monkeypatch, capsys):
    monkeypatch.delenv("STEPWATCH_STRICT")
    monkeypatch.setattr(flusher, "EXIT_PATIENCE_S", 0.1)
    with sw.record():
        stalled_disk[0].wait()
    assert "the disk stalled" in capsys.readouterr().err


def test_a_long_run_is_reported_at_exit_too(monkeypatch, capfd):
    monkeypatch.setattr("stepwatch._api.at_exit._SLOW_BYTES", 10)
    with sw.record(progress=False):
        list(sw.steps(range(9)))
    notice, report = capfd.readouterr().err.split("\n", 1)
    assert "long run" in notice
    assert "9 steps" in report


@pytest.mark.parametrize(("options", "watched"), [([], 7), (["--every-step"], 1000)])
def test_short_steps_on_a_device_are_all_followed_only_if_asked(options, watched):
    source = """
        from stepwatch._devices import waiter
        from stepwatch._recorder.hot import core

        now, waits = core.now(), []
        core.clock = lambda: now
        for _ in range(1000):
            now += 100_000
            waiter.watch(lambda: waits.append(1))
            waiter.last_done()
        print(len(waits))
        """
    done = stepwatch("run", "--quiet", *options, script(source))
    assert int(done.stdout) == watched, done.stderr
