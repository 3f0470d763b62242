"""The model's time by layer. The phases are measured in every step; inspected rounds split them."""

from __future__ import annotations

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from stepwatch._analysis.events.lookups import layer_names_of
from stepwatch._analysis.results import LayerRow
from stepwatch._analysis.training import Training
from stepwatch._runfile import phases
from stepwatch._runfile.notes import InspectedRound
from stepwatch._runfile.phases import BACKWARD, FORWARD

_DISTURBED = 1.5  # times the usual round: something else happened in it
_STANDS_OUT = 2.0  # times its like siblings, for a block to be listed apart
_OPENED, _LISTED = 0.10, 0.02  # of all the models' time
_EXPLAINED = 0.7  # of a layer, by its listed parts

# The rows that are no module.
SELF, RECOMPUTATION, OUTSIDE = "[self]", "[recomputation]", "[outside modules]"

Seconds = dict[str, dict[str, float]]  # by phase, then by the layer's number


def own_seconds(training: Training) -> Seconds:
    """Returns each layer's time in the whole loop, without its children's.

    Layer "0" is the code outside any module, and "-n" is the recomputation of layer n.
    """
    rounds, table = _undisturbed(training), training.table
    found: Seconds = {FORWARD: {}, BACKWARD: {}}
    for phase in found if rounds else ():
        each = table.seconds(table.tree.inside(phase) & table.training_nodes())
        sampled = sum((Counter(vars(one)[phase]) for one in rounds), Counter[str]())
        # Forward may hold more than the modules' calls, such as the loss.
        in_rows = sum(
            each[training.rows_of(one)].sum() * 1e9 - one.overhead_ns.get(phase, 0)
            for one in rounds
        )
        is_whole = phase == BACKWARD or training.passes > table.steps.count.sum() * rounds[0].passes
        whole = max(sampled.total(), 0 if is_whole else in_rows, 1)
        found[phase] = {layer: float(each.sum()) * ns / whole for layer, ns in sampled.items()}
        unseen = float(each.sum()) * (1 - sampled.total() / whole) if sampled else 0.0
        found[phase]["0"] = found[phase].get("0", 0.0) + unseen
    return found


def _undisturbed(training: Training) -> list[InspectedRound]:
    """Returns the timed rounds that hold training alone, at about its usual pace."""
    if not (rounds := [one for one in training.rounds if one.backward]):
        return []
    # What follows a step is in its row, and so in the round of the next. A compile is within it.
    apart = np.roll(training.table.seconds_of(*phases.NOT_TRAINING), 1)
    apart += training.table.seconds_of(phases.COMPILE)
    rounds = [one for one in rounds if not apart[training.rows_of(one)].any()]

    def pace(one: InspectedRound) -> float:
        return (sum(one.forward.values()) + sum(one.backward.values())) / one.passes

    alike = defaultdict[tuple[str, ...], list[float]](list)
    for one in rounds:
        alike[tuple(one.sites)].append(pace(one))
    usual = {sites: statistics.median_low(paces) for sites, paces in alike.items()}
    return [one for one in rounds if pace(one) <= _DISTURBED * usual[tuple(one.sites)]]


@dataclass
class _Node:
    type: str = ""
    parameters: int = 0
    forward_s: float = 0.0
    backward_s: float = 0.0
    count: int = 1
    parts: dict[str, _Node] = field(default_factory=dict)

    @property
    def time_s(self) -> float:
        return self.forward_s + self.backward_s

    def structure(self) -> object:
        return self.type, self.parameters, *((n, one.structure()) for n, one in self.parts.items())


