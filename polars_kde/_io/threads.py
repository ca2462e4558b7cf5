"""Independent pieces of work on threads, within the number that Polars may use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import TypeVar

import polars as pl

P = TypeVar("P")
T = TypeVar("T")

_MOST_THREADS = 8  # each holds a batch's working memory
_SHARING = ContextVar("sharing", default=False)


def free_threads() -> int:
    return 1 if _SHARING.get() else min(pl.thread_pool_size(), _MOST_THREADS)


def side_by_side(work: Callable[[P], T], pieces: Sequence[P]) -> list[T]:
    """The calling thread takes its turn too, so that it can notice Ctrl-C."""
    if len(pieces) < 2 or (helpers := min(free_threads(), len(pieces)) - 1) == 0:
        return [work(piece) for piece in pieces]
    waiting, results = iter(range(len(pieces))), dict[int, T]()

    def take_turns() -> None:
        _SHARING.set(True)
        try:
            for index in waiting:
                results[index] = work(pieces[index])
        finally:
            list(waiting)  # after an error, nothing is left for the others

    pool = ThreadPoolExecutor(helpers, __name__)
    try:
        # A copy of the context carries NumPy's error state to the threads.
        futures = [pool.submit(copy_context().run, take_turns) for _ in range(helpers)]
        copy_context().run(take_turns)
        for future in futures:
            future.result()
    finally:
        pool.shutdown(wait=False)
    return [results[index] for index in range(len(pieces))]
