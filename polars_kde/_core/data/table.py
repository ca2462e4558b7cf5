"""Rows tallied by distinct value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from polars_kde._core.arrays import Array, Runs, order_within
from polars_kde._core.caching import cached
from polars_kde._core.data.rows import Block, MemoryRows, Rows, Summary


@dataclass(eq=False)
class Table:
    """One line for each distinct (group, x, label), in that order, with the totals of its rows."""

    group: Array
    x: Array
    count: Array
    weight: Array  # the same object as `count` where there are no weights
    square: Array  # likewise
    y: Array | None = None  # the weighted mean
    scatter: Array | None = None  # Σw(y − mean)²
    label: Array | None = None  # the cluster

    @classmethod
    def of_block(cls, block: Block, label: Array | None = None) -> Table:
        count = np.ones(len(block)) if block.count is None else block.count
        weight, square = (count if column is None else column for column in (block.weight, block.square))
        scatter = None if block.y is None else np.zeros(len(block))
        return cls(block.group, block.x[0], count, weight, square, block.y, scatter, label)

    @classmethod
    def tallied(cls, block: Block, label: Array | None = None) -> Table:
        """The sorted table of a block."""
        if label is None and block.y is None and block.weight is None:  # nothing has to follow x as it is sorted
            return cls.of_block(replace(block, x=block.runs.sort(block.x[0])[None])).combine_equal()
        return cls.union([cls.of_block(block, label)])

    @classmethod
    def union(cls, tables: Sequence[Table]) -> Table:
        """One sorted table with the lines of all, equal ones combined."""
        lines = tables[0] if len(tables) == 1 else cls.stack(tables)
        order = order_within(lines.group, lines.x)
        if lines.label is not None:
            value = Runs.of_equal(lines.group.take(order), lines.x.take(order))
            if len(value) < len(order):
                order = order.take(order_within(value.owner, lines.label.take(order)))
        return lines.take(order).combine_equal()

    def __len__(self) -> int:
        return len(self.x)

    @cached
    def runs(self) -> Runs:
        """The lines of each group that has any."""
        return Runs.of_equal(self.group)

    @cached
    def share(self) -> Array:
        """Each line's share of its group's weight."""
        return np.asarray(self.weight / self.runs.spread(self.runs.sum(self.weight)))

    @cached
    def running_share(self) -> Array:
        """The running total of `share`, which passes k at the end of the k-th group."""
        return self.share.cumsum()

    @cached
    def rows(self) -> MemoryRows:
        """The lines as rows for the engine."""
        groups, x = self.group[self.runs.first], self.x[None]
        return MemoryRows(Block(groups, self.runs, x, self.y, self.scatter, self.count, self.weight, self.square))

    def take(self, index: Array) -> Table:
        return self._change(lambda name: getattr(self, name).take(index))

    @staticmethod
    def stack(tables: Sequence[Table]) -> Table:
        """The lines of all, as they come."""
        weighted = max(tables, key=lambda table: table.weight is not table.count)
        return weighted._change(lambda name: np.concatenate([getattr(table, name) for table in tables]))

    def _change(self, column: Callable[[str], Array]) -> Table:
        """A table of `column(name)`, in which columns that were one object still are."""
        changed: dict[int, Array] = {}
        names = [name for name in _NAMES if getattr(self, name) is not None]
        for name in names:
            if (key := id(getattr(self, name))) not in changed:
                changed[key] = column(name)
        return Table(**{name: changed[id(getattr(self, name))] for name in names})

    def combine_equal(self) -> Table:
        """With neighbouring lines of equal group, x and label as one."""
        if not (self.x[1:] == self.x[:-1]).any():
            return self
        same = Runs.of_equal(self.x, self.group, *([] if self.label is None else [self.label]))
        count = same.sum(self.count)
        weight, square = (count if part is self.count else same.sum(part) for part in (self.weight, self.square))
        y = scatter = None
        if self.y is not None:
            y = self.y[same.first]
            y = y + same.sum(self.weight * (self.y - same.spread(y))) / weight
            scatter = same.sum(self.scatter + self.weight * (self.y - same.spread(y)) ** 2)
        label = None if self.label is None else self.label[same.first]
        return Table(self.group[same.first], self.x[same.first], count, weight, square, y, scatter, label)


_NAMES = [field.name for field in fields(Table)]


def tally(rows: Rows, *, by_cluster: bool = False) -> Table:
    """The exact table of rows, of which there must be some. Its size grows with the distinct values."""
    return rows.fold(_Tally(by_cluster)).tables[0]


class _Tally(Summary):
    block_rows = 2**24  # sorting gains nothing from small blocks

    def __init__(self, by_cluster: bool) -> None:
        self.by_cluster = by_cluster
        self.tables: list[Table] = []

    def add(self, block: Block) -> None:
        self.tables.append(Table.tallied(block, block.cluster if self.by_cluster else None))
        # Combining only when the backlog has doubled keeps the total cost near-linear.
        if sum(map(len, self.tables[1:])) > max(len(self.tables[0]), 2**18):
            self.close()

    def close(self) -> None:
        if len(self.tables) > 1:
            self.tables = [Table.union(self.tables)]

    def merge(self, other: Self) -> None:
        self.tables += other.tables
        self.close()
