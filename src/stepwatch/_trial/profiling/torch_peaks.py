"""Measures a device's arithmetic, its memory traffic and the cost of a call, with torch."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import torch

from stepwatch._runfile.trial_facts import TrialFacts

_LONG_ENOUGH_S = 0.01
_TRIES = 4
_COPIED_BYTES = 64 << 20  # more than most caches hold


def measure(facts: TrialFacts, device: Any) -> None:
    """Adds the peaks to the facts, with the job's own threads and settings."""

    def best_s(work: Callable[[], object], tries: int = _TRIES) -> float:
        times = []
        for _ in range(tries):
            began = time.perf_counter()
            work()
            if device.type == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - began)
        return min(times)

    def rate(kind: Any) -> float:
        best = 0.0
        for side in (128 << doublings for doublings in range(7)):
            matrix = torch.rand(side, side, device=device).to(kind)
            seconds = best_s(lambda: matrix @ matrix)  # noqa: B023
            best = max(best, 2 * side**3 / seconds)
            if seconds > _LONG_ENOUGH_S:
                break
        return best

    with torch.autocast(device.type, enabled=False), torch.no_grad():
        for name in ("float32", "float64", "float16", "bfloat16"):
            facts.flops_per_s[name] = rate(getattr(torch, name))
        source, target = torch.ones(2, _COPIED_BYTES, dtype=torch.uint8, device=device)
        facts.bytes_per_s = 2 * _COPIED_BYTES / best_s(lambda: target.copy_(source))
    with torch.enable_grad():
        tiny = torch.ones(4, device=device, requires_grad=True)
        facts.call_s = best_s(lambda: [tiny * tiny for _ in range(200)]) / 200
