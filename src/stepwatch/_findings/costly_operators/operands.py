"""Operators that are slow because of what they are given, or that needn't run at all."""

from __future__ import annotations

import math
from collections.abc import Iterator

from stepwatch._analysis.trace.attribution import RECOMPUTATION, Row
from stepwatch._analysis.trace.profile import CALLS, seconds_of
from stepwatch._analysis.trace.profile_rows import grouped
from stepwatch._findings import thresholds
from stepwatch._findings.costly_operators.claims import Claims, calls_of
from stepwatch._findings.finding import Finding
from stepwatch._runfile.phases import BACKWARD, DATA, FORWARD, OPTIMIZER
from stepwatch._units import percent, three_digits

_COPYING = ("to", "_to_copy", "type_as", "contiguous", "reshape", "repeat", "repeat_interleave")


def find_slow_precision(claims: Claims) -> Iterator[Finding]:
    profile = claims.profile
    usual = profile.peaks.get("float32", 0.0)
    for precision, rows in grouped((r for r in claims.left if r.flops), _precision).items():
        rate = profile.peaks.get(precision, usual)
        is_busy = profile.limit_of(rows) != CALLS and claims.share(rows) >= thresholds.SEVERE
        if is_busy and rate < thresholds.SLOW_PRECISION * usual:
            is_wide = precision == "float64"
            yield claims.finding(
                rows,
                "precision",
                f"matrix products run in {precision}{{at}}, in which this device is "
                f"{three_digits(usual / rate)} times slower than in float32",
                "Unless it needs the precision, call .float() on the model and its inputs."
                if is_wide
                else "Turn autocast off on this device, and keep the model in float32.",
                (0.6 * (1 - rate / usual), 1 - 0.3 * rate / usual),
                claims.lines.get("float64" if is_wide else "autocast"),
            )


def _precision(row: Row) -> str:
    return row.precision


def find_denormals(claims: Claims) -> Iterator[Finding]:
    profile = claims.profile
    slow = [row for row in claims.left if 0 < profile.least_s([row]) < 0.1 * row.seconds]
    slow = [row for row in slow if profile.limit_of([row]) != CALLS]
    if profile.facts.has_denormals and not profile.facts.device and claims.matters(slow):
        yield claims.finding(
            slow,
            "denormals",
            "matrix products{at} are given denormal numbers, and run at "
            f"{percent(profile.least_s(slow) / seconds_of(slow))} of the peak",
            "Call torch.set_flush_denormal(True) at the top of the script.",
            (0.6, 1 - profile.least_s(slow) / seconds_of(slow)),
        )


def find_recomputation(claims: Claims) -> Iterator[Finding]:
    if claims.matters(rows := [row for row in claims.left if row.phase == RECOMPUTATION]):
        chain = claims.profile.chain(max(rows, key=lambda row: row.seconds).place)
        own = next((one.where for one in chain if one.is_users), None)
        yield claims.finding(
            rows,
            "recomputation",
            "activation checkpointing{at} runs the forward pass again within backward",
            "If memory allows, turn it off. In a trainer, set gradient_checkpointing=False.",
            (0.6, 1.4),  # it also slows the first forward pass
            claims.lines.get("checkpointing") or own,
        )


def find_dense_embedding(claims: Claims) -> Iterator[Finding]:
    rows = [row for row in claims.left if row.name == "aten::embedding"]
    tables = {shapes[:2] for row in rows if row.phase == FORWARD for shapes in row.shapes}
    sparse = {one for one, ids in tables if math.prod(ids) <= thresholds.ROWS_LOOKED_UP * one[0]}
    sparse = {one for one in sparse if math.prod(one) >= thresholds.LARGE_TABLE}
    filling = [
        r for r in rows if r.phase == BACKWARD and "aten::embedding_dense_backward" in r.inner
    ]
    updating = [row for row in claims.left if row.phase == OPTIMIZER and row.shapes]
    weights = {shapes[0] for row in updating for shapes in row.shapes if shapes}
    if sum(map(math.prod, sparse)) < 0.8 * sum(map(math.prod, weights)):
        updating = []
    if sparse and filling and claims.share(filling + updating) >= thresholds.SEVERE:
        yield claims.finding(
            filling + updating,
            "dense_embedding",
            f"the embedding{{at}} gets a dense gradient of {max(sparse)[0]:,} rows, "
            "although a step looks up few of them",
            "Pass sparse=True, and train its weight with SGD, Adagrad or SparseAdam.",
            (0.6, 0.99),
            claims.where(filling),
        )


def find_zeros(claims: Claims) -> Iterator[Finding]:
    profile, zeros = claims.profile, claims.profile.facts.zeros
    products = [row for row in claims.left if row.flops and row.phase != OPTIMIZER]
    empty = [row for row in products if zeros.get(str(row.place), 0) >= thresholds.MOSTLY_ZEROS]
    for rows in grouped(empty, lambda row: profile.places[row.place].where).values():
        if claims.share(rows) >= thresholds.SEVERE:
            making = [row for row in claims.left if row.name == "aten::one_hot"]
            share = min(zeros[str(row.place)] for row in rows)
            yield claims.finding(
                rows + making,
                "zeros",
                f"a matrix product{{at}} has an operand that is {share:.1%} zeros",
                "Look the rows up by their indices, with nn.Embedding."
                if making
                else "Keep that operand sparse, with to_sparse_csr(), or gather the rows by index.",
                (0.4, 1.0),
                claims.where(rows),
            )


def find_copies(claims: Claims) -> Iterator[Finding]:
    for rows in claims.by_line(*_COPYING):
        copies = any("aten::copy_" in row.inner for row in rows) and rows[0].phase != DATA
        is_transfer = any("Memcpy" in name for row in rows for name in row.inner)
        is_large = claims.profile.limit_of(rows) != CALLS
        if copies and is_large and not is_transfer and claims.share(rows) >= thresholds.SEVERE:
            name = max(rows, key=lambda row: row.seconds).name.removeprefix("aten::")
            what, edit = "to convert its type", "Convert it once, outside the step."
            if name.startswith("repeat"):
                what, edit = "to repeat it", "Use expand(), or let broadcasting repeat it."
            elif name in ("contiguous", "reshape"):
                what, edit = "to change its layout", "Keep it in the layout in which it is used."
            evidence = f"a tensor is copied{{at}} {what}, in {calls_of(rows):,} of a step's calls"
            yield claims.finding(rows, "copies", evidence, edit, (0.3, 1.0))


def find_piled_hooks(claims: Claims) -> Iterator[Finding]:
    facts = claims.profile.facts
    if added := sum(facts.new_hooks.values()):
        place = facts.places[int(max(facts.new_hooks, key=facts.new_hooks.__getitem__))]
        yield claims.finding(
            [],
            "hooks",
            f"hooks pile up: each step registers {added:,} more{{at}} and never removes them, so "
            f"every step is slower than the last. The trial ended with {facts.hooks:,}",
            "Register them once before the loop, or call remove() on each handle.",
            None,
            place.where,
        )
