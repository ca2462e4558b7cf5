"""Rows for the engine: from a frame in memory, from a scan, or from parts on an executor."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_kde._core.arrays import Array
from polars_kde._core.data.rows import Block, MemoryRows, P, Rows, S, Summary, T, Totals, Transform
from polars_kde._io.batch import Batch
from polars_kde._io.codebook import Codebook, SourceChangedError, Survey
from polars_kde._io.columns import AnyFrame, Columns, Used, naming_part
from polars_kde._io.progress import Progress
from polars_kde._io.threads import free_threads, side_by_side
from polars_kde._io.units import as_floats

BATCH_ROWS = 2**18
HELD_BYTES = 2**25  # rows that take no more than this are read once and kept
_MOST_SHARED_TOTALS = 2**21  # each thread needs its own copy
_MOST_SHARES = 4  # of one pass; more threads would mostly wait for the interpreter


@dataclass(frozen=True)
class Source:
    """Frames that count as one."""

    parts: tuple[AnyFrame, ...]
    executor: Executor | None = None
    progress: bool | None = None

    @property
    def lazy(self) -> bool:
        return any(isinstance(part, pl.LazyFrame) for part in self.parts)

    def open(
        self, columns: Columns, more_keys: pl.DataFrame | None, progress: Progress
    ) -> tuple[Codebook, Rows] | None:
        """For parts that are cut down to `columns`. None if there is no row at all."""

        def codebook(survey: Survey) -> Codebook:
            return Codebook(columns, survey if more_keys is None else survey.with_keys(more_keys))

        frame = self._in_memory()
        if frame is None:
            surveys, marks = zip(*_on_each(self, partial(_survey_part, columns), progress), strict=True)
            if not any(mark[0] for mark in marks):
                return None
            book = codebook(Survey.merge([survey for survey in surveys if survey]))
            return book, _StreamedRows(self, book, marks, progress)
        if not frame.height:
            return None
        batch = Batch.of(frame, columns)
        book = codebook(Survey.of(batch, columns))
        return book, _FrameRows(book.block(batch), progress)

    def _in_memory(self) -> pl.DataFrame | None:
        """All the rows, if they are already in memory or are few."""
        if self.executor is not None:
            return None
        if len(self.parts) == 1 and isinstance(self.parts[0], pl.DataFrame):
            return self.parts[0]
        held, size = [], 0.0
        for index, part in enumerate(self.parts):
            with naming_part(index, len(self.parts), SourceChangedError):
                for batch in _batches(part):
                    held.append(batch)
                    if (size := size + batch.estimated_size()) > HELD_BYTES:
                        return None
        return pl.concat(held) if held else pl.DataFrame()


class _FrameRows(MemoryRows):
    def __init__(self, block: Block, progress: Progress) -> None:
        super().__init__(block)
        self.progress = progress

    def read(self, rows: int) -> None:
        self.progress.advance(rows)

    def shares(self, summary: Summary) -> int:
        if isinstance(summary, Totals) and summary.sums.size > min(len(self.block), _MOST_SHARED_TOTALS):
            return 1
        return min(len(self.block) // max(summary.thread_rows, summary.block_rows), free_threads(), _MOST_SHARES)

    def each(self, work: Callable[[P], T], pieces: Sequence[P]) -> list[T]:
        return side_by_side(work, pieces)


@dataclass
class _StreamedRows(Rows):
    source: Source
    codebook: Codebook
    marks: Sequence[Array]
    progress: Progress
    transforms: tuple[Transform, ...] = ()
    held: Rows | None = field(default=None, repr=False)

    budget = 2**20

    def map(self, transform: Transform) -> Rows:
        return self.held.map(transform) if self.held else replace(self, transforms=(*self.transforms, transform))

    def fold(self, summary: S) -> S:
        if self.held:
            return self.held.fold(summary)
        reader = _Reader(self.codebook, self.transforms)
        if self.source.executor is None:
            # A batch of groups, or the few rows in some cells, may be small enough to keep for the next pass.
            kept = _Kept() if self.transforms else None
            for index, part in enumerate(self.source.parts):
                with naming_part(index, len(self.marks), SourceChangedError):
                    reader.add(summary, part, self.marks[index], self.progress.advance, kept)
            summary.close()
            self.held = _FrameRows(Block.join(kept.blocks), self.progress) if kept and kept.blocks else None
            return summary
        results = _on_each(self.source, partial(_fold_part, reader, summary, self.marks), self.progress)
        total = copy.deepcopy(next(results)[0])  # what a worker sends may be read-only
        for other, _ in results:
            total.merge(other)
        return total


class _Kept:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.size = 0

    def add(self, block: Block) -> None:
        self.size += block.n_bytes
        if self.size > HELD_BYTES:
            self.blocks.clear()
        else:
            self.blocks.append(Block.join([block]))  # a copy, which frees the batch that it may be a view of


@dataclass(frozen=True)
class _Reader:
    codebook: Codebook
    transforms: tuple[Transform, ...]

    def add(
        self, summary: Summary, part: AnyFrame, mark: Array, advance: Callable[[int], None], kept: _Kept | None
    ) -> None:
        """Add a part's rows, which must be the ones that left `mark`."""
        seen, failure = np.zeros(mark.shape), None
        for frame in _batches(part):
            batch = Batch.of(frame, self.codebook.columns)
            seen += _mark(frame.height, batch, self.codebook.columns)
            try:
                self._add_block(summary, self.codebook.block(batch), kept)
            except IndexError as error:  # what a row that was not there before does to cells laid out without it
                failure = error
            advance(frame.height)
        rows_differ, (totals, sizes) = (seen[:2] != mark[:2]).any(), mark[2:].reshape(2, -1)
        if rows_differ or (np.abs(seen[2:].reshape(2, -1) - [totals, sizes]) > 1e-11 * sizes).any():
            raise SourceChangedError
        if failure:
            raise failure

    def _add_block(self, summary: Summary, block: Block, kept: _Kept | None) -> None:
        for transform in self.transforms:
            block = transform(block) if len(block) else block
        if kept and len(block):
            kept.add(block)
        for piece in block.pieces(summary.block_rows):
            summary.add(piece)


