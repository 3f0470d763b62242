"""Where runs live, and how one is found again."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import time
from math import inf

from stepwatch._hints import Any
from stepwatch._runfile import cluster
from stepwatch._runfile.chunks import Chunks
from stepwatch._runfile.format import SUFFIX, RunFileError

KEPT_WRITES = "written"  # the folder within a run for what a `--max-steps` job wrote
_IGNORE_ALL = b"*\n"
_HIDDEN = (".rank-", ".scratch-")
_OVER_AFTER_S = 60.0  # without a write
_STAMPED = re.compile(r"(?:\d{8}-\d{6}(?:\.\d+)?|job-[^-]+)-(.*)", re.DOTALL)


def home() -> str:
    return os.environ.get("STEPWATCH_DIR") or "stepwatch-runs"


def name_of_script(path: str) -> str:
    folder, file = os.path.split(os.path.abspath(path))
    return os.path.basename(folder) if file == "__main__.py" else os.path.splitext(file)[0]


def create(name: str, out: str | os.PathLike[str] | None) -> str:
    """Makes a run's folder, and returns its absolute path."""
    folder = os.path.abspath(os.path.expanduser(out)) if out else _claim_folder(name)
    os.makedirs(folder, exist_ok=True)
    # Never in a folder with other files: `--out .` must not hide a project from git.
    marker = os.path.join(folder, ".gitignore")
    if all(name.startswith(_HIDDEN) for name in os.listdir(folder)) or not out:
        with open(marker, "wb", buffering=0) as file, contextlib.suppress(OSError):
            file.write(_IGNORE_ALL)  # a disk that is full now may have room later
    return folder


def is_own(folder: str) -> bool:
    """Whether a folder was made for a run, and holds no project."""
    with contextlib.suppress(OSError), open(os.path.join(folder, ".gitignore"), "rb") as file:
        return file.read(len(_IGNORE_ALL) + 1) == _IGNORE_ALL
    return False


def holds_other_files(folder: str) -> bool:
    """Whether a folder exists, and has anything that stepwatch didn't put there."""
    path = os.path.expanduser(folder)
    names = os.listdir(path) if os.path.isdir(path) else []
    own = (".gitignore", KEPT_WRITES) if is_own(path) else ()
    return any(not (one in own or one.endswith(SUFFIX) or one.startswith(_HIDDEN)) for one in names)


def _claim_folder(name: str) -> str:
    os.makedirs(home(), exist_ok=True)
    if requeued := _before_the_requeue(name):
        return os.path.abspath(requeued)
    if key := cluster.shared_key():
        return _shared_folder(_slug(key), _slug(name))
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for attempt in itertools.count(1):
        unique = stamp if attempt == 1 else f"{stamp}.{attempt}"
        folder = os.path.abspath(os.path.join(home(), f"{unique}-{_slug(name)}"))
        try:
            os.mkdir(folder)
        except FileExistsError:
            continue
        break
    return folder


def _shared_folder(key: str, name: str) -> str:
    """torchrun's key may be that of an earlier launch, so its ranks sign in to a folder."""

    def folder(launch: int) -> str:
        unique = key if launch == 1 else f"{key}.{launch}"
        return os.path.abspath(os.path.join(home(), f"job-{unique}-{name}"))

    agent = cluster.torchrun_agent()
    if agent is None:
        return folder(1)
    launch, rank = 1, cluster.rank_and_size()[0] or 0
    while os.path.isdir(folder(launch + 1)):
        launch += 1
    if os.path.isdir(folder(launch)) and not _is_own_launch(folder(launch), rank, agent):
        launch += 1
    os.makedirs(folder(launch), exist_ok=True)
    with open(os.path.join(folder(launch), f".rank-{rank}-{agent}"), "wb"):
        return folder(launch)


def _is_own_launch(folder: str, rank: int, agent: str) -> bool:
    names = os.listdir(folder)
    if cluster.has_restarted() or any(name.endswith(f"-{agent}") for name in names):
        return True
    if any(name.startswith(f".rank-{rank}-") for name in names):
        return False
    # This rank may never have started in an earlier launch.
    paths = (folder, *(os.path.join(folder, name) for name in names))
    return any(time.time() - os.path.getmtime(path) < _OVER_AFTER_S for path in paths)


def _before_the_requeue(name: str) -> str | None:
    own = cluster.describe()
    for folder in reversed(all_runs() if own["job"] and own["requeues"] else []):
        meta = meta_of(files_of(folder)[0])
        if (meta.get("job"), meta.get("name")) == (own["job"], name):
            return folder
    return None


def meta_of(path: str) -> dict[str, Any]:
    """Empty if it can't be read."""
    with contextlib.suppress(RunFileError, StopIteration, ValueError, RecursionError):
        if isinstance(meta := json.loads(next(iter(Chunks(path)))[1]), dict):
            return meta
    return {}


def _slug(name: str) -> str:
    return re.sub(r"[^\w.=+-]+", "-", name).strip("-.")[:48] or "run"


def files_of(folder: str) -> list[str]:
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise RunFileError(f"can't read {folder}: {error.strerror}") from None
    return [os.path.join(folder, name) for name in names if name.endswith(SUFFIX)]


def all_runs(parent: str | None = None) -> list[str]:
    """The runs in a folder, by default the home folder, oldest first."""
    try:
        folders = [entry.path for entry in os.scandir(parent or home()) if entry.is_dir()]
    except OSError:
        return []
    started = {folder: _started(folder) for folder in folders}
    return sorted((f for f in folders if started[f]), key=lambda f: (started[f], f))


def _started(folder: str) -> float:
    """A folder's .gitignore is written when its run starts."""
    try:
        files = files_of(folder)
        marker = os.path.join(folder, ".gitignore")
        return os.path.getmtime(marker if os.path.exists(marker) else files[0]) if files else 0.0
    except (RunFileError, OSError):
        return 0.0


def resolve(run: str | os.PathLike[str] | None) -> str:
    """The path of a run that is given by its folder or its name, or else of the latest.

    A folder of runs stands for its latest.
    """
    if run is None:
        runs = all_runs()
        if not runs:
            raise RunFileError(f"no runs in {home()}: start one with `stepwatch run SCRIPT.py`")
        return runs[-1]
    path = os.path.expanduser(run)
    if os.path.isdir(path) and files_of(path):
        return path
    for folder in reversed(all_runs()):
        base = os.path.basename(folder)
        stamped = _STAMPED.fullmatch(base)
        if base == path or (stamped and stamped[1] == _slug(path) and not os.path.isfile(path)):
            return folder
    if os.path.exists(path):
        return ((path and all_runs(path)) or [path])[-1]
    raise RunFileError(f"no run called {path!r}: it is no folder, and no name in {home()}")


def latest_launch(paths: list[str]) -> str | None:
    """Of the launches that wrote these files, the one that started last."""
    started: dict[str, float] = {}
    for path in paths:
        if not os.path.basename(path).startswith("worker"):
            with contextlib.suppress(KeyError, TypeError):
                meta = meta_of(path)
                started[meta["launch"]] = min(meta["unix_time"], started.get(meta["launch"], inf))
    return max(started, key=lambda launch: started[launch], default=None)
