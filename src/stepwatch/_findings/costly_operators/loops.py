"""Operators that a Python loop repeats, where one call would do."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis.trace.attribution import PYTHON, Row
from stepwatch._analysis.trace.profile import CALLS
from stepwatch._analysis.trace.profile_rows import grouped
from stepwatch._findings import thresholds
from stepwatch._findings.costly_operators.claims import Claims, calls_of
from stepwatch._findings.finding import Finding
from stepwatch._runfile.phases import BACKWARD, DATA
from stepwatch._runfile.trial_facts import Place
from stepwatch._source import independent_loops

_SCATTERS = {"aten::select_backward", "aten::slice_backward", "aten::_index_put_impl_"}


def find_slicing(claims: Claims) -> Iterator[Finding]:
    for rows in claims.by_line("select", "slice", "narrow", "index"):
        filling = [row for row in rows if row.phase == BACKWARD and row.inner & _SCATTERS]
        is_large = filling and claims.profile.limit_of(filling) != CALLS
        if is_large and calls_of(rows) >= thresholds.LOOPED_CALLS and claims.matters(filling):
            yield claims.finding(
                filling,
                "slicing",
                f"a tensor is indexed {calls_of(rows):,} times a step{{at}}, and the backward "
                "pass of each fills a gradient as large as the whole tensor",
                "Take it apart once, before the loop, with unbind() or split().",
                (0.7, 1.0),
            )


def find_growing_concatenation(claims: Claims) -> Iterator[Finding]:
    for rows in claims.by_line("cat", "concat", "concatenate", "vstack", "hstack"):
        forward = [row for row in rows if row.phase != BACKWARD]
        lengths = max((len(row.shapes) for row in forward), default=0)
        if min(lengths, calls_of(rows)) >= thresholds.LOOPED_CALLS:
            yield claims.finding(
                rows,
                "concatenation",
                f"a growing tensor is copied by {calls_of(rows):,} concatenations a step{{at}}",
                "Append the parts to a list, and concatenate it once after the loop.",
                (0.6, 1.0),
            )


def find_python_loops(claims: Claims) -> Iterator[Finding]:
    profile = claims.profile

    stateful = set[Place]()  # loops whose passes may hand something on, within a call

    def loop_around(row: Row) -> Place | None:
        """Returns the outermost loop that the row is repeated in, if its passes are independent."""
        found, keeps_state = None, False
        for place in profile.chain(row.place):
            line = independent_loops.around(place.file, place.line) if place.is_users else None
            if line and profile.repeats.get((place.file, place.line), 0) >= thresholds.LOOPED_CALLS:
                found = Place(file=place.file, line=line)
                if keeps_state:
                    stateful.add(found)
            keeps_state |= independent_loops.sets_an_attribute(place.file, place.line)
        return found

    own = [row for row in claims.left if row.phase != DATA]
    loops = {number: loop_around(rows[0]) for number, rows in grouped(own, _place).items()}
    for loop, rows in grouped(own, lambda row: loops[row.place]).items():
        small = [row for row in rows if row.name == PYTHON or profile.limit_of([row]) == CALLS]
        is_costly = claims.share(small) >= thresholds.SEVERE and calls_of(small)
        if loop is None or loop in stateful or not is_costly:
            continue
        edit = "Stack the items along a further dimension, and call each operator once for all."
        if len(max((row.shapes for row in rows if row.phase != BACKWARD), key=len)) > 1:
            edit = (
                "Call the torch._foreach_ functions on the whole list, or pad and stack the items."
            )
        yield claims.finding(
            rows,
            "python_loop",
            f"the loop{{at}} calls {calls_of(rows):,} small operators a step, and its passes "
            "don't depend on each other",
            edit,
            (0.5 * claims.share(small) / claims.share(rows), 0.99),
            loop.where,
        )
    for rows in claims.by_line("lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"):
        fed = independent_loops.feeds_only_its_state
        place = profile.places[rows[0].place]
        is_lstm = rows[0].name == "aten::lstm_cell" or profile.facts.device  # the others loop too
        if calls_of(rows) >= thresholds.LOOPED_CALLS and is_lstm and fed(place.file, place.line):
            yield claims.finding(
                rows,
                "recurrent_cell",
                f"a recurrent cell is called {calls_of(rows):,} times a step{{at}}",
                "Give the whole sequence to nn.LSTM or nn.GRU.",
                (0.2, 0.95),
            )


def _place(row: Row) -> int:
    return row.place
