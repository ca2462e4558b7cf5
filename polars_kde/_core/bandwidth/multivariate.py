"""Gaussian bandwidths for several columns: one number h that scales a matrix taken from the data's spread.

The data-driven rules look at a reproducible sample of each group, and carry h to its full size by the rate
n^(−1/(d+4)).
"""

from __future__ import annotations

import math
from typing import Literal, Self

import numpy as np

from polars_kde._core.arrays import Array, Runs, sum_by
from polars_kde._core.bandwidth.density_rules import normal_reference
from polars_kde._core.bandwidth.folds import Fingerprint
from polars_kde._core.data.profile import Census, Profile
from polars_kde._core.data.quantiles import rounding_step
from polars_kde._core.data.rows import Block, MemoryRows, Summary
from polars_kde._core.data.whitening import invert, symmetric_root, whiten_block
from polars_kde._core.local.direct import Anchors, fit_directly
from polars_kde._core.local.model import LocalModel
from polars_kde._core.points import Points
from polars_kde._core.polynomials import exponents, horner
from polars_kde._core.sums.kernels import GAUSSIAN
from polars_kde._core.sums.tiles import Neighbourhoods

Scale = Literal["std", "covariance"]
_PILOT_POINTS = 256
_PILOTS = np.array([1e3, 2.5, 1.4, 0.8, 0.45])  # in normal-reference bandwidths; the first is in effect global
_CLEARLY_BETTER = 0.98
_SADDLE_SHARE = 0.15
_WIDEST = 3.0  # standard deviations, at which a local fit is all but global


def spread_matrix(profile: Profile, scale: Scale) -> Array:
    """diag(sd), or the symmetric root of the covariance, (columns, columns, groups). NaN where that is singular."""
    if scale == "std" or profile.census.n_columns == 1:
        return np.asarray(np.eye(profile.census.n_columns)[..., None] * np.where(profile.sd > 0, profile.sd, np.nan))
    covariance = profile.x_moments.covariance * profile.bessel
    correlation = np.nan_to_num(covariance / (profile.sd[:, None] * profile.sd), posinf=0, neginf=0)
    return np.where(np.linalg.eigvalsh(correlation.T)[:, 0] > 1e-10, symmetric_root(covariance), np.nan)


class Standardised:
    """A sample of each group without its strays, in coordinates where the spread is the identity."""

    def __init__(self, profile: Profile, scale: Scale, size: int) -> None:
        self.d = d = profile.census.n_columns
        self.half_step = np.array([rounding_step(profile.table_of(column)) for column in range(d)]) / 2
        whole, profile = profile, profile.without_strays()
        self.spread = spread_matrix(profile, scale)
        if not (regular := np.isfinite(self.spread).all(axis=(0, 1))).all():  # a handful of rows may need its strays
            self.spread = np.where(regular, self.spread, spread_matrix(whole, scale))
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
        widened = symmetric_root(np.einsum("ijn,kjn->ikn", matrix, matrix) + np.eye(self.d)[..., None] * shortfall)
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

    def regression_plugin(self, degree: int, *, local: bool) -> Array:
        """Curvature and noise from the quadratic that best predicts rows left out: a global one, or a `local` one."""
        d, block, runs = self.d, self.block, self.block.runs
        assert block.weight is not None and block.square is not None
        chosen = (runs.rank < _PILOT_POINTS).nonzero()[0]  # the sample is in the order of its hashes
        points = Points(runs, block.x, np.array([block.square / block.weight, block.outcome])).take(chosen)
        weight, y = block.weight[chosen], block.outcome[chosen] - points.spread(self.profile.y_moments.mean[0])
        model, variance = LocalModel(GAUSSIAN, d, (2,)), self.profile.y_moments.covariance[0, 0]
        squares = np.array([2 in powers for powers in exponents(d, 2)[d + 1 :]])
        volume = np.minimum(self.profile.high - self.profile.low, 4.5).prod(axis=0)
        # Far out, a local quadratic says more about noise than about the curve.
        central = (points.x**2).mean(axis=0) < 2.5
        share = weight * central / points.spread(sum_by(points.group, weight * central, len(runs)))
        reference = normal_reference(self.n, d)
        noise, curvature = np.full(len(runs), np.inf), np.zeros(len(runs))
        for pilot in reference * _PILOTS[: None if local else 1, None]:
            anchors = Anchors.at_nearest_rows(model, self.profile, points, np.tile(pilot, (d, 1)))
            fits, coefficients = fit_directly(self.profile, anchors, variance=False, drop_collinear=True)
            supported = (fits.effective_rows > d + 2) & np.isfinite(fits.value[0])
            error = sum_by(points.group, share * (y - np.where(supported, fits.value[0], 0)) ** 2, len(runs))
            second = coefficients[0, 0, d + 1 :] * supported / points.spread(pilot**2)
            # The bias follows the Laplacian. That of a saddle is 0, yet its bias near the edges is not.
            bend = (2 * second[squares].sum(axis=0)) ** 2 + _SADDLE_SHARE * np.where(squares, 4, 2) @ second**2
            better = error < _CLEARLY_BETTER * noise
            noise = np.where(better, error, noise)
            curvature = np.where(better, sum_by(points.group, share * bend, len(runs)), curvature)
        h = (d * GAUSSIAN.roughness**d * volume * (noise + 1e-12 * variance) / (curvature * self.n)) ** (1 / (d + 4))
        # A local mean is biased by the slope too, wherever the rows thin out, as they do in most of a space.
        return np.asarray(np.maximum(np.fmin(h, _WIDEST if degree else reference), reference / 4))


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
