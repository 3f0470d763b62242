"""Appends chunks to one process's file."""

from __future__ import annotations

import os
import sys
import time
from collections import deque

from stepwatch._hints import Any
from stepwatch._runfile import cluster
from stepwatch._runfile import format as fmt

MOST_UNWRITTEN_BYTES = 32 << 20


def describe_process(role: str, name: str | None, launch: str, start: int) -> dict[str, Any]:
    """A file's metadata. `start` is the recorder's clock right now."""
    return {
        "role": role,
        "name": name,
        "launch": launch,
        "start": start,
        "unix_time": time.time(),
        "host": host_name(),
        "pid_namespace": _pid_namespace(),
        "pid": os.getpid(),
        "parent": os.getppid(),
        "python": sys.version.split()[0],
        "stepwatch": fmt.RELEASE,
        "masked": True,  # the notes of a file without this are masked when it is read
        **cluster.describe(),
    }


def host_name() -> str:
    if sys.platform == "win32":
        return os.environ.get("COMPUTERNAME", "")
    return os.uname().nodename


def _pid_namespace() -> str | None:
    try:
        return os.readlink("/proc/self/ns/pid")
    except OSError:
        return None


def is_local(meta: dict[str, Any]) -> bool:
    """Whether a file's process number means the same here. In a container it doesn't."""
    is_same_namespace = meta.get("pid_namespace") in (None, _pid_namespace())
    return meta.get("host") == host_name() and is_same_namespace


class Writer:
    """Creates the file at the first `append`. With no folder, it writes nothing.

    What the disk refuses is kept, and written with the next `append`. Meanwhile `error` says why.
    """

    def __init__(self, folder: str | None, meta: dict[str, Any]) -> None:
        self.meta = meta
        self.error: OSError | None = None
        self._folder, self._unique = folder, os.urandom(4).hex()
        self._path: str | None = None
        self._size = self._unwritten_size = 0
        self._unwritten: deque[bytes] = deque()

    @property
    def path(self) -> str:
        """The role may still change until the first `append`."""
        name = f"{self.meta['role']}-{self.meta['pid']}-{self._unique}{fmt.SUFFIX}"
        return self._path or os.path.join(self._folder or "", name)

    def append(self, names: bytes = b"", records: bytes = b"", notes: bytes = b"") -> None:
        """If too much is waiting, the records are dropped, and a reader finds a gap.

        The notes, which later records need, have as much room again.
        """
        if self._folder is None:
            return
        if self._path is None:
            self._path = self.path
            preamble = fmt.PREAMBLE.pack(fmt.MAGIC, fmt.VERSION)
            names = preamble + fmt.json_chunk(fmt.META, self.meta) + names
        if self._unwritten_size > MOST_UNWRITTEN_BYTES:
            self._write()
        if self._unwritten_size > MOST_UNWRITTEN_BYTES:
            records = b""
        if self._unwritten_size <= 2 * MOST_UNWRITTEN_BYTES:
            self._unwritten.append(names + records + notes)
            self._unwritten_size += len(self._unwritten[-1])
        self._write()

    def _write(self) -> None:
        try:
            while self._unwritten:
                self._write_at_the_end(self._unwritten[0])
                written = len(self._unwritten.popleft())
                self._size += written
                self._unwritten_size -= written
        except OSError as error:
            self.error = error
        else:
            self.error = None

    def _write_at_the_end(self, data: bytes) -> None:
        """At the end of what is known to be whole, so a second try mends a torn write."""
        flags = os.O_WRONLY | getattr(os, "O_BINARY", 0) | (0 if self._size else os.O_CREAT)
        # Opened for each append: the script may close descriptors that it doesn't know,
        # and NFS shows other hosts the data, and tells of a failure, on close.
        descriptor = os.open(self.path, flags, 0o666)
        try:
            os.lseek(descriptor, self._size, os.SEEK_SET)
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        finally:
            os.close(descriptor)
