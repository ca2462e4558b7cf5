"""Cross-validation scores of kernel estimators, on rows that are already in memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from numpy.polynomial import chebyshev, legendre

from polars_kde._core.arrays import Array, Runs, sum_by
from polars_kde._core.bandwidth.folds import with_folds
from polars_kde._core.data.profile import SMALL_GROUP, Census, Profile
from polars_kde._core.data.rows import Block, MemoryRows
from polars_kde._core.density.at_rows import log_density
from polars_kde._core.density.boundary import Factor
from polars_kde._core.density.means import KernelMeans
from polars_kde._core.local.from_sums import LocalFit
from polars_kde._core.local.model import LocalModel
from polars_kde._core.points import Points
from polars_kde._core.sums.kernels import Kernel
from polars_kde._core.sums.shapes import Shape

EXACT_SCORE_ROWS = 50_000  # a score curve for more rows than this is taken on the group's cells


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Lines to predict, and for each the rows to predict it from."""

    whole: Profile  # all the lines, by group
    training: Profile  # a group for each fold; or `whole`, where `points.own` says what to leave out
    origin: Array  # the group of `whole` that each training group is part of
    points: Points
    lines: Block  # in the order of the points

    @classmethod
    def of_profile(cls, profile: Profile, folds: int | None, *, exact: bool) -> HeldOut:
        """From the table of one column."""
        folded = with_folds(profile, folds)
        if folded is None and exact and profile.census.weight_unit is not None:
            labelled = replace(profile, rows=profile.rows.map(partial(_label_by_weight, profile.n <= EXACT_SCORE_ROWS)))
        else:
            labelled = folded or profile
        table = (
            labelled.labelled_table(EXACT_SCORE_ROWS if exact else SMALL_GROUP) if exact or folded else profile.table
        )
        return cls.of_lines(replace(table.rows.block, cluster=table.label if folded else None))

    @classmethod
    def of_lines(cls, lines: Block) -> HeldOut:
        """`lines` have all three kinds of weight; their cluster, if any, is their fold."""
        assert lines.weight is not None and lines.square is not None
        census = Census(len(lines.groups), len(lines.x), lines.y is not None)
        whole = Profile.of(MemoryRows(lines), census)
        if lines.cluster is None:
            own = np.array([lines.square / lines.weight, np.zeros(len(lines)) if lines.y is None else lines.y])
            points = Points(lines.runs, lines.x, own)
            return cls(whole, whole, lines.groups, points, lines)

        order = np.lexsort((lines.cluster, lines.group))
        held = lines.take(order)
        assert held.cluster is not None and held.weight is not None
        folds = Runs.of_equal(held.cluster, held.group)
        origin = held.group[folds.first]
        # A group with a single fold has nothing to leave out; it is scored as NaN.
        lone = np.bincount(origin)[origin] == 1
        training = Profile.of(
            MemoryRows(_without_each_fold(lines, order, folds, lone)), replace(census, n_groups=len(folds))
        )
        weight = np.where(folds.repeat(lone), np.nan, held.weight)
        return cls(whole, training, origin, Points(folds, held.x), replace(held, weight=weight))

    def _mean(self, totals: Array) -> Array:
        return np.asarray(sum_by(self.origin[self.points.group], totals, len(self.whole)) / self.whole.weight)

    def _log_density(self, kernel: Kernel, h: Array) -> Array:
        product = (Factor(kernel),) * len(h)
        in_u = log_density(self.training, h[:, self.origin], product, self.points, accuracy=1e-5)
        return np.asarray(in_u - self.points.spread(np.log(h).sum(axis=0)[self.origin]))

    def least_squares(self, kernel: Kernel, h: Array) -> Array:
        """∫f̂² − 2·mean f̂₋ᵢ(xᵢ), for h (columns, groups)."""
        left_out = _pair_means(self.training, h[:, self.origin], kernel, self.points) / self.points.spread(
            h.prod(axis=0)[self.origin]
        )
        assert isinstance(self.whole.rows, MemoryRows)
        lines, integral = self.whole.rows.block, np.zeros(len(self.whole))
        for stretch, part in _self_convolution(kernel):
            means = _pair_means(self.whole, stretch * h, part, Points(lines.runs, lines.x))
            integral += lines.runs.sum(lines.weighted(means)) / (stretch * h).prod(axis=0) / self.whole.weight
        return np.asarray(integral - 2 * self._mean(self.lines.weighted(left_out)))

    def negative_likelihood(self, kernel: Kernel, h: Array, worst: Array | float = -np.inf) -> Array:
        """Minus the mean log density of the rows left out, each counted as at least `worst`."""
        floor = self.points.spread(np.broadcast_to(worst, len(self.whole))[self.origin])
        return -self._mean(self.lines.weighted(np.maximum(self._log_density(kernel, h), floor)))

    def prediction_error(self, kernel: Kernel, degree: int, h: Array, *, tame: bool) -> Array:
        """The mean squared error; NaN if a row cannot be predicted.

        With `tame`, such a row is predicted by the mean and no prediction strays far from the range of y, so that one
        isolated row does not decide the bandwidth.
        """
        points, model = self.points, LocalModel(kernel, len(h), (degree,))
        fit = LocalFit(self.training, h[:, self.origin], model, accuracy=1e-5 if tame else 1e-6)
        fits, _ = fit.at(points)
        y, predicted = self.lines.outcome - points.spread(fit.centre), fits.value[0]
        if tame:
            groups = Runs.of_equal(self.origin[points.group])
            limit = groups.spread(2 * groups.max(np.abs(y)))
            predicted = np.where(np.abs(predicted) <= limit, predicted, 0)
        # The rows of a line differ in y, and the one that is left out moves its own prediction the other way.
        stretch = 1.0 if points.own is None else 1 + np.nan_to_num(points.own[0] * fits.influence).clip(0, 1e6)
        scatter = 0 if self.lines.scatter is None else self.lines.scatter
        return self._mean(self.lines.weighted((y - predicted) ** 2) + stretch**2 * scatter)


