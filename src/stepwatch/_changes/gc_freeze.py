"""Keeps what the script has made before its loop out of the garbage collector's sight."""

from __future__ import annotations

import gc
from typing import Any

from stepwatch._changes.change import Override, users_line
from stepwatch._recorder import hot
from stepwatch._runfile import ops


def freeze(change: Override, _: Any) -> None:
    def at_the_loop(op: int, subject: int, value: int) -> None:
        if op in (ops.PASS, ops.STEP, ops.BACKWARD, ops.UPDATE):
            hot.unobserve(at_the_loop)
            gc.freeze()
            change.made("gc.freeze()  # once, before this loop", users_line())

    hot.observe(at_the_loop)
