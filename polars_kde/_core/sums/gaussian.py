"""Gaussian sums from cell moments: one pass over the rows serves any points."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from polars_kde._core.arrays import Array, Runs, chunks
from polars_kde._core.data.profile import Profile
from polars_kde._core.points import Points
from polars_kde._core.scatter import scatter_cost
from polars_kde._core.sums.expansion import Expansion, evaluate, expand
from polars_kde._core.sums.lattice import ISLAND_GAP, CellMoments, Lattice
from polars_kde._core.sums.terms import KernelSums, Request, Sums, Value

_MOST_FINE_MOMENTS = 2**22  # 32 MB
_TARGETS_AT_ONCE = 2**8


@cache
def _reach(request: Request) -> tuple[int, Array]:
    """How many cells, each one bandwidth wide, to visit on each side; and the most that a farther row can add."""
    u = np.arange(5.0, ISLAND_GAP // 2)
    rest = np.array([np.abs(term.shapes[0](u)) for term in request.terms])
    # There can be a great many more rows beyond the reach than within it.
    reach = int(np.argmax(np.append(rest.max(axis=0)[:-1] <= request.tolerance * 3e-4, True)))
    return int(u[reach]), np.array([[rest[request.squares == kind, reach].max(initial=0)] for kind in (False, True)])


def _plan(expansion: Expansion, lattice: Lattice) -> tuple[int, int, int]:
    """The cheapest subdivision and number of moments that meet the tolerance."""
    plans = [(1, expansion.order)]
    if lattice.n_rows > 32 * lattice.n_cells:
        plans += [(expansion.subdivisions(moments), moments) for moments in expansion.truncation]
    room = _MOST_FINE_MOMENTS / len(expansion.positions) / lattice.n_cells
    plans = [plan for plan in plans if plan[0] == 1 or plan[0] * plan[1] <= room]
    best = min(plans, key=lambda plan: plan[1] * scatter_cost(lattice.n_rows, plan[0] * lattice.n_cells))
    return (*best, expansion.order)


class GaussianSums(KernelSums):
    def __init__(self, profile: Profile, lattice: Lattice, request: Request, y_centre: Array | None) -> None:
        self.lattice, self.request = lattice, request
        self.reach, beyond = _reach(request)
        self.expansion = expand(request, 1.0, tuple((k, False) for k in range(-self.reach, self.reach + 1)))
        subdivisions, moments, order = plan = _plan(self.expansion, lattice)
        self.error = self.expansion.error
        if moments < order:
            self.error = self.error + self.expansion.truncation[moments] / float(subdivisions) ** moments
        self.floor = beyond * profile.totals[1:]
        self.moments = profile.rows.fold(CellMoments(lattice, list(self.expansion.positions), plan, y_centre)).totals

        # A point may lie reach + 1 cells outside its island, and must see nothing of the next one.
        margin, cells = 2 * self.reach + 1, lattice.cells
        self.first = cells.first + margin * np.arange(1, len(cells) + 1)
        self.slots = np.arange(lattice.n_cells) + cells.spread(self.first - cells.first)
        self.n_slots = lattice.n_cells + margin * (len(cells) + 1)
        self.padded = {value: self._pad(totals) for value, totals in self.moments.items()}

    def _pad(self, totals: Array) -> Array:
        padded = np.zeros((self.n_slots, self.expansion.order))
        padded[self.slots] = totals
        return padded

    def _windows(self, padded: Array) -> Array:
        """Row i is the 2·reach + 1 slots from i on, end to end."""
        span = 2 * self.reach + 1
        return as_strided(padded, (self.n_slots - span + 1, span * padded.shape[1]), padded.strides, writeable=False)

    def at(self, points: Points) -> Sums:
        lattice, order = self.lattice, self.expansion.order
        low, width, first, size = lattice.of_islands(
            points.as_block(), lattice.low, lattice.width, self.first, lattice.cells.sizes
        )
        place = np.minimum(np.maximum((points.x[0] - low) / width, -self.reach - 1), size + self.reach)
        whole = np.floor(place)
        t = 2 * (place - whole) - 1
        start = whole.astype(np.intp) + (first - self.reach)

        # Points in one cell share a polynomial in t.
        number = np.zeros(self.n_slots, np.intp)
        number[start] = 1
        targets = number.nonzero()[0]
        number[targets] = np.arange(len(targets))
        target = number.take(start)

        terms = self.request.terms
        polynomials, slack = np.empty((len(targets), order, len(terms))), np.zeros((2, len(targets)))
        column, placed = 0, []
        for value, positions in self.expansion.positions.items():
            windows, columns = self._windows(self.padded[value]), slice(column, column := column + len(positions))
            kinds = [kind for kind in (0, 1) if self.request.source(Value(bool(kind))) == value]
            placed += positions
            for piece in chunks(len(targets), _TARGETS_AT_ONCE):
                near = windows[targets[piece]]
                polynomials[piece, :, columns] = self.expansion.polynomials(value, near)
                if kinds:
                    slack[kinds, piece] = self.error[kinds] @ near[:, ::order].T
        values = evaluate(polynomials, target, t)
        if placed != sorted(placed):
            values = values.take(np.argsort(placed), axis=0)
        for value, positions in self.expansion.positions.items():
            self._add_far_left(value, positions, start, points, values)
        slack = slack.take(target, axis=1)
        slack += points.spread(self.floor)
        return Sums(values, slack)

    def _add_far_left(self, value: Value, positions: list[int], start: Array, points: Points, values: Array) -> None:
        """Cumulative shapes count the rows to the left of the window in full."""
        for position in positions:
            if level := self.request.terms[position].shapes[0].far_left:
                islands = Runs.of_equal(self.lattice.group)
                before = np.append(0, self.padded[value][:, 0].cumsum())
                values[position] += level * (before[start] - points.spread(before[self.first[islands.first]]))

    def cell_means(self) -> tuple[Array, Array]:
        """The weight in each cell, and its mean place on [0, 1]."""
        return cell_means(self.moments[Value()])


def cell_means(moments: Array) -> tuple[Array, Array]:
    weight = moments[:, 0]
    return weight, np.where(weight > 0, moments[:, 1] / weight + 1, 1) / 2
