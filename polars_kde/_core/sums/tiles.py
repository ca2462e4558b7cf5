"""Direct sums: small dense tiles of nearby points against nearby rows, for all groups at once.

They serve what moments cannot: points far from the rows, clusters, and many columns.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from polars_kde._core.arrays import Array, Runs, batches, chunks, differences, lexical, order_within
from polars_kde._core.data.rows import Block, Rows
from polars_kde._core.data.search import Edges
from polars_kde._core.points import Points

TILED_ROWS = 2**18  # the more rows are sorted together, the tighter their tiles
_POINTS_IN_TILE = 8
_POINTS_ON_LINE = 3  # a window often holds only a few points of a grid, and a longer tile is mostly outside it
_PAIRS_AT_ONCE = 2**16
NEGLIGIBLE = 90.0  # a Gaussian weight is 3e-20 of another when its Σu² is this much larger


class _Tiling:
    """Items cut into tiles of one size. A group's last tile is padded by repeating its last item."""

    def __init__(self, order: Array, runs: Runs, size: int) -> None:
        self.tiles = Runs.of_sizes(-(-runs.sizes // size))
        place = (self.tiles.repeat(runs.first) + self.tiles.rank * size)[:, None] + np.arange(size)
        last = self.tiles.repeat(runs.last)[:, None]
        self.real = place <= last
        self.index = order.take(np.minimum(place, last))  # (tiles, size)


def _nearby_first(x: Array, runs: Runs, size: int) -> Array:
    """An order within groups that keeps neighbours in x (columns, items) together."""
    order = order_within(runs.owner, x[0])
    # Slabs of the first column are sorted by the second, and so on for three, with the same number of cuts in each.
    axes = min(len(x), 3)
    cuts, slabs = np.ceil((runs.sizes / size) ** (1 / axes)), runs
    for column in x[1:axes]:
        piece = (slabs.rank * runs.repeat(cuts) / slabs.repeat(slabs.sizes)).astype(np.intp)
        slabs = Runs.of_equal(piece, slabs.owner)
        order = order.take(order_within(slabs.owner, column.take(order) * (1 - 2 * (slabs.owner % 2))))
    return order


@dataclass(frozen=True, eq=False)
class Tiles:
    """Pairs of a tile of points and a tile of rows. Arrays over pairs have the shape (tiles, points, rows)."""

    block: Block
    points: Points
    h: Array  # (columns, tiles)
    point: Array  # (tiles, points)
    slot: Array  # like `point`, with padding sent to one slot past the last point
    row: Array  # (tiles, rows)
    real: Array

    def at(self, values: Array) -> Array:
        """Values by point (on the last axis)."""
        return values.take(self.point, axis=-1)[..., None]

    def of(self, values: Array) -> Array:
        """Values by row (on the last axis)."""
        return values.take(self.row, axis=-1)[..., None, :]

    def weights(self, values: Array | None) -> Array:
        """Like `of`, where None is 1, and with 0 for the padding."""
        return np.asarray((self.real * (1.0 if values is None else values.take(self.row)))[:, None, :])

    def u(self, column: int, origin: Array | None = None) -> Array:
        """(x − origin)/h, by default from the points."""
        u = self.of(self.block.x[column]) - self.at(self.points.x[column] if origin is None else origin)
        u /= self.h[column, :, None, None]
        return u

    def on_point(self) -> Array:
        """Whether the row lies exactly on the point."""
        return np.asarray((self.of(self.block.x) == self.at(self.points.x)).all(axis=0))

    def add(self, totals: Array, values: Array) -> None:
        """Add values (tiles, points, ...) to totals (points + 1, ...)."""
        width = totals[0].size
        index = self.slot if width == 1 else self.slot[..., None] * width + np.arange(width)
        np.add.at(totals.reshape(-1), index.reshape(-1), values.reshape(-1))

    def add_by_cluster(self, totals: Array, values: list[Array]) -> None:
        """Add each array over pairs to its totals (clusters, points of the cluster's group + 1)."""
        assert self.block.cluster is not None
        width = totals.shape[2]
        column = np.where(self.slot < len(self.points), self.points.runs.rank.take(self.point), width - 1)
        index = self.of(self.block.cluster) * width + column[..., None]
        for total, pairs in zip(totals, values, strict=True):
            np.add.at(total.reshape(-1), index.reshape(-1), pairs.reshape(-1))


def _between_pairs(ends: Edges, block: Block) -> Array:
    return ends.locate(block) & 1 > 0


class Neighbourhoods:
    """Points, each with a radius in units of h: a ball if `round`, else a box. Farther rows may be visited too."""

    def __init__(
        self, points: Points, h: Array, radius: Array | float, *, round: bool, open_left: bool = False
    ) -> None:
        self.points, self.h, self.round = points, h, round
        order, radius = _nearby_first(points.x, points.runs, _POINTS_IN_TILE), np.broadcast_to(radius, len(points))
        # On a line, a tile stops where the windows part, or it would take in all the rows between them.
        apart = np.zeros(len(points), bool)
        if len(points.x) == 1:
            apart[1:] = differences(points.x[0].take(order)) > (2 * radius.take(order) * h[0, points.group])[1:]
        stretches = Runs.of_equal(apart.cumsum(), points.group)
        most = _POINTS_ON_LINE if len(points.x) == 1 else _POINTS_IN_TILE
        size = int(np.clip(len(points) / max(len(stretches), 1) / 2, 1, most))
        self.tiling = _Tiling(order, stretches, size)
        self.slot = np.where(self.tiling.real, self.tiling.index, len(points))
        x = points.x.take(self.tiling.index, axis=1)
        radius = radius.take(self.tiling.index) * (1 + 1e-9)
        self.group = self.tiling.tiles.repeat(points.group[stretches.first])
        self.radius, self.low, self.high = radius.max(axis=1), x.min(axis=2), x.max(axis=2)
        margin = radius * h[0, self.group, None] + 2 * np.spacing(np.abs(x[0]))
        self.start = lexical(self.group, np.where(open_left, -np.inf, (x[0] - margin).min(axis=1)))
        self.stop = lexical(self.group, (x[0] + margin).max(axis=1))

    def narrow(self, rows: Rows) -> Rows:
        """Without the rows whose first column is near no point. They would only be sorted for nothing."""
        start, stop = np.sort(self.start), np.sort(self.stop)
        stretches = Runs.of_equal(np.append(False, start[1:] > stop[:-1]).cumsum())
        ends = np.column_stack([start[stretches.first].imag, stop[stretches.last].imag])
        runs = Runs.of_groups(start[stretches.first].real.repeat(2), len(self.points.runs))
        return rows.filter(partial(_between_pairs, Edges(ends.ravel(), runs, "right", 2**12 * len(runs))))

    def tiles(self, block: Block) -> Iterator[Tiles]:
        size = int(np.clip(len(block) / len(block.groups) / 12, 8, 64))
        rows = _Tiling(_nearby_first(block.x, block.runs, size), block.runs, size)
        for point_tile, row_tile in self._meeting(block, rows):
            for piece in chunks(len(point_tile), _PAIRS_AT_ONCE // (size * self.slot.shape[1])):
                near, far = point_tile[piece], row_tile[piece]
                h, point = self.h[:, self.group[near]], self.tiling.index[near]
                yield Tiles(block, self.points, h, point, self.slot[near], rows.index[far], rows.real[far])

    def _meeting(self, block: Block, rows: _Tiling) -> Iterator[tuple[Array, Array]]:
        """The pairs of tiles that are near each other."""
        x, group = block.x.take(rows.index, axis=1), rows.tiles.repeat(block.groups)
        low, high = x.min(axis=2), x.max(axis=2)
        tiles = np.arange(*self.group.searchsorted([block.groups[0], block.groups[-1] + 1]))
        # Running extremes make the tiles' ranges in the first column searchable, even where they overlap.
        first = np.maximum.accumulate(lexical(group, high[0])).searchsorted(self.start[tiles])
        stop = np.minimum.accumulate(lexical(group, low[0])[::-1])[::-1].searchsorted(self.stop[tiles], "right")
        sizes = np.maximum(stop - first, 0)
        for batch in batches(sizes, 2**18) if len(tiles) else []:
            pairs = Runs.of_sizes(sizes[batch])
            near, far = pairs.repeat(tiles[batch]), pairs.repeat(first[batch]) + pairs.rank
            if len(x) > 1:
                gap = np.maximum(low[:, far] - self.high[:, near], self.low[:, near] - high[:, far]).clip(0)
                gap /= self.h[:, self.group[near]]
                close = (np.sqrt((gap * gap).sum(axis=0)) if self.round else gap.max(axis=0)) <= self.radius[near]
                near, far = near[close], far[close]
            yield near, far
