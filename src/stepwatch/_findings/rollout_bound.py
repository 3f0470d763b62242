"""Making the experience that is learnt from takes much of the loop."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis import lines
from stepwatch._analysis.job import Job
from stepwatch._analysis.lines import Line
from stepwatch._findings import generating
from stepwatch._findings.finding import Finding, at, where
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Flags
from stepwatch._units import percent


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    if not (level := ledger.severity(ledger.left_s(phases.ROLLOUT))):
        return
    if any(phases.GENERATE in path[1:] for path in job.loop_own_times):
        yield _of_a_language_model(job, ledger, level)
        return
    table, spent = job.training.table, ledger.spent_s(phases.ROLLOUT)
    rollout = table.tree.booked_to(phases.ROLLOUT)
    policy = rollout & table.tree.inside(phases.POLICY)
    environment = rollout & table.tree.inside(phases.ENVIRONMENT) & ~policy
    rest = rollout & ~policy & ~environment
    policy_s, environment_s = (float(table.seconds(one).sum()) for one in (policy, environment))
    rest_s = spent - policy_s - environment_s
    line = _busiest(job, environment if environment_s else rest)
    parts = [f"the policy takes {percent(ledger.share(policy_s))}"] * (policy_s > 0)
    if environment_s:
        parts.append(f"the environment takes {percent(ledger.share(environment_s))}{at(line)}")
    if parts and ledger.severity(rest_s):
        rest_share = percent(ledger.share(rest_s))
        parts.append(f"other code takes {rest_share}{at(_busiest(job, rest))}")
    what = "acting in the environment" if environment_s else "generating"
    if environment_s > spent - environment_s:
        advice = "Step several environments in other processes, or make each step cheaper."
    elif environment_s:
        advice = "Step several environments at once, so that the policy acts on them in one batch."
    else:
        advice = "Generate larger batches at a time."
    yield Finding(
        kind="rollout-bound",
        phase=phases.ROLLOUT,
        cost_s=ledger.claim(phases.ROLLOUT),
        severity=level,
        where=where(line),
        message=f"Rollout-bound ({level}): {what} takes {ledger.of_loop(spent)}"
        f"{': ' * bool(parts)}{'; '.join(parts)}.",
        advice=advice,
    )


def _of_a_language_model(job: Job, ledger: Ledger, level: str) -> Finding:
    tree, spent = job.training.table.tree, ledger.spent_s(phases.ROLLOUT)
    parts = {
        name: sum(s for path, s in job.loop_own_times.items() if path[:2] == (phases.ROLLOUT, name))
        for name in (phases.GENERATE, phases.REWARD, phases.REFERENCE)
    }
    largest, line = max(parts, key=parts.__getitem__), None
    advice = generating.advice(job)
    if largest == phases.REWARD:
        line = _busiest(job, tree.inside(phases.REWARD))
        advice = "Score the completions in one batch, or in several processes."
    elif largest == phases.REFERENCE:
        advice = "Run the reference model in a lower precision, or do without it: beta=0 in trl."
    ranked = sorted(parts.items(), key=lambda one: -one[1])
    each = ", ".join(f"{name} {percent(ledger.share(s))}" for name, s in ranked if s)
    return Finding(
        kind="rollout-bound",
        phase=phases.ROLLOUT,
        cost_s=ledger.claim(phases.ROLLOUT),
        severity=level,
        where=where(line),
        message=f"Rollout-bound ({level}): rollouts take {ledger.of_loop(spent)}: "
        f"{each}{at(line)}.",
        advice=advice,
    )


def _busiest(job: Job, nodes: Flags) -> Line | None:
    return next(iter(lines.hot_spots([lines.in_loop(job.training, nodes)])), None)
