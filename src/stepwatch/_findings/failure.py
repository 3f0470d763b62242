"""Advice for a job that died: its error comes first, and may rule the advice out."""

from __future__ import annotations

import dataclasses

from stepwatch._analysis.job import Job
from stepwatch._findings.finding import Finding

_SAVE_MEMORY = ("worker-memory", "validation_gradients", "unused_gradients", "float64", "padding")


def heeded(job: Job, findings: list[Finding], out_of_memory: list[Finding]) -> list[Finding]:
    """Returns the findings, with advice that fits the way in which the job ended."""
    if out_of_memory:  # nearly every way to gain speed takes more memory
        return out_of_memory + [
            one for one in findings if (one.setting or one.kind) in _SAVE_MEMORY
        ]
    if job.status != "failed" or any(one.kind == "too-little-data" for one in findings):
        return findings
    first = f"First fix the {job.error.type if job.error else 'error'} that ended the job. Then:"
    return [dataclasses.replace(one, advice=f"{first} {one.advice}") for one in findings]
