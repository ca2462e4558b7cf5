"""How the engine sees data: a stream of blocks that is folded into summaries.

An estimator never holds the rows. It hands `Rows.fold` an empty `Summary`, and gets it back filled, whether the rows
are in memory, in a file or on other machines. So summaries and transforms must pickle, and must not refer to `Rows`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import ClassVar, Self, TypeVar

import numpy as np

from polars_kde._core.arrays import Array, Runs
from polars_kde._core.caching import cached


@dataclass(eq=False)
class Block:
    """Usable rows, sorted by group. Every column has the rows on its last axis, and none is ever written to."""

    groups: Array  # the groups that have rows here, ascending
    runs: Runs  # their rows
    x: Array  # (columns, rows)
    y: Array | None = None
    scatter: Array | None = None  # Σw(y − mean)², where a row stands for several that differ in y
    count: Array | None = None  # identical rows that each stands for; None is 1
    weight: Array | None = None  # their total sampling weight; None is 1
    square: Array | None = None  # their total squared weight; None is 1
    cluster: Array | None = None  # numbered from 0 within each group
    controls: Array | None = None  # (numeric controls, rows)
    categories: Array | None = None  # (categorical controls, rows), numbered from 0 over all groups
    effects: Array | None = None  # (absorbed effects, rows), numbered from 0 within each group

    COLUMNS: ClassVar = (
        "x",
        "y",
        "scatter",
        "count",
        "weight",
        "square",
        "cluster",
        "controls",
        "categories",
        "effects",
    )

    @classmethod
    def of(cls, group: Array, x: Array, **columns: Array | None) -> Block:
        """A block from the sorted group number of each row."""
        runs = Runs.of_equal(group)
        return cls(group[runs.first], runs, x, **columns)

    @classmethod
    def join(cls, blocks: Sequence[Block]) -> Block:
        """One block with the rows of all."""
        group = np.concatenate([block.group for block in blocks])
        order = group.argsort(kind="stable")
        names = [name for name in cls.COLUMNS if getattr(blocks[0], name) is not None]
        columns = {
            name: np.concatenate([getattr(b, name) for b in blocks], axis=-1).take(order, axis=-1) for name in names
        }
        return cls.of(group.take(order), **columns)

    def __len__(self) -> int:
        return int(self.x.shape[1])

    @cached
    def group(self) -> Array:
        """The group of each row."""
        return self.runs.repeat(self.groups)

    @property
    def outcome(self) -> Array:
        assert self.y is not None
        return self.y

    def spread(self, values: Array) -> Array:
        """Values by group (on the last axis), in a shape that broadcasts against the rows."""
        if values.shape[-1] == 1:
            return values
        return self.runs.spread(values.take(self.groups, axis=-1))

    def weighted(self, values: Array) -> Array:
        return values if self.weight is None else values * self.weight

    def within(self, low: Array, high: Array) -> Array:
        """Whether each row's x lies between its group's limits (columns, groups)."""
        return np.asarray(((self.x >= self.spread(low)) & (self.x <= self.spread(high))).all(axis=0))

    def total(self, values: Array | None) -> Array:
        """The sum for each of `groups`, where None is a column of ones."""
        return self.runs.sizes if values is None else self.runs.sum(values)

    def slice(self, start: int, stop: int) -> Block:
        if start == 0 and stop == len(self):
            return self
        starts = self.runs.starts
        if len(starts) == 2 and stop > start:
            return Block(self.groups, Runs(np.array([0, stop - start])), **self._columns(lambda c: c[..., start:stop]))
        first = int(starts.searchsorted(start, "right")) - 1
        last = int(starts.searchsorted(stop)) if stop > start else first
        inner = starts[first : last + 1] - start
        inner[0], inner[-1] = 0, stop - start
        return Block(self.groups[first:last], Runs(inner), **self._columns(lambda column: column[..., start:stop]))

    def take(self, index: Array) -> Block:
        """The rows at `index`, which must keep the groups in order."""
        starts = self.runs.starts if len(index) == len(self) else index.searchsorted(self.runs.starts)
        present = starts[1:] > starts[:-1]
        runs = Runs(np.append(starts[:-1][present], len(index)))
        return Block(self.groups[present], runs, **self._columns(lambda column: column.take(index, axis=-1)))

    def filter(self, keep: Array) -> Block:
        return self if keep.all() else self.take(keep.nonzero()[0])

    @property
    def n_bytes(self) -> int:
        return sum(column.nbytes for column in self._columns(lambda column: column).values())

    def pieces(self, size: int) -> Iterator[Block]:
        """Blocks of about `size` rows. They end with a group where they can, as one group needs nothing spread."""
        start, length, ends = 0, len(self), self.runs.starts
        while length - start > size + size // 4:
            stop = int(ends[ends.searchsorted(start + size + size // 4, "right") - 1]) if len(ends) > 2 else 0
            stop = stop if stop > start + size // 8 else start + size
            yield self.slice(start, stop)
            start = stop
        if start < length:
            yield self.slice(start, length)

    def _columns(self, change: Callable[[Array], Array]) -> dict[str, Array]:
        held = self.__dict__
        return {name: change(held[name]) for name in self.COLUMNS if held[name] is not None}


class Summary(ABC):
    """Sums over rows. Adding blocks in any order, or merging the summaries of any split, gives the same sums."""

    block_rows = 2**17  # a few columns of this length stay in the processor's cache
    thread_rows = 2**17  # repay starting a thread

    @abstractmethod
    def add(self, block: Block) -> None:
        """Take in a non-empty block."""

    @abstractmethod
    def merge(self, other: Self) -> None:
        """Take in the closed summary of other rows."""

    def close(self) -> None:  # noqa: B027  (optional on purpose)
        """Called once after the last block of a part, to shrink what has to travel."""

    def twin(self) -> Self:
        """A second empty summary. The two share their helpers, so `add` may change only arrays, lists and dicts."""
        twin = copy(self)
        vars(twin).update({k: copy(v) for k, v in vars(self).items() if isinstance(v, np.ndarray | list | dict)})
        return twin


class Totals(Summary):
    """A summary that is one array, `sums`, which merges by addition."""

    sums: Array

    def merge(self, other: Self) -> None:
        self.sums += other.sums


P = TypeVar("P")
T = TypeVar("T")
S = TypeVar("S", bound=Summary)
Transform = Callable[[Block], Block]


class Rows(ABC):
    """Rows that can be read any number of times."""

    # How many values a batch of groups may hold. Rows that are costly to read again are worth larger batches.
    budget: int

    @abstractmethod
    def fold(self, summary: S) -> S:
        """Make one pass over the rows. Use the summary that is returned."""

    @abstractmethod
    def map(self, transform: Transform) -> Rows:
        """The rows after a change to each block, which may drop rows and renumber groups."""

    def filter(self, keep: Callable[[Block], Array]) -> Rows:
        """The rows that `keep` marks. It is shown a few at a time."""
        return self.map(partial(_kept, keep, _in_turn))

    def select(self, groups: Array) -> Rows:
        """The rows of some groups, given in ascending order, which are numbered again from 0."""
        return self.map(partial(_select_groups, groups))

    def each(self, work: Callable[[P], T], pieces: Sequence[P]) -> list[T]:
        """Do independent pieces of work on these rows."""
        return _in_turn(work, pieces)


class MemoryRows(Rows):
    budget = 2**18

    def __init__(self, block: Block) -> None:
        self.block = block

    def read(self, rows: int) -> None:
        """Called after each block, for a subclass to report progress."""

    def shares(self, summary: Summary) -> int:
        """How many stretches of the rows to summarise side by side."""
        return 1

    def fold(self, summary: S) -> S:
        if (shares := self.shares(summary)) < 2:
            return self._filled(summary, self.block)
        cuts = [len(self.block) * k // shares for k in range(shares + 1)]
        blocks = [self.block.slice(start, stop) for start, stop in pairwise(cuts)]
        first, *others = self.each(lambda block: self._filled(summary.twin(), block), blocks)
        for other in others:
            first.merge(other)
        return first

    def _filled(self, summary: S, block: Block) -> S:
        for piece in block.pieces(summary.block_rows):
            summary.add(piece)
            self.read(len(piece))
        summary.close()
        return summary

    def map(self, transform: Transform) -> Rows:
        other = copy(self)
        other.block = transform(self.block) if len(self.block) else self.block
        return other

    def filter(self, keep: Callable[[Block], Array]) -> Rows:
        return self.map(partial(_kept, keep, self.each))


def _in_turn(work: Callable[[P], T], pieces: Sequence[P]) -> list[T]:
    return [work(piece) for piece in pieces]


def _kept(keep: Callable[[Block], Array], each: Callable[..., list[Array]], block: Block) -> Block:
    return block.filter(np.concatenate(each(keep, list(block.pieces(Summary.block_rows)))))


def rows_within(low: Array, high: Array, block: Block) -> Block:
    return block.filter(block.within(low, high))


def _select_groups(groups: Array, block: Block) -> Block:
    first, last = block.groups.searchsorted([groups[0], groups[-1] + 1])
    block = block.slice(int(block.runs.starts[first]), int(block.runs.starts[last]))
    if groups[-1] - groups[0] >= len(groups):
        block = block.filter(block.runs.repeat(np.isin(block.groups, groups)))
    return replace(block, groups=groups.searchsorted(block.groups))
