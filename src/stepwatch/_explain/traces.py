"""Explains a profile, or the traces that the user has."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping

from stepwatch._analysis.trace import profile_rows, trace_file
from stepwatch._analysis.trace.profile import Profile
from stepwatch._analysis.trace.trace_file import TraceError
from stepwatch._findings import costly_operators
from stepwatch._findings.explained import Explained, Peaks, TracedRank
from stepwatch._runfile.trial_facts import TrialFacts

SUFFIXES = (".json", ".json.gz")
_MOST_ROWS = 500


def of_profile(
    profile: Profile, name: str, path: str, lines: Mapping[str, str | None]
) -> Explained:
    facts, used = profile.facts, profile.least_s(profile.rows) / profile.step_s
    return Explained(
        name=name,
        path=path,
        device=facts.device,
        steps=profile.steps,
        step_s=profile.step_s,
        profiled_step_s=profile.profiled_s,
        peaks=Peaks(profile.peaks, facts.bytes_per_s, facts.call_s, used or None),
        lines=profile_rows.lines_of(profile),
        operators=profile_rows.operators_of(profile)[:_MOST_ROWS],
        kernels=profile.kernel_rows(),
        findings=costly_operators.findings_of(profile, lines),
    )


def of_files(path: str) -> Explained:
    """Explains a trace, or the rank that computes longest among a folder's. Raises `TraceError`."""
    names = sorted(os.listdir(path)) if os.path.isdir(path) else None
    paths = [os.path.join(path, one) for one in names or () if one.lower().endswith(SUFFIXES)]
    if names is not None and not paths:
        raise TraceError(f"{path} holds no trace: it has no .json or .json.gz file")
    ranks, chosen, longest = [], None, -1.0
    for file in paths or [path]:
        trace = trace_file.read(file)
        profile = Profile(trace, TrialFacts(device=trace.device))
        ranks.append(TracedRank(trace.rank, file, profile.step_s, profile.device_time))
        busy_s = profile.device_time.compute_s if profile.device_time else profile.step_s
        if busy_s > longest:
            longest, chosen = busy_s, of_profile(profile, os.path.basename(file), file, {})
        del trace, profile  # before the next is read
    assert chosen is not None
    notes = ["the times hold the profiler's own cost, which a trace alone doesn't tell"]
    if len(ranks) > 1:
        notes.append(f"of {len(ranks)} traces, this is the one that computes longest")
    if not any(one.file for one in chosen.lines):
        notes.append("for functions and their lines, record the trace with with_stack=True")
    ranks.sort(key=lambda one: one.rank or 0)
    return dataclasses.replace(chosen, ranks=ranks, notes=notes)
