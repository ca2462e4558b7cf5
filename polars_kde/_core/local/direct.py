"""Local polynomials by direct sums: for points where moments are not accurate enough, and for clusters.

Far from the data each row outweighs the next by many orders of magnitude. Newton's polynomials on the nearest rows
keep such a fit well conditioned, since each vanishes on all the rows that are heavier than the one it is to resolve.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

import numpy as np

from polars_kde._core.arrays import Array
from polars_kde._core.caching import cached
from polars_kde._core.data.clusters import ClusterBatch, sum_over_clusters
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block, Totals
from polars_kde._core.linalg import inverse_root
from polars_kde._core.local.model import Fits, LocalModel
from polars_kde._core.points import Points
from polars_kde._core.polynomials import exponents, newton_derivatives
from polars_kde._core.sums.nearest import Nearest
from polars_kde._core.sums.tiles import TILED_ROWS, Neighbourhoods, Tiles

_RIDGE = 1e-14  # lets a first factorisation through where rounding has eaten a pivot
_WELL_CONDITIONED = 1e-6  # below this pivot the sums are taken again in the basis that the first ones made orthonormal


@dataclass(frozen=True, eq=False)
class Anchors:
    """Each point's basis and window. The points are on the last axis."""

    model: LocalModel
    points: Points
    h: Array
    nodes: Array  # (degree, columns, points)
    shift: Array
    radius: Array
    alone: Array  # whether the rows exactly on the point are left out

    @classmethod
    def at_points(cls, model: LocalModel, points: Points, h: Array) -> Anchors:
        """Plain powers of u, for points among the rows."""
        radius = np.full(len(points), 1.0 if model.kernel.compact else 7.5)
        nodes = np.repeat(points.x[None], model.degree, axis=0)
        return cls(model, points, h, nodes, np.zeros(len(points)), radius, np.zeros(len(points), bool))

    @classmethod
    def at_nearest_rows(cls, model: LocalModel, profile: Profile, points: Points, h: Array) -> Anchors:
        nearest = Nearest.find(profile, points, h, model.sizes[-1])
        found = np.where(np.isfinite(nearest.x), nearest.x, points.x[..., None]).transpose(2, 0, 1)
        nodes = found[: model.degree] if len(h) == 1 else found[:1].repeat(model.degree, axis=0)
        plain = cls.at_points(model, points, h)
        shift, radius = (
            (plain.shift, plain.radius) if model.kernel.compact else nearest.reach(weighted=profile.weighted)
        )
        return cls(model, points, h, nodes, shift, radius, nearest.alone)

    def take(self, index: Array) -> Anchors:
        parts = (values[..., index] for values in (self.nodes, self.shift, self.radius, self.alone))
        return Anchors(self.model, self.points.take(index), self.h, *parts)

    def put(self, index: Array, other: Anchors) -> None:
        self.nodes[..., index], self.shift[index], self.radius[index] = other.nodes, other.shift, other.radius

    @cached
    def neighbourhoods(self) -> Neighbourhoods:
        return Neighbourhoods(self.points, self.h, self.radius, round=not self.model.kernel.compact)

    def on(self, tiles: Tiles) -> tuple[Array, list[Array]]:
        """The kernel and the basis, without its constant."""
        columns = range(self.model.n_columns)
        u = [tiles.u(column) for column in columns]
        kernel = self.model.kernel.relative_weight(u, tiles.at(self.shift))
        if self.points.own is not None:
            kernel *= ~(tiles.at(self.alone) & tiles.on_point())
        distinct = self.nodes[: 1 if self.model.n_columns > 1 else None]  # several columns repeat one node
        on_points = (distinct[..., tiles.point] == self.points.x[:, tiles.point]).all()
        factors = [u] if on_points else [[tiles.u(column, node[column]) for column in columns] for node in distinct]
        for factor in chain(*factors):  # a sentinel value has no weight, and must not overflow its powers
            factor.clip(-1e30, 1e30, out=factor)
        return kernel, self._products(factors * len(self.nodes))

    def _products(self, factors: list[list[Array]]) -> list[Array]:
        basis: dict[tuple[int, ...], Array] = {}
        for powers in exponents(self.model.n_columns, self.model.degree)[1:]:
            column = next(c for c, power in enumerate(powers) if power)
            lower = tuple(power - (c == column) for c, power in enumerate(powers))
            factor = factors[powers[column] - 1][column]
            basis[powers] = basis[lower] * factor if any(lower) else factor
        return list(basis.values())

    def basis_at_points(self, derivative: int) -> Array:
        """(coefficients, points): each basis function's derivative at its point."""
        offsets = (self.points.x - self.nodes) / self.points.spread(self.h)
        if not derivative:
            return np.array([np.ones(len(self.points)), *self._products([list(row) for row in offsets])])
        return np.array(newton_derivatives(offsets[:, 0], np.ones(len(offsets)), derivative))


