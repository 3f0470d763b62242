"""Numbers as people read them."""

from __future__ import annotations

from collections.abc import Iterable


def duration(seconds: float) -> str:
    """Returns three digits and a unit, or from a minute on a clock, in ASCII."""
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{three_digits(seconds * scale)} {unit}"
    return f"{three_digits(seconds)} s" if seconds < 59.95 else clock(seconds)


def clock(seconds: float, decimals: int = 0) -> str:
    """Returns h:mm:ss. It rounds first, so that 59.999 s never reads as 0:00:60."""
    whole, fraction = divmod(round(seconds * 10**decimals), 10**decimals)
    text = f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"
    return f"{text}.{fraction:0{decimals}}" if decimals else text


def three_digits(number: float) -> str:
    if number >= 99.95 or number == 0:
        return f"{number:,.0f}"
    return f"{number:#.3g}"


def size(count: float) -> str:
    """Returns a number of bytes, in decimal units."""
    if count < 1e3:
        return f"{count:.0f} bytes"
    if count < 1e6:
        return f"{count / 1e3:,.0f} kB"
    return f"{three_digits(count / 1e9)} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def ranges(spans: Iterable[range], most: int = 4) -> str:
    """Ranks, in order, as in "ranks 0-2, 7"."""
    merged: list[range] = []
    for span in spans:
        if merged and merged[-1].stop == span.start:
            span = range(merged.pop().start, span.stop)
        merged.append(span)
    parts = [f"{one[0]}" + f"-{one[-1]}" * (len(one) > 1) for one in merged[:most]]
    more = sum(map(len, merged[most:]))
    noun = "rank" if sum(map(len, merged)) == 1 else "ranks"
    return f"{noun} {', '.join(parts)}" + f" and {more:,} more" * (more > 0)


def ranks(numbers: Iterable[int]) -> str:
    return ranges(range(number, number + 1) for number in sorted(numbers))
