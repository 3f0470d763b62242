"""Appends chunks to one process's file."""

from __future__ import annotations

import os
import sys
import time

from stepwatch._hints import Any
from stepwatch._runfile import cluster
from stepwatch._runfile import format as fmt


def describe_process(role: str, name: str | None, launch: str, start: int) -> dict[str, Any]:
    """A file's metadata. `start` is the recorder's clock right now."""
    return {
        "role": role,
        "name": name,
        "launch": launch,
        "start": start,
        "unix_time": time.time(),
        "host": host_name(),
        "pid": os.getpid(),
        "parent": os.getppid(),
        "python": sys.version.split()[0],
        "stepwatch": fmt.RELEASE,
        **cluster.describe(),
    }


def host_name() -> str:
    if sys.platform == "win32":
        return os.environ.get("COMPUTERNAME", "")
    return os.uname().nodename


class Writer:
    """Creates the file at the first `append`, and never touches one that exists."""

    def __init__(self, folder: str, meta: dict[str, Any]) -> None:
        self.meta = meta
        self._folder, self._unique = folder, os.urandom(4).hex()
        self._path: str | None = None

    @property
    def path(self) -> str:
        """The role may still change until the file is made."""
        name = f"{self.meta['role']}-{self.meta['pid']}-{self._unique}{fmt.SUFFIX}"
        return self._path or os.path.join(self._folder, name)

    def append(self, data: bytes) -> None:
        flags = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
        path = self.path
        if self._path is None:
            flags |= os.O_CREAT | os.O_EXCL
            preamble = fmt.PREAMBLE.pack(fmt.MAGIC, fmt.VERSION)
            data = preamble + fmt.json_chunk(fmt.META, self.meta) + data
        # Opened for each append: the script may close descriptors that it doesn't know,
        # and NFS shows other hosts the data on close.
        descriptor = os.open(path, flags, 0o666)
        self._path = path
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        finally:
            os.close(descriptor)
