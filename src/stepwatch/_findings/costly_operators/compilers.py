"""Work that a job's compiler doesn't get to see."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._findings import thresholds
from stepwatch._findings.costly_operators.claims import Claims, calls_of
from stepwatch._findings.finding import Finding
from stepwatch._runfile import secrets


def find_outside_jit(claims: Claims) -> Iterator[Finding]:
    calls = [row for row in claims.left if row.name.startswith("jit::")]
    places = {row.place for row in calls if row.calls >= thresholds.LOOPED_CALLS}
    rows = [row for row in claims.left if row.place in places]
    if claims.share(rows) >= thresholds.SEVERE:
        yield claims.finding(
            rows,
            "outside_jit",
            f"{calls_of(calls):,} operators a step{{at}} run one by one, outside jit",
            "Put the whole step, with the optimizer's update, in one function under jax.jit.",
            (0.7, 1.1),
        )


def find_graph_breaks(claims: Claims) -> Iterator[Finding]:
    breaks = claims.profile.facts.graph_breaks
    graphs = calls_of([row for row in claims.profile.rows if row.name == "compiled graph"])
    if breaks and graphs > 1:
        (where, reason), others = breaks[0], ", ".join(str(place) for place, _ in breaks[1:4])
        also = f". It also breaks at {others}" if others else ""
        yield claims.finding(
            [],
            "graph_break",
            f"torch.compile runs {graphs:,} graphs a step, because it breaks{{at}}: "
            f"{secrets.mask(reason).rstrip('.')}{also}",
            "Move that out of the compiled code. With fullgraph=True, each break is an error.",
            None,
            where,
        )
