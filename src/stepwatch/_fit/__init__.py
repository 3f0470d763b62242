"""`fit`: a ready, timed training loop. It is a client of the public marks like any other."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stepwatch._api.record import check_options, keep_implicit_run, record
from stepwatch._recorder import arguments

if TYPE_CHECKING:
    from stepwatch._fit.loop import FitResult


def fit(
    train_step: Callable[[Any], Any],
    data: Any,
    evaluate: Callable[[Any], Any] | None = None,
    validation: Any = None,
    *,
    epochs: int = 1,
    evaluate_train: bool = False,
    size: int | Callable[[Any], int] | None = None,
    unit: str = "samples",
    tensorboard: str | os.PathLike[str] | None = None,
    tensorboard_after: int = 0,
    save: Callable[[str], object] | None = None,
    load: Callable[[str], object] | None = None,
    output: Callable[[str], object] | None = None,
    snapshots: str | os.PathLike[str] = "snapshots",
    save_every: int = 1,
    name: str | None = None,
    **options: Any,
) -> FitResult:
    """Trains for `epochs`, with the live line and full timing. See docs/reference.md.

    `train_step` and `evaluate` take a batch, and return a loss, a dict of metrics or None.
    `save(path)` is called every `save_every` epochs, at the end, and on Ctrl-C or SIGTERM.
    With `load`, training goes on from the latest snapshot. Other options are `record`'s.
    """
    from stepwatch._fit.epoch_data import EpochData
    from stepwatch._fit.interrupts import Interrupts
    from stepwatch._fit.loop import FitLoop, FitResult
    from stepwatch._fit.scalar_writer import TensorBoardLog
    from stepwatch._fit.snapshots import Snapshots, rank_and_size

    _check(train_step, evaluate=evaluate, save=save, load=load, output=output)
    if (evaluate is None) == (validation is not None or evaluate_train):
        raise ValueError("fit() needs evaluate together with validation data or evaluate_train")
    if output is not None and save is None:
        raise ValueError("fit() calls output after each snapshot, so it needs save")
    check_options(name, **options)
    if not callable(size):
        arguments.optional_count("size", size, 1)
    source = EpochData(data, "the training data", size)
    evaluation_sets = {"train_set": source} if evaluate_train else {}
    if validation is not None:
        evaluation_sets["validation"] = EpochData(validation, "the validation data", size)
    rank, ranks = rank_and_size()
    plots_after = arguments.count("tensorboard_after", tensorboard_after)
    loop = FitLoop(
        train_step=train_step,
        evaluate=evaluate,
        data=source,
        evaluation_sets=evaluation_sets,
        epochs=arguments.count("epochs", epochs, 1),
        unit=unit,
        plots=TensorBoardLog(None if rank else tensorboard, plots_after),
        snapshots=Snapshots(snapshots, rank, ranks),
        save=save,
        save_every=arguments.count("save_every", save_every, 1),
        output=output,
        interrupts=Interrupts(active=save is not None),
    )
    if save is not None:
        loop.snapshots.prepare()
    if load is not None:
        loop.resume(load)
    left = epochs - loop.state.epochs_done
    for other in evaluation_sets.values():
        other.require_passes(left)
    source.require_passes(left * (1 + evaluate_train))

    keep_implicit_run()
    run = record(name, **{"attach": True, **options})
    try:
        with loop.interrupts:
            try:
                loop.run()
            finally:
                loop.plots.close()
    except BaseException as error:
        run._close(error)
        raise
    run._close(None if loop.interrupts.received is None else KeyboardInterrupt())
    loop.interrupts.pass_on()
    return FitResult(loop.state.history, run.report(), loop.snapshot)


def _check(train_step: object, **optional: object) -> None:
    given = {name: value for name, value in optional.items() if value is not None}
    for name, function in {"train_step": train_step, **given}.items():
        if not callable(function):
            raise TypeError(f"fit()'s {name} must be a function, not {type(function).__name__}")
