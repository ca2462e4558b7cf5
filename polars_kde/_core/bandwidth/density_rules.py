"""Gaussian bandwidths for the density of one column."""

from __future__ import annotations

import math

import numpy as np

from polars_kde._core.arrays import EPSILON, Array, Runs
from polars_kde._core.bandwidth.search import Function, fixed_point
from polars_kde._core.bandwidth.spectrum import Roughness
from polars_kde._core.caching import cached
from polars_kde._core.data.profile import QUARTILES, Profile
from polars_kde._core.data.quantiles import robust_scale, rounding_step, typical_gap, weighted_quantiles, without_heaps
from polars_kde._core.data.table import Table
from polars_kde._core.sums.kernels import GAUSSIAN

_NORMAL_IQR = 1.349
_HEAPED_SHARE = 0.5  # of the plug-in without the heaps, below which no rule goes


def normal_reference(n: Array, n_columns: int) -> Array:
    """The best bandwidth for normal data, in standard deviations."""
    return np.asarray((4 / ((n_columns + 2) * n)) ** (1 / (n_columns + 4)))


def silverman(profile: Profile) -> Array:
    scale = robust_scale(profile.coarse_table, profile.quantiles(QUARTILES), profile.sd[0], 1.34)
    return np.asarray(0.9 * scale * profile.kish**-0.2)


def _peak_of_derivative(order: int) -> float:
    """|φ⁽²ʳ⁾(0)| for r = order."""
    return math.prod(range(2 * order - 1, 0, -2)) * GAUSSIAN.peak


class DataDriven:
    """The rules that estimate the density's curvature. Inside, lengths are in units of a robust scale."""

    def __init__(self, table: Table, *, may_be_heaped: bool = True) -> None:
        runs = table.runs
        self.n = runs.sum(table.weight) ** 2 / runs.sum(table.square)
        sd = _sd(runs, table.x, table.weight) * np.sqrt(self.n / np.maximum(self.n - 1, EPSILON))
        self.scale = robust_scale(table, weighted_quantiles(table, QUARTILES, self.n), sd, _NORMAL_IQR)
        self.table, self.roughness = table, Roughness(table, self.scale)
        self.range, self.least = table.x[runs.last] - table.x[runs.first], rounding_step(table) / 2
        if may_be_heaped and (heaps := without_heaps(table)):
            # Heaps look like sharp features, and the more rows there are, the further they pull every rule down.
            self.least = np.maximum(
                self.least, heaps[1] * DataDriven(heaps[0], may_be_heaped=False).plugin * _HEAPED_SHARE
            )

    @cached
    def plugin(self) -> Array:
        """Two-stage direct plug-in, as in Wand and Jones's `dpik`."""
        roughness = np.full(len(self.n), _peak_of_derivative(4) / 2**4.5)  # of a standard normal
        for order in (3, 2):
            pilot = (2 * _peak_of_derivative(order) / (roughness * self.n)) ** (1 / (2 * order + 3))
            roughness = self.roughness(order, np.maximum(pilot, self.least / self.scale))
        return np.asarray(np.maximum(self._optimal(roughness) * self.scale, self.least))

    @cached
    def floor(self) -> Array:
        """Below this a bandwidth resolves single values."""
        return np.asarray(np.minimum(np.maximum(self.least, typical_gap(self.table) / 2), self.plugin))

    def sheather_jones(self) -> Array:
        """Solve-the-equation (Sheather and Jones, 1991), with the constants and the n(n − 1) pairs of R's bw.SJ."""
        n = self.n
        pairs = n / np.maximum(n - 1, 1)
        ratio = self.roughness(2, 1.24 * n ** (-1 / 7)) / self.roughness(3, 1.23 * n ** (-1 / 9))
        return self._solve(lambda h: self._optimal(pairs * self.roughness(2, 1.357 * ratio ** (1 / 7) * h ** (5 / 7))))

    def improved_sheather_jones(self) -> Array:
        """Botev, Grotowski and Kroese (2010): the plug-in chain from the seventh derivative down, as a fixed point."""

        def chain(h: Array) -> Array:
            roughness = self.roughness(7, math.sqrt(2) * h)
            for order in range(6, 1, -1):
                constant = 2 * (1 + 2 ** -(order + 0.5)) / 3 * _peak_of_derivative(order)
                roughness = self.roughness(
                    order, math.sqrt(2) * (constant / (self.n * roughness)) ** (1 / (2 * order + 3))
                )
            return self._optimal(roughness)

        return self._solve(chain)

    def _optimal(self, curvature: Array) -> Array:
        return np.asarray((GAUSSIAN.roughness / (curvature * self.n)) ** 0.2)

    def _solve(self, function: Function) -> Array:
        limits = (self.plugin, self.floor, np.maximum(self.range, self.plugin))
        return self.or_plugin(fixed_point(function, *(h / self.scale for h in limits)) * self.scale)

    def or_plugin(self, h: Array) -> Array:
        """Where ties or a handful of rows leave a rule without an answer, the plug-in gives one."""
        return np.where(np.isfinite(h), h, self.plugin)


def _sd(runs: Runs, x: Array, weight: Array) -> Array:
    total, x = runs.sum(weight), x - runs.spread(x[runs.first])
    size = x[runs.last]
    x /= runs.spread(size)  # so that the squares neither overflow nor underflow
    x -= runs.spread(runs.sum(weight * x) / total)
    return np.asarray(size * np.sqrt(runs.sum(weight * x * x) / total))
