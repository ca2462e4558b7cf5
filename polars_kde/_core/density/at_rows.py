"""The log density at points, accurate however small it is, and optionally without one row at each point."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from polars_kde._core.arrays import Array
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block, Totals
from polars_kde._core.density.boundary import PointFactor
from polars_kde._core.density.means import KernelMeans, Product
from polars_kde._core.points import Points
from polars_kde._core.polynomials import horner
from polars_kde._core.sums.nearest import Nearest
from polars_kde._core.sums.terms import ACCURACY
from polars_kde._core.sums.tiles import Neighbourhoods


def log_density(profile: Profile, h: Array, product: Product, points: Points, accuracy: float = ACCURACY) -> Array:
    """log(Σwg/Σw) in units of u, to a relative `accuracy` in the density. NaN where no row is left."""
    sums, slack = KernelMeans(profile, h, (product,), errors=False, tight=True).rough(points)
    total, weight = sums[0, 0], points.spread(profile.weight)
    if points.own is not None:
        total = total - points.own[0] * _ScaledKernel(product, points, h, np.zeros(len(points))).on_itself()
        weight = weight - points.own[0]
    result = np.log(np.maximum(total, 0))
    if len(unsure := (~(slack[0] <= accuracy * np.abs(total))).nonzero()[0]):
        result[unsure] = _direct(profile, h, product, points.take(unsure))
    return np.asarray(result - np.log(np.where(weight > 0, weight, np.nan)))


def _direct(profile: Profile, h: Array, product: Product, points: Points) -> Array:
    compact = product[0].kernel.compact
    nearest = Nearest.find(profile, points, h, 1)
    shift, radius = (
        (np.zeros(len(points)), np.ones(len(points))) if compact else nearest.reach(weighted=profile.weighted)
    )
    kernel = _ScaledKernel(product, points, h, shift)
    near = Neighbourhoods(points, h, radius, round=not compact)
    total = near.narrow(profile.rows).fold(_ScaledSums(near, kernel, nearest.alone)).sums[:-1]
    if points.own is not None:
        total -= points.own[0] * kernel.on_itself() * ~nearest.alone
    return np.asarray(np.log(np.maximum(total, 0)) - shift / 2)


class _ScaledKernel:
    """g·exp(shift/2), which does not underflow. Only the first column may have bounds."""

    def __init__(self, product: Product, points: Points, h: Array, shift: Array) -> None:
        self.kernel, self.shift, self.n_columns = product[0].kernel, shift, len(h)
        self.first, self.x, self.h = PointFactor(product[0], points, 0, h), points.x[0], points.spread(h[0])

    def __call__(self, u_from: Callable[[Array], Array], others: list[Array], at: Callable[[Array], Array]) -> Array:
        u = [u_from(x) for _, x in self.first.images]
        g = sum(self.kernel.relative_weight([image, *others], at(self.shift)) for image in u)
        if self.first.polynomial is not None:
            g = g * horner(at(self.first.polynomial), u[0])
        return np.asarray(g * self.kernel.peak**self.n_columns)

    def on_itself(self) -> Array:
        return self(lambda image: (self.x - image) / self.h, [], lambda values: values)


class _ScaledSums(Totals):
    def __init__(self, near: Neighbourhoods, kernel: _ScaledKernel, alone: Array) -> None:
        self.near, self.kernel, self.alone = near, kernel, alone
        self.sums = np.zeros(len(alone) + 1)

    def add(self, block: Block) -> None:
        for tiles in self.near.tiles(block):
            others = [tiles.u(column) for column in range(1, len(block.x))]
            g = self.kernel(partial(tiles.u, 0), others, tiles.at)
            if self.near.points.own is not None:
                g *= ~(tiles.at(self.alone) & tiles.on_point())
            tiles.add(self.sums, np.vecdot(g, tiles.weights(block.weight)))
