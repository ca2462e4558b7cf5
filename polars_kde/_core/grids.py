"""Grids of points: even ones, and ones that follow the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from polars_kde._core.arrays import Array, Runs, order_within
from polars_kde._core.data.profile import QUARTILES, Profile
from polars_kde._core.data.quantiles import lines_at
from polars_kde._core.data.table import Table
from polars_kde._core.points import Points, Where

CROWDED_STEP = 10  # an even grid fails once a single step holds this many times its fair share of the rows


def even_grid(low: Array, high: Array, size: int) -> Points:
    """`size` points from low to high (groups,), or a single one where they meet."""
    x = np.linspace(0, 1, size) if size > 1 else np.array([0.5])
    x = low[:, None] + (high - low)[:, None] * x
    if size > 1:
        x[:, -1] = high
    points = Points(Runs(np.arange(len(low) + 1) * size), x.reshape(1, -1))
    return points if (high - low > 1e-9 * np.abs(high)).all() else distinct(points)


def distinct(points: Points) -> Points:
    """Sorted points of one column, without repeats."""
    return points.take(Runs.of_equal(points.x[0], points.group).first)


def replace_groups(points: Points, groups: Array, others: Points) -> Points:
    """`points`, with those of `groups` replaced by `others`."""
    if len(groups) == len(points.runs):
        return others
    kept = ~np.isin(points.group, groups)
    group = np.concatenate([points.group[kept], groups[others.group]])
    order = group.argsort(kind="stable")
    return Points(Runs.of_groups(group[order], len(points.runs)), np.hstack([points.x[:, kept], others.x])[:, order])


def product_grid(axes: list[Points]) -> Points:
    """Every combination of the axes' points in each group, with the last axis changing fastest."""
    if len(axes) == 1:
        return axes[0]
    runs = Runs.of_sizes(np.prod([axis.runs.sizes for axis in axes], axis=0))
    rest, columns = runs.rank, []
    for axis in reversed(axes):
        rest, place = np.divmod(rest, runs.repeat(axis.runs.sizes))
        columns.append(axis.x[0, runs.repeat(axis.runs.first) + place])
    return Points(runs, np.array(columns[::-1]))


def choose_points(where: Where, profile: Profile, default_axis: Callable[[int], Points] | None) -> Points:
    """The given points, the even grid over the given range, or else the product of `default_axis(column)`."""
    if (given := where.given(profile.ids)) is not None:
        return given
    if where.range is None:
        assert default_axis is not None
        axes = [default_axis(column) for column in range(profile.census.n_columns)]
    else:
        axes = [even_grid(np.full(len(profile), a), np.full(len(profile), b), where.size) for a, b in where.range.T]
    if where.whole:
        axes = [distinct(Points(axis.runs, np.rint(axis.x).clip(*where.whole))) for axis in axes]
    return product_grid(axes)


def settle_shared(where: Where, profile: Profile, notes: Array, choose: Callable[[Profile], Points]) -> Where:
    """Turn a request for a shared grid into points, which `choose` finds for all usable groups as one."""
    good = (notes == 0).nonzero()[0]
    if not where.shared or where.at is not None or not (len(good) or where.range is not None):
        return where
    if where.range is not None:
        return replace(where, at=choose_points(where, replace(profile, ids=profile.ids[:1]), None).x)
    usable = profile.select(good)
    return replace(where, at=choose(usable.pooled(1 / usable.weight)).x)


def points_over_rows(
    where: Where,
    profile: Profile,
    detail: Array | None = None,
    surface: tuple[tuple[Array, Array], Callable[[int], Points]] | None = None,
) -> Points:
    """The points of a regression or a surface. A default axis is even, unless that would step over the rows.

    `detail` (columns, groups) is the width over which the curve can bend, if that is known. A density's `surface` has
    its own ends, and its own way to place an uneven axis.
    """

    def axis(column: int) -> Points:
        low, high = (end[column] for end in (surface[0] if surface else (profile.low, profile.high)))
        points, step = even_grid(low, high, where.size), (high - low) / max(where.size - 1, 1)
        coarse = step > (0 if detail is None else detail[column])
        if where.size <= 2 or not coarse.any():
            return points
        table = profile.table_of(column)
        if not len(groups := (coarse & _crowded(table, low, step, where.size)).nonzero()[0]):
            return points
        if surface:
            return replace_groups(points, groups, surface[1](column).select(groups))
        sparse = np.full(len(low), np.inf) if detail is None else detail[column]
        return replace_groups(points, groups, _following_rows(table, (low, high), sparse, where.size).select(groups))

    return choose_points(where, profile, axis)


def _crowded(table: Table, low: Array, step: Array, size: int) -> Array:
    """Whether one step of the even grid passes over many rows. A single tied value has no curve in it to miss."""
    runs = table.runs
    steps = Runs.of_equal(np.floor((table.x - runs.spread(low)) / runs.spread(step)), table.group)
    passed = steps.sum(table.count) - steps.max(table.count)
    most = Runs.of_equal(table.group[steps.first]).max(passed)
    rows = runs.sum(table.count) - runs.max(table.count)
    return np.asarray(most > np.maximum(rows * min(CROWDED_STEP / size, 0.6), 4) + 2 * np.sqrt(rows / size))


def _following_rows(table: Table, ends: tuple[Array, Array], sparse: Array, size: int) -> Points:
    """Half the points by the rows' density, and half by its root wherever the gaps are shorter than `sparse`."""
    runs, x, (low, high) = table.runs, table.x, ends
    rows = np.minimum(table.count, runs.spread(np.ceil(runs.sum(table.count) / 100)))  # a mass point needs only one
    quartiles = x[lines_at(table, rows, QUARTILES)]
    longest = runs.spread(np.minimum((quartiles[:, 1] - quartiles[:, 0]) / 4, 2 * sparse))
    gap = np.append(0, x[1:] - x[:-1]) * (runs.rank > 0)
    length, rows = np.minimum(gap, longest), rows * (runs.rank > 0)

    def normalised(values: Array) -> Array:
        return np.asarray(values / runs.spread(np.maximum(runs.sum(values), 1e-300)))

    measure = normalised(normalised(np.sqrt(length * rows) * (gap < runs.spread(sparse))) + normalised(rows))
    shares = np.linspace(0, 1, size)
    line = lines_at(table, measure + 1e-300, shares)
    unreached = np.clip((runs.cumsum(measure)[line] - shares) / np.maximum(measure[line], 1e-300), 0, 1)
    # No point goes into a long gap, where there is no curve to show.
    grid = x[line] - gap[line] * np.where((gap > length)[line], np.rint(unreached), unreached)
    grid[:, 0], grid[:, -1] = low, high
    points = Points(Runs(np.arange(len(runs) + 1) * size), np.clip(grid, low[:, None], high[:, None]).reshape(1, -1))
    points = points.take(order_within(points.group, points.x[0]))
    apart = np.append(np.inf, np.abs(points.x[0, 1:] - points.x[0, :-1])) > 1e-12 * np.abs(points.x[0])
    return points.take((apart | (points.runs.rank == 0)).nonzero()[0])
