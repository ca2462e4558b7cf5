"""A large group as a few thousand cells of x, which serve the bandwidth rules and locate exact quantiles.

The cells depend on the group's rows alone, not on their order, on other groups or on how they are split into parts.
Cells that are too coarse are cut again in another pass, so an outlier or a long tail costs time and never resolution.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from polars_kde._core.arrays import Array, Runs, lexical, offsets
from polars_kde._core.data.rows import Block, Rows, Summary
from polars_kde._core.data.table import Table, tally
from polars_kde._core.scatter import Scatter

MAX_DEPTH = 12  # each level zooms in hundreds of times
ROWS_WORTH_GATHERING = 2**19  # more rows than this are cut into finer cells before they are brought together


@dataclass(frozen=True)
class _Level:
    """Nodes, each cut into even cells. The nodes of the top level are the groups; deeper ones are earlier cells."""

    low: Array
    scale: Array  # cells for each unit of x
    pieces: Array
    first: Array  # the number of each node's first cell, and last the number after them all
    node_of_cell: Array | None = None  # for all earlier cells: their node here, or -1

    @classmethod
    def over(cls, low: Array, high: Array, pieces: Array, start: int = 0, node_of_cell: Array | None = None) -> _Level:
        scale = np.where(high - low > 1e-290, pieces / (high - low), 1.0)
        return cls(low, scale, pieces, start + offsets(pieces + 1), node_of_cell)  # `high` gets a cell of its own


def _locate(levels: tuple[_Level, ...], block: Block) -> tuple[Array, Array, Array | slice]:
    """The rows that reach the deepest level, their positions within their node there, and every row's cell."""
    top, x = levels[0], block.x[0]
    position = x - block.spread(top.low)
    position *= block.spread(top.scale)
    cell = position.astype(np.int32)  # several times faster than a wider type
    if block.groups[-1]:
        cell += block.spread(top.first)
    deepest: Array | slice = slice(None)
    for level in levels[1:]:
        assert level.node_of_cell is not None
        node = level.node_of_cell.take(cell)
        deepest = (node >= 0).nonzero()[0]
        node = node.take(deepest)
        position = (x.take(deepest) - level.low.take(node)) * level.scale.take(node)
        cell[deepest] = position.clip(0, level.pieces.take(node)).astype(np.intp) + level.first.take(node)
    return cell, position, deepest


class _CellTotals(Summary):
    """Totals for the cells of the deepest level."""

    def __init__(self, levels: tuple[_Level, ...], y_centre: Array | None) -> None:
        self.levels, self.y_centre = levels, y_centre
        self.size = int(levels[-1].first[-1] - levels[-1].first[0])
        self.sums: dict[str, Array] = {}
        deep = self.size if len(levels) > 1 else 0  # exact ends are worth their cost only when zooming in
        self.low, self.high = np.full(deep, np.inf), np.full(deep, -np.inf)

    def add(self, block: Block) -> None:
        cell, position, deepest = _locate(self.levels, block)
        if not isinstance(deepest, slice):
            cell, block = cell.take(deepest) - self.levels[-1].first[0], block.take(deepest)
            np.minimum.at(self.low, cell, block.x[0])
            np.maximum.at(self.high, cell, block.x[0])
        columns = {"count": block.count, "position": block.weighted(position)}
        if block.weight is not None:
            columns |= {"weight": block.weight, "square": block.square}
        if self.y_centre is not None:
            y = block.outcome - block.spread(self.y_centre)
            columns |= {"y": (weighted := block.weighted(y)), "yy": weighted * y}
        scatter = Scatter(cell, self.size)
        for name, values in columns.items():
            if name not in self.sums:
                self.sums[name] = np.zeros(self.size)
            scatter.add(self.sums[name], values)

    def merge(self, other: Self) -> None:
        for name, sums in other.sums.items():
            self.sums[name] = self.sums.get(name, 0) + sums
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)


