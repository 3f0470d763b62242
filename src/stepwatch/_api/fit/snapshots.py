"""Snapshots that are either whole or absent."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Callable
from typing import Any

_NAME = re.compile(r"(\d+)-epoch-\d+-step-\d+")
_STATE = "stepwatch.json"
_MODEL = "model"


class Snapshots:
    """Each is a folder. It is written under another name, and renamed once it is on the disk."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = os.path.abspath(os.path.expanduser(folder))

    def prepare(self) -> None:
        """A folder that can't be made should fail now, and not after an epoch of work."""
        os.makedirs(self._folder, exist_ok=True)

    def _numbered(self) -> list[tuple[int, str]]:
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        return sorted((int(found[1]), name) for name in names if (found := _NAME.fullmatch(name)))

    def latest(self) -> str | None:
        return next((name for _, name in reversed(self._numbered())), None)

    def path_of(self, name: str) -> str:
        return os.path.join(self._folder, name, _MODEL)

    def state_of(self, name: str) -> Any:
        with open(os.path.join(self._folder, name, _STATE), encoding="utf-8-sig") as file:
            return json.load(file)

    def write(self, save: Callable[[str], object], epoch: int, step: int, state: object) -> str:
        number = max((number for number, _ in self._numbered()), default=0) + 1
        name = f"{number:04}-epoch-{epoch}-step-{step}"
        partial = os.path.join(self._folder, f".partial-{name}-{os.urandom(3).hex()}")
        os.makedirs(partial)
        try:
            save(os.path.join(partial, _MODEL))
            with open(os.path.join(partial, _STATE), "w", encoding="utf-8") as file:
                json.dump(state, file)
            _sync(partial)
            os.rename(partial, os.path.join(self._folder, name))
        except BaseException:
            shutil.rmtree(partial, ignore_errors=True)
            raise
        return name


def _sync(folder: str) -> None:
    """After a power cut, a rename may be on the disk while the data are not."""
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                with open(path, "rb+" if os.name == "nt" else "rb") as file:
                    os.fsync(file.fileno())
