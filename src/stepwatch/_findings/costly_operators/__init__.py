"""Rules on a profile. Each names a line whose operators have a cheaper equal, and the rewrite."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from stepwatch._analysis.trace.profile import Profile
from stepwatch._findings.costly_operators import compilers, device, fusion, loops, operands, verdict
from stepwatch._findings.costly_operators.claims import Claims
from stepwatch._findings.finding import Finding

# A rule sees only the rows that those before it have left.
RULES: list[Callable[[Claims], Iterable[Finding]]] = [
    compilers.find_outside_jit,
    operands.find_piled_hooks,
    operands.find_slow_precision,
    operands.find_denormals,
    operands.find_recomputation,
    operands.find_dense_embedding,
    operands.find_zeros,
    loops.find_slicing,
    loops.find_growing_concatenation,
    loops.find_python_loops,
    fusion.find,
    operands.find_copies,
    compilers.find_graph_breaks,
    device.find_waits,
    device.find_exposed_communication,
    device.find_launch_gaps,
]


def findings_of(profile: Profile, lines: Mapping[str, str | None]) -> list[Finding]:
    """Returns the costliest first, or else the verdict on how much is left to gain.

    `lines` has the place at which the script makes each setting.
    """
    claims = Claims(profile, lines)
    found = [one for rule in RULES for one in rule(claims)]
    return sorted(found, key=lambda one: -(one.cost_s or 0.0)) or [verdict.of(profile)]