def fit_directly(
    profile: Profile, anchors: Anchors, *, variance: bool, drop_collinear: bool = False
) -> tuple[Fits, Array]:
    """The fits; and (2, fits, coefficients, points) for the polynomials and the weights behind the estimates."""
    model, n_points = anchors.model, len(anchors.points)
    profile = profile.with_rows(anchors.neighbourhoods.narrow(profile.rows))
    gram, kernel_squares = _gram(profile, anchors, None)
    size = model.sizes[-1]
    ridged = gram[:size, :size] * (1 + _RIDGE * np.eye(size)[..., None])
    root, pivots = inverse_root(ridged, 0)
    projection = np.einsum("ikn,kn->in", root, gram[size, :size])
    if len(poor := np.flatnonzero(((pivots > 0) & (pivots < _WELL_CONDITIONED)).any(axis=0))):
        again, _ = _gram(profile, anchors.take(poor), root[..., poor])
        better, pivots[:, poor] = inverse_root(again[:size, :size], 1e-8, np.ones((size, len(poor))))
        projection[:, poor] = np.einsum("ikn,kn->in", better, again[size, :size])
        root[..., poor] = np.einsum("ijn,jkn->ikn", better, root[..., poor])

    fits, coefficients = Fits.empty(model, n_points), np.zeros((2, len(model.sizes), size, n_points))
    target = np.einsum("ikn,kn->in", root, anchors.basis_at_points(model.derivative))
    fits.effective_rows[:] = np.nan_to_num(gram[0, 0] ** 2 / kernel_squares)
    fits.influence[:] = (target[: model.sizes[0]] ** 2).sum(axis=0) * np.exp(np.minimum(anchors.shift, 600) / 2)
    for fit, q in enumerate(model.sizes):
        identified = (pivots[: 1 if drop_collinear else q] > 0).all(axis=0)
        fits.value[fit] = np.where(identified, (target[:q] * projection[:q]).sum(axis=0), np.nan)
        coefficients[:, fit] = np.einsum("vin,ikn->vkn", np.array([projection[:q], target[:q]]), root[:q]) * identified
    if variance and len(needed := model.may_have_spare_row(fits.effective_rows).nonzero()[0]):
        scores = _Scores(anchors.take(needed), coefficients[..., needed], profile.y_moments.mean[0])
        fits.variance[:, needed] = profile.rows.fold(_SquaredScores(scores)).sums[:-1].T
    return fits, coefficients


def effective_rows(profile: Profile, anchors: Anchors) -> Array:
    """ν alone, which costs a fraction of a fit."""
    total, squares = anchors.neighbourhoods.narrow(profile.rows).fold(_KernelTotals(anchors)).sums[:-1].T
    return np.asarray(np.nan_to_num(total**2 / squares))


def cluster_variance(profile: Profile, anchors: Anchors, coefficients: Array) -> tuple[Array, Array]:
    """The sandwich variance of each fit with scores summed in clusters, and the effective number of clusters."""
    points, scores = anchors.points, _Scores(anchors, coefficients, profile.y_moments.mean[0])
    width, n_sums = int(points.runs.sizes.max()) + 1, len(anchors.model.sizes) + 1

    def summarise(batch: ClusterBatch) -> Array:
        totals = batch.rows.fold(_ClusterScores(scores, (n_sums, len(batch.group), width))).sums
        return np.vstack(
            [batch.products(totals, totals), batch.products(totals[-1:], np.ones((1, len(batch.group), 1)))]
        )

    sums = sum_over_clusters(profile, width * n_sums, summarise)[:, points.group, points.runs.rank]
    return sums[:-2], sums[-1] ** 2 / sums[-2]


def _gram(profile: Profile, anchors: Anchors, root: Array | None) -> tuple[Array, Array]:
    """Σ Kw·zzᵀ for z = (basis, y), with the basis first multiplied by `root`; and Σ(Kw)²."""
    centre, size = profile.y_moments.mean[0], anchors.model.sizes[-1] + 1
    sums = profile.rows.fold(_Gram(anchors, centre, root)).sums[:-1].T
    gram = sums[:-1].reshape(size, size, -1)
    if (own := anchors.points.own) is not None:
        basis = anchors.basis_at_points(0)
        basis = basis if root is None else np.einsum("ikn,kn->in", root, basis)
        z = np.vstack([basis, own[1] - anchors.points.spread(centre)])
        gram = gram - np.where(anchors.alone | (own[0] == 0), 0, own[0] * z[:, None] * z)
    return gram, sums[-1]


