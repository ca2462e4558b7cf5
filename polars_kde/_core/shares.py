"""Weighted shares of rows: the histogram, the probability mass function and the empirical distribution."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from polars_kde._core import limits
from polars_kde._core.arrays import EPSILON, Array, Runs, lexical, order_of, order_within, sum_by
from polars_kde._core.bins import Bins
from polars_kde._core.data.profile import QUARTILES, Profile
from polars_kde._core.data.rows import Block, Rows, Totals
from polars_kde._core.data.search import Edges
from polars_kde._core.data.table import Table, tally
from polars_kde._core.inference import Inference, interval_columns
from polars_kde._core.points import Where
from polars_kde._core.results import Estimates, Note, first_note, group_notes, in_batches
from polars_kde._core.scatter import Scatter

BinRule = Literal["auto", "fd", "scott", "sturges"]


@dataclass(frozen=True)
class _Cells:
    """Rows totalled in cells that are numbered across all groups, in order of group and x."""

    runs: Runs  # the cells of each group
    totals: list[Array]  # rows, Σw and Σw²; one object, where there are no weights
    by_cluster: Table | None  # a line for each cluster in each cell, whose number is the line's x

    @classmethod
    def of_values(cls, profile: Profile, *, clustered: bool) -> tuple[_Cells, Array]:
        """A cell for each distinct x, and those x."""
        table = tally(profile.rows, by_cluster=clustered)
        if not clustered:
            return cls(table.runs, [table.count, table.weight, table.square], None), table.x
        same = Runs.of_equal(table.x, table.group)
        totals = [same.sum(column) for column in (table.count, table.weight, table.square)]
        return cls(Runs.of_equal(table.group[same.first]), totals, replace(table, x=same.owner)), table.x[same.first]

    @classmethod
    def between(cls, rows: Rows, edges: Edges, *, clustered: bool) -> _Cells:
        """A cell below each edge. Every group's last edge is infinite."""
        size = len(edges.values) - 1
        if not clustered:
            return cls(edges.runs, rows.fold(_CellTotals(edges)).totals(), None)
        table = tally(rows.map(partial(_cell_as_x, edges)), by_cluster=True)
        table = replace(table, x=table.x.astype(np.intp))
        return cls(
            edges.runs, [sum_by(table.x, column, size) for column in (table.count, table.weight, table.square)], table
        )


class _CellTotals(Totals):
    def __init__(self, edges: Edges) -> None:
        self.edges, self.sums = edges, np.zeros((3, len(edges.values) - 1))

    def add(self, block: Block) -> None:
        scatter = Scatter(self.edges.locate(block), self.sums.shape[1])
        scatter.add(self.sums[0], block.count)
        if block.weight is not None:
            scatter.add(self.sums[1], block.weight)
            scatter.add(self.sums[2], block.square)

    def totals(self) -> list[Array]:
        return list(self.sums) if self.sums[1].any() else [self.sums[0]] * 3


def _cell_as_x(edges: Edges, block: Block) -> Block:
    return replace(block, x=edges.locate(block).astype(float)[None])


def _running(runs: Runs, values: Array) -> tuple[Array, Array]:
    """The totals up to and including each cell, and after it. Neither is a difference, so light tails survive."""
    sides = []
    for direction in (1, -1):
        total = values[::direction].astype(float)
        if len(runs) == 1:
            total = total.cumsum()
        else:  # doubling, which never adds across groups
            owner = runs.owner[::direction]
            for power in range(int(runs.sizes.max() - 1).bit_length()):
                step = 1 << power
                total[step:] += total[:-step] * (owner[step:] == owner[:-step])
        sides.append(total[::direction])
    after = np.append(sides[1][1:], 0)
    after[runs.last] = 0
    return sides[0], after


