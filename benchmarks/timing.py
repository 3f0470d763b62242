"""Ratios from one interleaved run."""

import os
import random
import statistics
import tempfile
import time


def use_scratch_folder():
    folder = tempfile.TemporaryDirectory()
    os.environ["STEPWATCH_DIR"] = folder.name
    return folder


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_by_hand(spans):
    """As people usually write it."""
    totals = {"forward": 0.0}
    for _ in range(spans):
        start = time.perf_counter()
        totals["forward"] += time.perf_counter() - start


def paired(baseline, candidate, rounds):
    """Each is a function that gives a time. Returns the median ratio, its 95% interval, and
    the baseline's median."""
    order, ratios, bases = random.Random(0), [], []
    for _ in range(rounds):
        times = {side: side() for side in order.sample([baseline, candidate], 2)}
        ratios.append(times[candidate] / times[baseline])
        bases.append(times[baseline])
    ratios.sort()
    reach = min(rounds // 2, round(0.98 * rounds**0.5))  # the binomial interval of a median
    interval = ratios[rounds // 2 - reach], ratios[min(rounds - 1, rounds // 2 + reach)]
    return statistics.median(ratios), interval, statistics.median(bases)


def show(what, value, target, detail=""):
    outcome = "met" if value <= target else "MISSED"
    print(f"{what:<36}{value:8.3f}  target {target:<5g}{outcome:<7} {detail}", flush=True)
