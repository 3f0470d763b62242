"""The manual builds, names files that exist, and has examples that run."""

import os
import re
import sys
from pathlib import Path

from support import ROOT, call, python, script

import stepwatch as sw

DOCS = ROOT / "docs"
# Other pages read the runs that the tutorial makes.
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")], key=lambda page: page.stem != "tutorial")
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.M | re.S)


def test_the_examples_run():
    """`console` blocks are not run: they need a script of the reader's, or take minutes."""
    Path("examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {"PATH": path, "KERAS_BACKEND": "jax"}
    for page in PAGES:
        for language, code in EXAMPLE.findall(page.read_text()):
            if language == "sh":
                done = call("bash", "-euo", "pipefail", "-c", code, env=env)
            else:
                done = python(script(code), env=env)
            assert done.returncode == 0, f"{page.name}:\n{code}{done.stderr}"

    before, after = (sw.load(name).to_dict() for name in ("before", "after"))
    assert before["verdict"]["kind"] == "input-bound"
    assert before["verdict"]["next_command"] == ["stepwatch", "tune", "examples/slow.py"]
    changed = {one["setting"] for one in after["changes"] if one["edit"]}
    assert changed == {"detect_anomaly", "num_workers"}


def test_the_site_builds_with_no_broken_link(tmp_path):
    done = python("-m", "mkdocs", "build", "--site-dir", tmp_path / "site", cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert 'href="tutorial.html"' in (tmp_path / "site" / "index.html").read_text()


def test_the_files_that_are_named_exist():
    named = {
        path
        for page in PAGES
        for path in re.findall(r"`((?:_[a-z]+|src|tests|examples)/[\w/.]+)`", page.read_text())
    }
    assert len(named) > 30
    folders = {path: ROOT / "src" / "stepwatch" if path[0] == "_" else ROOT for path in named}
    assert [path for path, folder in folders.items() if not (folder / path).exists()] == []
