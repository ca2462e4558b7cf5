"""Quantiles of a table, for all its groups at once. Probabilities have a row for each group."""

from __future__ import annotations

import numpy as np

from polars_kde._core.arrays import EPSILON, Array, Runs, order_within
from polars_kde._core.data.table import Table

HAIR = 1e-9
_FENCE_SHARES = np.array([0.1, 0.25, 0.75, 0.9])


def lines_at(table: Table, mass: Array, shares: Array) -> Array:
    """The line in which each share of a group's `mass` is reached."""
    runs = table.runs
    running = table.running_share if mass is table.weight else (mass / runs.spread(runs.sum(mass))).cumsum()
    # A hair below, so that the rounding of earlier groups' shares does not decide an exact tie.
    found = running.searchsorted(np.arange(len(runs))[:, None] + (shares - HAIR))
    lines: Array = np.minimum(np.maximum(found, runs.first[:, None]), runs.last[:, None])
    return lines


def averaging_range(probabilities: Array, n: Array) -> Array:
    """The shares (2, groups, probabilities) between which the inverse ECDF is averaged."""
    start = (n[:, None] - 1) * probabilities / n[:, None]
    return np.array([start, start + 1 / n[:, None]])


def weighted_quantiles(table: Table, probabilities: Array, n: Array) -> Array:
    """The mean of the weighted inverse ECDF over a share 1/n. With equal weights this is linear interpolation."""
    runs, share, running = table.runs, table.share, table.running_share
    start, stop = averaging_range(probabilities, n) + np.arange(len(runs))[:, None]
    first = np.maximum(running.searchsorted(start, "right"), runs.first[:, None]).ravel()
    last = np.minimum(running.searchsorted(stop), runs.last[:, None]).ravel()
    first = np.minimum(first, last)
    spans = Runs.of_sizes(last - first + 1)
    line = spans.repeat(first) + spans.rank
    upper = running[line]
    overlap = np.minimum(upper, spans.repeat(stop.ravel())) - np.maximum(
        upper - share[line], spans.repeat(start.ravel())
    )
    # A sliver that is only rounding error must not let a far neighbour in.
    overlap[overlap < 1e-6 * spans.repeat(spans.max(overlap))] = 0
    base = table.x[first]
    mean: Array = base + spans.sum(overlap * (table.x[line] - spans.repeat(base))) / spans.sum(overlap)
    return mean.reshape(len(runs), -1)


def order_statistics(table: Table, ranks: Array) -> Array:
    """The x of the rows with these ranks (from 0, within the group), whatever their weights."""
    return table.x.take(lines_of_ranks(table, ranks))


def lines_of_ranks(table: Table, ranks: Array) -> Array:
    running = table.count.cumsum()
    before = running[table.runs.first] - table.count[table.runs.first]
    lines: Array = np.minimum(running.searchsorted(before[:, None] + ranks, "right"), table.runs.last[:, None])
    return lines


def robust_scale(table: Table, quartiles: Array, sd: Array, iqr_per_sd: float) -> Array:
    """min(sd, IQR / iqr_per_sd), or sd where the IQR is 0 or only rounding error."""
    iqr = quartiles[:, 1] - quartiles[:, 0]
    tails = table.x[lines_at(table, table.weight, np.array([0.025, 0.975]))]
    noise = np.maximum(16 * EPSILON * np.abs(quartiles[:, 1]), 1e-14 * (tails[:, 1] - tails[:, 0]))
    return np.where(iqr > noise, np.fmin(sd, iqr / iqr_per_sd), sd)


def rounding_step(table: Table) -> Array:
    """The step to which each group's x is rounded, or 0.

    It is the median gap between neighbouring values, where a gap counts as 0 unless both are tied. Each gap weighs as
    much as its lighter side, so neither one mass point nor a few stray values make or break a step.
    """
    return _median_gap(table, least_rows=2) if table.count.max() > 1 else np.zeros(len(table.runs))


def typical_gap(table: Table) -> Array:
    """The median gap between neighbouring values, tied or not."""
    return _median_gap(table, least_rows=1)


def _median_gap(table: Table, least_rows: int) -> Array:
    median, gap = np.zeros(len(table.runs)), table.x[1:] - table.x[:-1]
    real = (table.group[1:] == table.group[:-1]) & (gap > 16 * EPSILON * np.abs(table.x[1:]))
    rows = np.minimum(table.count[1:], table.count[:-1])[real]
    if len(rows):
        gaps = Table(table.group[1:][real], gap[real] * (rows >= least_rows), rows, rows, rows)
        gaps = gaps.take(order_within(gaps.group, gaps.x))
        middle = (gaps.runs.sum(gaps.count) - 1) // 2
        median[gaps.group[gaps.runs.first]] = order_statistics(gaps, middle[:, None])[:, 0]
    return median


def fences(table: Table, iqrs: float) -> tuple[Array, Array]:
    """The x past which a row is a stray: so many IQRs from the quartiles, or from the deciles where the IQR is 0."""
    low_decile, low, high, high_decile = order_statistics(
        table, (table.runs.sum(table.count)[:, None] - 1) * _FENCE_SHARES
    ).T
    low, high = np.where(high > low, low, low_decile), np.where(high > low, high, high_decile)
    margin = np.where(high > low, iqrs * (high - low), np.inf)
    return low - margin, high + margin


def without_heaps(table: Table) -> tuple[Table, Array] | None:
    """The table with each heap cut down to its neighbours' size, and which groups have heaps that matter, if any has.

    A heap is a value, such as a zero or a round number, that has clearly more rows than the values beside it.
    """
    runs, count = table.runs, table.count
    if count.max() < 5:
        return None
    line = np.arange(len(table))
    before, after = np.maximum(line - 1, runs.spread(runs.first)), np.minimum(line + 1, runs.spread(runs.last))

    def beside(values: Array) -> Array:
        return np.array([values[before] * (before < line), values[after] * (after > line)])

    usual = beside(count).max(axis=0)
    heap = (count > 1.25 * usual + 3 * np.sqrt(usual)) & (usual > 0)
    if not heap.any():
        return None
    density = count * (after - before) / (table.x[after] - table.x[before])  # a wide cell is not a heap
    heap &= density > 1.25 * beside(density).sum(axis=0) / (after - before)
    # With fewer tied pairs than rows, the heaps cannot move a rule far.
    heaped = runs.sum((heap * (count - usual)) ** 2) > runs.sum(count)
    kept = np.where(heap, usual / count, 1)
    flattened = Table(table.group, table.x, count * kept, table.weight * kept, table.square * kept)
    return (flattened, heaped) if heaped.any() else None
