"""An operator that torch has in one piece, written out by hand."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from stepwatch._analysis.trace.attribution import Row
from stepwatch._findings.costly_operators.claims import Claims
from stepwatch._findings.finding import Finding

# These only change how a tensor is seen, or its type.
_VIEWS = {
    "view", "reshape", "transpose", "permute", "t", "mT", "slice", "select", "unsqueeze", "expand",
    "contiguous", "to", "type_as", "numpy_T", "size", "detach", "squeeze",
}  # fmt: skip
_PRODUCT = "(?:matmul|bmm|einsum|baddbmm) "
_MASKING = "(?:(?:div|mul|add|masked_fill|eq|ne|where|triu|tril|ones|bitwise_not|lt|gt|rsub) )"
_PLAIN = "(?:(?:sub|add|mul|div|pow|square|mean) )"


class _Fused(NamedTuple):
    name: str
    pattern: str  # over the operators' names, each followed by a space
    call: str
    saved: tuple[float, float]


_FUSED = (
    _Fused(
        "attention",
        f"{_PRODUCT}{_MASKING}{{0,6}}softmax (?:dropout )?{_PRODUCT}",
        "F.scaled_dot_product_attention",
        (0.2, 0.9),
    ),
    _Fused(
        "layer norm",
        f"mean (?:(?:var|std) |sub (?:pow|square|mul) mean ){_PLAIN}{{0,3}}(?:r?sqrt )?"
        "(?:sub )?(?:div|mul) (?:mul )?(?:add )?",
        "F.layer_norm",
        (0.5, 0.95),
    ),
    _Fused(
        "GELU",
        "(?:mul )?pow mul add mul tanh add mul ",
        'F.gelu(x, approximate="tanh")',
        (0.1, 0.9),
    ),
    _Fused("softmax", "(?:a?max sub )?exp sum div ", "F.softmax", (0.3, 0.9)),
)


def find(claims: Claims) -> Iterator[Finding]:
    profile = claims.profile
    order = [row for row in profile.order if _short(row) not in _VIEWS]
    text = "".join(f"{_short(row)} " for row in order)
    index = {found.start(): at for at, found in enumerate(re.finditer(r"\S+ ", text))}
    for fused in _FUSED:
        calls = set[tuple[int, str]]()
        for found in re.finditer(rf"(?<!\S){fused.pattern}", text):
            own = order[index[found.start()] :][: found[0].count(" ")]
            # On a CPU, attention with dropout falls back to these very operators.
            drops = any("aten::bernoulli_" in row.inner for row in own) and not profile.facts.device
            if not drops and len({profile.places[row.place].file for row in own}) == 1:
                calls |= {(row.place, row.name) for row in own}
        rows = [row for row in claims.left if (row.place, row.name) in calls]
        # The products are needed either way.
        if claims.matters([row for row in rows if not row.flops]):
            place = profile.places[max(rows, key=lambda row: row.seconds).place]
            edit = f"Call {fused.call}."
            if fused.name == "attention" and "transformers" in place.file and not place.is_users:
                edit = 'Load the model with attn_implementation="sdpa".'
            evidence = f"{fused.name} is written out{{at}}, so each part goes through memory"
            yield claims.finding(
                rows, fused.name.replace(" ", "_").lower(), evidence, edit, fused.saved
            )


def _short(row: Row) -> str:
    return row.name.removeprefix("aten::").removesuffix("_").replace(" ", "_")
