"""A progress bar that appears only when a person is waiting."""

from __future__ import annotations

import sys
import threading
import time
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, NoReturn

import polars as pl

if TYPE_CHECKING:
    from tqdm import tqdm

QUIET_SECONDS = 2.0
_POLL_SECONDS = 0.2
_TRIVIAL_QUERY = pl.LazyFrame({"a": [0]}).select(pl.col("a") + 1)


class Progress:
    """Counts the rows read. How many passes a call takes depends on the data, so there is no total."""

    def __init__(self, name: str, wanted: bool | None) -> None:
        self.name, self.rows = name, 0
        self.bar: tqdm[NoReturn] | None = None
        self.lock, self.closed = threading.Lock(), False
        # Python delivers Ctrl-C to the main thread only, and Polars may run an expression on another. There, any query
        # raises KeyboardInterrupt once Polars has seen the signal. Our helper threads must not ask: Polars' own may all
        # be waiting for them.
        self.owner = threading.get_ident()
        self.poll_at = float("inf") if threading.current_thread() is threading.main_thread() else 0.0
        if wanted is None:
            watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
            self.show_at = time.monotonic() + (QUIET_SECONDS if watched else float("inf"))
        else:
            self.show_at = 0.0 if wanted else float("inf")

    def advance(self, rows: int) -> None:
        if self.closed:  # the call has ended, by an error or by Ctrl-C, and this thread is still at work
            raise CancelledError
        if time.monotonic() >= self.poll_at and threading.get_ident() == self.owner:
            self.poll_at = time.monotonic() + _POLL_SECONDS
            _TRIVIAL_QUERY.collect(engine="in-memory")  # streaming would start other groups on this stack
        with self.lock:
            self.rows += rows
            if self.bar is not None:
                self.bar.update(rows)
            elif time.monotonic() >= self.show_at:
                from tqdm import tqdm

                self.bar = tqdm(
                    desc=f"kde.{self.name}", initial=self.rows, unit=" rows read", unit_scale=True, leave=False
                )

    def close(self) -> None:
        self.closed = True
        if self.bar is not None:
            self.bar.close()
