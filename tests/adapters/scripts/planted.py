"""The script's own clock: large costs, planted by sleeping."""

import contextlib
import gc
import json
import threading
import time
from collections import Counter, defaultdict

# A full collection takes as long as several steps, and may fall just outside the script's clock.
gc.disable()
time_s = Counter()
_open_phases = defaultdict(list)


@contextlib.contextmanager
def own(phase):
    """All inside belongs to the thread's outermost phase."""
    _open = _open_phases[threading.get_ident()]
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
    print(json.dumps({"time_s": time_s, **more}))