@dataclass(frozen=True, eq=False)
class Sketch:
    """The occupied cells, in order of group and x."""

    rows: Rows
    levels: tuple[_Level, ...]
    y_centre: Array | None
    table: Table  # a line for each cell, at the weighted mean of its x
    cell: Array
    low: Array  # bounds on each cell's x, equal where it is known to hold one value
    high: Array

    @classmethod
    def of(cls, rows: Rows, low: Array, high: Array, pieces: Array, y_centre: Array | None) -> Sketch:
        return cls._fill(rows, (_Level.over(low, high, pieces),), y_centre, np.arange(len(low)))

    @classmethod
    def _fill(cls, rows: Rows, levels: tuple[_Level, ...], y_centre: Array | None, node_group: Array) -> Sketch:
        """The cells of the deepest level alone."""
        level, totals = levels[-1], rows.fold(_CellTotals(levels, y_centre))
        occupied = (totals.sums["count"] > 0).nonzero()[0]
        sums = {name: values.take(occupied) for name, values in totals.sums.items()}
        cell = occupied + level.first[0]
        nodes = Runs(cell.searchsorted(level.first))
        origin, width, group = nodes.spread(level.low), nodes.spread(1 / level.scale), nodes.repeat(node_group)
        count = sums["count"]
        weight, square = sums.get("weight", count), sums.get("square", count)
        x = origin + width * sums["position"] / weight
        if len(levels) > 1:
            low, high = totals.low.take(occupied), totals.high.take(occupied)
        else:
            low = origin + width * (cell - nodes.spread(level.first[:-1]))
            high = low + width
        y = scatter = None
        if y_centre is not None:
            y = y_centre[group] + sums["y"] / weight
            scatter = np.maximum(sums["yy"] - sums["y"] ** 2 / weight, 0)
        table = Table(group, np.minimum(np.maximum(x, low), high), count, weight, square, y, scatter)
        return cls(rows, levels, y_centre, table, cell, low, high)

    def cut(self, pieces: Array) -> Sketch:
        """A sketch in which each cell is cut into so many pieces; this one, if that changes nothing."""
        chosen = (pieces > 1) & (self.high > self.low)
        if len(self.levels) == MAX_DEPTH or not chosen.any():
            return self
        n_cells = int(self.levels[-1].first[-1])
        node_of_cell = np.full(n_cells, -1)
        node_of_cell[self.cell[chosen]] = np.arange(chosen.sum())
        level = _Level.over(self.low[chosen], self.high[chosen], pieces[chosen].astype(np.intp), n_cells, node_of_cell)
        finer = self._fill(self.rows, (*self.levels, level), self.y_centre, self.table.group[chosen])
        kept = (~chosen).nonzero()[0]
        parent = chosen.nonzero()[0].take(level.first.searchsorted(finer.cell, "right") - 1)
        order = np.concatenate([kept, parent]).argsort(kind="stable")
        cell, low, high = (
            np.concatenate([getattr(self, name).take(kept), getattr(finer, name)]).take(order)
            for name in ("cell", "low", "high")
        )
        table = Table.stack([self.table.take(kept), finer.table]).take(order)
        return replace(finer, table=table, cell=cell, low=low, high=high)

    def without_y(self) -> Sketch:
        return replace(self, y_centre=None, table=replace(self.table, y=None, scatter=None))

    def with_exact(self, wanted: Array) -> Table:
        """The table of x alone, with the rows of the wanted cells tallied by exact value."""
        wanted, table = wanted & (self.high > self.low), self.without_y().table
        if not wanted.any():
            return table
        keep = np.zeros(self.levels[-1].first[-1], bool)
        keep[self.cell[wanted]] = True
        exact = tally(self.rows.map(_only_x).filter(partial(_looked_up, self.levels, keep)))
        # Both are sorted, so a merge does the work of a sort.
        lines = Table.stack([table.take((~wanted).nonzero()[0]), exact])
        return lines.take(lexical(lines.group, lines.x).argsort(kind="stable"))

    def snapped(self) -> Rows:
        """The rows, each moved to the mean x of its cell."""
        means = np.zeros(self.levels[-1].first[-1])
        means[self.cell] = self.table.x
        return self.rows.map(partial(_snap, self.levels, means))


def _looked_up(levels: tuple[_Level, ...], by_cell: Array, block: Block) -> Array:
    return by_cell.take(_locate(levels, block)[0])


def _only_x(block: Block) -> Block:
    return replace(block, y=None, cluster=None, controls=None, categories=None, effects=None)


def _snap(levels: tuple[_Level, ...], means: Array, block: Block) -> Block:
    snapped = [_looked_up(levels, means, piece) for piece in block.pieces(Summary.block_rows)]
    return replace(block, x=np.concatenate(snapped)[None])