def _shares(profile: Profile, cells: _Cells, *, cumulative: bool, errors: bool) -> tuple[Array, Array, Array]:
    """Each cell's share f, 1 − f, and the variance of f."""
    runs, (_, weight, square) = cells.runs, cells.totals

    def split(values: Array) -> tuple[Array, Array]:
        return _running(runs, values) if cumulative else (values, runs.spread(runs.sum(values)) - values)

    inside, outside = split(weight)
    total = inside + outside
    share, rest = inside / total, outside / total
    if not errors:
        return share, rest, share
    if cells.by_cluster is None:
        squares = (inside, outside) if square is weight else split(square)
        return share, rest, (squares[0] * rest**2 + squares[1] * share**2) / total**2

    # Σ over clusters of (inside − f·whole)², from sums that grow one line at a time.
    table, clusters = cells.by_cluster, profile.census.clusters
    assert clusters is not None
    cluster = Runs.of_sizes(clusters).first[table.group] + table.label
    wholes = sum_by(cluster, table.weight, int(clusters.sum()))
    added = table.weight**2
    if cumulative:
        order = order_of(cluster)
        added[order] = table.weight[order] * (
            2 * _running(Runs.of_equal(cluster[order]), table.weight[order])[0] - table.weight[order]
        )
    own, mixed = (split(sum_by(table.x, values, len(share)))[0] for values in (added, table.weight * wholes[cluster]))
    variance = own - share * (2 * mixed - share * runs.spread(Runs.of_sizes(clusters).sum(wholes**2)))
    variance = np.where((variance > 1e-13 * own) & (rest > 0), variance, 0)
    return share, rest, variance / total**2 * runs.spread(np.where(clusters > 1, clusters / (clusters - 1), np.nan))


def _estimates(
    profile: Profile,
    inference: Inference | None,
    shares: tuple[Array, Array, Array],
    runs: Runs,
    x: Array,
    *,
    cumulative: bool = False,
) -> Estimates:
    """Shares with Wilson's intervals, at the number of independent rows that would give the same variance."""
    share, rest, variance = shares
    if inference is None:
        return Estimates(runs.repeat(profile.ids), x[None], {"estimate": share})
    clusters, correlation = profile.census.clusters, None
    if cumulative and inference.uniform:  # that of a Brownian bridge
        odds = np.log(share / rest)
        correlation = np.exp(-np.nan_to_num(np.abs(np.diff(odds, prepend=0)), posinf=0) / 2)
    z = inference.critical(runs, None if clusters is None else runs.repeat(clusters - 1.0), correlation)
    n = np.where((variance > 0) & (share * rest > 0), share * rest / variance, runs.spread(profile.kish))
    padding = z**2 / n
    far = share + padding / 2 + np.sqrt(padding * (share * rest + padding / 4))
    columns = interval_columns(share, np.sqrt(variance), share**2 / far, np.minimum(far / (1 + padding), 1))
    note = None if clusters is None else first_note((np.isnan(variance), Note.FEW_CLUSTERS))
    return Estimates(runs.repeat(profile.ids), x[None], columns, note)


def _clustered(profile: Profile, inference: Inference | None) -> bool:
    return inference is not None and profile.census.clusters is not None


@dataclass(frozen=True)
class Distribution:
    """The share of each distinct value or, if `cumulative`, of all up to it or up to given points."""

    cumulative: bool
    where: Where | None
    inference: Inference | None

    def run(self, profile: Profile) -> Estimates:
        notes = group_notes(profile, needs_spread=False)
        return in_batches(profile, notes, self._at_points if self.where else self._at_values, self.where)

    def _at_values(self, profile: Profile) -> Estimates:
        cells, x = _Cells.of_values(profile, clustered=_clustered(profile, self.inference))
        shares = _shares(profile, cells, cumulative=self.cumulative, errors=self.inference is not None)
        return _estimates(profile, self.inference, shares, cells.runs, x, cumulative=self.cumulative).with_columns(
            count=cells.totals[0]
        )

    def _at_points(self, profile: Profile) -> Estimates:
        points = self.where.given(profile.ids) if self.where else None
        assert points is not None
        group = np.append(points.group, np.arange(len(profile)))
        values = np.append(points.x[0], np.full(len(profile), np.inf))
        order = order_within(group, values)
        edges = Edges(values[order], Runs.of_sizes(points.runs.sizes + 1), "left", float(profile.n.sum()))
        cells = _Cells.between(profile.rows, edges, clustered=_clustered(profile, self.inference))
        cell = lexical(group[order], values[order]).searchsorted(lexical(points.group, points.x[0]))
        share, rest, variance = _shares(profile, cells, cumulative=True, errors=self.inference is not None)
        shares = share[cell], rest[cell], variance[cell]
        return _estimates(profile, self.inference, shares, points.runs, points.x[0], cumulative=True)


