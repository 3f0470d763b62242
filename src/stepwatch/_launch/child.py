"""Runs the job as a child process, and ends as it ended."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import IO, Any, NoReturn

from stepwatch._launch.attach import IS_THE_SCRIPT
from stepwatch._recorder.session import INVITATION

_HOOK_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "hook")
_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


class StartError(Exception):
    """The job's command can't be started."""


def hooked_environment(invitation: dict[str, Any], command: Sequence[str]) -> dict[str, str]:
    environment = {**os.environ, INVITATION: json.dumps(invitation)}
    paths = [_HOOK_FOLDER, os.environ.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    if os.path.basename(command[0]).lower().startswith("python"):
        environment[IS_THE_SCRIPT] = "1"
    return environment


def run(
    command: Sequence[str],
    environment: dict[str, str] | None,
    once_started: Callable[[], object] = bool,
    stdout: IO[str] | None = None,
) -> int:
    """The exit status; a negative one is the signal that ended the child."""
    handled = [
        number
        for name in _FORWARDED
        if (number := getattr(signal, name, None))
        and signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    ]
    # Descriptors stay open: launchers hand sockets and pipes down to the job.
    try:
        child = subprocess.Popen(command, env=environment, stdout=stdout, close_fds=False)
    except OSError as error:
        raise StartError(f"can't start {command[0]}: {error.strerror}") from None
    if hasattr(signal, "sigwaitinfo"):
        return _wait_and_forward(child, handled, once_started)

    def forward(number: int, _: object) -> None:
        if number != signal.SIGINT:  # a console gives Ctrl-C to the child as well
            child.send_signal(number)

    for number in handled:
        signal.signal(number, forward)
    once_started()
    return child.wait()


def _wait_and_forward(
    child: subprocess.Popen[bytes],
    handled: list[signal.Signals],
    once_started: Callable[[], object],
) -> int:
    from stepwatch._launch.witness import Witness

    awaited = {*handled, signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    with Witness() as witness:
        once_started()  # after the fork, and with the signals blocked: it may start threads
        while child.poll() is None:
            number = signal.sigwaitinfo(awaited).si_signo
            # A second Ctrl-C would cut short the script's own handling of the first.
            if number != signal.SIGCHLD and not witness.also_got(number):
                child.send_signal(number)
    while signal.sigtimedwait(awaited, 0):
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return child.returncode


def exit_like(status: int) -> NoReturn:
    """Exits with a status, or dies of the same signal, so that a shell sees no difference."""
    if status < 0 and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the child's core is the one to keep
        with contextlib.suppress(OSError, ValueError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
