"""The rows nearest to each point. Far from the data they carry the whole of a Gaussian sum."""

from __future__ import annotations

from typing import Self

import numpy as np

from polars_kde._core.arrays import Array, lexical
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block, Summary
from polars_kde._core.data.table import Table
from polars_kde._core.points import Points
from polars_kde._core.sums.tiles import NEGLIGIBLE


class Nearest(Summary):
    """For each point, the `count` nearest distinct x, nearest first, and inf where there are no more."""

    def __init__(self, points: Points, h: Array, count: int) -> None:
        self.points, self.h, self.count = points, h, count
        # Each block is searched for every point, so many points, or a tree to build, call for larger blocks.
        self.block_rows = 2**20 if len(h) > 1 else max(self.block_rows, 64 * len(points))
        self.x = np.full((len(points.x), len(points), count), np.inf)
        self.rows_on_point = np.zeros(len(points))

    @classmethod
    def find(cls, profile: Profile, points: Points, h: Array, count: int) -> Nearest:
        """A row that `points.own` leaves out does not count."""
        if points.own is None:
            return profile.rows.fold(cls(points, h, count))
        nearest = profile.rows.fold(cls(points, h, count + 1))
        nearest.x = np.where(nearest.alone[:, None], nearest.x[..., 1:], nearest.x[..., :-1])
        return nearest

    @property
    def alone(self) -> Array:
        """Whether the row that is left out is the only one at its point."""
        own = self.points.own
        return np.zeros(len(self.points), bool) if own is None else (own[0] > 0) & (self.rows_on_point <= 1)

    @property
    def squared_distance(self) -> Array:
        """Σu² (points, count)."""
        return self._squared_distance(self.x)

    def reach(self, *, weighted: bool) -> tuple[Array, Array]:
        """Σu² to the nearest row, and the radius past which a Gaussian sum gains nothing over the rows found."""
        squares = self.squared_distance
        squares = np.where(np.isfinite(squares), squares, 0)
        # A row whose weight underflows is of no use, and a heavy row counts from farther away.
        # Several columns promise less accuracy, and pay more for each step of radius.
        farthest = np.minimum(squares.max(axis=1), squares[:, 0] + 1500)
        return squares[:, 0], np.sqrt(farthest + NEGLIGIBLE * ((1 if len(self.x) == 1 else 0.5) + weighted))

    def _squared_distance(self, x: Array) -> Array:
        u = (x - self.points.x[..., None]) / self.h[:, self.points.group, None]
        return np.asarray((u * u).sum(axis=0))

    def add(self, block: Block) -> None:
        self._keep_nearest(self._along_line(block) if len(block.x) == 1 else self._through_tree(block))

    def merge(self, other: Self) -> None:
        self.rows_on_point += other.rows_on_point
        self._keep_nearest(other.x)

    def _along_line(self, block: Block) -> Array:
        table = Table.tallied(Block(block.groups, block.runs, block.x, count=block.count, weight=block.count))
        group, x, count = table.group, table.x, table.count
        if len(block.groups) == 1:
            place = x.searchsorted(self.points.x[0])
        else:
            place = lexical(group, x).searchsorted(lexical(self.points.group, self.points.x[0]))
        line = place[:, None] + np.arange(-self.count, self.count)
        real = (line >= 0) & (line < len(x)) & (group.take(line, mode="clip") == self.points.group[:, None])
        found = np.where(real, x.take(line, mode="clip"), np.inf)
        self.rows_on_point += count.take(place, mode="clip") * (found[:, self.count] == self.points.x[0])
        return found[None]

    def _through_tree(self, block: Block) -> Array:
        from scipy.spatial import KDTree

        rows, points = block.x / self.h[:, block.group], self.points.x / self.h[:, self.points.group]
        # One more coordinate keeps the groups out of each other's reach.
        apart = 4 * len(rows) * max(np.abs(rows).max(), np.abs(points).max(), 1)
        tree = KDTree(np.vstack([rows, block.group * apart]).T, leafsize=64, balanced_tree=False, compact_nodes=False)
        ranks = list(range(1, self.count + 1))
        queries = np.vstack([points, self.points.group * apart]).T
        distance, row = map(np.asarray, tree.query(queries, ranks, distance_upper_bound=apart * 0.9))
        if self.points.own is not None:
            self.rows_on_point += tree.query_ball_point(queries, 0.0, return_length=True)
            if block.count is not None:
                self.rows_on_point += (block.count.take(row[:, 0], mode="clip") - 1) * (distance[:, 0] == 0)
        return np.where(row < len(block), block.x.take(row, axis=1, mode="clip"), np.inf)

    def _keep_nearest(self, found: Array) -> None:
        x = np.concatenate([self.x, found], axis=2)
        x[:, :, self.count :][:, (found[..., None] == self.x[:, :, None]).all(axis=0).any(axis=2)] = np.inf
        order = self._squared_distance(x).argsort(axis=1, kind="stable")[:, : self.count]
        self.x = np.take_along_axis(x, order[None], axis=2)