@dataclass(frozen=True)
class Histogram:
    bins: int | BinRule | Array
    shared: bool
    whole: float | None  # for whole numbers: how far below the least one a rule's first edge lies
    resolution: float | None  # edges are whole multiples of this
    inference: Inference | None

    def run(self, profile: Profile) -> Estimates:
        notes, method = group_notes(profile, needs_spread=False), self
        if self.shared and not isinstance(self.bins, np.ndarray) and not notes.all():
            method = replace(self, bins=self._edges(profile.select((notes == 0).nonzero()[0]).pooled()).edges)
        elif not isinstance(self.bins, np.ndarray) and (self.whole is None or not isinstance(self.bins, str)):
            notes = group_notes(profile, needs_spread=True)
        if isinstance(method.bins, np.ndarray):
            return in_batches(profile, notes, method._batch, result_rows=len(method.bins))
        most = np.minimum(2 * np.sqrt(profile.n) + 8, limits.RULE_BINS) if isinstance(self.bins, str) else self.bins
        return in_batches(profile, notes, method._batch, result_rows=most)

    def _edges(self, profile: Profile) -> Bins:
        if isinstance(self.bins, np.ndarray):
            return Bins.for_each(self.bins, len(profile))
        low, high = profile.low[0], profile.high[0]
        if not isinstance(self.bins, str):
            number = np.full(len(profile), self.bins)
        elif self.whole is None:
            number = np.ceil((high - low) / _rule_width(profile, self.bins) - 1e-9).clip(1, limits.RULE_BINS)
        else:
            width = np.ceil(
                np.maximum(_rule_width(profile, self.bins), (high - low + 1) / limits.RULE_BINS) - 1e-9
            ).clip(1)
            number, low = np.ceil((high - low + 1) / width), low - self.whole
            high = low + number * width
        flat = high <= low  # only shared bins get here without spread
        return Bins.even(low - flat / 2, high + flat / 2, np.nan_to_num(number, nan=1).astype(np.intp), self.resolution)

    def _batch(self, profile: Profile) -> Estimates:
        bins = self._edges(profile)
        closed = bins.edges.copy()
        closed[bins.edge_runs.last] = np.nextafter(closed[bins.edge_runs.last], np.inf)
        runs = Runs.of_sizes(bins.edge_runs.sizes + 1)
        edges = Edges(np.insert(closed, bins.edge_runs.starts[1:], np.inf), runs, "right", float(profile.n.sum()))
        cells = _Cells.between(profile.rows, edges, clustered=_clustered(profile, self.inference))
        cell = bins.runs.repeat(runs.first + 1) + bins.runs.rank  # without the cells outside the edges
        share, rest, variance = _shares(profile, cells, cumulative=False, errors=self.inference is not None)
        result = _estimates(profile, self.inference, (share[cell], rest[cell], variance[cell]), bins.runs, bins.middle)
        heights = {name: values / (bins.right - bins.left) for name, values in result.columns.items()}
        return replace(result, columns=heights | bins.columns() | {"count": cells.totals[0][cell]})


def _rule_width(profile: Profile, rule: BinRule) -> Array:
    """NumPy's rules, with Kish's n. Where the IQR is 0 its scale is the standard deviation."""
    n, span = profile.kish, profile.high[0] - profile.low[0]
    if rule == "sturges":
        return np.asarray(span / (np.log2(n) + 1))
    if rule == "scott":
        return np.asarray((24 * np.sqrt(np.pi) / n) ** (1 / 3) * np.sqrt(profile.x_moments.covariance[0, 0]))
    low, high = profile.quantiles(QUARTILES).T
    width = 2 * (high - low) * n ** (-1 / 3)
    if rule == "auto":
        return np.asarray(np.minimum(np.maximum(width, span / np.sqrt(n) / 2), _rule_width(profile, "sturges")))
    tied = high - low <= 16 * EPSILON * np.abs(high)
    return np.where(tied, _rule_width(profile, "scott"), width) if tied.any() else np.asarray(width)
