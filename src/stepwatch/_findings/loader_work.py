"""Which of a library's functions a slow loader spends its time in, and the known remedy for it."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from stepwatch._analysis import lines
from stepwatch._analysis.events.lookups import SampledStack
from stepwatch._analysis.sampled_shares import Share
from stepwatch._findings import thresholds


class LoaderWork(NamedTuple):
    activity: str | None
    function: str
    share: Share
    remedy: str | None


# By a pattern of the function's name, with its package. The first that matches counts.
_KNOWN = (
    (r"resize|resample|interpolate", "resizing", "store the data near the size that is trained on"),
    (
        r"^PIL\..*(load|open|decode)|decode_|imread|^(soundfile|librosa|av)\.",
        "decoding",
        "cache the decoded samples, or store them smaller",
    ),
    (r"collate", "collating", "slice whole batches from one tensor, or define __getitems__"),
    (r"[Tt]okeniz", "tokenizing", "tokenize once, before training"),
    (r"^pandas\.", "in pandas", "convert the DataFrame to NumPy arrays once"),
    (
        r"^(json|pickle|gzip|zipfile|h5py)\.|read_array",
        "reading",
        "store the data as one memory-mapped array",
    ),
    (r"^copy\.", "copying", "copy only what you modify"),
)


def costliest(sources: list[lines.Samples]) -> LoaderWork | None:
    """Returns the kind of work, or else the transform, that surely has a quarter of the time."""
    weights, functions = Counter[str](), Counter[tuple[str, str]]()
    for stack, weight, _ in (one for samples in sources for one in samples.stacks()):
        kind, function = _work_in(stack)
        weights[kind] += weight
        functions[kind, function] += weight
    del weights[""]
    if not weights:
        return None
    ((kind, _),) = weights.most_common(1)
    share = lines.share_of(sources, lambda stack: _work_in(stack)[0] == kind)
    if share.least < thresholds.NAMED_LINE:
        return None
    function = next(name for (own, name), _ in functions.most_common() if own == kind)
    remedy = next((remedy for _, activity, remedy in _KNOWN if activity == kind), None)
    return LoaderWork(kind if remedy else None, function, share, remedy)


def _work_in(stack: SampledStack) -> tuple[str, str]:
    """Returns a known activity or else the transform's name, and the function. Or two blanks."""
    transform = stack.transform or ""
    names = stack.innermost.function if stack.innermost else "", transform, stack.called or ""
    for pattern, activity, _ in _KNOWN:
        for name in names:
            if re.search(pattern, name):
                return activity, transform or name
    return transform, transform