def _mark(height: int, batch: Batch, columns: Columns) -> Array:
    """Totals that tell whether a later pass sees the same rows: two counts, then Σv and Σ|v| of each number.

    Each group's rows count with a factor of their own, so rows that move to another group show too.
    """
    if not batch.rows.height:
        return np.pad([float(height)], (0, 1 + 2 * len(_marked(columns))))
    factor = np.ones(1)
    if batch.keys.width:  # as text, since the codes of categories differ between processes
        factor = 1 + batch.keys.with_columns(cs.categorical().cast(pl.String)).hash_rows().to_numpy() / 2**64
    values = [as_floats(batch.rows.get_column(column.label).to_physical()) for column in _marked(columns)]
    return np.array([height, batch.rows.height, *(batch.runs.sum(v) @ factor for v in [*values, *map(np.abs, values)])])


def _marked(columns: Columns) -> list[Used]:
    return [
        column
        for column in columns.used
        if column.role != "by" and (column.dtype.is_numeric() or column.dtype.is_temporal())
    ]


def _batches(part: AnyFrame) -> Iterator[pl.DataFrame]:
    if isinstance(part, pl.DataFrame):
        return part.iter_slices(BATCH_ROWS)
    return part.collect_batches(chunk_size=BATCH_ROWS, engine="streaming")


def _survey_part(
    columns: Columns, index: int, part: AnyFrame, advance: Callable[[int], None]
) -> tuple[Survey | None, Array]:
    surveys, mark = [], np.zeros(2 + 2 * len(_marked(columns)))
    for frame in _batches(part):
        batch = Batch.of(frame, columns)
        surveys.append(Survey.of(batch, columns))
        with np.errstate(all="ignore"):
            mark += _mark(frame.height, batch, columns)
        if len(surveys) > 16:
            surveys = [Survey.merge(surveys)]
        advance(frame.height)
    return Survey.merge(surveys) if surveys else None, mark


def _fold_part(
    reader: _Reader, empty: S, marks: Sequence[Array], index: int, part: AnyFrame, advance: Callable[[int], None]
) -> tuple[S, Array]:
    summary = copy.deepcopy(empty)  # threads would share it
    with np.errstate(all="ignore"):
        reader.add(summary, part, marks[index], advance, None)
        summary.close()
    return summary, marks[index]


def _unwatched(rows: int) -> None:
    """A worker has no bar to advance."""


def _on_each(
    source: Source, task: Callable[[int, AnyFrame, Callable[[int], None]], tuple[T, Array]], progress: Progress
) -> Iterator[tuple[T, Array]]:
    """The task's result and mark for each part, in order."""
    parts, executor = source.parts, source.executor
    futures = [executor.submit(task, index, part, _unwatched) for index, part in enumerate(parts)] if executor else []
    try:
        for index, part in enumerate(parts):
            with naming_part(index, len(parts), SourceChangedError):
                result = futures.pop(0).result() if executor else task(index, part, progress.advance)
            progress.advance(int(result[1][0]) if executor else 0)
            yield result
    finally:
        for future in futures:
            future.cancel()
