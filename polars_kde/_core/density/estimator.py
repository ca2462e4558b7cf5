"""Kernel density estimates, their derivatives and their integral."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from polars_kde._core.arrays import Array
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block
from polars_kde._core.density.at_rows import log_density
from polars_kde._core.density.boundary import Boundary, Factor
from polars_kde._core.density.grid import density_axis
from polars_kde._core.density.means import KernelMeans, Product
from polars_kde._core.grids import choose_points, points_over_rows
from polars_kde._core.inference import Inference, interval_columns
from polars_kde._core.kernel_method import KernelMethod, Scaled, neighbour_correlation, result_of
from polars_kde._core.points import Points
from polars_kde._core.results import Estimates, Note, first_note
from polars_kde._core.sums.terms import KernelSums
from polars_kde.exceptions import KdeError


@dataclass(frozen=True)
class Support:
    """Where x can lie, and how the estimate respects that."""

    bounds: Array  # (2, columns), in the units of x
    boundary: Boundary = "linear"
    log: bool = False
    names: tuple[str, ...] = ()

    def forward(self, x: Array) -> Array:
        """From x to the scale that is smoothed."""
        return np.log(np.maximum(x, 0)) if self.log else x

    def prepare(self, profile: Profile) -> Profile:
        """The rows on the scale that is smoothed."""
        outside = (profile.low.min(axis=1) < self.bounds[0]) | (profile.high.max(axis=1) > self.bounds[1])
        if outside.any():
            name = self.names[int(outside.argmax())]
            raise KdeError(f"column {name!r} has values outside `bounds`; widen the bounds or filter those rows out")
        if self.log and profile.low.min() <= 0:
            raise KdeError(f"transform='log' needs positive values, but column {self.names[0]!r} has 0 or less")
        return profile.map(_log_x) if self.log else profile


def _log_x(block: Block) -> Block:
    return replace(block, x=np.log(block.x))


@dataclass(frozen=True)
class Density(KernelMethod):
    support: Support
    derivative: int = 0  # -1 for the cumulative distribution
    log_values: bool | None = None  # for a value at each row: whether it is the log

    def run(self, profile: Profile) -> Estimates:
        return super().run(self.support.prepare(profile))

    def points(self, profile: Profile, narrowest: Array, widest: Array, sums: KernelSums | None = None) -> Points:
        kernel, support, where = self.smoothing.kernel, self.support, self.where
        if where.at is not None or where.range is not None:
            return choose_points(where, profile, None)
        bounds = support.forward(support.bounds)[..., None]
        margin = kernel.reach * _marginal(widest, kernel.compact)
        ends = np.maximum(profile.low - margin, bounds[0]), np.minimum(profile.high + margin, bounds[1])
        if where.whole:
            ends = np.maximum(np.floor(ends[0]), bounds[0]), np.minimum(np.ceil(ends[1]), bounds[1])
        h = _marginal(narrowest, kernel.compact)

        def marginal_axis(column: int) -> Points:
            bandwidths, span = (h[column], margin[column] / kernel.reach), (ends[0][column], ends[1][column])
            return density_axis(profile.column(column), bandwidths, kernel, span, where.size, sums)

        if len(h) > 1:
            return points_over_rows(where, profile, h, (ends, marginal_axis))
        axis = marginal_axis(0)
        if support.log:
            axis = Points(axis.runs, np.exp(axis.x).clip(*support.bounds[:, 0]))
        return choose_points(where, profile, lambda _: axis)

    def _product(self, *, corrected: bool = False) -> Product:
        kernel, support = self.smoothing.kernel, self.support
        bounds = support.forward(support.bounds).T.tolist()
        return tuple(Factor(kernel, corrected, self.derivative, low, high, support.boundary) for low, high in bounds)

    def estimate(self, profile: Profile, matrix: Array) -> Estimates:
        scaled, inference = Scaled(profile, matrix), self.inference
        if self.log_values is not None:
            return self._at_rows(scaled)
        products = (
            self._product(),
            *([self._product(corrected=True)] if inference and inference.ci == "robust" else []),
        )
        means = KernelMeans(scaled.profile, scaled.h, products, errors=inference is not None)
        points = self.points(profile, matrix, matrix, means.sums)
        inside, within = self._within_support(points)
        within = scaled.points(within)

        mean, variance = means.at(within)
        unit = self._unit(points, scaled.volume)
        estimate = self._limited(mean[0] * unit)
        if inference is None:
            columns, note = {"estimate": estimate}, None
        else:
            std_error = np.sqrt(variance[0]) * unit
            if inference.ci == "undersmooth":
                shrink = scaled.undersmoothing
                means = KernelMeans(scaled.profile, scaled.h * shrink, products, errors=True)
                (mean, variance), unit = means.at(within), self._unit(points, scaled.volume * shrink ** len(matrix))
            lower, upper = self._interval(inference, means, within, mean[-1], variance[-1], unit, estimate)
            columns = interval_columns(estimate, std_error, lower, upper)
            note = first_note((np.isnan(std_error), Note.FEW_CLUSTERS)) if means.clustered else None
        if inside is not None:
            beyond = (points.x[0] > self.support.bounds[1, 0]) * float(self.derivative < 0)
            columns = {k: np.where(inside, v, 0.0 if k == "std_error" else beyond) for k, v in columns.items()}
            note = None if note is None else note * inside
        return result_of(profile, points, matrix, columns, note)

    def _within_support(self, points: Points) -> tuple[Array | None, Points]:
        """Which points have any density (None for all); and the points on the smoothed scale, moved inside if not."""
        support = self.support
        if not support.log and not np.isfinite(support.bounds).any():
            return None, points
        low, high = support.bounds[..., None]
        inside = ((points.x >= low) & (points.x <= high) & (points.x > (0 if support.log else -np.inf))).all(axis=0)
        x = support.forward(np.where(inside, points.x, np.clip(1.0, low, high)))
        return inside, replace(points, x=x)

    def _unit(self, points: Points, volume: Array) -> Array:
        """What turns a mean in units of u into the result."""
        unit = points.spread(volume ** -float(self.derivative + 1))
        return unit / points.x[0] if self.support.log and self.derivative == 0 else unit

    def _limited(self, values: Array) -> Array:
        return values if self.derivative > 0 else values.clip(0, 1 if self.derivative < 0 else None)

    def _interval(
        self,
        inference: Inference,
        means: KernelMeans,
        points: Points,
        mean: Array,
        variance: Array,
        unit: Array,
        estimate: Array,
    ) -> tuple[Array, Array]:
        clusters, factor = means.profile.census.clusters, means.products[-1][0]
        correlation = None
        if inference.uniform and self.derivative >= 0:
            edge = np.minimum(points.x[0] - factor.low, factor.high - points.x[0]) / points.spread(means.h[0])
            correlation = neighbour_correlation(factor.shape, points, means.h, edge if factor.linear else None)
        critical = inference.critical(
            points.runs, None if clusters is None else points.runs.repeat(clusters - 1.0), correlation
        )
        centre, margin = mean * unit, np.sqrt(variance) * (critical * unit)
        centre = centre if factor.corrected else self._limited(centre)
        lower, upper = self._limited(centre - margin), self._limited(centre + margin)
        if self.derivative == 0:
            one_row = points.spread(self.smoothing.kernel.roughness ** len(means.h) / means.profile.kish) * unit
            if inference.uniform:
                # Too few rows give a low estimate and a low standard error together. A band reaches far enough into
                # the tails for that skewness to matter, and this is its Cornish–Fisher term.
                upper = upper + (2 * critical**2 + 1) / 6 * one_row * (
                    factor.shape.squared.area() / factor.kernel.roughness
                ) ** len(means.h)
            upper = np.maximum(upper, estimate + critical**2 * one_row)  # so that an empty window does not claim [0, 0]
        return lower, upper

    def _at_rows(self, scaled: Scaled) -> Estimates:
        points = choose_points(self.where, scaled.profile, None)
        inside, within = self._within_support(points)
        values = log_density(scaled.profile, scaled.h, self._product(), within) + np.log(
            self._unit(points, scaled.volume)
        )
        values = values if inside is None else np.where(inside, values, -np.inf)
        return Estimates(
            points.runs.repeat(scaled.profile.ids),
            points.x,
            {"estimate": values if self.log_values else np.exp(values)},
        )


def _marginal(matrix: Array, compact: bool) -> Array:
    """The kernel's bandwidth along each column."""
    return np.asarray(np.abs(matrix).sum(axis=1) if compact or len(matrix) == 1 else np.sqrt((matrix**2).sum(axis=1)))