def _without_each_fold(lines: Block, order: Array, folds: Runs, lone: Array) -> Block:
    """A group for each fold, with the totals of its group at each x less the fold's own. `order` sorts by fold."""
    same = Runs.of_equal(lines.group, *lines.x)
    values, origin = Runs.of_equal(lines.group[same.first]), lines.group[order[folds.first]]
    copies = Runs.of_sizes(values.sizes[origin])
    value = copies.repeat(values.first[origin]) + copies.rank
    own = folds.repeat(copies.first - values.first[origin]) + same.owner[order]

    def rest(column: Array | None) -> Array:
        assert column is not None
        return np.asarray(same.sum(column)[value] - sum_by(own, column[order] * ~folds.repeat(lone), len(value)))

    count, weight = rest(lines.count), rest(lines.weight)
    kept = (count > 0) & (weight > 0)
    y = None if lines.y is None else (rest(lines.weighted(lines.y)) / weight)[kept]
    columns = {"y": y, "count": count[kept], "weight": weight[kept], "square": np.abs(rest(lines.square))[kept]}
    return Block.of(copies.owner[kept], lines.x[:, same.first[value[kept]]], **columns)


def _label_by_weight(exact: Array, block: Block) -> Block:
    assert block.weight is not None and block.square is not None
    return replace(block, cluster=block.square / block.weight * block.spread(exact))


def _pair_means(profile: Profile, h: Array, kernel: Kernel, points: Points) -> Array:
    """Σwg/Σw without `points.own`, to an absolute accuracy."""
    means = KernelMeans(profile, h, ((Factor(kernel),) * len(h),), errors=False, tight=True)
    mean = (
        means.at(points)[0][0] if means.sums is None else means.rough(points)[0][0, 0] / points.spread(profile.weight)
    )
    if points.own is None:
        return np.asarray(mean)
    share = points.own[0] / points.spread(profile.weight)
    return np.asarray((mean - share * kernel.peak ** len(h)) / (1 - share))


@cache
def _self_convolution(kernel: Kernel) -> list[tuple[float, Kernel]]:
    """K∗K as a sum of kernels at multiples of the bandwidth."""
    if not kernel.compact:
        return [(np.sqrt(2), kernel)]
    nodes, weights = legendre.leggauss(24)

    def integral(start: Array, stop: Array, sign: int, u: Array) -> Array:
        t = start + (stop - start) * (nodes[:, None] + 1) / 2
        values = kernel.shape.branch(t, left=False) * kernel.shape.branch(u + sign * t, left=False)
        return np.asarray(weights @ values * (stop - start) / 2)

    def outer(u: Array) -> Array:
        return integral(u - 1, np.ones(len(u)), -1, u)

    def inner(u: Array) -> Array:
        return np.asarray(2 * integral(0 * u, 1 - u, 1, u) + integral(0 * u, u, -1, u) - outer(u))

    def as_kernel(function: Callable[[Array], Array]) -> Kernel:
        degree = min(2 * len(kernel.shape.right) - 1, 19)
        series = chebyshev.Chebyshev.interpolate(function, degree, domain=[0, 1]).trim(1e-14)
        right = series.convert(kind=np.polynomial.Polynomial).coef.astype(float)
        left = right * (-1.0) ** np.arange(len(right))
        return replace(kernel, shape=Shape(tuple(left.tolist()), tuple(right.tolist())))

    return [(2.0, as_kernel(lambda a: 2 * outer(2 * a))), (1.0, as_kernel(inner))]
