"""Keeps a shortened job from changing the files that were there before it.

With overlay mounts, the kernel diverts every write. With Landlock it refuses them, and
`diversion` diverts those that it can before they get there.
"""

from __future__ import annotations

import contextlib
import enum
import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stepwatch._recorder import faults
from stepwatch._recorder.session import RUN_CONFIG
from stepwatch._runfile import cluster, folders
from stepwatch._trial import caches

_SANDBOX = os.path.join(os.path.dirname(os.path.abspath(__file__)), "sandbox.py")


class CannotProtectError(Exception):
    """The message is one line that names the cause, and the way to go ahead."""


class Kind(enum.Enum):
    OVERLAY = "overlay"
    LANDLOCK = "landlock"
    NONE = "none"


@dataclass(frozen=True)
class Protection:
    kind: Kind
    scratch_parent: str | None = None  # where writes are put; None is the temporary folder


def choose(unprotected: bool = False, out: str | None = None) -> Protection:
    """Returns the best protection that works here. `unprotected` is the user's `--unprotected`.

    Where there is none, it asks on a terminal, and otherwise raises `CannotProtectError`.
    """
    if unprotected:
        return Protection(Kind.NONE)
    runs = os.path.abspath(os.path.expanduser(out or folders.home()))
    with contextlib.suppress(OSError):
        os.makedirs(runs, exist_ok=True)
    # Beside the runs if it can, since checkpoints may not fit into the temporary folder.
    places = runs, None
    overlays, landlocks = ([Protection(kind, one) for one in places] for kind in list(Kind)[:2])
    # Ranks that were started one by one see each other's writes only without mounts of their own.
    is_a_rank = (cluster.rank_and_size()[1] or 1) > 1
    causes = {}
    for protection in landlocks + overlays if is_a_rank else overlays + landlocks:
        if not (cause := _why_not(protection)):
            return protection
        causes[protection.kind] = cause
    problem = (
        "this system can't protect your files from a shortened job "
        f"(overlay mounts: {causes[Kind.OVERLAY]}; Landlock: {causes[Kind.LANDLOCK]})"
    )
    if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        faults.say(f"stepwatch: {problem}.\nGo ahead on the real files? [y/N]")
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return Protection(Kind.NONE)
    raise CannotProtectError(f"{problem}. --unprotected goes ahead on the real files")


def _why_not(protection: Protection) -> str | None:
    if sys.platform != "linux":
        return "only on Linux"
    try:
        with scratch_folder(protection) as scratch:
            tried = subprocess.run(
                _sandbox(protection.kind, scratch, []), capture_output=True, errors="replace"
            )
    except OSError as error:
        return error.strerror
    return (tried.stderr.strip().lower() or "it failed") if tried.returncode else None


def _sandbox(kind: Kind, scratch: str, writable: Sequence[str]) -> list[str]:
    plan: dict[str, Any] = {"kind": kind.value, "writable": [*writable, scratch]}
    if kind is Kind.OVERLAY:
        busy = [os.path.expanduser("~"), tempfile.gettempdir(), *caches.download_folders().values()]
        plan |= {"scratch": scratch, "busy": [*filter(os.path.isdir, busy)]}
    return [sys.executable, "-I", "-S", _SANDBOX, json.dumps(plan)]


@contextlib.contextmanager
def scratch_folder(protection: Protection) -> Iterator[str]:
    """Yields a new folder for one job's writes, and removes it afterwards."""
    with tempfile.TemporaryDirectory(
        prefix=".scratch-", dir=protection.scratch_parent, ignore_cleanup_errors=True
    ) as scratch:
        yield os.path.realpath(scratch)


def protected(
    run: Callable[..., int],
    protection: Protection,
    writable: Sequence[str] = (),
    keeps_writes: bool = False,
) -> Callable[..., int]:
    """Returns a function like `child.run` that protects the job which `run` starts.

    The run's folder and the `writable` ones stay real. New downloads stay in their caches. Other
    writes are thrown away, or with `keeps_writes` moved to the run's folder.
    """

    def run_protected(command: Sequence[str], environment: Mapping[str, str], *rest: Any) -> int:
        config = json.loads(environment[RUN_CONFIG])
        real = [os.path.realpath(one) for one in (config["folder"], *writable) if one]
        kept = (
            os.path.join(real[0], folders.KEPT_WRITES)
            if keeps_writes and config["folder"]
            else None
        )
        with contextlib.ExitStack() as stack:
            scratch = stack.enter_context(scratch_folder(protection))
            files, variables = os.path.join(scratch, "files"), {}
            if protection.kind is Kind.LANDLOCK:
                files = kept or files
                # Not within `scratch`, whose path may be too long for a socket.
                temporary = stack.enter_context(scratch_folder(Protection(Kind.NONE)))
                real.append(temporary)
                variables = caches.stand_ins(scratch) | {"TMPDIR": temporary}
                config["diversion"] = {"files": files, "writable": [scratch, *real]}
                config["setup"] = ["stepwatch._trial.diversion:begin", *config.get("setup", ())]
                variables[RUN_CONFIG] = json.dumps(config)
            sandbox = _sandbox(protection.kind, scratch, real)
            try:
                return run([*sandbox, *command], {**environment, **variables}, *rest)
            finally:
                with faults.guard("new downloads are not kept"):
                    caches.keep_downloads(scratch, protection.kind is Kind.OVERLAY)
                if kept and kept != files:
                    _keep(files, kept)

    return run if protection.kind is Kind.NONE else run_protected


def _keep(files: str, kept: str) -> None:
    """Moves the files that the job wrote, without the overlay's marks for those it removed."""
    for folder, inner, names in os.walk(files):
        inner[:] = [name for name in inner if name != "__pycache__"]
        for path in (os.path.join(folder, name) for name in names):
            if stat.S_ISREG(os.lstat(path).st_mode) or os.path.islink(path):
                os.makedirs(kept + folder.removeprefix(files), exist_ok=True)
                shutil.move(path, kept + path.removeprefix(files))