def layers_of(training: Training) -> list[LayerRow]:
    """Depth first, costliest first. Of several models, each one's name leads its layers'."""
    spent, models = own_seconds(training), dict[str, _Node]()
    for number, name in layer_names_of(training.process.file).items():
        parts = models
        for part in (name.model, *filter(None, name.path.split("."))):
            node = parts.setdefault(part, _Node())
            node.forward_s += spent[FORWARD].get(number, 0.0)
            node.backward_s += spent[BACKWARD].get(number, 0.0)
            parts = node.parts
        node.type, node.parameters = name.type, name.parameters
        if again := spent[BACKWARD].get(f"-{number}"):
            root = models[name.model]
            root.backward_s += again
            root.parts.setdefault(RECOMPUTATION, _Node("checkpointing")).backward_s += again
    total = sum(one.time_s for one in models.values())
    listed, rows = _costliest(models, total), []
    for model, node in listed:
        own = list(_rows(model, (), node, total))
        is_explained = sum(one.time_s for one in own if one.depth == 1) >= _EXPLAINED * node.time_s
        if len(listed) > 1:
            own = [replace(one, name=f"{model}.{one.name}") for one in own]
        whole = [replace(own[0], name=model)]
        rows += whole * (len(listed) > 1 or not is_explained) + own[1:]
    forward_s, backward_s = (spent[one].get("0", 0.0) for one in (FORWARD, BACKWARD))
    outside = LayerRow(OUTSIDE, "code", forward_s, backward_s, "", 0, 1)
    rows += [outside] if rows and outside.time_s > _LISTED * total else []
    return rows


def _costliest(parts: dict[str, _Node], total: float) -> list[tuple[str, _Node]]:
    listed = [(name, one) for name, one in parts.items() if one.time_s > _LISTED * total]
    return sorted(listed, key=lambda part: -part[1].time_s)


def _rows(model: str, path: tuple[str, ...], node: _Node, total: float) -> Iterator[LayerRow]:
    times = node.forward_s, node.backward_s
    yield LayerRow(".".join(path), node.type, *times, model, len(path), node.count)
    if node.time_s >= _OPENED * total:
        parts = _with_repeats_summed(node.parts)
        if _costliest(parts, 0.0):
            parts[SELF] = _Node(
                node.type,
                forward_s=max(0.0, node.forward_s - sum(one.forward_s for one in parts.values())),
                backward_s=max(0.0, node.backward_s - sum(p.backward_s for p in parts.values())),
                count=node.count,
            )
        for name, part in _costliest(parts, total):
            yield from _rows(model, (*path, name), part, total)


def _with_repeats_summed(parts: dict[str, _Node]) -> dict[str, _Node]:
    numbered = [name for name in parts if name.isdecimal()]
    alike = defaultdict[object, list[str]](list)
    for name in numbered:
        alike[parts[name].structure()].append(name)
    summed = dict(parts)
    for names in alike.values():
        usual = statistics.median_low(parts[name].time_s for name in names)
        names = [name for name in names if parts[name].time_s <= _STANDS_OUT * usual]
        if len(names) > 1:
            label = "*" if len(names) == len(numbered) else _label(list(map(int, names)))
            summed[label] = _sum([summed.pop(name) for name in names])
    return summed


def _sum(nodes: list[_Node]) -> _Node:
    return _Node(
        nodes[0].type,
        nodes[0].parameters,
        sum(one.forward_s for one in nodes),
        sum(one.backward_s for one in nodes),
        sum(one.count for one in nodes),
        {name: _sum([one.parts[name] for one in nodes]) for name in nodes[0].parts},
    )


def _label(numbers: list[int]) -> str:
    """As in "[2-7]", "[1,4]", or "[0,2..18]" for every other one."""
    gaps = {b - a for a, b in itertools.pairwise(numbers)}
    if gaps == {1}:
        return f"[{numbers[0]}-{numbers[-1]}]"
    if len(numbers) > 3:
        return f"[{numbers[0]},{numbers[1]}..{numbers[-1]}]"
    return f"[{','.join(map(str, numbers))}]"


def explaining(rows: list[LayerRow]) -> list[LayerRow]:
    """Returns rows that don't overlap, costliest first: the models, or one's deepest parts."""
    found, skipped_below = [row for row in rows if not row.model], None
    rows = [row for row in rows if row.model]
    if len(models := [row for row in rows if not row.depth]) > 1:
        return sorted(models + found, key=lambda row: -row.time_s)
    for at, row in enumerate(rows):
        if skipped_below is not None and row.depth > skipped_below:
            continue
        end = next((n for n in range(at + 1, len(rows)) if rows[n].depth <= row.depth), None)
        parts = [one.time_s for one in rows[at:end] if one.depth == row.depth + 1]
        skipped_below = None if sum(parts) >= _EXPLAINED * row.time_s else row.depth
        found += [row] * (skipped_below is not None)
    return sorted(found, key=lambda row: -row.time_s)
