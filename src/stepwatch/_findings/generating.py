"""What makes a language model's generation cheaper, given where its time goes."""

from __future__ import annotations

from stepwatch._analysis.job import Job
from stepwatch._findings import thresholds
from stepwatch._runfile import phases
from stepwatch._units import percent


def advice(job: Job) -> str:
    spent = {path: s for path, s in job.loop_own_times.items() if phases.GENERATE in path}
    prompt_s = sum(seconds for path, seconds in spent.items() if phases.PROMPT in path)
    if prompt_s > thresholds.MAIN_PART * sum(spent.values()):
        return "Most of it is reading prompts: batch those of like length, or cache a shared start."
    if (ended := job.work.ended_share or 0.0) >= thresholds.PADDING:
        return (
            f"{percent(ended)} of decoding is for sequences that had ended: use an engine with "
            "continuous batching, such as vLLM."
        )
    return "Decoding takes a call for each position: generate larger batches, or shorter texts."
