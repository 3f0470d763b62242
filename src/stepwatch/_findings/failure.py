"""Advice for a job that died: its error comes first, and may rule the advice out."""

from __future__ import annotations

import dataclasses
import re

from stepwatch._analysis.job import Job
from stepwatch._findings.finding import Finding, at
from stepwatch._runfile.notes import End

# As Python, torch, XLA, TensorFlow and the C library word it.
_OUT_OF_MEMORY = (
    r"MemoryError|out of memory|allocate memory|not enough memory|bad_alloc|resource_?exhausted"
)
_SAVE_MEMORY = ("memory-growth", "validation_gradients", "unused_gradients", "float64", "padding")
_SIGKILL = (-9, 128 + 9)  # as a launcher or a shell reports it


def heeded(job: Job, findings: list[Finding]) -> list[Finding]:
    """Returns the findings, with advice that fits the way in which the job ended."""
    error = job.error
    if error and re.search(_OUT_OF_MEMORY, f"{error.type} {error.message}", re.IGNORECASE):
        return [_short_of_memory(one, error.where) for one in findings]
    if job.noted(End).exit_status in _SIGKILL:
        first = "The job was killed, perhaps for lack of memory. Once that is ruled out:"
    elif job.status == "failed":
        first = f"First fix the {error.type if error else 'error'} that ended the job. Then:"
    else:
        return findings
    return [dataclasses.replace(one, advice=f"{first} {one.advice}") for one in findings]


def _short_of_memory(finding: Finding, place: str | None) -> Finding:
    """Nearly every way to gain speed takes more memory, so only advice that saves some stays."""
    died = f"The job ran out of memory{at(place)}."
    if (finding.setting or finding.kind) in _SAVE_MEMORY:
        return dataclasses.replace(finding, advice=f"{died} {finding.advice}")
    advice = f"{died} Make it fit before you tune its speed: keep less, or use smaller batches."
    return dataclasses.replace(finding, advice=advice, prediction=None)
