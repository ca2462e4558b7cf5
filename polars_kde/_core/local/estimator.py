"""Kernel regression: local polynomials of any degree, of which Nadaraya–Watson is degree 0."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from polars_kde._core.arrays import Array
from polars_kde._core.data.profile import Profile
from polars_kde._core.grids import points_over_rows
from polars_kde._core.inference import Inference, interval_columns
from polars_kde._core.kernel_method import KernelMethod, Scaled, neighbour_correlation, result_of
from polars_kde._core.local.from_sums import LocalFit
from polars_kde._core.local.model import LocalModel, equivalent_kernel
from polars_kde._core.points import Points
from polars_kde._core.results import Estimates, Note, first_note

_ONE = 1 - 1e-7  # a count of exactly 1, as sums in floating point give it


def robust_degree(degree: int, derivative: int) -> int:
    """The lowest degree whose bias is of a smaller order."""
    return degree + 2 - (degree - derivative) % 2


@dataclass(frozen=True)
class _Curves:
    """Each fit of a model (fits, points), in the units of x and y."""

    value: Array
    std_error: Array
    df: Array
    spare_rows: Array  # ν − q of the first fit


@dataclass(frozen=True)
class LocalPolynomial(KernelMethod):
    @property
    def fit_needs_spread(self) -> bool:
        return bool(self.smoothing.degree)

    def points(self, profile: Profile, narrowest: Array, widest: Array) -> Points:
        return points_over_rows(self.where, profile, np.abs(narrowest).sum(axis=1) / self.smoothing.kernel.per_gaussian)

    def estimate(self, profile: Profile, matrix: Array) -> Estimates:
        inference, degree, derivative = self.inference, self.smoothing.degree or 0, self.smoothing.derivative
        degrees = (degree, robust_degree(degree, derivative)) if inference and inference.ci == "robust" else (degree,)
        skip_thin = self.where.is_grid and degree > 0
        model = LocalModel(self.smoothing.kernel, len(matrix), degrees, derivative, inference is not None, skip_thin)
        scaled, points = Scaled(profile, matrix), self.points(profile, matrix, matrix)
        within, h = scaled.points(points), scaled.h
        curves = _fit(scaled.profile, h, model, within)

        thin = ~(curves.spare_rows >= _ONE)
        estimate = np.where(thin & skip_thin, np.nan, curves.value[0])
        causes = [(thin & skip_thin, Note.THIN), (np.isnan(estimate), Note.UNIDENTIFIED)]
        if inference is None:
            return result_of(profile, points, matrix, {"estimate": estimate}, first_note(*causes))

        std_error = np.where(np.isnan(estimate), np.nan, curves.std_error[0])
        if inference.ci == "undersmooth":
            h = h * scaled.undersmoothing
            curves = _fit(scaled.profile, h, model, within)
        margin = _critical(inference, model, scaled.profile, within, h, curves.df[-1]) * curves.std_error[-1]
        margin[np.isnan(std_error)] = np.nan
        columns = interval_columns(estimate, std_error, curves.value[-1] - margin, curves.value[-1] + margin)
        causes += [
            (thin, Note.FEW_ROWS),
            (np.isnan(std_error), Note.FEW_CLUSTERS),
            (np.isnan(columns["ci_lower"]), Note.NO_INTERVAL),
        ]
        return result_of(profile, points, matrix, columns, first_note(*causes))


def _fit(profile: Profile, h: Array, model: LocalModel, points: Points) -> _Curves:
    local = LocalFit(profile, h, model)
    fits, clusters = local.at(points)
    unit = points.spread(h[0] ** -float(model.derivative))
    value = fits.value * unit if model.derivative else fits.value + points.spread(local.centre)
    rows = fits.effective_rows
    spare = rows - np.array(model.sizes)[:, None]
    curves = _Curves(value, fits.variance, spare, spare[0])
    if not model.errors:
        return curves
    factor, df = rows / spare, spare
    if clusters is not None:
        factor, df = clusters / (clusters - 1) * (rows - 1) / spare, np.where(spare >= _ONE, clusters - 1, np.nan)
    df = np.where((df >= _ONE) & np.isfinite(value), np.maximum(df, 1), np.nan)
    return replace(curves, std_error=np.where(np.isnan(df), np.nan, np.sqrt(fits.variance * factor) * unit), df=df)


def _critical(inference: Inference, model: LocalModel, profile: Profile, points: Points, h: Array, df: Array) -> Array:
    if not inference.uniform:
        return inference.critical(points.runs, df)
    edge = np.minimum(points.x - points.spread(profile.low), points.spread(profile.high) - points.x) / points.spread(h)
    shape = equivalent_kernel(model.kernel, model.degree, model.derivative)
    return inference.critical(points.runs, df, neighbour_correlation(shape, points, h, edge))
