"""The options of `stepwatch run`."""

from __future__ import annotations

from collections.abc import Callable

from stepwatch._hints import Any

HELP = ["-h", "--help"]


class BadCallError(Exception):
    """The message is one line that names the cause."""


def _count(text: str) -> int:
    if not text.strip().removeprefix("+").isdecimal() or int(text) < 1:
        raise ValueError("a whole number of at least 1")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) <= 1e9:
            return float(text)
    except ValueError:
        pass
    raise ValueError("a positive number of seconds")


def _change(text: str) -> dict[str, object]:
    from stepwatch._changes import registry

    return dict([registry.parse(text)])


# Each has a placeholder unless it is a flag, a reader of its value, and its help.
OPTIONS: dict[str, tuple[str | None, Callable[[str], object], str]] = {
    "--out": ("DIR", str, "The folder to write this run to."),
    "--name": ("NAME", str, "The run's name. Default: the script's."),
    "--epochs": ("N", _count, "The planned number of epochs."),
    "--steps": ("N", _count, "The planned number of steps."),
    "--max-steps": ("N", _count, "Stop the script after N steps."),
    "--unprotected": (None, bool, "With --max-steps, let the script write to the real files."),
    "--with": ("SETTING=VALUE", _change, "Apply one of tune's changes. May be repeated."),
    "--data-parallel": ("N", _count, "How many ranks get different batches."),
    "--hang-after": ("SECONDS", _seconds, "Report no hang shorter than this. Default: 10 s."),
    "--exact": (None, bool, "Synchronise the device around each phase. Slower."),
    "--every-step": (None, bool, "Time every short step in full, whatever that costs."),
    "--ranges": (None, bool, "Show the phases in torch.profiler and NVTX."),
    "--quiet": (None, bool, "Print nothing but warnings."),
}


def parse(arguments: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Returns the options, and the job: everything from the script, `-m` or `--` on."""
    options: dict[str, Any] = {}
    rest = list(arguments)
    while rest and rest[0].startswith("-") and rest[0] not in ("-m", "--"):
        name, has_value, value = rest.pop(0).partition("=")
        if name in HELP:
            return {"help": True}, []
        if name not in OPTIONS:
            raise BadCallError(f"run has no option {name}{_hint(name)}")
        placeholder, read, _ = OPTIONS[name]
        if placeholder is None and has_value:
            raise BadCallError(f"{name} takes no value")
        if placeholder is not None and not has_value:
            if not rest:
                raise BadCallError(f"{name} needs a value, as in {name} {placeholder}")
            value = rest.pop(0)
        key = name[2:].replace("-", "_")
        try:
            given = placeholder is None or read(value)
            options[key] = options.get(key, {}) | given if isinstance(given, dict) else given
        except ValueError as wanted:
            raise BadCallError(f"{name} needs {wanted}, not {value!r}") from None
    return options, rest


def _hint(unknown: str) -> str:
    import difflib

    alike = difflib.get_close_matches(unknown, OPTIONS, 1, 0.75)
    return f": did you mean {alike[0]}?" if alike else ". The script's options go after the script"
