"""Where each instruction of a compiled XLA program came from, by the program's text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%?([\w.\-]+) = .*?metadata=\{([^\n]*)", re.MULTILINE)


class Origin(NamedTuple):
    operator: str = ""
    is_backward: bool = False
    frames: tuple[tuple[str, int, str], ...] = ()  # innermost first


def origins(text: str) -> Iterator[tuple[str, Origin]]:
    """Yields each instruction's name and origin."""
    files, functions, locations, frames = (
        dict(re.findall(r"^(\d+) (.*)$", text.partition(f"\n{name}\n")[2].split("\n\n")[0], re.M))
        for name in ("FileNames", "FunctionNames", "FileLocations", "StackFrames")
    )

    def stack(number: int) -> Iterator[tuple[str, int, str]]:
        while frame := _fields(frames.get(str(number), "")):
            at = _fields(locations[frame["file_location_id"]])
            file, function = files[at["file_name_id"]], functions[at["function_name_id"]]
            yield file.strip('"'), int(at["line"]), function.strip('"').rpartition(".")[2]
            # The text gives a parent's number plus one.
            number = min(number, int(frame["parent_frame_id"])) - 1

    for name, metadata in _INSTRUCTION.findall(text):
        fields = _fields(metadata)
        found = tuple(stack(int(fields.get("stack_frame_id", 0))))
        if "source_file" in fields:  # older versions
            found = ((fields["source_file"], int(fields.get("source_line", 0)), ""),)
        path = fields.get("op_name", "")
        yield name, Origin(path.rpartition("/")[2], "transpose(jvp(" in path, found)


def _fields(text: str) -> dict[str, str]:
    return {key: value.strip('"') for key, value in re.findall(r'(\w+)=("[^"]*"|\d+)', text)}
