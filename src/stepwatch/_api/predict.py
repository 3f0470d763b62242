"""`Report.whatif`."""

from __future__ import annotations

from collections.abc import Mapping

from stepwatch._analysis.job import Job
from stepwatch._analysis.whatif.prediction import Answer
from stepwatch._api.result import Result
from stepwatch._findings.whatif_answer import answer_of
from stepwatch._recorder import arguments


class WhatIf(Result[Answer]):
    """The loop's predicted time after a change."""

    _view = "prediction_sheet"

    def __init__(
        self,
        job: Job,
        workers: int | None,
        faster: Mapping[str, float] | None,
        without_straggler: bool,
    ) -> None:
        workers = arguments.optional_count("workers", workers)
        super().__init__(answer_of(job, workers, faster or {}, without_straggler))
