"""What has been read once is not read again: by `list`, and by the report at exit."""

import json
from pathlib import Path

import pytest
from support import wait_for

import stepwatch as sw
from stepwatch._analysis import process
from stepwatch._api import at_exit
from stepwatch._cli.commands import invoke
from stepwatch._recorder import session
from stepwatch._runfile.chunks import Chunks


def train(clock, steps):
    for _ in sw.steps(range(steps), size=1):
        clock.spend("forward", 1)
    session.current.flusher.flush()


@pytest.fixture
def chunks_read(monkeypatch):
    read, read_chunk = [], Chunks._read_chunk

    def noting(self, file, size):
        read.append((self.path, file.tell()))
        return read_chunk(self, file, size)

    monkeypatch.setattr(Chunks, "_read_chunk", noting)
    return read


@pytest.fixture
def listed(capsys):
    def steps():
        invoke(["list"])
        return capsys.readouterr().out.splitlines()[-1].split()[-4]

    return steps


def test_list_reads_a_run_until_it_is_over_and_again_if_it_changes(clock, listed, chunks_read):
    with sw.record(quiet=True) as run:
        train(clock, 10)
        assert listed() == "10"
        train(clock, 10)
    assert listed() == "20"
    chunks_read.clear()
    assert (listed(), chunks_read) == ("20", [])
    with sw.record(quiet=True, out=run.path):
        train(clock, 7)
    assert listed() == "7"


@pytest.mark.parametrize("row", [None, [], ["soon", "job", "finished", 1.0, 3, "hang"]])
def test_list_reads_a_run_whose_saved_row_is_wrong(clock, listed, row):
    with sw.record(progress=False) as run:
        train(clock, 10)
    saved = Path(run.path, ".listed.json")
    saved.write_text(json.dumps([*json.loads(saved.read_text())[:2], row]))
    assert listed() == "10"


def test_no_row_is_saved_among_a_projects_files(clock):
    Path(".gitignore").write_text("*.pyc\n")
    with sw.record(progress=False, out="."):
        train(clock, 10)
    assert {file.suffix for file in Path().iterdir()} == {"", ".swr"}


def test_the_report_at_exit_reads_only_what_is_left(clock, chunks_read, monkeypatch, capfd):
    monkeypatch.setattr(at_exit, "_READ_AHEAD_FROM_BYTES", 0)
    monkeypatch.setattr(at_exit, "_READ_EVERY_S", 0.01)
    report = at_exit.ExitReport()
    with sw.record(quiet=True) as run:
        train(clock, 10)
        report.read_ahead(run.path)
        wait_for(lambda: chunks_read)
        report.stop()
        train(clock, 10)
    report.show(run.path)
    assert "20 steps" in capfd.readouterr().err
    assert len(chunks_read) == len(set(chunks_read))


def test_files_past_the_memory_limit_are_read_whole(clock, monkeypatch):
    monkeypatch.setattr(process, "_MOST_FOLLOWED_BYTES", 1)
    for steps in (3, 5):
        with sw.record(quiet=True, out="run"):
            train(clock, steps)
    readers, paths = process.Readers(), [*map(str, Path("run").glob("*.swr"))]
    readers.catch_up(paths)
    assert readers.unread(paths) == paths[1:]
    assert {len(readers.read(path).table) for path in paths} == {3, 5}
