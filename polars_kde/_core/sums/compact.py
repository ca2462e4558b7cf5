"""Sums of compact shapes. The cells are also cut at every window's ends and middle, so no row is ever approximated."""

from __future__ import annotations

from functools import partial

import numpy as np

from polars_kde._core.arrays import Array, Runs, chunks, neighbourhoods, offsets, order_within
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block, Totals, rows_within
from polars_kde._core.data.search import Edges
from polars_kde._core.points import Points
from polars_kde._core.scatter import Scatter
from polars_kde._core.sums.expansion import evaluate, expand
from polars_kde._core.sums.terms import KernelSums, Request, Sums, Value, centred_y

# Cells are half a bandwidth wide, so a window meets five. The point's own cell has a piece on each side of it.
_PIECES = ((-2, True), (-1, True), (0, True), (0, False), (1, False), (2, False))
_OFF_GRID = 1 / (1 + np.pi)  # of h: keeps the borders of cells away from round numbers


def window_cuts(x: Array, h: Array) -> list[Array]:
    """The first float in the window around x, x itself, and the first float past the window."""
    return [-_window_end(-x, h), x, np.nextafter(_window_end(x, h), np.inf)]


def _window_end(x: Array, h: Array) -> Array:
    """The largest float whose distance above x, as floating point computes it, is at most h."""
    end = x + h + np.spacing(h) / 2
    for _ in range(2):
        end = np.where(end - x > h, np.nextafter(end, -np.inf), end)
    following = np.nextafter(end, np.inf)
    return np.asarray(np.where(following - x <= h, following, end))


class CompactSums(KernelSums):
    points_at_once = 2**17  # each call is a pass over the rows

    def __init__(self, profile: Profile, h: Array, request: Request, y_centre: Array | None) -> None:
        self.profile, self.h, self.request, self.y_centre = profile, h, request, y_centre
        self.expansion = expand(request, 0.5, _PIECES)

    def at(self, points: Points) -> Sums:
        order = order_within(points.group, points.x[0])
        cuts = _Cuts(points.take(order), self.h, float(self.profile.n.sum()))
        values = list(self.expansion.positions)
        rows = self.profile.rows
        if len(points) >= self.points_at_once and not any(term.shapes[0].far_left for term in self.request.terms):
            ends = cuts.edges.values[cuts.edges.runs.first], cuts.edges.values[cuts.edges.runs.last - 1]
            rows = rows.map(partial(rows_within, ends[0][None], ends[1][None]))  # one of many pieces is near few rows
        moments = rows.fold(_SegmentMoments(cuts, values, self.expansion.order, self.y_centre)).sums

        # Most segments are empty where the points outnumber the rows.
        occupied = moments[values.index(Value()), 0] != 0
        before = offsets(occupied)
        bounds, group_start = before.take(cuts.bounds), before.take(cuts.edges.runs.first)
        sums, slack = np.empty((len(self.request.terms), len(points))), np.zeros((2, len(points)))
        for (value, positions), totals in zip(self.expansion.positions.items(), moments, strict=True):
            running = _RunningTotals(totals.compress(occupied, axis=1))
            kinds = [kind for kind in (0, 1) if self.request.source(Value(bool(kind))) == value]
            far_left = np.array([self.request.terms[position].shapes[0].far_left for position in positions])
            for piece in chunks(len(points), 2**11):
                near, t = running.between(bounds[piece]), cuts.t[piece]
                result = evaluate(self.expansion.polynomials(value, near.reshape(len(t), -1)), None, t)
                if far_left.any():
                    before = np.column_stack([group_start[points.group[piece]], bounds[piece, 0]])
                    result += far_left[:, None] * running.between(before)[:, 0, 0]
                sums[np.array(positions)[:, None], order[piece]] = result
                for kind in kinds:
                    mass = near[:, :, 0]
                    slack[kind, order[piece]] = mass @ self.expansion.error[kind] + running.error * mass.any(axis=1)
        slack[:, order[cuts.on_border]] = np.inf
        return Sums(sums, slack)


