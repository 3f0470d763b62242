"""Copy on write for Python's file functions, where the kernel can only refuse a write.

A file that is written goes to the same path under another folder, and one that is removed is only
hidden. This protects nothing: it lets the script go on, and read its own writes.
"""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import io
import linecache
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from stepwatch._adapters.patches import Patches
from stepwatch._changes.change import AfterImport
from stepwatch._trial import savers

_SYSTEM = ("/dev", "/proc", "/sys")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT


def begin(config: dict[str, Any], after_import: AfterImport) -> None:
    """Diverts the writes of this process."""
    patches, diversion = Patches(), Diversion(**config["diversion"])
    diversion.install(patches)
    for module in savers.NATIVE:
        after_import(module, functools.partial(savers.redirect, patches, diversion.path, module))


class _Thread(threading.local):
    sees_real_files = False


_thread = _Thread()


@contextlib.contextmanager
def _real_files() -> Iterator[None]:
    before, _thread.sees_real_files = _thread.sees_real_files, True
    try:
        yield
    finally:
        _thread.sees_real_files = before


def _is_within(path: str, folders: set[str]) -> bool:
    while path not in folders:
        if (parent := os.path.dirname(path)) == path:
            return False
        path = parent
    return True


def _is_a_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _failure(number: int, path: Any) -> OSError:
    return OSError(number, os.strerror(number), path)


class _StandIn:
    """Like a built-in function, and unlike a Python one, it doesn't bind as a class's attribute."""

    def __init__(self, original: Any, replacement: Any, *paths: str) -> None:
        functools.update_wrapper(self, original)
        self._original, self._replacement, self._paths = original, replacement, paths

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args += tuple(kwargs.pop(name) for name in self._paths[len(args) :] if name in kwargs)
        is_relative = any(key.endswith("dir_fd") and kwargs[key] is not None for key in kwargs)
        has_a_path = args and isinstance(args[0], (str, bytes, os.PathLike))
        if _thread.sees_real_files or is_relative or not has_a_path or kwargs.get("opener"):
            return self._original(*args, **kwargs)
        with _real_files():
            return self._replacement(self._original, *args, **kwargs)


