"""Runs a command as a container or a cluster would: `restricted.py no-mounts,no-root COMMAND`."""

import ctypes
import errno
import os
import platform
import struct
import sys
from pathlib import Path

NOBODY = 65534
UNSHARE = {"x86_64": 272, "aarch64": 97}[platform.machine()]
REFUSED = {"no-mounts": (UNSHARE, errno.EPERM), "no-landlock": (444, errno.ENOSYS)}


def refuse(call, error):
    """As Docker's profile does, with seccomp: load the call's number, compare, return."""
    program = (0x20, 0, 0, 0), (0x15, 0, 1, call), (6, 0, 0, 0x50000 | error), (6, 0, 0, 0x7FFF0000)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *one) for one in program))
    prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_long(0)
    assert prctl(38, ctypes.c_long(1), zero, zero, zero) == 0
    assert prctl(22, ctypes.c_long(2), struct.pack("HP", 4, ctypes.addressof(code))) == 0


def open_the_way_to(needed):
    """Python may lie in root's home. This process alone then sees a stand-in that all can enter."""
    closed = [one for one in Path(needed).resolve().parents if not one.stat().st_mode & 1]
    if closed:
        libc = ctypes.CDLL(None)
        assert libc.unshare(0x20000) == 0
        assert libc.mount(None, b"/", None, ctypes.c_long(0x44000), None) == 0  # all are private
        real = os.open(needed, os.O_PATH)
        assert libc.mount(b"tmpfs", bytes(closed[-1]), b"tmpfs", ctypes.c_long(0), None) == 0
        os.makedirs(needed)
        source = f"/proc/self/fd/{real}".encode()
        assert libc.mount(source, os.fsencode(needed), None, ctypes.c_long(0x1000), None) == 0


limits = [*filter(None, sys.argv[1].split(","))]
if "no-root" in limits and os.getuid() == 0:
    open_the_way_to(os.path.realpath(sys.base_prefix))
for limit in limits:
    if limit in REFUSED:
        refuse(*REFUSED[limit])
    elif os.getuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
os.execvp(sys.argv[2], sys.argv[2:])
