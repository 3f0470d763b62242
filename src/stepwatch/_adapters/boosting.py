"""XGBoost and LightGBM: each round is a step, and its evaluation is validation."""

from __future__ import annotations

import sys
from typing import Any

from stepwatch._adapters import spans, trainer
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, within
from stepwatch._recorder import bounds, identities, names, session
from stepwatch._recorder.hot import core
from stepwatch._runfile import notes, ops, phases

_ROUNDS = (
    *("num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees", "num_round"),
    *("num_rounds", "nrounds", "num_boost_round", "n_estimators", "max_iter"),
)


def attach_xgboost(patches: Patches, xgboost: Any) -> None:
    _attach(patches, xgboost, "training", 10, ["eval_set"])


def attach_lightgbm(patches: Patches, lightgbm: Any) -> None:
    _attach(patches, lightgbm, "engine", 100, ["eval_train", "eval_valid"])


def _attach(patches: Patches, library: Any, home: str, usual: int, evaluations: list[str]) -> None:
    def train(params: Any = None, /, *args: Any, **kwargs: Any) -> Advised:
        rounds = args[1] if len(args) > 1 else kwargs.get("num_boost_round", usual)
        given = params if type(params) is dict else kwargs.get("params") or {}
        if library.__name__ == "lightgbm":  # its settings beat the argument
            rounds = next((given[key] for key in _ROUNDS if given.get(key)), rounds)
        core.seen |= names.TRAINER
        bounds.leave_to_trainer()
        trainer.plan(steps=rounds)
        stops = kwargs.get("early_stopping_rounds") or kwargs.get("callbacks")
        session.note(notes.Bounds(at_most=bool(stops or any("early_stop" in key for key in given))))
        try:
            yield
        finally:
            trainer.steps_end()

    # Each of these modules has imported it under its own name.
    for name in ("", f".{home}", ".sklearn"):
        patches.advise(sys.modules.get(library.__name__ + name), "train", train, None)
    patches.advise(library, "Booster.update", _round, "steps")
    for name in evaluations:
        patches.time(library, f"Booster.{name}", spans.VALIDATION, phases.VALIDATION)
    patches.time(library, "Booster.save_model", spans.CHECKPOINT, None)


def _round(booster: Any, /, *_: Any, **__: Any) -> Advised:
    trainer.step_starts()
    trainer.step_has_batch(ops.UNKNOWN_SIZE)
    return within(spans.FUSED_STEP, leave=(ops.UPDATE, 0, identities.number_of(booster)))
