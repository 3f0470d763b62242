"""`bench`: times ways of feeding a model against each other."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stepwatch._api.result import Result
from stepwatch._bench.stream import is_source
from stepwatch._recorder import arguments, batch_sizes

if TYPE_CHECKING:
    from stepwatch._analysis.comparisons.compared import Ranking  # noqa: F401


class Bench(Result["Ranking"]):
    """The feeds, fastest first."""

    _view = "bench_sheet"


def bench(
    feeds: Mapping[str, Any] | Sequence[Any],
    *,
    step: Callable[[Any], object] | None = None,
    batches: int = 200,
    workers: Sequence[int] | None = None,
    size: int | Callable[[Any], int] | None = None,
    quiet: bool = False,
) -> Bench:
    """Times ways of feeding a model against each other. See docs/bench.md.

    A feed is an iterable, a function that returns one, or a pair of either and a step of its
    own. `step` takes a batch. `workers` tries each DataLoader with each of these settings.
    `size` is as for `steps`.
    """
    from stepwatch._analysis.comparisons.ranking import FeedTimings
    from stepwatch._bench.feed_timer import FeedTimer
    from stepwatch._bench.rounds import Benchmark

    if step is not None and not callable(step):
        raise TypeError(f"bench()'s step must be a function, not {type(step).__name__}")
    if size is not None and not callable(size):
        arguments.count("size", size, 1)
    size_of = size if callable(size) else batch_sizes.batch_size if size is None else lambda _: size
    timers = []
    for name, feed in _named(feeds).items():
        has_step = isinstance(feed, tuple) and len(feed) == 2 and callable(feed[1])
        source, own_step = feed if has_step else (feed, step)
        if not (is_source(source) or callable(source)) or isinstance(source, (str, bytes)):
            raise TypeError(
                f"the feed {name} is a {type(source).__name__}: give an iterable of batches, or "
                "a function that returns one"
            )
        for label, count, variant in _variants(name, source, workers):
            timers.append(FeedTimer(FeedTimings(label, count), variant, own_step, size_of))
    if workers is not None and all(timer.timings.workers is None for timer in timers):
        raise ValueError("workers can only be set for a DataLoader, and no feed is one")
    return Bench(Benchmark(timers, step, arguments.count("batches", batches, 1), not quiet).run())


def _named(feeds: Any) -> dict[str, Any]:
    if not isinstance(feeds, (Mapping, list, tuple)):
        raise TypeError(f"bench() needs a dict or a list of feeds, not {type(feeds).__name__}")
    if not feeds:
        raise ValueError("bench() needs at least one feed")
    if isinstance(feeds, Mapping):
        return {str(name): feed for name, feed in feeds.items()}
    names = [getattr(feed, "__name__", type(feed).__name__) for feed in feeds]
    return {
        name if names.count(name) == 1 else f"{name} {number}": feed
        for number, (name, feed) in enumerate(zip(names, feeds, strict=True), 1)
    }


def _variants(
    name: str, source: Any, workers: Sequence[int] | None
) -> Iterator[tuple[str, int | None, Any]]:
    from stepwatch._adapters.torch.workers import is_data_loader, with_workers

    if workers is None:
        yield name, None, source
        return
    if not isinstance(workers, (list, tuple, range)) or not workers:
        raise TypeError(f"workers must be a list such as [0, 2, 4], not {workers!r}")
    counts = dict.fromkeys(arguments.count("workers", count) for count in workers)
    try:
        loader = source if is_source(source) else source()
    except Exception:  # the benchmark calls it again, and reports the error
        loader = None
    if is_data_loader(loader):
        for count in counts:
            yield f"{name}, workers={count}", count, with_workers(loader, count)
    else:
        yield name, None, source
