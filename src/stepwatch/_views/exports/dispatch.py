"""Sends a run to the file or the tracker that was asked for."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import os
import pathlib
from collections.abc import Callable, Iterable, Iterator, Mapping

from stepwatch._analysis.job import Job
from stepwatch._runfile.notes import Trackers
from stepwatch._views.exports import FILES, TRACKERS, WITH_A_SERVER, find
from stepwatch._views.exports.scalars import Scalars
from stepwatch._views.exports.tracker import Destination, Tracker, TrackerServer
from stepwatch._views.files import replacing
from stepwatch._views.wording import plain


def export(job: Job, to: str, path: str | os.PathLike[str] | None, steps: range | None) -> str:
    """Writes a run to a file or to a local tracker, and returns the path."""
    if to not in (*FILES, *TRACKERS):
        raise ValueError(f"there is no export to {to!r}: try {', '.join([*FILES, *TRACKERS])}")
    require_steps(job, steps)
    if to in TRACKERS:
        return to_tracker(job, (), to, path, steps)
    write, name = FILES[to]
    target = _target(job, path, name)
    with replacing(target) as draft:
        find(write)(job.with_every_step(), draft, steps)
    return target


def require_steps(job: Job, steps: range | None = None) -> None:
    if steps is not None and not (isinstance(steps, range) and steps.step == 1):
        raise TypeError(f"steps must be a range such as range(100, 200), not {steps!r}")
    if not job.has_steps:
        raise ValueError(f"the run {job.name} has no steps to export")
    first, last = job.training.numbers[[0, -1]].tolist()
    if steps is not None and (not steps or steps.start > last or steps.stop <= first):
        raise ValueError(f"no step is in that range: the run has steps {first} to {last}")


def to_tracker(
    job: Job,
    later: Iterable[Job],
    to: str,
    path: str | os.PathLike[str] | None,
    steps: range | None,
    server: TrackerServer | None = None,
) -> str:
    """Returns where the points went. `later` are the states of a run that goes on."""
    later, own_run = iter(later), None
    if server and server.joins:
        job, own_run = _once_it_has_a_run(job, later, to, server)
    joined = own_run and _JoinedSteps(job, to, own_run)
    scalars = Scalars(steps, bool(joined), joined.read() if joined else ())
    destination = Destination(plain(job.name), _target(job, path, to), server, own_run)
    tracker: Tracker = find(TRACKERS[to])(destination)

    def send(state: Job) -> None:
        tracker.write(scalars.fresh(state))
        if joined:
            joined.write(scalars.sent)

    with _closed_on_failure(tracker, server, tracker.discard):
        send(job.with_every_step())
    with _closed_on_failure(tracker, server):  # what has been shown live stays
        for state in later:
            send(state)
    with _closed_on_failure(tracker, server, *[tracker.discard] * (server is None)):
        tracker.close()
    return tracker.place


class _JoinedSteps:
    """The ranges of steps that a tracker's run already has, kept in a file beside the run."""

    def __init__(self, job: Job, to: str, own_run: Mapping[str, str]) -> None:
        name = hashlib.sha256(own_run["id"].encode()).hexdigest()[:16]
        self._path = pathlib.Path(job.folder, f"joined-{to}-{name}.json")

    def read(self) -> list[range]:
        stored = json.loads(self._path.read_bytes()) if self._path.exists() else []
        return [range(*one) for one in stored]

    def write(self, sent: Iterable[range]) -> None:
        with contextlib.suppress(OSError), replacing(str(self._path)) as draft:  # if it is ours
            pathlib.Path(draft).write_text(json.dumps([(one.start, one.stop) for one in sent]))


def _once_it_has_a_run(
    job: Job, later: Iterator[Job], to: str, server: TrackerServer
) -> tuple[Job, Mapping[str, str]]:
    """Waits until the job has a run in the tracker, and returns both.

    A run that the user names wins over the one that the job was seen to open.
    """
    variable = WITH_A_SERVER[to]
    given = os.environ.get(variable)
    for number, state in enumerate(itertools.chain([job], later)):
        noted = state.noted(Trackers).get(to)
        if noted and given in (None, "", noted["id"]):
            return state, noted
        if given:
            return state, {"id": given}
        if not number and server.waits and state.status == "running":
            server.say(f"waiting for the job to open a run in {to}. {variable} names one instead.")
    raise ValueError(f"the job was not seen to open a run in {to}: name one with {variable}")


@contextlib.contextmanager
def _closed_on_failure(
    tracker: Tracker, server: TrackerServer | None, *then: Callable[[], None]
) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if server:
            server.waits = False  # Ctrl-C must end the wait
        for clean_up in (tracker.close, *then):
            with contextlib.suppress(Exception):
                clean_up()
        raise


def _target(job: Job, path: str | os.PathLike[str] | None, name: str) -> str:
    return os.path.abspath(os.path.expanduser(path or os.path.join(job.folder, name)))
