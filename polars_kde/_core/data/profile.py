"""A set of groups: their rows, and the facts about them that estimators share, each found at most once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polars_kde._core.arrays import EPSILON, Array, Runs
from polars_kde._core.caching import cached
from polars_kde._core.data.moments import Extent, Moments
from polars_kde._core.data.quantiles import (
    HAIR,
    averaging_range,
    fences,
    lines_at,
    lines_of_ranks,
    order_statistics,
    weighted_quantiles,
)
from polars_kde._core.data.rows import Block, Rows, Transform, rows_within
from polars_kde._core.data.sketch import ROWS_WORTH_GATHERING, Sketch
from polars_kde._core.data.table import Table, tally

SMALL_GROUP = 2048  # up to this many rows, sorting is cheaper than sketching
_STRAY_IQRS = 10
QUARTILES = np.array([0.25, 0.75])


@dataclass(frozen=True)
class Census:
    """What the reader of the frame knows before the engine starts. Arrays have the groups on their last axis."""

    n_groups: int
    n_columns: int = 1
    has_y: bool = False
    n_controls: int = 0  # numeric ones
    category_levels: tuple[int, ...] = ()  # of each categorical control
    weight_unit: Array | None = None  # what each group's weights were divided by
    clusters: Array | None = None  # how many each group has
    effect_levels: Array | None = None  # (effects, groups)

    def select(self, groups: Array) -> Census:
        unit, clusters, levels = (
            None if values is None else values[..., groups]
            for values in (self.weight_unit, self.clusters, self.effect_levels)
        )
        return replace(self, n_groups=len(groups), weight_unit=unit, clusters=clusters, effect_levels=levels)


@dataclass(frozen=True, eq=False)
class Profile:
    """Everything past `has_spread` needs every group to have rows."""

    rows: Rows
    census: Census
    ids: Array  # each group's number in the whole frame
    totals: Array
    low: Array  # (columns, groups)
    high: Array
    weighted: bool  # by weights or by counts

    @classmethod
    def of(cls, rows: Rows, census: Census, ids: Array | None = None) -> Profile:
        extent = rows.fold(Extent(census.n_groups, census.n_columns))
        ids = np.arange(census.n_groups) if ids is None else ids
        return cls(rows, census, ids, extent.totals, extent.low, extent.high, extent.weighted)

    def __len__(self) -> int:
        return len(self.ids)

    def select(self, groups: Array) -> Profile:
        """Some of the groups, given in ascending order."""
        if len(groups) == len(self):
            return self
        extent = self.totals[:, groups], self.low[:, groups], self.high[:, groups]
        some = Profile(self.rows.select(groups), self.census.select(groups), self.ids[groups], *extent, self.weighted)
        vars(some).update({name: moments.select(groups) for name, moments in self._known_moments().items()})
        return some

    def _known_moments(self) -> dict[str, Moments]:
        return {name: vars(self)[name] for name in ("x_moments", "y_moments") if name in vars(self)}

    def map(self, transform: Transform, census: Census | None = None) -> Profile:
        """The same groups after a change to their rows."""
        return Profile.of(self.rows.map(transform), census or self.census, self.ids)

    def with_rows(self, rows: Rows, census: Census | None = None) -> Profile:
        """Other rows that stand for these, so that what is known of them still holds."""
        other = replace(self, rows=rows, census=census or self.census)
        vars(other).update(self._known_moments())
        return other

    def column(self, index: int) -> Profile:
        """One column of x, without y."""
        if self.census.n_columns == 1 and not self.census.has_y:
            return self
        if index not in self._columns:
            census, axis = replace(self.census, n_columns=1, has_y=False), slice(index, index + 1)
            rows = self.rows.map(partial(_one_column, axis))
            self._columns[index] = replace(self, rows=rows, census=census, low=self.low[axis], high=self.high[axis])
        return self._columns[index]

    @cached
    def _columns(self) -> dict[int, Profile]:
        return {}

    def without_strays(self) -> Profile:
        """Without the rows that are far outliers in a column of x, unless that would leave no spread."""
        if not self.has_strays:
            return self
        low, high = self.fences
        inner = self.map(partial(rows_within, low, high))
        if (spared := ~inner.has_spread).any():
            return self.map(partial(rows_within, np.where(spared, -np.inf, low), np.where(spared, np.inf, high)))
        return inner

    @property
    def has_strays(self) -> bool:
        low, high = self.fences
        return bool((self.low < low).any() or (self.high > high).any())

    @cached
    def fences(self) -> Array:
        """The limits (2, columns, groups) past which a row is a stray."""
        return np.array([fences(self.table_of(column), _STRAY_IQRS) for column in range(len(self.low))]).swapaxes(0, 1)

    def pooled(self, factor: Array | None = None) -> Profile:
        """All rows as one group, with each group's weights times `factor`; by default, as the frame had them."""
        if factor is None and (unit := self.census.weight_unit) is not None:
            factor = unit / unit.max()
        census = replace(self.census, n_groups=1, weight_unit=None, clusters=None, effect_levels=None)
        return Profile.of(self.rows.map(partial(_pool, factor)), census)

    @property
    def n(self) -> Array:
        return np.asarray(self.totals[0])

    @property
    def weight(self) -> Array:
        return np.asarray(self.totals[1])

    @property
    def square(self) -> Array:
        return np.asarray(self.totals[2])

    @cached
    def kish(self) -> Array:
        """The effective number of rows."""
        return np.asarray(self.weight**2 / self.square)

    @cached
    def has_spread(self) -> Array:
        """Whether every column of x varies by more than rounding error."""
        return np.asarray((self.high - self.low > 4 * EPSILON * np.abs(self.high)).all(axis=0))

    @cached
    def x_moments(self) -> Moments:
        return self.rows.fold(Moments(len(self), self.census.n_columns, "x"))

    @cached
    def y_moments(self) -> Moments:
        return self.rows.fold(Moments(len(self), 1, "y"))

    @cached
    def bessel(self) -> Array:
        """n / (n − 1) for Kish's n."""
        return np.asarray(self.kish / np.maximum(self.kish - 1, EPSILON))

    @cached
    def sd(self) -> Array:
        """(columns, groups)."""
        return np.asarray(np.sqrt(self.x_moments.covariance.diagonal().T * self.bessel))

    # What follows is about the first column of x.

    @cached
    def table(self) -> Table:
        """Small groups by exact value, and large ones by cells much narrower than any sensible bandwidth."""
        return self._with_small(lambda: self._fine_sketch.table)

    def table_of(self, column: int) -> Table:
        """The table of any column."""
        return self.table if self.census.n_columns == 1 else self.column(column).table

    @cached
    def coarse_table(self) -> Table:
        """Like `table` after a single pass, however coarse that leaves it."""
        return self._with_small(lambda: self._sketch.table)

    def table_with_exact_strays(self) -> Table:
        """Like `table`, with the exact x of lone rows, and of all rows where the lines are few."""

        def large() -> Table:
            cells = self._fine_sketch.table
            return self._fine_sketch.with_exact((cells.count <= 4) | cells.runs.repeat(cells.runs.sizes <= 64))

        return self._with_small(large)

    def labelled_table(self, exact_up_to: int) -> Table:
        """Like `table`, but exact up to a given size of group, and with a line for each cluster too."""
        exact = self.n <= max(exact_up_to, SMALL_GROUP)
        parts = []
        for groups in (exact.nonzero()[0], (~exact).nonzero()[0]):
            if len(groups):
                part = self.select(groups)
                table = tally(part.rows if exact[groups[0]] else part._fine_sketch.snapped(), by_cluster=True)
                parts.append(replace(table, group=groups[table.group]))
        return _interleave(parts)

    def quantiles(self, probabilities: Array) -> Array:
        """Exact weighted quantiles, (groups, probabilities)."""
        start, stop = averaging_range(probabilities, self.kish)[:, self._large]
        shares = np.hstack([start, start + 2 * HAIR, stop, stop + 2 * HAIR])
        table = self._exact_table(lambda cells: lines_at(cells, cells.weight, shares))
        return weighted_quantiles(table, probabilities, self.kish)

    def inverse_ecdf(self, shares: Array) -> Array:
        """The exact x at which each share (groups, shares) of the weight is reached."""
        table = self._exact_table(lambda cells: lines_at(cells, cells.weight, shares[self._large]))
        return table.x.take(lines_at(table, table.weight, shares))

    def order_statistics(self, ranks: Array) -> Array:
        """The exact x of the rows with these ranks (groups, ranks), counted from 0 and unweighted."""
        return order_statistics(self._exact_table(lambda cells: lines_of_ranks(cells, ranks[self._large])), ranks)

    def distinct_up_to(self, most: Array) -> Table:
        """A table that is exact for the groups with at most so many distinct values; the others have more lines."""

        def few(cells: Table) -> Array:
            return cells.runs.repeat(cells.runs.sizes <= most[self._large]).nonzero()[0]

        return self._exact_table(few)

    def _exact_table(self, lines: Callable[[Table], Array]) -> Table:
        def large() -> Table:
            sketch = self._sketch.without_y()
            while True:
                wanted = np.zeros(len(sketch.table), bool)
                wanted[lines(sketch.table)] = True
                rows = sketch.table.count * wanted * (sketch.high > sketch.low)
                few_enough = rows.sum() <= ROWS_WORTH_GATHERING
                if few_enough or (finer := sketch.cut(np.minimum(rows // 16, 2**17 // wanted.sum() + 8))) is sketch:
                    return sketch.with_exact(wanted)
                sketch = finer

        return self._with_small(large)

    @cached
    def _large(self) -> Array:
        return (self.n > SMALL_GROUP).nonzero()[0]

    @cached
    def _small_table(self) -> Table:
        small = (self.n <= SMALL_GROUP).nonzero()[0]
        table = tally(self.select(small).rows)
        return replace(table, group=small[table.group]) if len(self._large) else table

    def _with_small(self, large: Callable[[], Table]) -> Table:
        if len(self._large) in (0, len(self)):
            return large() if len(self._large) else self._small_table
        table = large()
        small = self._small_table if table.y is not None else replace(self._small_table, y=None, scatter=None)
        return _interleave([small, replace(table, group=self._large[table.group])])

    @cached
    def _cells(self) -> Array:
        """How many cells each large group starts with."""
        return np.asarray(2 ** np.clip(np.rint(np.log2(self.n[self._large] / 32)), 9, 15).astype(np.intp))

    @cached
    def _sketch(self) -> Sketch:
        large = self.select(self._large)
        centre = self.y_moments.mean[0, self._large] if self.census.has_y else None
        return Sketch.of(large.rows, large.low[0], large.high[0], self._cells, centre)

    @cached
    def _fine_sketch(self) -> Sketch:
        sketch, n, kish = self._sketch, self.n[self._large], self.kish[self._large]
        while (finer := sketch.cut(_pieces_needed(sketch, n, kish, self._cells))) is not sketch:
            sketch = finer
        return sketch


def _pieces_needed(sketch: Sketch, n: Array, kish: Array, cells: Array) -> Array:
    """How finely to cut each cell so that a bandwidth rule does not mistake it for a spike."""
    table, runs = sketch.table, sketch.table.runs
    rate = kish**-0.2
    share = table.share
    # A sixth of the normal-reference bandwidth where the rows are densest; a normal's middle eighth is 0.32 sd wide.
    eighths = np.diff(table.x[lines_at(table, table.weight, np.arange(1, 8) / 8)])
    widths = (sketch.high - sketch.low) / runs.spread(np.where(eighths > 0, eighths, np.inf).min(axis=1) * rate * 0.6)
    harmless = runs.spread(np.sqrt(n) / 8)  # a spike of so few rows is lost in the noise
    too_wide = (widths > 1) & (table.count > harmless)
    too_heavy = (share > runs.spread(rate / 12)) & (table.count > 16)
    pieces = np.maximum(
        too_wide * np.minimum(2 * widths, 4 * table.count / harmless), too_heavy * (8 + share * runs.spread(cells))
    )
    return np.asarray(np.ceil(np.minimum(pieces, runs.spread(cells))))


def _interleave(tables: list[Table]) -> Table:
    """One table from tables of different groups."""
    if len(tables) == 1:
        return tables[0]
    table = Table.stack(tables)
    return table.take(table.group.argsort(kind="stable"))


def _one_column(axis: slice, block: Block) -> Block:
    return replace(block, x=block.x[axis], y=None)


def _pool(factor: Array | None, block: Block) -> Block:
    if factor is not None:
        each = np.broadcast_to(block.spread(factor), len(block))
        block = replace(
            block, weight=block.weighted(each), square=each**2 * (1 if block.square is None else block.square)
        )
    return replace(block, groups=np.zeros(1, np.intp), runs=Runs(np.array([0, len(block)])), cluster=None, effects=None)
