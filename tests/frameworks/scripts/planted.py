"""The script's own clock: large costs, planted by sleeping, and a count of what really ran."""

import contextlib
import json
import time
from collections import Counter

time_s = Counter()
counts = Counter()
_open = []


@contextlib.contextmanager
def own(phase):
    """All inside belongs to the outermost phase."""
    _open.append(phase)
    start = time.perf_counter()
    try:
        yield
    finally:
        _open.pop()
        if not _open:
            time_s[phase] += time.perf_counter() - start


def plant(phase, seconds):
    with own(phase):
        time.sleep(seconds)


def waits(batches, phase="data"):
    with own(phase):
        iterator = iter(batches)
    while True:
        with own(phase):
            batch = next(iterator, None)
        if batch is None:
            return
        yield batch


def tell(**more):
    print(json.dumps({"time_s": time_s, **counts, **more}))
