"""A progress bar that appears only when a person is waiting."""

from __future__ import annotations

import sys
import threading
import time
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm

QUIET_SECONDS = 2.0


class Progress:
    """Counts the rows read. How many passes a call takes depends on the data, so there is no total."""

    def __init__(self, name: str, wanted: bool | None) -> None:
        self.name, self.rows = name, 0
        self.bar: tqdm[NoReturn] | None = None
        self.lock, self.closed = threading.Lock(), False
        if wanted is None:
            watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
            self.show_at = time.monotonic() + (QUIET_SECONDS if watched else float("inf"))
        else:
            self.show_at = 0.0 if wanted else float("inf")

    def advance(self, rows: int) -> None:
        if self.closed:  # the call has ended, by an error or by Ctrl-C, and this thread is still at work
            raise CancelledError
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
