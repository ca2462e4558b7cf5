"""Where to estimate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_kde._core.arrays import Array, Runs
from polars_kde._core.caching import cached
from polars_kde._core.data.rows import Block


@dataclass(eq=False)
class Points:
    """Points sorted by group, and in any order within it. A group may have none."""

    runs: Runs  # one for each group
    x: Array  # (columns, points)
    own: Array | None = None  # (2, points): the weight and y of one row at the point, which is to be left out

    @classmethod
    def for_each(cls, x: Array, n_groups: int) -> Points:
        """The same points (columns, points) in every group."""
        return cls(Runs(np.arange(n_groups + 1) * x.shape[1]), np.tile(x, n_groups))

    def __len__(self) -> int:
        return int(self.x.shape[1])

    @cached
    def group(self) -> Array:
        return self.runs.owner

    def spread(self, values: Array) -> Array:
        """Values by group (on the last axis), in a shape that broadcasts against the points."""
        return self.runs.spread(values)

    def take(self, index: Array) -> Points:
        """The points at `index`, which must keep the groups in order."""
        runs = Runs.of_groups(self.group.take(index), len(self.runs))
        return Points(runs, self.x.take(index, axis=1), None if self.own is None else self.own.take(index, axis=1))

    def select(self, groups: Array) -> Points:
        """The points of some groups, which are numbered again from 0."""
        if len(groups) == len(self.runs):
            return self
        runs = Runs.of_sizes(self.runs.sizes[groups])
        index = runs.repeat(self.runs.first[groups]) + runs.rank
        return Points(runs, self.x.take(index, axis=1), None if self.own is None else self.own.take(index, axis=1))

    def as_block(self) -> Block:
        """The points in the form of rows, for code that places rows."""
        filled = self.runs.sizes.nonzero()[0]
        runs = self.runs if len(filled) == len(self.runs) else Runs.of_sizes(self.runs.sizes[filled])
        return Block(filled, runs, self.x)

    def largest(self, values: Array) -> Array:
        """For each point, the largest of the values in its group, ignoring NaN."""
        filled = self.runs.sizes > 0
        most = np.zeros(len(self.runs))
        most[filled] = np.fmax.reduceat(values, self.runs.first[filled])
        return self.spread(most)


@dataclass(frozen=True)
class Where:
    """The caller's choice of points: given ones, or else a grid."""

    at: Array | Points | None = None  # an array (columns, points) is for every group
    size: int = 200  # of the grid, on each axis
    range: Array | None = None  # (2, columns)
    shared: bool = False
    whole: tuple[float, float] | None = None  # x counts days or ticks: grids fall on the whole numbers in this range
    is_grid: bool = True  # stays true when a shared grid is settled into `at`

    def given(self, ids: Array) -> Points | None:
        """The points of the groups `ids`, if they do not depend on the rows."""
        if isinstance(self.at, Points):
            return self.at.select(ids)
        return None if self.at is None else Points.for_each(self.at, len(ids))

    def sizes(self, ids: Array, n_columns: int) -> Array:
        """At most how many points each of these groups gets."""
        if isinstance(self.at, Points):
            return np.asarray(self.at.runs.sizes[ids])
        return np.full(len(ids), self.size**n_columns if self.at is None else self.at.shape[1])