class _KernelTotals(Totals):
    """ΣKw and Σ(Kw)²."""

    block_rows = TILED_ROWS

    def __init__(self, anchors: Anchors) -> None:
        self.anchors, self.near = anchors, anchors.neighbourhoods
        self.sums = np.zeros((len(anchors.points) + 1, 2))

    def add(self, block: Block) -> None:
        for tiles in self.near.tiles(block):
            u = [tiles.u(column) for column in range(len(block.x))]
            kernel = self.anchors.model.kernel.relative_weight(u, tiles.at(self.anchors.shift))
            sums = np.vecdot(kernel, tiles.weights(block.weight)), np.vecdot(kernel**2, tiles.weights(block.square))
            tiles.add(self.sums, np.stack(sums, axis=-1))


class _Gram(Totals):
    block_rows = TILED_ROWS

    def __init__(self, anchors: Anchors, y_centre: Array, root: Array | None) -> None:
        self.anchors, self.near, self.y_centre, self.root = anchors, anchors.neighbourhoods, y_centre, root
        self.sums = np.zeros((len(anchors.points) + 1, (anchors.model.sizes[-1] + 1) ** 2 + 1))

    def add(self, block: Block) -> None:
        y = block.outcome - block.spread(self.y_centre)
        for tiles in self.near.tiles(block):
            kernel, basis = self.anchors.on(tiles)
            z = np.empty((len(basis) + 2, *kernel.shape))
            for row, values in zip(z, [1.0, *basis, tiles.of(y)], strict=True):
                row[...] = values
            if self.root is not None:
                z[:-1] = np.einsum("iktp,ktpr->itpr", self.root.take(tiles.point, axis=-1), z[:-1])
            gram = np.moveaxis(z * (kernel * tiles.weights(block.weight)), 0, 2) @ np.moveaxis(z, 0, 3)
            squares = np.vecdot(kernel * kernel, tiles.weights(block.square))
            tiles.add(self.sums, np.concatenate([gram.reshape(*squares.shape, -1), squares[..., None]], axis=-1))


class _Scores:
    """Each row's part in the error of each fit, for a unit of weight."""

    def __init__(self, anchors: Anchors, coefficients: Array, y_centre: Array) -> None:
        self.anchors, self.near = anchors, anchors.neighbourhoods
        self.coefficients, self.y_centre = coefficients, y_centre

    def on(self, tiles: Tiles, y: Array, weight: Array | None = None) -> list[Array]:
        """The scores, and last the kernel; all times `weight`."""
        kernel, basis = self.anchors.on(tiles)
        if weight is not None:
            kernel *= weight
        scores, y = [], tiles.of(y)
        for fit, q in enumerate(self.anchors.model.sizes):
            beta, ell = tiles.at(self.coefficients[:, fit, :q])
            residual, share = y - beta[0], ell[0]
            for k in range(1, q):
                residual -= beta[k] * basis[k - 1]
                share = share + ell[k] * basis[k - 1]
            residual *= share * kernel
            scores.append(residual)
        return [*scores, kernel]


class _SquaredScores(Totals):
    block_rows = TILED_ROWS

    def __init__(self, scores: _Scores) -> None:
        self.scores = scores
        self.sums = np.zeros((len(scores.anchors.points) + 1, len(scores.anchors.model.sizes)))

    def add(self, block: Block) -> None:
        y = block.outcome - block.spread(self.scores.y_centre)
        for tiles in self.scores.near.tiles(block):
            square = tiles.weights(block.square)
            tiles.add(self.sums, np.stack([np.vecdot(s * s, square) for s in self.scores.on(tiles, y)[:-1]], axis=-1))


class _ClusterScores(Totals):
    block_rows = TILED_ROWS

    def __init__(self, scores: _Scores, shape: tuple[int, int, int]) -> None:
        self.scores, self.sums = scores, np.zeros(shape)

    def add(self, block: Block) -> None:
        y = block.outcome - block.spread(self.scores.y_centre)
        for tiles in self.scores.near.tiles(block):
            tiles.add_by_cluster(self.sums, self.scores.on(tiles, y, tiles.weights(block.weight)))
