"""Time and peak memory of the default estimators on a Parquet scan, and what each part sends back from an executor."""

import timing

# isort: split
import pickle
import tempfile
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import data
import polars as pl
from timing import MB, figure, in_new_process, verdict

from polars_kde import kde

ROWS = 60_000_000
FILE_ROWS = 5_000_000
EAGER_ROWS = 100_000_000  # more than this are never collected
MEMORY_LIMIT = 400 * MB
METHODS = {"density": ["x"], "locpoly": ["x", "y"], "binscatter": ["x", "y"]}


class Scan(NamedTuple):
    seconds: float
    peak: int
    passes: float
    collect: float | None = None
    eager: float | None = None

    @property
    def allowed(self):
        return self.passes * self.collect + 1.5 * self.eager


@contextmanager
def parquet_files(rows):
    size = min(FILE_ROWS, -(-rows // 4))
    with tempfile.TemporaryDirectory() as folder:
        for index, start in enumerate(range(0, rows, size)):
            data.table(min(size, rows - start), seed=index).write_parquet(Path(folder, f"{index:04}.parquet"))
        yield sorted(Path(folder).iterdir())


def estimate(method, source, executor=None):
    return getattr(kde(source, executor, progress=False), method)(*METHODS[method]).lazy().collect()


def _streamed(method, files, rows):
    scan, heights = pl.scan_parquet(files), []
    seconds, _ = timing.timed(partial(estimate, method, scan))
    peak = timing.peak_memory()

    def counted(batch):
        heights.append(batch.height)
        return batch

    again, _ = timing.timed(
        partial(estimate, method, scan.select(METHODS[method]).map_batches(counted, streamable=True))
    )
    return min(seconds, again), peak, sum(heights) / rows


def _collected(method, files):
    (collect,), (frame,) = timing.best_of(pl.scan_parquet(files).select(METHODS[method]).collect, seconds=0, least=2)
    (eager,), _ = timing.best_of(partial(estimate, method, frame), seconds=0, least=2)
    return collect, eager


def measure(method, files, rows):
    streamed = in_new_process(_streamed, method, files, rows)
    return Scan(*streamed, *(in_new_process(_collected, method, files) if rows <= EAGER_ROWS else ()))


class Metered(Executor):
    """Runs each task at once, and weighs the pickles that a remote worker would get and give."""

    def __init__(self):
        self.tasks = self.sent = self.returned = 0

    def submit(self, function, /, *arguments):
        future = Future()
        self.tasks += 1
        self.sent += len(pickle.dumps((function, arguments)))
        future.set_result(function(*arguments))
        self.returned += len(pickle.dumps(future.result()))
        return future


def scan_row(method, files, rows):
    scan = measure(method, files, rows)
    times = ["–"] * 4
    if scan.eager is not None:
        times = [*map(figure, (scan.collect, scan.eager, scan.allowed)), verdict(scan.seconds <= scan.allowed)]
    memory = figure(scan.peak / MB), verdict(scan.peak <= MEMORY_LIMIT)
    return f"`{method}`", figure(scan.seconds), f"{scan.passes:.1f}", *times, *memory


def traffic_row(method, files, rows):
    executor = Metered()
    estimate(method, [pl.scan_parquet(file) for file in files], executor)
    sizes = 8 * len(METHODS[method]) * rows, executor.sent, executor.returned
    return f"`{method}`", executor.tasks // len(files), *(f"{size // len(files):,}" for size in sizes)


def main():
    parser = timing.command_line(__doc__, filtered=False)
    parser.add_argument("rows", nargs="?", type=int, default=ROWS, help="the files take about 16 bytes a row")
    options = parser.parse_args()
    rows = data.scaled(options.rows, options.scale)
    timing.print_machine(options.scale)
    with parquet_files(rows) as files:
        timing.print_table(
            f"A Parquet scan of {rows:,} rows",
            ["method", "scan, s", "passes", "collect, s", "eager, s", "allowed, s", "met", "peak, MB", "under 400 MB"],
            (scan_row(method, files, rows) for method in METHODS),
        )
        print("\nAllowed is the time to collect the columns once for each pass, plus 1.5 times the eager call.")
        timing.print_table(
            f"Bytes for each of {len(files)} parts, through an executor",
            ["method", "passes", "its columns", "sent to it", "sent back"],
            (traffic_row(method, files, rows) for method in METHODS),
        )


if __name__ == "__main__":
    main()
