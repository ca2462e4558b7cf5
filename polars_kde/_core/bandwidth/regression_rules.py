"""Gaussian bandwidths for a local polynomial in one column.

The plug-in follows Ruppert, Sheather and Wand (1995), for any degree: polynomials on blocks of x give a pilot
bandwidth, a local polynomial at that bandwidth gives the curvature, and differences of neighbours give the noise.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from polars_kde._core.arrays import Array, Runs
from polars_kde._core.caching import cached
from polars_kde._core.data.profile import Census, Profile
from polars_kde._core.data.quantiles import fences, lines_at, rounding_step
from polars_kde._core.data.table import Table
from polars_kde._core.linalg import inverse_root, solve
from polars_kde._core.local.from_sums import LocalFit
from polars_kde._core.local.model import LocalModel, equivalent_kernel
from polars_kde._core.points import Points
from polars_kde._core.sums.kernels import GAUSSIAN

_STRAY_IQRS = 6
_TRIM = 0.01  # of the rows, at each end
_EDGE = 0.05  # of the range, at each end, where an estimate of curvature is mostly noise
_BLOCKS = {1: 0, 2: 40, 3: 60, 4: 80, 5: 100, 10: 2_000, 20: 20_000}  # how many, and the rows that it takes
_PENALTY = 3  # for each coefficient; at Mallows's 2, blocks that fit noise too often shrink the bandwidth
_CURVATURE_POINTS = 48


@cache
def _error_constants(degree: int, derivative: int) -> tuple[float, float]:
    """For that derivative from a local fit: its variance times n·f·h^(2ν+1)/σ², and its bias over m⁽ᵖ⁺¹⁾·h^(p+1−ν)."""
    shape = equivalent_kernel(GAUSSIAN, degree, derivative)
    return shape.squared.area(), shape.times_power(degree + 1).area() / math.factorial(degree + 1)


class RegressionRules:
    """Inside, x is the share of the way across the rows that count, and y is standardised."""

    def __init__(self, profile: Profile, degree: int, derivative: int, *, trim: bool) -> None:
        self.degree, self.derivative = degree + 1 - (degree - derivative) % 2, derivative
        self.half_step = rounding_step(profile.table) / 2
        table = _without_strays(profile.table)
        table = _trimmed(table, np.floor(_TRIM * table.runs.sum(table.count))) if trim else table
        assert table.y is not None and table.scatter is not None
        self.runs = runs = table.runs
        self.range, self.weight = table.x[runs.last] - table.x[runs.first], runs.sum(table.weight)
        self.n = self.weight**2 / runs.sum(table.square)
        y = table.y - runs.spread(table.y[runs.first])
        y -= runs.spread(runs.sum(table.share * y))
        variance = runs.sum(table.weight * y * y + table.scatter) / self.weight
        variance = runs.spread(np.where(variance > 0, variance, 1))
        x = (table.x - runs.spread(table.x[runs.first])) / runs.spread(self.range)
        self.y, self.scatter = y / np.sqrt(variance), table.scatter / variance
        self.table = replace(table, x=x, y=self.y, scatter=self.scatter)

    def rule_of_thumb(self) -> Array:
        """Fan and Gijbels's rule: curvature and noise from one polynomial of degree p + 3."""
        fit = _Blocks(self, 1)
        return self._optimal(fit.noise, fit.mean_product(self.degree + 1, self.degree + 1))

    def plugin(self) -> Array:
        order, runs, table = self.degree + 1, self.runs, self.table
        variance, bias = _error_constants(order + 1, order)
        cross = self._cross_curvature()
        # The pilot cancels the two leading errors of the curvature where their signs allow, and else balances them.
        balance = np.where(cross < 0, 1, order + 0.5) * variance / (2 * abs(bias))
        pilot = (balance * self.noise / (np.abs(cross) * self.n)) ** (1 / (2 * order + 3))
        pilot = np.fmin(np.maximum(pilot, 2 * self._least), 1.0)

        shares = (np.arange(_CURVATURE_POINTS) + 0.5) / _CURVATURE_POINTS
        x = table.x[lines_at(table, table.weight, shares)]
        points = Points(Runs(np.arange(len(runs) + 1) * len(shares)), x.reshape(1, -1))
        model = LocalModel(GAUSSIAN, 1, (order + 1,), order)
        fits, _, unsure = LocalFit(
            Profile.of(table.rows, Census(len(runs), has_y=True)), pilot[None], model, 1e-2, 1e-10
        ).rough(points)
        # Through a handful of rows a local fit bends wildly, so there the curvature counts for less and less.
        support = np.clip((fits.effective_rows - order) / 3, 0, 1)
        curvature = np.where(unsure, 0, fits.value[0] * support).reshape(x.shape) / pilot[:, None] ** order
        # Where x is skewed many rows lie in an edge, and what they say about the curve must not be lost.
        inside = np.maximum(np.minimum(x, 1 - x), np.minimum(shares, 1 - shares) / 3) / _EDGE
        counted = np.clip((inside - 0.9) / 0.3, 0, 1)
        return self._optimal(self.noise, (counted * curvature**2).mean(axis=1))

    def _optimal(self, noise: Array, curvature: Array) -> Array:
        p, derivative = self.degree, self.derivative
        variance, bias = _error_constants(p, derivative)
        constant = (2 * derivative + 1) * variance / (2 * (p + 1 - derivative) * bias**2)
        # The additions settle an exact polynomial, which has neither noise nor curvature, on the widest bandwidth.
        h = (constant * (noise + 1e-12) / ((curvature + 1e-30) * self.n)) ** (1 / (2 * p + 3))
        return np.asarray(np.maximum(np.fmin(np.maximum(h, self._least), 1.0) * self.range, self.half_step))

    @cached
    def _least(self) -> Array:
        """The bandwidth at which an average window just holds a fit and its interval."""
        return np.asarray(np.maximum(self.half_step / self.range, np.minimum(1.4 / self.runs.sizes, 0.15)))

    @cached
    def noise(self) -> Array:
        """The mean variance of y given x: from ties, and from each line's distance to the chord of its neighbours."""
        table, runs, x, y = self.table, self.runs, self.table.x, self.y
        own = table.square / table.weight**2  # the variance of a line's mean, over σ²
        share = np.nan_to_num((x[2:] - x[1:-1]) / (x[2:] - x[:-2]), posinf=0, neginf=0)
        miss, inner = np.zeros(len(x)), (runs.rank > 0) & (runs.rank < runs.spread(runs.sizes) - 1)
        miss[1:-1] = (share * y[:-2] + (1 - share) * y[2:] - y[1:-1]) ** 2
        miss[1:-1] /= share**2 * own[:-2] + (1 - share) ** 2 * own[2:] + own[1:-1]
        # A line has one degree of freedom in its mean, and the rest in its scatter.
        one = table.weight * own
        freedom = runs.sum(table.weight - one * ~inner)
        return np.where(freedom > 0, runs.sum(self.scatter + np.where(inner, one * miss, 0)) / freedom, 1.0)

    def _cross_curvature(self) -> Array:
        """The mean of m⁽ʳ⁾·m⁽ʳ⁺²⁾, from the number of blocks that a form of Mallows's Cp prefers."""
        order, best, cross = self.degree + 1, np.full(len(self.n), np.inf), np.zeros(len(self.n))
        for blocks, rows in _BLOCKS.items():
            allowed = (self.n >= rows * 0.98) & (self.runs.sizes >= 2 * (blocks - 1) * (order + 3))
            if allowed.any():
                fit = _Blocks(self, blocks)
                criterion = fit.residual * self.n / (self.noise + 1e-12) + _PENALTY * blocks * (order + 3)
                better = allowed & (criterion < best)
                best, cross = (
                    np.where(better, criterion, best),
                    np.where(better, fit.mean_product(order, order + 2), cross),
                )
        return cross


