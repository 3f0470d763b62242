"""`Report.export`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator

from stepwatch._analysis.run import Run
from stepwatch._views.exports import FILES, TRACKERS, find, trackers
from stepwatch._views.exports.scalars import Scalars
from stepwatch._views.files import replacing
from stepwatch._views.wording import plain


def export(run: Run, to: str, path: str | os.PathLike[str] | None, steps: range | None) -> str:
    if to not in (*FILES, *TRACKERS):
        raise ValueError(f"there is no export to {to!r}: try {', '.join([*FILES, *TRACKERS])}")
    require_steps(run, steps)
    if to in TRACKERS:
        return to_tracker(run, (), to, path, steps)
    write, name = FILES[to]
    target = _target(run, path, name)
    with replacing(target) as draft:
        find(write)(run, draft, steps)
    return target


def require_steps(run: Run, steps: range | None = None) -> None:
    if steps is not None and not (isinstance(steps, range) and steps.step == 1):
        raise TypeError(f"steps must be a range such as range(100, 200), not {steps!r}")
    if run.first is None or not len(run.first.steps):
        raise ValueError(f"the run {run.name} has no steps to export")
    first, last = run.cycles.step[[0, -1]].tolist()
    if steps is not None and (not steps or steps.start > last or steps.stop <= first):
        raise ValueError(f"no step is in that range: the run has steps {first} to {last}")


def to_tracker(
    run: Run,
    later: Iterable[Run],
    to: str,
    path: str | os.PathLike[str] | None,
    steps: range | None,
) -> str:
    """`later` are the states of a run that goes on."""
    folder, scalars = _target(run, path, to), Scalars(steps)
    tracker: trackers.Tracker = find(TRACKERS[to])(folder, plain(run.name))
    with _whole_or_not_at_all(tracker):
        tracker.write(scalars.fresh(run))
    try:
        for state in later:  # what has been shown live stays, whatever happens now
            tracker.write(scalars.fresh(state))
    finally:
        with _whole_or_not_at_all(tracker):
            tracker.close()
    return folder


@contextlib.contextmanager
def _whole_or_not_at_all(tracker: trackers.Tracker) -> Iterator[None]:
    try:
        yield
    except BaseException:
        for clean_up in (tracker.close, tracker.discard):
            with contextlib.suppress(Exception):
                clean_up()
        raise


def _target(run: Run, path: str | os.PathLike[str] | None, name: str) -> str:
    return os.path.abspath(os.path.expanduser(path or os.path.join(run.folder, name)))
