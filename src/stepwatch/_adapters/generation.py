"""transformers' `generate`: its time, the prompt's part, and how many tokens it decodes."""

from __future__ import annotations

import os
from typing import Any

from stepwatch._adapters import spans
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, caller, within
from stepwatch._passive import attribute, shape_of
from stepwatch._recorder import bounds, call_sites, identities, names, run_state, session
from stepwatch._recorder.hot import core
from stepwatch._runfile import ops
from stepwatch._runfile.notes import Generation

_INPUTS = ("inputs", "input_ids")


class _Totals:
    def __init__(self) -> None:
        self.positions = self.checked = self.ended = 0
        self.unchecked_rows = self.length = 0  # of the latest batch
        self._noted = Generation(positions=0, checked=0, ended=0)
        if session.current is not None:
            session.current.flusher.name_notes.append(self._notes)

    def check(self, rows: int, real_tokens: int) -> None:
        """Takes in how many tokens some of the latest rows had before they ended."""
        if 0 < rows <= self.unchecked_rows:
            self.unchecked_rows -= rows
            self.checked += rows * self.length
            self.ended += max(0, rows * self.length - real_tokens)

    def _notes(self) -> list[Any]:
        before = self._noted
        self._noted = Generation(positions=self.positions, checked=self.checked, ended=self.ended)
        return [self._noted] * (self._noted != before)


def attach(patches: Patches, module: Any) -> None:
    folder = os.path.dirname(os.path.dirname(module.__file__)) + os.sep

    def generate(model: Any, /, *args: Any, **kwargs: Any) -> Advised:
        argument = 0 if args else next((name for name in _INPUTS if name in kwargs), None)
        rows, columns, *_ = *(shape_of(args[0] if args else kwargs.get(str(argument))) or ()), 0, 0
        is_outermost = spans.FORWARD.ready()
        if is_outermost:
            site = _site(folder, argument)
            call = ops.pack_call(identities.number_of(model), site.number, 0, rows, columns)
            bounds.call_seen(caller(), site.number)
            core.mark(ops.FORWARD, *call)
        try:
            result = yield from within(spans.GENERATE)
        finally:
            if is_outermost:
                core.mark(ops.FORWARD_END)
        shape = shape_of(result) or shape_of(attribute(result, "sequences"))
        if shape and len(shape) == 2 and not core.inside(names.VALIDATION):
            starts_anew = attribute(attribute(model, "config"), "is_encoder_decoder")
            totals = run_state.part(_Totals)
            totals.unchecked_rows, totals.length = (
                shape[0],
                shape[1] - (1 if starts_anew else columns),
            )
            totals.positions += shape[0] * totals.length

    patches.advise(module, "GenerationMixin.generate", generate, "generation")
    patches.time(module, "GenerationMixin._prefill", spans.PROMPT, None)


def _site(folder: str, argument: int | str | None) -> call_sites.Site:
    frame = caller()
    if (site := call_sites.find(key := call_sites.key_at(frame))) is None:
        site = call_sites.add(key, frame, folder)
        site.generates, site.has_tokens, site.argument = True, True, argument
        call_sites.changed()
    return site


def completions_seen(completions: Any) -> None:
    """Takes the lists of ids that a trainer has cut off at their ends."""
    if type(completions) is list and all(type(one) is list for one in completions):
        run_state.part(_Totals).check(len(completions), sum(map(len, completions)))


def attach_tokenizers(patches: Patches, module: Any) -> None:
    """A tokenizer makes a list of each row that it decodes, which shows the padding at its end."""

    def decode(tokenizer: Any, /, token_ids: Any = None, *_: Any, **__: Any) -> None:
        totals = run_state.part(_Totals)
        if type(token_ids) is list and 0 < totals.length <= len(token_ids):
            tail = token_ids[len(token_ids) - totals.length :]
            run = next((n for n, one in enumerate(reversed(tail)) if one != tail[-1]), len(tail))
            vocabulary = attribute(tokenizer, "_tokenizer")  # the library's own, in Rust
            special = vocabulary.get_added_tokens_decoder() if vocabulary else {}
            if tail[-1] not in special:
                totals.check(1, len(tail))
            else:  # the padding may be the very token that ends a sequence
                is_the_end = run == len(tail) or tail[-run - 1] not in special
                totals.check(1, len(tail) - run + is_the_end)

    kind = (
        "TokenizersBackend" if hasattr(module, "TokenizersBackend") else "PreTrainedTokenizerFast"
    )
    patches.advise(module, f"{kind}._decode", decode, None)
