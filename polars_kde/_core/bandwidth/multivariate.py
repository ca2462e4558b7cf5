"""Gaussian bandwidths for several columns: one number h that scales a matrix taken from the data's spread.

The data-driven rules look at a reproducible sample of each group, and carry h to its full size by the rate
n^(−1/(d+4)).
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal, Self

import numpy as np

from polars_kde._core.arrays import Array, Runs, sum_by
from polars_kde._core.bandwidth.density_rules import normal_reference
from polars_kde._core.bandwidth.folds import Fingerprint
from polars_kde._core.kernels import GAUSSIAN
from polars_kde._core.local_direct import Anchors, fit_directly
from polars_kde._core.local_model import LocalModel
from polars_kde._core.points import Points
from polars_kde._core.polynomials import exponents, horner
from polars_kde._core.profile import Census, Profile
from polars_kde._core.quantiles import rounding_step
from polars_kde._core.rows import Block, MemoryRows, Summary
from polars_kde._core.tiles import Neighbourhoods

Scale = Literal["std", "covariance"]
_PILOT_POINTS = 192


def spread_matrix(profile: Profile, scale: Scale) -> Array:
    """diag(sd), or the symmetric root of the covariance, (columns, columns, groups). NaN where that is singular."""
    if scale == "std" or profile.census.n_columns == 1:
        return np.asarray(np.eye(profile.census.n_columns)[..., None] * np.where(profile.sd > 0, profile.sd, np.nan))
    covariance = profile.x_moments.covariance * profile.bessel
    correlation = np.nan_to_num(covariance / (profile.sd[:, None] * profile.sd), posinf=0, neginf=0)
    return np.where(np.linalg.eigvalsh(correlation.T)[:, 0] > 1e-10, _root(covariance), np.nan)


def _root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix.T))
    root = (vectors * np.sqrt(values.clip(0))[:, None]) @ vectors.swapaxes(1, 2)
    return np.asarray((root + root.swapaxes(1, 2)).T / 2)


def whitened(x: Array, runs: Runs, inverse: Array, centre: Array) -> Array:
    """inverse·(x − centre), for a matrix (columns, columns, runs) and a centre for each run."""
    x = x - runs.spread(centre)
    return np.asarray(
        inverse[..., 0] @ x if len(runs) == 1 else [(runs.spread(row) * x).sum(axis=0) for row in inverse]
    )


def whiten_block(inverse: Array, centre: Array, block: Block) -> Block:
    return replace(block, x=whitened(block.x, block.runs, inverse[..., block.groups], centre[:, block.groups]))


def invert(matrix: Array) -> Array:
    return np.asarray(np.linalg.inv(matrix.T).T)


class Standardised:
    """A sample of each group without its strays, in coordinates where the spread is the identity."""

    def __init__(self, profile: Profile, scale: Scale, size: int) -> None:
        self.d = d = profile.census.n_columns
        self.half_step = np.array([rounding_step(profile.table_of(column)) for column in range(d)]) / 2
        profile = profile.without_strays()
        self.spread = spread_matrix(profile, scale)
        usable = np.where(np.isfinite(self.spread).all(axis=(0, 1)), self.spread, np.eye(d)[..., None])
        sample = profile.rows.fold(_Sample(Fingerprint(profile), size)).block()
        self.block = whiten_block(invert(usable), profile.x_moments.mean, sample)
        self.profile = Profile.of(MemoryRows(self.block), Census(len(profile), d, profile.census.has_y))
        self.n = self.profile.kish
        self.to_full_size = np.minimum(self.n / profile.kish, 1) ** (1 / (self.d + 4))

    def matrix(self, h: Array) -> Array:
        """The bandwidth matrix for all the rows, widened along any column where it would resolve the rounding."""
        matrix = self.spread * (h * self.to_full_size)
        shortfall = np.maximum(self.half_step**2 - (matrix**2).sum(axis=1), 0)
        widened = _root(np.einsum("ijn,kjn->ikn", matrix, matrix) + np.eye(self.d)[..., None] * shortfall)
        return np.where((shortfall > 0).any(axis=0), widened, matrix)

    def density_plugin(self) -> Array:
        """The two-stage direct plug-in, with powers of the Laplacian in place of derivatives."""
        d = self.d

        def peak(order: int) -> float:
            return float(math.prod(range(d, d + 2 * order, 2)) * GAUSSIAN.peak**d)

        roughness = np.full(len(self.n), peak(4) / math.sqrt(2) ** (d + 8))
        for order in (3, 2):
            roughness = self._roughness(order, (2 * peak(order) / (roughness * self.n)) ** (1 / (d + 2 * order + 2)))
        return np.asarray((d * GAUSSIAN.roughness**d / (roughness * self.n)) ** (1 / (d + 4)))

    def _roughness(self, order: int, pilot: Array) -> Array:
        """The mean over pairs of |Δʳφ|, which is a Laguerre polynomial in half the squared distance, times φ."""
        d, block = self.d, self.block
        laguerre = [
            (-1) ** k * math.comb(order, k) * 2**k * math.prod(range(d + 2 * k, d + 2 * order, 2))
            for k in range(order + 1)
        ]
        points = Points(block.runs, block.x)
        totals = np.zeros(len(block) + 1)
        for tiles in Neighbourhoods(points, np.tile(pilot, (d, 1)), 9.0, round=True).tiles(block):
            half = np.asarray(sum(tiles.u(column) ** 2 for column in range(d))) / 2
            tiles.add(
                totals, np.vecdot(horner(np.array(laguerre, float), half) * np.exp(-half), tiles.weights(block.weight))
            )
        pairs = block.runs.sum(block.weighted(totals[:-1])) / self.profile.weight**2
        return np.asarray(pairs * GAUSSIAN.peak**d / pilot ** (d + 2 * order))

    def regression_plugin(self, *, stages: int) -> Array:
        """Curvature and noise from a quadratic: one for all rows, then local ones at twice the last bandwidth."""
        d, block, runs = self.d, self.block, self.block.runs
        assert block.weight is not None and block.square is not None
        chosen = (runs.rank < _PILOT_POINTS).nonzero()[0]  # the sample is in the order of its hashes
        points = Points(runs, block.x, np.array([block.square / block.weight, block.outcome])).take(chosen)
        weight, y = block.weight[chosen], block.outcome[chosen] - points.spread(self.profile.y_moments.mean[0])
        model, variance = LocalModel(GAUSSIAN, d, (2,)), self.profile.y_moments.covariance[0, 0]
        squares = [k for k, powers in enumerate(exponents(d, 2)) if 2 in powers]
        volume = np.minimum(self.profile.high - self.profile.low, 4.5).prod(axis=0)
        # Far out, a local quadratic says more about noise than about the curve.
        central = (points.x**2).mean(axis=0) < 2.5
        pilot, widest = np.full(len(runs), 1e3), 3.0
        for _ in range(stages):
            anchors = Anchors.at_nearest_rows(model, self.profile, points, np.tile(pilot, (d, 1)))
            fits, coefficients = fit_directly(self.profile, anchors, variance=False)
            counted = weight * (central & (fits.effective_rows > len(squares) + 2) & np.isfinite(fits.value[0]))
            total = sum_by(points.group, counted, len(runs))
            noise = np.fmin(
                sum_by(points.group, counted * np.nan_to_num(y - fits.value[0]) ** 2, len(runs)) / total, variance
            )
            laplacian = 2 * coefficients[0, 0, squares].sum(axis=0) / points.spread(pilot**2)
            curvature = sum_by(points.group, counted * laplacian**2, len(runs)) / total
            h = (d * GAUSSIAN.roughness**d * volume * (noise + 1e-12 * variance) / (curvature * self.n)) ** (
                1 / (d + 4)
            )
            reference = normal_reference(self.n, d)
            h = np.where(total > 0, np.maximum(np.fmin(h, widest), reference / 5), 2 * reference)
            pilot = np.minimum(2 * h, pilot / 2 if pilot.max() < 1e3 else 3 * reference).clip(
                1.5 * h.clip(None, reference)
            )
        return np.asarray(h)


class _Sample(Summary):
    """The distinct rows of each group that have the smallest hashes."""

    block_rows = 2**16

    def __init__(self, fingerprint: Fingerprint, size: int) -> None:
        self.fingerprint, self.size = fingerprint, size
        self.lines: dict[str, Array] = {}
        self.threshold = np.full(fingerprint.scale.shape[1], np.inf)

    def add(self, block: Block) -> None:
        key = (self.fingerprint(block) >> np.uint64(12)).astype(float)
        keep = (key <= block.spread(self.threshold)).nonzero()[0]
        block, ones = block.take(keep), np.ones(len(keep))
        lines = {"group": block.group, "key": key[keep], "x": block.x, "y": block.y, "cluster": block.cluster}
        totals = {name: ones if getattr(block, name) is None else getattr(block, name) for name in _TOTALS}
        if len(keep):
            self._absorb({name: values for name, values in (lines | totals).items() if values is not None})

    def merge(self, other: Self) -> None:
        if other.lines:
            self._absorb(other.lines)

    def _absorb(self, lines: dict[str, Array]) -> None:
        if self.lines:
            lines = {name: np.concatenate([self.lines[name], values], axis=-1) for name, values in lines.items()}
        keys = [lines[name] for name in ("cluster", "key", "group") if name in lines]
        order = np.lexsort([*lines["x"], *keys])
        same = Runs.of_equal(*(key[order] for key in keys))
        groups = Runs.of_equal(lines["group"][order[same.first]])
        keep = groups.rank < self.size
        self.lines = {
            name: (same.sum(values[order]) if name in _TOTALS else values[..., order[same.first]])[..., keep]
            for name, values in lines.items()
        }
        full = (groups.rank == self.size - 1)[keep]
        self.threshold[self.lines["group"][full]] = self.lines["key"][full]

    def block(self) -> Block:
        return Block.of(**{name: values for name, values in self.lines.items() if name != "key"})


_TOTALS = ("count", "weight", "square")
