"""Lets the waiting thread have the GIL soon: busy Python code keeps it for one switch interval."""

from __future__ import annotations

import functools
import os

from stepwatch._recorder.hot import core
from stepwatch._recorder.hot_types import set_interval, usual_interval

_SHORT_INTERVAL_S = 0.0002

_scripts_intervals: list[float] = []


def shorten_interval() -> None:
    if (usual := usual_interval(core)) > _SHORT_INTERVAL_S:
        _scripts_intervals.append(usual)
        set_interval(_SHORT_INTERVAL_S)


def restore_interval() -> None:
    """An interval that the script has set in the meantime stays."""
    usual = usual_interval(core)
    is_ours = _scripts_intervals and abs(usual - _SHORT_INTERVAL_S) < 5e-7
    set_interval(_scripts_intervals[-1] if is_ours else usual)
    _scripts_intervals.clear()


@functools.cache
def restore_interval_in_children() -> None:
    """After a fork, the threads that had shortened them are gone."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=restore_interval)
