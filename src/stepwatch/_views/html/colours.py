"""One colour for each phase, from Okabe and Ito's and Paul Tol's colour-blind-safe sets."""

from __future__ import annotations

import colorsys
import itertools
import zlib
from collections.abc import Iterable, Iterator

from stepwatch._runfile import phases

NEUTRAL = "#8C8C8C"
_BUILT_IN = {
    phases.DATA: "#E69F00",
    phases.LOAD: "#F3CF80",
    phases.TRANSFER: "#F0E442",
    phases.FORWARD: "#56B4E9",
    phases.BACKWARD: "#0072B2",
    phases.OPTIMIZER: "#009E73",
    phases.COMPUTE: "#4477AA",
    phases.SYNC: "#D55E00",
    phases.ROLLOUT: "#8877DD",
    phases.GENERATE: "#44AA99",
    phases.REWARD: "#DDCC77",
    phases.VALIDATION: "#CC79A7",
    phases.CHECKPOINT: "#AA3377",
    phases.COMPILE: "#999933",
    phases.OTHER: NEUTRAL,
}
FAINT = "#BBBBBB"
_FOR_USERS = ("#44BB99", "#EE8866", "#EEDD88", "#FFAABB", "#99DDFF", "#BBCC33", "#CC6677")


def colours_of(names: Iterable[str]) -> dict[str, str]:
    """Returns a distinct colour for each phase. A user's phase gets its own by its name."""
    found: dict[str, str] = {}
    further = _further_colours()
    for name in sorted(set(names)):
        if name in _BUILT_IN or name in phases.BUILT_IN:
            found[name] = _BUILT_IN.get(name, FAINT)
        else:
            at = zlib.crc32(name.encode("utf-8", "replace")) % len(_FOR_USERS)
            choices = _FOR_USERS[at:] + _FOR_USERS[:at]
            taken = set(found.values())
            found[name] = next(one for one in itertools.chain(choices, further) if one not in taken)
    return found


def _further_colours() -> Iterator[str]:
    """Yields hues a golden angle apart, in turn darker and lighter."""
    for number in itertools.count():
        parts = colorsys.hls_to_rgb((0.75 + number * 0.382) % 1, (0.36, 0.6)[number % 2], 0.55)
        # The number's last bits keep them distinct once the hues have come round.
        yield f"#{int.from_bytes(bytes(round(part * 255) for part in parts), 'big') ^ number:06X}"