class _Cuts:
    """The places that cut each group's axis into segments, such that every piece of a window is whole segments."""

    def __init__(self, points: Points, h: Array, n_rows: float) -> None:
        x, group = points.x[0], points.group
        h = h[group]
        # Points far apart get lattices of their own, so that no cell number grows past what a float can hold.
        stretches = Runs.of_equal(np.append(False, x[1:] - x[:-1] > 4 * h[1:]).cumsum(), group)
        origin = stretches.repeat(x[stretches.first]) - _OFF_GRID * h
        place = (x - origin) / (h / 2)
        whole = np.floor(place)
        self.t = 2 * (place - whole) - 1
        # Rounding could put such a point, or an end of its window, on the wrong side of a border.
        self.on_border = (1 - np.abs(self.t)) * h < 64 * np.spacing(np.abs(x) + np.abs(origin) + h)

        # A point's cell needs six borders, and shares some with the cell before it.
        cells = Runs.of_equal(whole, stretches.owner)
        first, m = cells.first, len(x)
        added, numbers, after_gap = neighbourhoods(whole[first], stretches.owner[first], 2, 3)
        point = added.repeat(first)
        borders = origin[point] + numbers * (h[point] / 2)
        # A row belongs to the segment whose left end is at or below it.
        values = np.concatenate([*window_cuts(x, h), borders, np.full(len(points.runs), np.inf)])
        owner = np.concatenate([group, group, group, group[point], np.arange(len(points.runs))])
        order = order_within(owner, values)
        rank = np.empty(len(order), np.intp)
        rank[order] = np.arange(1, len(order) + 1)  # the segment that starts at each cut
        (left, middle, right), at_border = rank[: 3 * m].reshape(3, m), rank[3 * m : 3 * m + len(borders)]
        last = cells.repeat(added.last)
        inner = [at_border.take(last - back) for back in (4, 3, 2, 1)]
        self.bounds = np.column_stack([left, *inner[:2], middle, *inner[2:], right])  # (points, pieces + 1)
        runs = Runs.of_sizes(3 * points.runs.sizes + np.bincount(group[point], minlength=len(points.runs)) + 1)
        self.edges = Edges(values.take(order), runs, "right", n_rows)

        # Each segment's cell starts at the last border before it. One that no window comes near has a scale of 0.
        starts = np.zeros(len(order) + 1, np.intp)
        starts[at_border] = np.arange(1, len(borders) + 1)
        self.cell = np.maximum.accumulate(starts)
        live = np.append(~after_gap[1:], False)
        self.origin, self.scale, self.shift = (
            np.append(0, v * live) for v in (origin[point], 4 / h[point], 2 * numbers + 1)
        )


class _SegmentMoments(Totals):
    def __init__(self, cuts: _Cuts, values: list[Value], order: int, y_centre: Array | None) -> None:
        self.edges, self.cell, self.places = cuts.edges, cuts.cell, (cuts.origin, cuts.scale, cuts.shift)
        self.values, self.y_centre = values, y_centre
        self.sums = np.zeros((len(values), order, len(cuts.cell)))

    def add(self, block: Block) -> None:
        segment = self.edges.locate(block)
        cell, (origin, scale, shift) = self.cell.take(segment), self.places
        s = block.x[0] - origin.take(cell)
        s *= scale.take(cell)
        s -= shift.take(cell)
        scatter, y = Scatter(segment, len(self.cell)), centred_y(block, self.y_centre)
        for value, totals in zip(self.values, self.sums, strict=True):
            scatter.add_powers(totals, value.of(block, y), s)


class _RunningTotals:
    """Totals over ranges of segments, from running sums that carry their own rounding error, so that none cancels."""

    def __init__(self, moments: Array) -> None:
        rough, lost = np.zeros((2, len(moments), moments.shape[1] + 1))
        moments.cumsum(axis=1, out=rough[:, 1:])
        added = rough[:, 1:] - rough[:, :-1]
        ((rough[:, :-1] - (rough[:, 1:] - added)) + (moments - added)).cumsum(axis=1, out=lost[:, 1:])
        self.rough, self.lost = rough.T.copy(), lost.T.copy()
        self.error = 1e-26 * float(np.abs(rough[0, -1]))

    def between(self, bounds: Array) -> Array:
        """(points, ranges, moments) for consecutive `bounds` (points, ranges + 1)."""
        rough, lost = self.rough.take(bounds, axis=0), self.lost.take(bounds, axis=0)
        totals: Array = rough[:, 1:] - rough[:, :-1]
        totals += lost[:, 1:] - lost[:, :-1]
        return totals
