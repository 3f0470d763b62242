"""An event file for TensorBoard."""

from __future__ import annotations

import glob
import itertools
import os
from collections.abc import Iterable

from stepwatch._views.exports import need
from stepwatch._views.exports.scalars import Point
from stepwatch._views.exports.tracker import Destination


class TensorBoard:
    def __init__(self, to: Destination) -> None:
        writer = need("tensorboardX", "tensorboardX").SummaryWriter
        # TensorBoard shows all files of one folder as one run.
        numbered = (os.path.join(to.folder, f"export-{number}") for number in itertools.count(2))
        folders = itertools.chain([to.folder], numbered)
        self.place = next(one for one in folders if not glob.glob("*tfevents*", root_dir=one))
        self._suffix = f".{os.urandom(4).hex()}"
        self._writer = writer(self.place, filename_suffix=self._suffix)

    def write(self, points: Iterable[Point]) -> None:
        for point in points:
            for tag, value in point.values.items():
                self._writer.add_scalar(tag, value, point.step, point.unix_time)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def discard(self) -> None:
        for path in glob.glob(os.path.join(glob.escape(self.place), f"*{self._suffix}")):
            os.remove(path)
