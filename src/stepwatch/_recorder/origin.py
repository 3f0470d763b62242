"""Which code ran, and on what: for telling what differed between two runs."""

from __future__ import annotations

import contextlib
import os
import re
import sys


def describe() -> dict[str, str]:
    found = {}
    for key, read in (("commit", _commit), ("cpu", _processor)):
        with contextlib.suppress(OSError, ValueError):
            if value := read():
                found[key] = value
    return found


def _text(*path: str, most: int = -1) -> str:
    with open(os.path.join(*path), encoding="utf-8") as file:
        return file.read(most).strip()


def _processor() -> str | None:
    if sys.platform != "linux":
        return os.environ.get("PROCESSOR_IDENTIFIER")
    found = re.search(r"^model name\s*: (.*)", _text("/proc/cpuinfo", most=1024), re.M)
    return found[1] if found else None


def _commit() -> str | None:
    """From git's files: the job must not start a process."""
    script = sys.argv[0] if sys.argv else ""
    git = git_folder(os.path.dirname(os.path.abspath(script))) or git_folder(os.getcwd())
    if git is None:
        return None
    head = _text(git, "HEAD")
    if not head.startswith("ref: "):
        return head[:12]
    if os.path.exists(os.path.join(git, "commondir")):  # a work tree
        git = os.path.join(git, _text(git, "commondir"))
    if os.path.exists(os.path.join(git, head[5:])):
        return _text(git, head[5:])[:12]
    packed = re.search(rf"^(\w+) {re.escape(head[5:])}$", _text(git, "packed-refs"), re.M)
    return packed[1][:12] if packed else None


def git_folder(folder: str) -> str | None:
    while not os.path.exists(git := os.path.join(folder, ".git")):
        if folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)
    return git if os.path.isdir(git) else os.path.join(folder, _text(git).removeprefix("gitdir: "))
