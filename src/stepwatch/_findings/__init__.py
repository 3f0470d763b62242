"""One small rule for each kind of finding."""

from __future__ import annotations

from stepwatch._analysis.run import Run
from stepwatch._findings import (
    checkpoint_heavy,
    compile_heavy,
    compute_bound,
    hang,
    input_bound,
    slow_line,
    too_little_data,
    validation_heavy,
)
from stepwatch._findings.finding import Finding

RULES = [
    input_bound.find,
    validation_heavy.find,
    checkpoint_heavy.find,
    compile_heavy.find,
    slow_line.find,
]


def findings_of(run: Run) -> list[Finding]:
    """A hang, and then the costliest first. The first is the verdict, and there always is one."""
    return [*hang.find(run), *(list(too_little_data.find(run)) or _of_the_loop(run))]


def _of_the_loop(run: Run) -> list[Finding]:
    found = [finding for rule in RULES for finding in rule(run)]
    return sorted(found, key=lambda f: -(f.cost_s or 0.0)) or list(compute_bound.find(run))