class _Blocks:
    """Polynomials of degree p + 3 on blocks that hold equal numbers of rows."""

    def __init__(self, rules: RegressionRules, blocks: int) -> None:
        table, groups, self.size = rules.table, rules.runs, rules.degree + 4
        running = groups.cumsum(table.count) - table.count / 2
        runs = Runs.of_equal(np.floor(running * blocks / groups.spread(groups.sum(table.count))), table.group)
        self.groups, self.weight = Runs.of_equal(table.group[runs.first]), rules.weight
        low, high = table.x[runs.first], table.x[runs.last]
        self.half = np.where(high > low, (high - low) / 2, 1)
        t = (table.x - runs.spread((low + high) / 2)) * runs.spread(1 / self.half)
        powers, with_y, power = [], [], table.weight.astype(float)
        for k in range(2 * self.size - 1):
            powers.append(runs.sum(power))
            if k < self.size:
                with_y.append(runs.sum(power * rules.y))
            power *= t
        self.gram = np.array(powers)[np.add.outer(np.arange(self.size), np.arange(self.size))]
        root, pivots = inverse_root(self.gram, 1e-11)
        self.coefficients = solve(root, np.array(with_y))
        explained = self.groups.sum((self.coefficients * with_y).sum(axis=0))
        self.residual = np.maximum(groups.sum(table.weight * rules.y**2 + rules.scatter) - explained, 0) / self.weight
        self.noise = self.residual * rules.n / np.maximum(rules.n - self.groups.sum((pivots > 0).sum(axis=0)), 1)

    def mean_product(self, first: int, second: int) -> Array:
        """The mean over the rows of the product of two derivatives."""
        a, b = (polynomial.polyder(self.coefficients, order) / self.half**order for order in (first, second))
        return np.asarray(self.groups.sum(np.einsum("in,ijn,jn->n", a, self.gram[: len(a), : len(b)], b)) / self.weight)


def _without_strays(table: Table) -> Table:
    """A long tail is part of the curve, so only the last few rows can be strays."""
    runs = table.runs
    low, high = fences(table, _STRAY_IQRS)
    within = (table.x >= runs.spread(low)) & (table.x <= runs.spread(high))
    return _trimmed(table, np.maximum(0.05 * runs.sum(table.count), 1), within)


def _trimmed(table: Table, rows: Array, spared: Array | bool = False) -> Table:
    """Without the lines that lie wholly within so many rows of an end, as long as some spread is left."""
    runs = table.runs
    running = runs.cumsum(table.count)
    keep = spared | (np.minimum(running, runs.spread(running[runs.last]) - running + table.count) > runs.spread(rows))
    keep |= runs.spread(runs.sum(keep) < 2)
    return table if keep.all() else table.take(keep.nonzero()[0])
