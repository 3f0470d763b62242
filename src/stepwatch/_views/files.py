"""Files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from stepwatch._runfile.format import SUFFIX


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Gives a path to write to, which replaces `path` if the block ends well."""
    if path.endswith(SUFFIX):
        raise ValueError(f"{path} is named as a run file is, and is not written")
    if os.path.isdir(path):
        raise ValueError(f"{path} is a folder: give a file's name")
    if os.path.exists(path) and not os.path.isfile(path):  # such as a pipe
        yield path
        return
    folder, name = os.path.split(os.path.realpath(path))
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".{name[:100]}.{os.urandom(4).hex()}.part")
    try:
        yield draft
        os.replace(draft, os.path.join(folder, name))
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(draft)
