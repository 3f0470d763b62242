"""A shortened job changes no file that was there before, however it writes."""

import os
import pty
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, STEPWATCH, call, latest, script

RESTRICTED = [sys.executable, ROOT / "tests" / "restricted.py"]
SYSTEMS = pytest.mark.parametrize("limits", ["", "no-root", "no-mounts", "no-mounts,no-root"])
LOOP = """
    import stepwatch as sw
    for _ in sw.steps(range(50)):
        pass
"""


@pytest.fixture(autouse=True)
def project(monkeypatch):
    """A folder that any user can reach, which pytest's own is not."""
    with tempfile.TemporaryDirectory() as top:
        os.chmod(top, 0o755)
        os.mkdir(f"{top}/a project")
        monkeypatch.chdir(f"{top}/a project")
        monkeypatch.setenv("HF_HOME", f"{top}/hf")
        yield


def mine(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("mine")


def contents():
    found = [one for one in Path("..").rglob("*") if "stepwatch-runs" not in one.parts]
    return {str(one): one.is_file() and one.read_bytes() for one in found}


def run(limits, *arguments, **options):
    if "no-root" in limits and os.getuid() == 0:
        subprocess.run(["chown", "-R", "65534:65534", ".."], check=True)
    return call(*RESTRICTED, limits, *STEPWATCH, *arguments, **options)


WRITES = """
    import glob, os, shutil, sqlite3, tempfile, numpy as np
    from pathlib import Path

    print("more", end="", file=open("log.txt", "a"))
    assert Path("log.txt").read_text() == "minemore"
    Path("best.tmp").write_bytes(b"new")
    os.replace(src="best.tmp", dst="best.bin")
    assert open("best.bin").read() == "new" and not os.path.exists("best.tmp")
    os.rename("last.bin", "older.bin")
    assert sorted(glob.glob("*.bin")) == ["best.bin", "older.bin"]

    os.makedirs("out/3.tmp")
    Path("out/3.tmp/weights").write_text("third")
    os.rename("out/3.tmp", "out/3")
    shutil.rmtree("out/1")
    Path("out/2/weights").unlink()
    Path("out/2").rmdir()
    assert os.listdir("out") == ["3"] and not Path("out/1/weights").exists()
    shutil.rmtree("old")
    os.makedirs("old/deep")
    shutil.copy2("log.txt", "old/deep/b")
    assert [files for _, _, files in os.walk("old")] == [[], ["b"]]
    for folder in (".", None):
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
            file.write("moved")
        shutil.move(file.name, "best.bin")
        assert Path("best.bin").read_text() == "moved"
    os.symlink("best.bin", "latest")
    assert Path("latest").read_text() == "moved"

    with sqlite3.connect("results.db") as database:
        database.execute("delete from runs")
    assert not sqlite3.connect("results.db").execute("select * from runs").fetchall()
    np.load("features.npy", mmap_mode="r+")[:] = 0
    assert not np.load("features.npy").any()
    for name in ("link", "../hf/hub/model/weights"):
        open(name, "w").write("changed")
    assert open("../outside.txt").read() == "changed"
    Path(os.environ["HF_HOME"], "hub", "model", "weights").unlink()
    Path(os.environ["HF_HOME"], "hub", "download").write_text("new")
    os.system("echo shell > notes.txt; rm -f notes.txt")
"""


@SYSTEMS
def test_the_script_reads_its_own_writes_and_nobody_else_does(limits):
    mine("log.txt", "best.bin", "out/1/weights", "out/2/weights", "old/a", "last.bin", "notes.txt")
    mine("../outside.txt", "../hf/hub/model/weights")
    os.symlink("../outside.txt", "link")
    sqlite3.connect("results.db").executescript(
        "create table runs (a); insert into runs values (1)"
    )
    np.save("features.npy", np.ones(8))
    job, before = script(WRITES + LOOP), contents()
    done = run(limits, "run", "--max-steps=9", job)
    assert done.returncode == 0, done.stderr
    assert contents() == before | {"../hf/hub/download": b"new"}
    assert ("notes.txt: Permission denied" in done.stderr) == ("no-mounts" in limits)
    kept = Path(latest()["path"], "written").resolve()
    assert f"is in {kept}" in " ".join(latest()["notes"])
    assert Path(f"{kept}{os.getcwd()}/out/3/weights").read_text() == "third"
    assert not list(Path("stepwatch-runs").glob(".scratch*"))


@pytest.mark.parametrize("limits", ["", "no-mounts"])
def test_frameworks_saves_are_diverted(limits):
    mine("model.pt", "model.safetensors", "weights.h5", "runs/old")
    source = """
    import h5py, safetensors.torch, tensorboardX, torch

    state = {"w": torch.ones(3)}
    torch.save(state, "model.pt")
    safetensors.torch.save_file(state, "model.safetensors")
    assert "w" in torch.load("model.pt")
    assert "w" in safetensors.torch.load_file("model.safetensors")
    with h5py.File("weights.h5", "w") as file:
        file["w"] = [1.0]
    assert "w" in h5py.File("weights.h5")
    with tensorboardX.SummaryWriter("runs") as writer:
        writer.add_scalar("loss", 1.0)
    assert len(list(torch.utils.data.DataLoader(torch.ones(8, 2), num_workers=1))) == 8
    """
    job, before = script(source + LOOP), contents()
    done = run(limits, "run", "--max-steps=9", job)
    assert (done.returncode, contents()) == (0, before), done.stderr


@pytest.mark.parametrize("limits", ["", "no-mounts"])
def test_compare_and_a_folder_given_with_out_are_protected(limits):
    mine("log.txt")
    job = script('\n    open("log.txt", "w")' + LOOP)
    assert run(limits, "compare", "--commands", job, job, "--repeat=1").returncode == 0
    assert run(limits, "run", "--max-steps=9", "--out=.", job).returncode == 0
    assert Path("log.txt").read_text() == "mine"


def test_tune_names_the_file_whose_write_could_not_be_diverted():
    mine("notes.txt")
    job = script(
        "import subprocess; subprocess.run('echo new > notes.txt', shell=True, check=True)"
    )
    done = run("no-mounts", "tune", job)
    assert (done.returncode, Path("notes.txt").read_text()) == (2, "mine")
    assert "couldn't be diverted" in done.stderr and "notes.txt: Permission denied" in done.stderr


@pytest.mark.parametrize(
    "arguments", ["run --max-steps=9 job.py", "tune job.py", "compare --commands job.py job.py"]
)
def test_without_protection_the_script_is_not_started(arguments):
    script("open('started', 'w')")
    done = run("no-mounts,no-landlock", *arguments.split(), stdin=subprocess.DEVNULL)
    assert (done.returncode, Path("started").exists()) == (2, False)
    assert "can't protect your files" in done.stderr and "--unprotected" in done.stderr


@pytest.mark.parametrize(
    ("options", "answer", "starts"),
    [([], b"y\n", True), ([], b"\n", False), (["--unprotected"], b"", True)],
)
def test_the_user_may_go_ahead_without_protection(options, answer, starts):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    command = "run", "--quiet", "--max-steps=9", *options, script("open('started', 'w')")
    command = *RESTRICTED, "no-mounts,no-landlock", *STEPWATCH, *command
    subprocess.run(command, stdin=terminal, stderr=terminal, timeout=120)
    os.close(terminal), os.close(keyboard)
    assert Path("started").exists() == starts
