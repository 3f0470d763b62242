"""Has the kernel protect the user's files, and then becomes the job's command.

Run as `python -I -S sandbox.py PLAN [COMMAND...]`, where the plan is JSON. With no command it only
tries the protection out. Both kinds pass to every process that the job starts, and can't be undone.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import re
import signal
import stat
import sys
from collections.abc import Iterator, Sequence

FAILED = 125

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_AT_FDCWD, _AT_RECURSIVE, _READ_ONLY = -100, 0x8000, 1
_PR_SET_NO_NEW_PRIVS = 38
# These system calls have the same numbers on every architecture.
_MOUNT_SETATTR, _CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 442, 444, 445, 446
# Landlock's rights: to write a file; to remove and make entries; from versions 2 and 3, to move
# between folders and to truncate.
_WRITE, _REMOVE_AND_MAKE, _MOVE, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14

_KERNELS_OWN = ("/dev", "/proc", "/sys")
_SHARED_MEMORY = "/dev/shm"
_HAVE_SOCKETS = ("/run", "/var/lib/sss")  # a daemon's socket can't be reached through an overlay

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | str | bytes | None) -> int:
    """Calls the C library, and raises `OSError` if that fails."""
    encoded = [os.fsencode(one) if isinstance(one, str) else one for one in arguments]
    given = [ctypes.c_long(one) if isinstance(one, int) else one for one in encoded]
    result: int = getattr(_libc, function)(*given)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _words(*numbers: int) -> bytes:
    return b"".join(number.to_bytes(8, sys.byteorder) for number in numbers)


def _is_within(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


# Overlay mounts


def overlay(scratch: str, writable: Sequence[str], busy: Sequence[str]) -> None:
    """Sends all writes to the same path under `scratch/files`, or else refuses them.

    `writable` folders stay as they are. `busy` ones are likely to be written to.
    """
    here, mounts = os.getcwd(), _mounts()
    if any(kind == "autofs" and not path.startswith("/proc/") for path, kind in mounts):
        raise OSError(0, "folders that are mounted on demand would be out of reach")
    _enter_namespaces()
    _call("mount", None, "/", None, _MS_REC | _MS_PRIVATE, None)
    _set_read_only("/", True, _AT_RECURSIVE)
    for path, _ in mounts:
        if any(_is_within(path, own) for own in _KERNELS_OWN):
            with contextlib.suppress(OSError):  # it was read-only before
                _set_read_only(path, False)
    # Overlays will hide these, so they are reached by descriptor.
    handles = {folder: _writable_handle(folder) for folder in (*writable, scratch)}
    upper, work = (f"/proc/self/fd/{handles[scratch]}/{name}" for name in ("files", "work"))
    # In a user namespace, the kernel can't copy up a folder of another owner, such as a parent.
    for folder in (here, *busy):
        os.makedirs(upper + os.path.realpath(folder), exist_ok=True)
    is_covered = False
    in_memory = [entry.path for entry in _entries(_SHARED_MEMORY)]
    for number, folder in enumerate([*_without_mounts("/", [m for m, _ in mounts]), *in_memory]):
        try:
            _mount_overlay(folder, upper + folder, f"{work}/{number}")
            is_covered |= _is_within(here, folder)
        except OSError:
            if folder in in_memory:
                with contextlib.suppress(FileNotFoundError):
                    _call("mount", folder, folder, None, _MS_BIND, None)
                    _set_read_only(folder, True)
    if not is_covered:
        raise OSError(0, "the working folder can't be overlaid")
    for folder in handles:
        _call("mount", f"/proc/self/fd/{handles[folder]}", folder, None, _MS_BIND, None)
    os.chdir(here)


def _mounts() -> list[tuple[str, str]]:
    """Returns each mount point, with the type of its file system."""
    with open("/proc/self/mountinfo", "rb") as table:
        rows = [(line.split()[4], line.partition(b" - ")[2].split()[0]) for line in table]
    return [
        (os.fsdecode(re.sub(rb"\\(\d{3})", lambda n: bytes([int(n[1], 8)]), path)), kind.decode())
        for path, kind in rows
    ]


def _enter_namespaces() -> None:
    user, group = os.geteuid(), os.getegid()
    with contextlib.suppress(PermissionError):  # root keeps its rights over all files this way
        _call("unshare", _CLONE_NEWNS)
        return
    _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w", encoding="ascii") as file:
            file.write(text)


def _set_read_only(mount: str, is_on: bool, flags: int = 0) -> None:
    change = _words(_READ_ONLY * is_on, _READ_ONLY * (not is_on), 0, 0)
    _call("syscall", _MOUNT_SETATTR, _AT_FDCWD, mount, flags, change, len(change))


def _writable_handle(folder: str) -> int:
    _call("mount", folder, folder, None, _MS_BIND, None)
    _set_read_only(folder, False)
    return os.open(folder, os.O_PATH)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return [one for one in entries if not one.is_symlink()]
    return []


def _without_mounts(folder: str, mounts: Sequence[str]) -> Iterator[str]:
    """Yields the largest folders with no mount inside. Only those can be a lower layer."""
    if folder in (*_KERNELS_OWN, *_HAVE_SOCKETS):
        return
    if any(one != folder and _is_within(one, folder) for one in (*mounts, *_HAVE_SOCKETS[1:])):
        for entry in _entries(folder):
            yield from _without_mounts(entry.path, mounts) if entry.is_dir() else ()
    else:
        yield folder


def _mount_overlay(folder: str, upper: str, work: str) -> None:
    lower = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    for own in (upper, work):
        os.makedirs(own, exist_ok=True)
    # By descriptor, since a comma or a colon in a path would end the option.
    layers = [f"/proc/self/fd/{one}" for one in (lower, os.open(upper, os.O_PATH))]
    options = f"lowerdir={layers[0]},upperdir={layers[1]},workdir={work},userxattr"
    try:
        _call("mount", "overlay", folder, "overlay", 0, options)
    finally:
        for layer in layers:
            os.close(int(os.path.basename(layer)))


# Landlock


def landlock(writable: Sequence[str]) -> None:
    """Refuses all changes outside the `writable` folders."""
    if _is_within(os.getcwd(), _SHARED_MEMORY):
        raise OSError(0, f"it can't protect a working folder in {_SHARED_MEMORY}")
    version = _call("syscall", _CREATE_RULESET, None, 0, 1)
    to_files = _WRITE | _TRUNCATE * (version >= 3)
    to_folders = to_files | _REMOVE_AND_MAKE | _MOVE * (version >= 2)
    rules = _call("syscall", _CREATE_RULESET, _words(to_folders), 8, 0)

    def allow(rights: int, handle: int) -> None:
        _call("syscall", _ADD_RULE, rules, 1, _words(rights) + ctypes.c_int(handle), 0)

    for folders, rights in ((_KERNELS_OWN, to_files), ((_SHARED_MEMORY, *writable), to_folders)):
        for folder in filter(os.path.isdir, folders):
            allow(rights, os.open(folder, os.O_PATH))
    for stream in (1, 2):  # a script may open /dev/stdout again
        with contextlib.suppress(OSError):
            if stat.S_ISREG(os.fstat(stream).st_mode):
                allow(to_files, stream)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, rules, 0)


def main(plan: str, *command: str) -> None:
    arguments = json.loads(plan)
    try:
        if arguments.pop("kind") == "overlay":
            overlay(**arguments)
        else:
            landlock(**arguments)
        if command:
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
                signal.signal(number, signal.SIG_DFL)
            os.execvp(command[0], command)
    except OSError as error:
        lead = f"stepwatch: can't start {command[0]} with protection: " if command else ""
        print(lead + str(error.strerror), file=sys.stderr)
        sys.exit(FAILED)


if __name__ == "__main__":
    main(*sys.argv[1:])
