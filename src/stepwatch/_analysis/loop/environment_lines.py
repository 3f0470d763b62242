"""Tells from the source whether a model acts in an environment that no adapter times."""

from __future__ import annotations

from stepwatch._runfile.notes import CallSite, FeedbackCall, Lines


def lines_of(site: CallSite) -> Lines:
    """Returns the lines that step an environment with a call's output, or none.

    That the output comes back as the input is not enough: so it does in a solver, an unrolled
    forecast and a sampler.
    """
    if site.has_tokens:
        return ()
    found = [line for call in site.feedback_calls if _is_a_step(call) for line in call.lines]
    return found or site.environment_lines


def _is_a_step(call: FeedbackCall) -> bool:
    """Returns whether a call has two of the three marks of `state, reward, done = env.step(a)`."""
    return call.is_named_step + (not call.takes_state) + (call.other_results >= 2) >= 2
