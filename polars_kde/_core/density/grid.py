"""The default grid of a density: even where that shows the curve, and otherwise placed where the curve needs points."""

from __future__ import annotations

import numpy as np

from polars_kde._core.arrays import EPSILON, Array, Runs, lexical, neighbourhoods, sum_by
from polars_kde._core.data.profile import Profile
from polars_kde._core.grids import distinct, even_grid, replace_groups
from polars_kde._core.points import Points
from polars_kde._core.sums.gaussian import GaussianSums, cell_means
from polars_kde._core.sums.kernels import Kernel
from polars_kde._core.sums.lattice import CellMoments, Lattice
from polars_kde._core.sums.terms import KernelSums, Value

_EVEN_IS_ENOUGH = 0.025  # the error, as a share of the peak or of the area, up to which the even grid is kept
_GOOD_ENOUGH = 0.002  # the error at which a placed grid stops taking points
_ROUNDS = 40
_NODES_PER_H = {False: 2, True: 8}  # by whether the kernel is compact
_GRAIN = 2.0**-20  # heights are rounded to this, so that no choice depends on the order in which rows were added up


def density_axis(
    profile: Profile,
    bandwidths: tuple[Array, Array],
    kernel: Kernel,
    ends: tuple[Array, Array],
    size: int,
    sums: KernelSums | None = None,
) -> Points:
    """At most `size` points between `ends` for the first column, for curves from the narrowest to the widest h.

    Gaussian `sums` at the narrowest save a pass.
    """
    h, widest = bandwidths
    low, high = (_off_spikes(end, h) for end in ends)
    points = even_grid(low, high, size)
    # At this step even a lone row's bump is drawn within 4% of its height.
    doubtful = (high - low) / max(size - 1, 1) > 1.1 * h / _NODES_PER_H[kernel.compact]
    if size < 4 or not doubtful.any():
        return points
    if isinstance(sums, GaussianSums):
        lattice, (weight, place) = sums.lattice, sums.cell_means()
    else:
        lattice = Lattice.over(profile, h / 8 if kernel.compact else h)
        weight, place = cell_means(profile.rows.fold(CellMoments(lattice, [Value()], (1, 2, 2))).totals[Value()])
    groups = doubtful.nonzero()[0]
    group, x, height, after_gap = _rough_density(
        lattice, weight * doubtful[lattice.cells.repeat(lattice.group)], place, kernel
    )
    moved = _off_spikes(x, h[group])
    x, height = moved, height * (moved == x)
    curve = _Curve(
        Runs.of_equal(group), x, height, after_gap, (low[groups], high[groups]), widest[groups] * kernel.reach
    )
    unresolved = curve.error_of_even_grid(size) > _EVEN_IS_ENOUGH
    if not unresolved.any():
        return points
    return replace_groups(points, groups[unresolved], distinct(curve.placed_grid(size, unresolved)))


def _off_spikes(x: Array, h: Array) -> Array:
    """Around a value like 1e30 floats lie too far apart to draw a bump, so a point there steps aside."""
    return np.where(np.abs(x) * EPSILON > h, x * (1 - 16 * EPSILON), x)


def _rough_density(lattice: Lattice, weight: Array, place: Array, kernel: Kernel) -> tuple[Array, Array, Array, Array]:
    """The group, x and height of nodes around the occupied cells; and which nodes follow a gap."""
    per_h = _NODES_PER_H[kernel.compact]
    # A compact kernel's nodes avoid its ends, and `side` nodes on each side of a cell reach past them.
    per_cell, side, shift = (1, 10, 0.4) if kernel.compact else (2, 8, 0.0)
    cell = (weight > 0).nonzero()[0]
    island, position = lattice.cells.owner[cell], (lattice.cells.rank[cell] + place[cell]) * per_cell - shift
    centre = np.floor(position + 0.27)  # rounded data puts positions on round numbers

    added, node, after_gap = neighbourhoods(centre, island, side, side)
    steps = np.arange(-side, side + 1)
    bumps = weight[cell, None] * kernel.shape((steps + (centre - position)[:, None]) / per_h)
    height = sum_by(((added.last - side)[:, None] + steps).ravel(), bumps.ravel(), len(node))

    island = added.repeat(island)
    return (
        lattice.group[island],
        lattice.low[island] + (node + shift) * (lattice.width[island] / per_cell),
        height,
        after_gap,
    )


def _grained(values: Array) -> Array:
    return np.asarray(np.rint(values / _GRAIN) * _GRAIN)


