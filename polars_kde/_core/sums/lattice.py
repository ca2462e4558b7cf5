"""Cells of equal width over each group's rows, and the moments of the rows in them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from polars_kde._core.arrays import Array, Runs, lexical
from polars_kde._core.caching import cached
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block, Summary
from polars_kde._core.data.search import Edges
from polars_kde._core.linalg import product_in_one_thread
from polars_kde._core.scatter import Scatter
from polars_kde._core.sums.expansion import coarsening
from polars_kde._core.sums.terms import Value, centred_y

ISLAND_GAP = 32  # cells; more than twice any Gaussian reach, so a point is near one island at most


@dataclass(frozen=True, eq=False)
class Lattice:
    """Islands of rows, laid end to end. The empty stretches between them cost nothing, and each has its own origin."""

    group: Array  # of each island, ascending; every group has one or more
    low: Array
    high: Array
    width: Array  # of its cells
    n_rows: float

    @classmethod
    def over(cls, profile: Profile, width: Array) -> Lattice:
        group, low, high = np.arange(len(profile)), profile.low[0], profile.high[0]
        wide = (high - low) / width > np.maximum(np.minimum(profile.n / 16, 2**13), 8 * ISLAND_GAP)
        if wide.any():
            islands = profile.select(wide.nonzero()[0]).rows.fold(_Islands(ISLAND_GAP * width[wide]))
            group = np.concatenate([group[~wide], group[wide][islands.group]])
            order = group.argsort(kind="stable")
            low, high = (np.concatenate([a[~wide], b])[order] for a, b in ((low, islands.low), (high, islands.high)))
            group = group[order]
        return cls(group, low, high, width[group], float(profile.n.sum()))

    @cached
    def cells(self) -> Runs:
        """The cells of each island."""
        return Runs.of_sizes(((self.high - self.low) * (1 / self.width)).astype(np.intp) + 1)

    @property
    def n_cells(self) -> int:
        return int(self.cells.starts[-1])

    @cached
    def _borders(self) -> Edges | None:
        """Halfway between the islands of a group, and past its last one."""
        if len(self.group) == self.group[-1] + 1:
            return None
        runs = Runs.of_equal(self.group)
        borders = self.high / 2 + np.append(self.low[1:], 0) / 2
        borders[runs.last] = np.inf
        return Edges(borders, runs, "left", self.n_rows)

    def of_islands(self, block: Block, *values: Array) -> list[Array]:
        """Values by island, in a shape that broadcasts against the rows."""
        if self._borders is None:
            return [block.spread(column) for column in values]
        island = self._borders.locate(block)
        return [column.take(island) for column in values]


class _Islands(Summary):
    """The stretches of x within which no gap is wider than the group's `gap`."""

    def __init__(self, gap: Array) -> None:
        self.gap = gap
        self.group, self.low, self.high = np.zeros(0, np.intp), np.zeros(0), np.zeros(0)
        self.found: list[tuple[Array, Array, Array]] = []

    def add(self, block: Block) -> None:
        x = block.runs.sort(block.x[0])
        breaks = np.ones(len(x) + 1, bool)
        breaks[1:-1] = x[1:] - x[:-1] > np.broadcast_to(block.spread(self.gap), len(x))[1:]
        breaks[block.runs.starts] = True
        runs = Runs(breaks.nonzero()[0])
        group = block.groups[block.runs.starts.searchsorted(runs.first, "right") - 1]
        self.found.append((group, x[runs.first], x[runs.last]))
        if len(self.found) > 256:
            self.close()

    def close(self) -> None:
        group, low, high = map(np.concatenate, zip((self.group, self.low, self.high), *self.found, strict=True))
        self.found = []
        if len(group):
            # With starts and ends sorted apart, a gap shows as a start well past the previous end.
            low, high = (np.sort(lexical(group, ends)).imag for ends in (low, high))
            group = np.sort(group)
            apart = np.append(False, low[1:] - high[:-1] > self.gap[group[1:]])
            runs = Runs.of_equal(apart.cumsum(), group)
            self.group, self.low, self.high = group[runs.first], low[runs.first], high[runs.last]

    def merge(self, other: Self) -> None:
        self.found.append((other.group, other.low, other.high))
        self.close()


class CellMoments(Summary):
    """Σv·s^k in each cell, for each value v and k < order, where s is a row's place in its cell on [−1, 1].

    Where many rows share a cell it is cheaper to cut it into `subdivisions` and keep fewer `moments` in each.
    """

    def __init__(
        self, lattice: Lattice, values: list[Value], plan: tuple[int, int, int], y_centre: Array | None = None
    ) -> None:
        self.lattice, self.values, self.y_centre = lattice, values, y_centre
        self.subdivisions, self.moments, self.order = plan
        self.scale = self.subdivisions * (1 / lattice.width)
        self.first = lattice.cells.first * float(self.subdivisions)
        self.fine: list[Array] = []
        self.totals: dict[Value, Array] = {}  # (cells, order)

    def add(self, block: Block) -> None:
        if not self.fine:
            self.fine = [np.zeros((self.moments, self.lattice.n_cells * self.subdivisions)) for _ in self.values]
        low, scale, first = self.lattice.of_islands(block, self.lattice.low, self.scale, self.first)
        place = block.x[0] - low
        place *= scale
        whole = np.floor(place)
        place -= whole
        if len(self.first) > 1:
            whole += first
        scatter, y = Scatter(whole, self.fine[0].shape[1]), centred_y(block, self.y_centre)
        for value, totals in zip(self.values, self.fine, strict=True):
            scatter.add_powers(totals, value.of(block, y), place)

    def close(self) -> None:
        matrix = coarsening(self.subdivisions, self.moments, self.order)
        for value, fine in zip(self.values, self.fine, strict=False):
            if self.subdivisions == 1:
                self.totals[value] = product_in_one_thread(fine.T, matrix[:, 0])
            else:
                by_cell = fine.reshape(self.moments, -1, self.subdivisions)
                self.totals[value] = np.sum(list(map(product_in_one_thread, by_cell, matrix)), axis=0)
        self.fine = []

    def merge(self, other: Self) -> None:
        for value, totals in other.totals.items():
            self.totals[value] = self.totals.get(value, 0) + totals