class _Entries(contextlib.AbstractContextManager["_Entries"], Iterator[Any]):
    """What `os.scandir` returns."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> Any:
        return next(self._entries)

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


class Diversion:
    def __init__(self, files: str, writable: Sequence[str]) -> None:
        self._files, self._writable = files, {*writable, *_SYSTEM}
        self._removed: set[str] = set()

    def path(self, path: Any, mode: str) -> Any:
        """Returns the path to use in place of this one, for a mode of `open` or `savers.FOLDER`."""
        with _real_files():
            if mode == savers.FOLDER and (whole := self._guarded(path)):
                os.makedirs(os.path.dirname(self._files + whole), exist_ok=True)
                return self._files + whole
            reads = "r" in mode and "+" not in mode
            return self._to_read(path) if reads else self._to_write(path, "w" not in mode)

    def _guarded(self, path: Any, follows_a_link: bool = True) -> str | None:
        """Returns the real path, or None where the job may write."""
        folder, name = os.path.split(whole := os.path.abspath(os.fsdecode(path)))
        if "://" in str(path) or whole.startswith(("/dev/std", "/dev/fd/", "/proc/")):
            return None
        whole = os.path.join(os.path.realpath(folder), name)
        if follows_a_link and not (os.path.lexists(self._files + whole) or whole in self._removed):
            whole = os.path.realpath(whole)
        return None if _is_within(whole, self._writable) else whole

    def _to_read(self, path: Any, follows_a_link: bool = True) -> Any:
        if not os.path.isdir(self._files) or not (whole := self._guarded(path, follows_a_link)):
            return path
        copy = self._files + whole
        if _is_within(whole, self._removed):
            return copy
        is_shadow = _is_a_folder(copy) and os.path.lexists(whole)
        return copy if os.path.lexists(copy) and not is_shadow else path

    def _to_write(self, path: Any, keeps_content: bool, follows_a_link: bool = True) -> Any:
        if not (whole := self._guarded(path, follows_a_link)):
            return path
        source, copy = self._to_read(whole, follows_a_link), self._files + whole
        if not os.path.isdir(self._to_read(os.path.dirname(whole))):
            raise _failure(errno.ENOENT, path)
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if follows_a_link and os.path.isdir(source):
            os.makedirs(copy, exist_ok=True)
        elif follows_a_link and os.path.exists(source) and not os.path.isfile(source):
            return source  # such as a pipe
        elif keeps_content and source != copy and os.path.isfile(source):
            shutil.copy2(source, copy)
        return copy

    def install(self, patches: Patches) -> None:
        replacements: dict[str, Callable[..., Any]] = {
            "open": self._open_descriptor,
            "mkdir": self._mkdir,
            "listdir": self._listdir,
            "scandir": self._scandir,
            **dict.fromkeys(("stat", "lstat", "access", "readlink"), self._look),
            **dict.fromkeys(("chmod", "utime", "truncate", "chdir"), self._alter),
            **dict.fromkeys(("remove", "unlink", "rmdir"), self._remove),
            **dict.fromkeys(("symlink", "link"), self._link),
            **dict.fromkeys(("rename", "replace"), self._rename),
        }
        # Before Python 3.11, pathlib holds on to the functions that it found at its import.
        accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
        for name, replacement in replacements.items():
            original, has_two = getattr(os, name), replacement in (self._link, self._rename)
            stand_in = _StandIn(original, replacement, *(("src", "dst") if has_two else ("path",)))
            patches.put(os, name, stand_in)
            if getattr(accessor, name, None) is original:
                patches.put(accessor, name, stand_in)
            for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                able.update([stand_in] if original in able else [])
        opener = _StandIn(open, self._open, "file")
        for owner in (builtins, io, *([accessor] if accessor else [])):
            patches.put(owner, "open", opener)
        patches.put(shutil, "rmtree", _StandIn(shutil.rmtree, self._rmtree, "path"))

    def _open(self, original: Any, path: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        return original(self.path(path, mode), mode, *args, **kwargs)

    def _open_descriptor(self, original: Any, path: Any, flags: int, *args: Any, **kw: Any) -> Any:
        mode = "w" if flags & os.O_TRUNC else "a" if flags & _WRITING else "r"
        return original(self.path(path, mode), flags, *args, **kw)

    def _look(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        # Anomaly detection looks at its source files for each operator: that must cost no more.
        if type(path) is not str or path not in linecache.cache:
            path = self._to_read(path, original.__name__ in ("stat", "access"))
        return original(path, *args, **kwargs)

    def _alter(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        is_a_move = original.__name__ == "chdir"
        return original(self.path(path, "r" if is_a_move else "a"), *args, **kwargs)

    def _new_entry(self, path: Any) -> Any:
        if os.path.lexists(self._to_read(path, follows_a_link=False)):
            raise _failure(errno.EEXIST, path)
        return self._to_write(path, False, follows_a_link=False)

    def _mkdir(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        original(self._new_entry(path), *args, **kwargs)

    def _link(self, original: Any, source: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        if original.__name__ == "link" and self._guarded(source):
            shutil.copy2(self._to_read(source), self._new_entry(path))
            return
        if self._guarded(path, follows_a_link=False):
            source = self._to_read(os.path.join(os.path.dirname(os.path.abspath(path)), source))
        original(source, self._new_entry(path), *args, **kwargs)

    def _hide(self, whole: str) -> None:
        self._removed.add(whole)
        os.makedirs(self._files, exist_ok=True)
        if _is_a_folder(copy := self._files + whole):
            shutil.rmtree(copy)
        elif os.path.lexists(copy):
            os.remove(copy)

    def _remove(self, original: Any, path: Any, **kwargs: Any) -> None:
        if not (whole := self._guarded(path, follows_a_link=False)):
            original(path, **kwargs)
        elif not os.path.lexists(found := self._to_read(whole, follows_a_link=False)):
            raise _failure(errno.ENOENT, path)
        elif _is_a_folder(found) and self._entries(whole):
            raise _failure(errno.ENOTEMPTY, path)
        else:
            self._hide(whole)

    def _rmtree(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        whole, found = self._guarded(path, False), self._to_read(path, False)
        if whole and _is_a_folder(found):
            self._hide(whole)
        else:
            original(found, *args, **kwargs)

    def _rename(self, original: Any, source: Any, target: Any, **kwargs: Any) -> None:
        old, new = self._guarded(source, False), self._guarded(target, False)
        if not (old or new):
            original(source, target, **kwargs)
        elif old != new:
            os.lstat(self._to_read(source, follows_a_link=False))  # to fail as it would
            if new:
                self._hide(new)
            self._move(source, self._to_write(target, False, follows_a_link=False))
            if old:
                self._hide(old)

    def _move(self, source: Any, target: str) -> None:
        """Moves what the job has written, and copies what was there before."""
        found = self._to_read(source, follows_a_link=False)
        if not self._guarded(found, follows_a_link=False):
            shutil.move(found, target)
        elif _is_a_folder(found):
            os.mkdir(target)
            for entry in self._entries(source):
                self._move(os.path.join(source, entry.name), os.path.join(target, entry.name))
        else:
            shutil.copy2(found, target, follow_symlinks=False)

    def _entries(self, path: Any) -> list[Any]:
        """Returns a folder's entries as the job sees them."""
        entries = {entry.name: entry for entry in os.scandir(self._to_read(path))}
        if (whole := self._guarded(path)) and not _is_within(whole, self._removed):
            for name in [name for name in entries if os.path.join(whole, name) in self._removed]:
                del entries[name]
            for entry in os.scandir(copy) if _is_a_folder(copy := self._files + whole) else ():
                if not (entry.name in entries and entry.is_dir(follow_symlinks=False)):
                    entries[entry.name] = entry
        return list(entries.values())

    def _listdir(self, original: Any, path: Any) -> Any:
        return original(path) if isinstance(path, bytes) else [e.name for e in self._entries(path)]

    def _scandir(self, original: Any, path: Any) -> Any:
        return original(path) if isinstance(path, bytes) else _Entries(self._entries(path))
