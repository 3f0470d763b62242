"""The verdict on a step in which no rule found a rewrite: how much is left to gain."""

from __future__ import annotations

from stepwatch._analysis.trace.attribution import PYTHON, Row
from stepwatch._analysis.trace.profile import ARITHMETIC, CALLS, MEMORY, Profile, seconds_of
from stepwatch._analysis.trace.profile_rows import grouped
from stepwatch._findings.finding import Finding
from stepwatch._runfile.phases import DATA, OPTIMIZER
from stepwatch._units import percent

_NEAR_THE_PEAK = 0.75
_OTHER_CODE = "other code"
_MESSAGES = {
    DATA: "goes to loading data",
    OPTIMIZER: "goes to the optimizer",
    _OTHER_CODE: "goes to code that is no operator",
    CALLS: "goes to operators that are too small to be worth their calls",
    MEMORY: "goes to operators that wait for memory",
    ARITHMETIC: "goes to matrix products that arithmetic limits",
    None: "goes to operators with no clear limit",
}
_ADVICE = {
    DATA: "The model isn't the bottleneck: `stepwatch run` says what slows the loader.",
    OPTIMIZER: "Pass fused=True if the optimizer has it, or update less often with larger batches.",
    _OTHER_CODE: "Start with that line.",
    CALLS: "Use larger batches, or torch.compile, which makes fewer calls.",
    MEMORY: "Try torch.compile, which fuses them, or a narrower precision.",
    ARITHMETIC: "Those need less work or another precision. The rest is listed below.",
    None: "No known rewrite fits. Start with the costliest operator below.",
}


def of(profile: Profile) -> Finding:
    def cause(row: Row) -> str | None:
        if row.phase in (DATA, OPTIMIZER):
            return row.phase
        return _OTHER_CODE if row.name == PYTHON else limits[row.place, row.name]

    operators = grouped(profile.rows, lambda row: (row.place, row.name))
    limits = {key: profile.limit_of(rows) for key, rows in operators.items()}

    of_peak = profile.least_s(profile.rows) / profile.step_s
    main, rows = next(iter(grouped(profile.rows, cause).items()))
    where = next(iter(grouped(rows, lambda row: profile.places[row.place].where)))
    text = f"{percent(seconds_of(rows) / profile.step_s)} of the step {_MESSAGES[main]}"
    text += f", most of all at {where}" if where else ""
    message, advice = f"No rewrite was found. {text}.", _ADVICE[main]
    if of_peak >= _NEAR_THE_PEAK:
        message = f"This step runs at {percent(of_peak)} of the device's peak."
        advice = "Little is left to gain: only less work or another precision helps much."
    elif of_peak >= 0.005:
        message += f" The step runs at {percent(of_peak)} of the peak."
    if profile.facts.framework != "torch" and main in (CALLS, _OTHER_CODE):
        advice = "The host limits it: run several steps in each call, or use larger batches."
    kind = "input-bound" if main == DATA else "compute-bound"
    limit = main if main in (ARITHMETIC, MEMORY, CALLS) else None
    return Finding(kind=kind, where=where, limited_by=limit, message=message, advice=advice)