class _Curve:
    """A rough density on nodes, as a share of its peak."""

    def __init__(
        self, runs: Runs, x: Array, height: Array, after_gap: Array, ends: tuple[Array, Array], reach: Array
    ) -> None:
        self.runs, self.group = runs, runs.owner
        self.height = np.maximum(_grained(height / runs.spread(runs.max(height))), _GRAIN)
        # However low a point is, a line from it across a long gap has area. So only the nodes beside a gap count as 0,
        # and they move out to where that is true.
        after_gap[runs.first] = False
        after = after_gap.nonzero()[0]
        move = np.minimum((x[after] - x[after - 1]) / 3, 3 * reach[self.group[after]])
        x[after] -= move
        x[after - 1] += move
        self.height[after] = self.height[after - 1] = 0
        low, high = runs.spread(ends[0]), runs.spread(ends[1])
        self.x = x = np.minimum(np.maximum(x, low), high)
        x[runs.first], x[runs.last] = ends
        # A bound bends the curve in ways that the rough one does not show.
        self.near_end = (np.minimum(x - low, high - x) < 0.7 * runs.spread(reach)) & (self.height > 0.1)
        gap = np.append(0, x[1:] - x[:-1]) * (runs.rank > 0)
        self.gap = gap / runs.spread(np.maximum(runs.sum(gap * self._with_previous(self.height)), 1e-300))

    @staticmethod
    def _with_previous(values: Array) -> Array:
        return np.asarray((values + np.append(0, values[:-1])) / 2)

    def error_of_even_grid(self, size: int) -> Array:
        runs, x = self.runs, self.x
        low, high = runs.spread(x[runs.first]), runs.spread(x[runs.last])
        # All groups on one axis, on which the grid points are the whole numbers.
        place = (x - low) / (high - low) * (size - 1) + self.group * size
        grid = np.arange(len(runs) * size, dtype=float)
        on_grid = np.interp(grid, place, self.height)
        miss = runs.max(np.abs(np.interp(place, grid, on_grid) - self.height))
        on_grid = on_grid.reshape(-1, size)
        area = (on_grid.sum(axis=1) - (on_grid[:, 0] + on_grid[:, -1]) / 2) * runs.sum(self.gap) / (size - 1)
        return np.asarray(np.maximum(miss, np.abs(area - 1)))

    def placed_grid(self, size: int, wanted: Array) -> Points:
        """Start from points spread by curvature, then keep splitting the stretches that are drawn worst."""
        runs, x, height = self.runs, self.x, self.height
        bend = np.zeros(len(x))
        bend[1:-1] = np.sqrt(np.abs(height[2:] - 2 * height[1:-1] + height[:-2])) * (height[1:-1] > 0.02)
        running = runs.cumsum(np.rint(bend * 2**12))
        seeds = np.floor(running * (0.6 * (size - 4)) / runs.spread(np.maximum(running[runs.last], 1)))
        chosen = np.append(True, seeds[1:] != seeds[:-1])
        chosen |= self.near_end & runs.spread(runs.sum(self.near_end) <= 0.3 * (size - 4))
        chosen[runs.first] = chosen[runs.last] = True
        best, least = chosen.copy(), np.full(len(runs), np.inf)
        for _ in range(_ROUNDS):
            knots = chosen.nonzero()[0]
            stretches = Runs(np.append(knots, len(x)))
            following = np.append(knots[1:], knots[-1])
            slope = np.nan_to_num((height[following] - height[knots]) / (x[following] - x[knots]), posinf=0, neginf=0)
            above = (
                stretches.repeat(height[knots]) + stretches.repeat(slope) * (x - stretches.repeat(x[knots])) - height
            )
            miss = _grained(np.abs(above))
            # A point on a lone bump makes things worse until its feet get points too, and the points may run out first.
            error = _grained(np.maximum(runs.max(miss), np.abs(runs.sum(self.gap * self._with_previous(above)))))
            best, least = (
                np.where(runs.spread(error <= np.maximum(least, 2 * _GOOD_ENOUGH)), chosen, best),
                np.minimum(error, least),
            )
            # Errors in area add up over the stretches, so they count for more. A line above the curve is mended by a
            # low point; one below it in a sparse tail is best left, since a point on a lone bump overshoots.
            area = stretches.sum(np.append((self.gap * self._with_previous(above))[1:], 0))
            worst_miss, area = stretches.max(miss), _grained(np.maximum(6 * area, -area))
            score = np.maximum(worst_miss, area)
            miss = np.where(stretches.repeat(area > worst_miss) & (above < 0), miss * _GRAIN, miss)
            group = self.group[knots]
            in_group = Runs.of_equal(group)
            worst = (score > _GOOD_ENOUGH) & (score >= in_group.spread(in_group.max(score)) / 4) & wanted[group]
            split = worst.nonzero()[0]
            split = split[lexical(group[split], -score[split]).argsort(kind="stable")]
            split = split[Runs.of_groups(group[split], len(runs)).rank < (size - in_group.sizes)[group[split]]]
            if not len(split):
                break
            chosen[stretches.argmax(miss)[split]] = True
        chosen = best & wanted[self.group]
        return Points(Runs.of_equal(self.group[chosen]), x[None, chosen])
