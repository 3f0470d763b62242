"""The result of `explain`, in each of its forms."""

from __future__ import annotations

import os

from stepwatch._api.result import Result
from stepwatch._findings.explained import Explained
from stepwatch._views import explain_screen


class Explanation(Result[Explained]):
    def to_html(self, path: str | os.PathLike[str]) -> None:
        from stepwatch._views.html import page

        page.save(page.of_explained(self._data), path)

    def __repr__(self) -> str:
        return explain_screen.as_text(self._data)

    def _repr_markdown_(self) -> str:
        return explain_screen.as_markdown(self._data)
