"""The two shapes of a note: named fields, and a table of entries. `notes.py` lists the kinds.

They are no real dataclasses, for two reasons. A job loads them before the script's first line,
where generating thirty classes would double the delay. And a note must tell a field that was given
from one that was left out, because it amends the earlier notes of its kind.
"""

from __future__ import annotations

from collections.abc import Mapping

from stepwatch._hints import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing import ClassVar, TypeVar

    from typing_extensions import Self, dataclass_transform

    Entry = TypeVar("Entry")
else:
    Entry = object

    def dataclass_transform(**_):
        return lambda kind: kind


@dataclass_transform(kw_only_default=True)
class Fields:
    """Holds the fields that it is given. The others read as their defaults, and aren't written."""

    KIND: ClassVar[str]  # its name in the file, if it is a note and not a part of one

    def __init__(self, **given: Any) -> None:
        vars(self).update(given)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(**{vars(self)})"

    @classmethod
    def read(cls, content: Mapping[str, Any]) -> Self:
        """Returns the instance for a JSON object."""
        return cls(**content)


class Entries(dict[str, Entry]):
    """A note that adds entries to a table, or replaces them. A number as a key is a string."""

    KIND: ClassVar[str]
    ENTRY: ClassVar[type[Fields] | None] = None  # if an entry is more than plain JSON

    @classmethod
    def read(cls, content: Mapping[str, Any]) -> Self:
        """Returns the instance for a JSON object."""
        if cls.ENTRY is not None:
            content = {key: cls.ENTRY.read(entry) for key, entry in content.items()}
        return cls(content)


if TYPE_CHECKING:
    Note = Fields | Entries[Any]
else:
    Note = Fields | Entries
