"""Names from `typing`, for the modules that load before a script's first line.

Importing `typing` itself would be a sixth of that delay.
"""

__all__ = ["IO", "TYPE_CHECKING", "Any", "NoReturn", "Protocol"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any, NoReturn, Protocol
else:
    IO = Any = NoReturn = Protocol = object
