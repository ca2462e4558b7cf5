"""Weighted means of kernels at points, with their variances: the heart of a density estimate."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache

import numpy as np

from polars_kde._core.arrays import Array, sum_by
from polars_kde._core.data.clusters import ClusterBatch, sum_over_clusters
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block, Totals
from polars_kde._core.density.boundary import Factor, PointFactor
from polars_kde._core.density.stand_ins import stand_ins
from polars_kde._core.points import Points
from polars_kde._core.sums.mesh import FEWEST_ROWS, MeshSums
from polars_kde._core.sums.routes import by_pieces, summarise
from polars_kde._core.sums.terms import ACCURACY, Request, Term, Value
from polars_kde._core.sums.tiles import TILED_ROWS, Neighbourhoods, Tiles

Product = tuple[Factor, ...]  # g: one factor for each column of x

_TOLERANCE = 2e-7
_MANY_ROWS = 10_000  # with fewer, a lone row's standard error is large enough to need accurate squares
# Where terms of opposite sign meet, where small values must be accurate in themselves, or where it is cheap.
_TIGHT_TOLERANCE = 1e-11
# In several columns the work grows with a power of the reach. By whether the rows are many, and 1e-4 is promised.
_SURFACE_REACH = {False: 6.8, True: 5.7}
_CLUSTER_REACH = 6.4  # a row this many bandwidths away moves a standard error by under 1e-7 of the peak


class KernelMeans:
    """For each g: f = Σwg/Σw and, if asked for, its variance. All is in units of u."""

    def __init__(
        self, profile: Profile, h: Array, products: tuple[Product, ...], *, errors: bool, tight: bool = False
    ) -> None:
        self.profile, self.h, self.products = profile, h, products
        self.clustered = errors and profile.census.clusters is not None
        self.errors = errors and not self.clustered
        self.factor = factor = products[0][0]
        self.sums = None
        if len(h) == 1 or not any(axis.bounded for axis in products[0]):
            tolerance = (
                _TIGHT_TOLERANCE if tight or factor.linear or factor.derivative or factor.kernel.compact else _TOLERANCE
            )
            few_rows = bool(profile.kish.min() < _MANY_ROWS)
            self.sums = summarise(profile, h, _request(products, self.errors, tolerance, profile.weighted, few_rows))

    def at(self, points: Points) -> tuple[Array, Array]:
        """Means and variances, each (products, points). Points must lie within the bounds."""
        sums, slack = self.rough(points)
        mean, variance = self._moments(sums, points)
        unsure = np.ones(len(points), bool) if self.sums is None else self._unsure(points, mean, variance, slack)
        if unsure.any():
            index = unsure.nonzero()[0]
            some = points.take(index)
            mean[:, index], variance[:, index] = self._moments(self._direct(some), some)
        return mean, self._cluster_variance(points, mean) if self.clustered else variance

    def rough(self, points: Points) -> tuple[Array, Array]:
        """Σwg, Σw²g and Σw²g² as (1 or 3, products, points), and the bounds on their errors."""
        shape = (3 if self.errors else 1, len(self.products), len(points))
        if self.sums is None:
            return np.zeros(shape), np.full((2, len(points)), np.inf)
        both = by_pieces(self.profile.rows, self.sums, points, self._rough_piece)
        return both[:-2].reshape(shape), both[-2:]

    def _rough_piece(self, points: Points) -> Array:
        assert self.sums is not None
        values, slack = self.sums.at(points)
        if self.factor.linear:
            values, slack = self._with_boundary_kernel(points, values, slack)
        elif self.errors and not self.profile.weighted:
            values = np.concatenate([values[: len(self.products)], values])
        if self.factor.reflects:
            h = points.spread(self.h[0])
            images = self.factor.images(points.x[0], h)
            count = len(self.products)
            for sign, x in images[1:]:
                mirrored = self.sums.at(Points(points.runs, x[None]))
                values[:count] += sign * mirrored.values[:count]
                slack[0] += mirrored.slack[0]
            values[:count] += self.factor.offset(images) * points.spread(self.profile.weight)
            if self.errors:  # the square of a sum of images is no sum of shapes
                distance = np.minimum(points.x[0] - self.factor.low, self.factor.high - points.x[0])
                slack[1, distance <= h * min(1.001 * self.factor.reach, 7)] = np.inf
        return np.concatenate([values, slack])

    def _with_boundary_kernel(self, points: Points, values: Array, slack: Array) -> tuple[Array, Array]:
        size = 3 if self.products[-1][0].corrected else 2
        once, twice = values[:size], values[size : 3 * size - 1]
        sums, largest = [], np.zeros(len(points))
        for (factor,) in self.products:
            c = factor.polynomial(points.x[0], points.spread(self.h[0]))
            largest = np.maximum(largest, np.abs(c).sum(axis=0))
            sums.append([(c * once[: len(c)]).sum(axis=0)])
            if self.errors:
                cross = values[3 * size - 1 :] if self.profile.weighted else once
                square = sum(c[i] * c[j] * twice[i + j] for i in range(len(c)) for j in range(len(c)))
                sums[-1] += [(c * cross[: len(c)]).sum(axis=0), square]
        return np.array(sums).swapaxes(0, 1).reshape(-1, len(points)), slack * [largest, largest**2]

    def _moments(self, sums: Array, points: Points) -> tuple[Array, Array]:
        weight = points.spread(self.profile.weight)
        mean = sums[0] / weight
        if not self.errors:
            return mean, np.zeros(mean.shape)
        variance = sums[2] + mean * (mean * points.spread(self.profile.square) - 2 * sums[1])
        return mean, np.maximum(variance, 0, out=variance) / weight**2

    def _unsure(self, points: Points, mean: Array, variance: Array, slack: Array) -> Array:
        if isinstance(self.sums, MeshSums):
            return np.asarray(np.isinf(slack[0]))
        weight = points.spread(self.profile.weight)
        allowed = ACCURACY * points.largest(np.abs(mean[0]))
        if self.factor.derivative == 0:
            # The curve is at least as high as the mean row of its range makes it, wherever the points are.
            cells = (self.profile.high[0] - self.profile.low[0]) / self.h[0] + 2 * self.factor.kernel.reach
            allowed = np.maximum(allowed, 1e-3 * ACCURACY * points.spread(1 / cells))
        unsure = ~(slack[0] <= allowed * weight)
        if self.errors:
            doubt = (slack[1] + 2 * np.abs(mean[0]) * slack[0]) / weight**2
            unsure |= ~(doubt <= allowed * (allowed + np.sqrt(variance.min(axis=0))) / 2)
        return np.asarray(unsure)

    def _neighbourhoods(self, points: Points, limit: float = np.inf) -> Neighbourhoods:
        factor = self.factor
        return Neighbourhoods(
            points,
            self.h,
            min(factor.reach, limit + max(factor.derivative, 0) / 3),
            round=not factor.kernel.compact,
            open_left=factor.derivative < 0,
        )

    def _direct(self, points: Points) -> Array:
        g = _Products(self.products, points, self.h)
        rows = stand_ins(self.profile, points, self.h, self.factor)
        near = self._neighbourhoods(
            points, np.inf if len(self.h) == 1 else _SURFACE_REACH[bool(self.profile.n.min() >= FEWEST_ROWS)]
        )
        totals = near.narrow(rows).fold(_DirectMeans(near, g, self.errors)).sums
        return totals[:-1].transpose(1, 2, 0)

    def _cluster_variance(self, points: Points, mean: Array) -> Array:
        """Σ over clusters of (Σw(g − f))², times G/(G − 1), over (Σw)²."""
        near, g = self._neighbourhoods(points, _CLUSTER_REACH), _Products(self.products, points, self.h)
        width = int(points.runs.sizes.max()) + 1

        def summarise(batch: ClusterBatch) -> Array:
            totals = batch.rows.fold(_ClusterMeans(near, g, len(batch.group), width)).sums
            return np.array([batch.products(totals, totals), batch.products(totals, totals[:1, :, -1:])])

        sums = sum_over_clusters(self.profile, width * len(mean), summarise)
        own, mixed = sums[..., points.group, points.runs.rank]
        squares = np.maximum(own + mean * (mean * points.spread(sums[0, 0, :, -1]) - 2 * mixed), 0)
        clusters = self.profile.census.clusters
        assert clusters is not None
        factor = np.where(clusters > 1, clusters / (clusters - 1), np.nan) / self.profile.weight**2
        return np.asarray(squares * points.spread(factor))


@cache
def _request(products: tuple[Product, ...], errors: bool, tolerance: float, weighted: bool, few_rows: bool) -> Request:
    first = products[0][0]
    if first.linear:
        size, kernel = 3 if products[-1][0].corrected else 2, first.kernel.shape
        once = [(kernel.times_power(k),) for k in range(size)]
        twice = [(kernel.squared.times_power(k),) for k in range(2 * size - 1)]
        with_squares = twice + once * weighted
    else:
        once = [tuple(factor.shape for factor in product) for product in products]  # type: ignore[misc]
        with_squares = once * weighted + [tuple(shape.squared for shape in shapes) for shapes in once]  # type: ignore[misc]
    terms = [Term(Value(), shapes) for shapes in once] + [Term(Value(True), shapes) for shapes in with_squares * errors]
    request = Request(tuple(terms), tolerance, weighted)
    return replace(request, looser_squares=0.1) if few_rows else request


class _Products:
    def __init__(self, products: tuple[Product, ...], points: Points, h: Array) -> None:
        self.factors = [[PointFactor(factor, points, axis, h) for axis, factor in enumerate(g)] for g in products]

    def __len__(self) -> int:
        return len(self.factors)

    def on(self, tiles: Tiles) -> list[Array]:
        shared: dict[tuple[int, int], tuple[Array, Array]] = {}
        return [math.prod((f.on(tiles, shared) for f in g[1:]), start=g[0].on(tiles, shared)) for g in self.factors]


class _DirectMeans(Totals):
    block_rows = TILED_ROWS

    def __init__(self, near: Neighbourhoods, g: _Products, errors: bool) -> None:
        self.near, self.g = near, g
        self.sums = np.zeros((len(near.points) + 1, 3 if errors else 1, len(g)))

    def add(self, block: Block) -> None:
        for tiles in self.near.tiles(block):
            values, weight = self.g.on(tiles), tiles.weights(block.weight)
            sums = [np.vecdot(g, weight) for g in values]
            if self.sums.shape[1] == 3:
                square = tiles.weights(block.square)
                sums += [np.vecdot(g, square) for g in values] + [np.vecdot(g * g, square) for g in values]
            tiles.add(self.sums, np.stack(sums, axis=-1))


class _ClusterMeans(Totals):
    """Σwg for each cluster and point. The first g's last column holds Σw."""

    block_rows = TILED_ROWS

    def __init__(self, near: Neighbourhoods, g: _Products, n_clusters: int, width: int) -> None:
        self.near, self.g = near, g
        self.sums = np.zeros((len(g), n_clusters, width))

    def add(self, block: Block) -> None:
        assert block.cluster is not None
        weights = self.sums[0, :, -1] + sum_by(block.cluster, block.weight, self.sums.shape[1])
        for tiles in self.near.tiles(block):
            weight = tiles.weights(block.weight)
            tiles.add_by_cluster(self.sums, [g * weight for g in self.g.on(tiles)])
        self.sums[0, :, -1] = weights
