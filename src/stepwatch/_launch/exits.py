"""The ways out of a process that `atexit` doesn't see, or whose status it isn't told."""

from __future__ import annotations

import _sitebuiltins
import os
import sys
from _thread import get_ident
from collections.abc import Callable

from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised
from stepwatch._hints import Any
from stepwatch._recorder import hot, session
from stepwatch._runfile import notes


def watch() -> None:
    """Call it at import: `sys.exit(main())` looks `exit` up before `main` opens its run."""
    patches = Patches()
    patches.advise(os, "_exit", _before_exit, None)
    patches.advise(os, "execv", _around_exec, None)  # the other forms call these two
    takes_descriptors = os.execve in os.supports_fd
    if (execve := patches.advise(os, "execve", _around_exec, None)) and takes_descriptors:
        os.supports_fd.add(execve)
    patches.advise(sys, "exit", _follow_exit, None)
    patches.advise(_sitebuiltins, "Quitter.__call__", _follow_exit, None)
    session.on_start.append(_keep_outermost_frame)


def _keep_outermost_frame() -> None:
    """Where it stopped is the only trace that a plain `raise SystemExit` leaves."""
    if session.current is not None and _is_main_thread():
        frame = sys._getframe()
        while frame.f_back is not None:
            frame = frame.f_back
        session.current.outermost = frame


def _before_exit(status: object = None, *_: Any, **__: Any) -> None:
    if session.current is not None and isinstance(status, int):
        ending = SystemExit(status) if status else None
        session.current.write_before_leaving(session.end_after(ending))


def _around_exec(path: Any = None, *_: Any, **__: Any) -> Advised:
    """`execvp` tries each folder of the search path in turn."""
    run = session.current
    if run is None or not (
        isinstance(path, (str, bytes, int, os.PathLike)) and os.path.exists(path)
    ):
        yield
        return
    run.write_before_leaving(notes.Process(replaced=True))
    try:
        yield
    finally:
        run.note(notes.Process(replaced=False))


def _follow_exit(*_: Any, **__: Any) -> Advised:
    try:
        yield
    except hot.CallFailed as failed:
        run, error = session.current, failed.error
        if run is not None and isinstance(error, SystemExit) and _is_main_thread():
            vars(error)["_stepwatch_fate"] = _ExitFate(run, error.code)


def _is_main_thread() -> bool:
    threading = sys.modules.get("threading")
    return threading is None or threading.main_thread().ident == get_ident()


class _ExitFate:
    """It is freed with its SystemExit. If no Python code runs then, nothing has caught that."""

    latest = 0  # an earlier one may be freed along with it, as its context

    def __init__(self, run: session.Session, code: object) -> None:
        self._run, self._exit = run, SystemExit(code) if code else None
        self._number = _ExitFate.latest = _ExitFate.latest + 1

    def __del__(self, own_frame: Callable[[], Any] = sys._getframe) -> None:
        if own_frame().f_back is None and self._number == self.latest:
            self._run.exit, self._run.outermost = self._exit, None

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()
