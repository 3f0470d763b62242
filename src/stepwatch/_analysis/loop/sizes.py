"""Samples, tokens and environment steps, where no loader or trainer counts them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from stepwatch._analysis.events.positions import among, count_before, first_of_each, next_after
from stepwatch._analysis.events.tables import UNKNOWN, Counts, Events, ModelCalls
from stepwatch._analysis.loop import environment_lines
from stepwatch._analysis.loop.step_rules import StepBounds
from stepwatch._runfile.columns import Ints, constant, sums
from stepwatch._runfile.notes import CallSite
from stepwatch._runfile.ops import MOST_COLUMNS


def per_step(steps: StepBounds, at: Ints, counts: Ints) -> Ints:
    """Returns each step's sum. It is UNKNOWN if any part is, or if the step has no part."""
    if not len(at):
        return constant(UNKNOWN, len(steps))
    row = count_before(steps.start, at, "right") - 1
    known = (sums(row, at >= 0, len(steps)) > 0) & (sums(row, counts < 0, len(steps)) == 0)
    return np.where(known, sums(row, counts, len(steps)).astype(np.int64), UNKNOWN)


def fed_to_sessions(steps: StepBounds, events: Events) -> Ints:
    """Returns the samples fed to each step up to its first update. Later ones are the same."""
    feeds = events.feeds
    row = count_before(steps.end, feeds.at)
    first_update = next_after(events.updates.at, np.append(-1, steps.end))
    counts = (row < len(steps)) & (feeds.at < first_update[row])
    return per_step(steps, steps.start[row[counts]], feeds.count[counts])


def input_calls(
    steps: StepBounds, events: Events, calls: ModelCalls, sites: Mapping[int, CallSite]
) -> ModelCalls:
    """Returns the calls whose inputs are a step's samples: those from its first call's site.

    Calls from other sites, or by a recurrent network, see the same samples again.
    """
    calls = calls[calls.with_grad & ((calls.samples > 0) | (calls.tokens > 0))]
    if not len(calls):
        return calls
    row = count_before(steps.start, calls.at, "right") - 1
    counts = (row >= 0) & (calls.at < np.append(next_after(events.learning, steps.start), 0)[row])
    calls, row = calls[counts], row[counts]
    first = first_of_each(row)
    repeats = [
        n for n, one in sites.items() if one.is_recurrent and not environment_lines.lines_of(one)
    ]
    is_like_first = calls.site == calls.site[first][np.cumsum(first) - 1]
    return calls[first | (is_like_first & ~among(calls.site, np.array(repeats, int)))]


def environment_steps(events: Events, acting: ModelCalls, sites: Mapping[int, CallSite]) -> Counts:
    """Returns the steps that environments counted, or one for each state that a policy acted on."""
    if len(events.environment_steps) or not len(acting):
        return events.environment_steps
    busiest = int(np.bincount(acting.site).argmax())
    site, acting = sites.get(busiest, CallSite()), acting[acting.site == busiest]
    is_unknown = site.is_optional or not environment_lines.lines_of(site)
    return Counts(acting.at, np.full(len(acting), UNKNOWN) if is_unknown else acting.samples)


def last_input(calls: ModelCalls) -> float:
    """Returns the size of the last call's input, over the largest that its site had before."""
    calls = calls[~calls.is_loss & (calls.samples > 0)]
    own = calls[calls.site == calls.site[-1]] if len(calls) else calls
    rows, columns = np.divmod(own.shape, MOST_COLUMNS + 1)
    amounts = rows * np.maximum(columns, 1)
    return float(amounts[-1] / amounts[:-1].max()) if len(own) > 1 else 1.0
