"""The plain data that the analysis gives to the views, and that `--json` prints."""

from typing import Any

SCHEMA = 1
Data = dict[str, Any]
