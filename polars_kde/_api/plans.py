"""For each method: the rest of its argument checks, the estimator that it runs, and its result's columns."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, get_args

import numpy as np
import polars as pl

from polars_kde._api import checks
from polars_kde._api.options import Context, KernelOptions, PointOptions, check_width, fold_count
from polars_kde._core import limits
from polars_kde._core.bandwidth.reports import Bandwidth, ScoreCurve
from polars_kde._core.data.profile import Profile
from polars_kde._core.density.boundary import Boundary
from polars_kde._core.density.estimator import Density, Support
from polars_kde._core.density.sampling import Sample
from polars_kde._core.inference import Inference
from polars_kde._core.least_squares.binscatter import Binscatter, Spacing
from polars_kde._core.least_squares.series import Series
from polars_kde._core.local.estimator import LocalPolynomial, robust_degree
from polars_kde._core.results import Estimates
from polars_kde._core.shares import BinRule, Distribution, Histogram
from polars_kde._io.tidy import Layout
from polars_kde.exceptions import KdeError

_BIN_COLUMNS = ("bin", "bin_left", "bin_mid", "bin_right", "count")


class Estimator(Protocol):
    def run(self, profile: Profile) -> Estimates: ...


@dataclass(frozen=True)
class Plan:
    name: str
    estimator: Callable[[Context], Estimator]  # raises for an argument that does not suit the columns
    layout: Layout
    points: PointOptions = field(default_factory=PointOptions)


def _curve(inference: Inference | None, *tuning: str, kernel: KernelOptions | None = None) -> tuple[str, ...]:
    errors = ("std_error", "ci_lower", "ci_upper") if inference else ()
    return (*(["adjust"] if kernel and kernel.stacked else []), "x", "estimate", *errors, *tuning, "n")


def _support(context: Context, bounds: Any, boundary: Boundary, *, log: bool) -> Support:
    axes = context.axes
    if log and (context.one_axis("transform='log'").temporal or axes[0].origin):
        raise KdeError(f"transform='log' needs a column of floats or modest integers; cast {axes[0].name!r} to Float64")
    ends = np.array([[-np.inf], [np.inf]]).repeat(len(axes), axis=1)
    if bounds is not None:
        ends = checks.ranges(bounds, axes, "bounds", open_ended=True)
    return Support(ends, boundary, log, tuple(axis.name for axis in axes))


def density(
    kernel: KernelOptions,
    points: PointOptions,
    inference: Inference | None,
    *,
    bounds: Any,
    boundary: Any,
    transform: Any,
    derivative: Any,
    cumulative: Any,
    log: bool | None = None,
) -> Plan:
    """`log` is for a value at each row: whether it is the density's log."""
    bounds, boundary = checks.snapshot(bounds), checks.choice(boundary, "boundary", get_args(Boundary))
    transformed = transform is not None and bool(checks.choice(transform, "transform", ["log"]))
    order = checks.whole(derivative, "derivative", 0, 8)
    if order > kernel.kernel.derivatives:
        raise KdeError(f"the {kernel.kernel.name} kernel has no `derivative` of order {order}; use kernel='gaussian'")
    if order and (transformed or cumulative):
        raise KdeError(
            f"`derivative` does not go with {'`transform`' if transformed else '`cumulative`'}; leave one out"
        )
    order = -1 if checks.flag(cumulative, "cumulative") else order
    if log and order:
        raise KdeError("`log` is for the density itself, not for `derivative` or `cumulative`")

    def estimator(context: Context) -> Density:
        support = _support(context, bounds, boundary, log=transformed)
        bounded = bool(np.isfinite(support.bounds).any())
        if order or log is not None:
            context.one_axis("`derivative`" if order > 0 else "`cumulative`" if order else "a density for each row")
        if order > 0 and bounded and boundary == "linear":
            raise KdeError("`derivative` with `bounds` needs boundary='reflect'")
        smoothing = kernel.smoothing(context, diagonal=bounded)
        return Density(
            smoothing, kernel.adjust, points.where(context), inference, support, order, None if order else log
        )

    return Plan("density", estimator, Layout(_curve(inference, "bandwidth", kernel=kernel), order + 1), points)


def _check_local_size(context: Context, degree: int, what: str, way_out: str) -> None:
    if (size := math.comb(len(context.axes) + degree, degree)) > limits.LOCAL_COEFFICIENTS:
        raise KdeError(
            f"{what} needs {size:,} coefficients at each point, and the limit is {limits.LOCAL_COEFFICIENTS}; {way_out}"
        )


def locpoly(
    kernel: KernelOptions, points: PointOptions, inference: Inference | None, degree: Any, derivative: Any
) -> Plan:
    order = checks.whole(derivative, "derivative", 0, limits.LOCAL_DEGREE - 1)
    degree = order + 1 if degree is None else checks.whole(degree, "degree", 0, limits.LOCAL_DEGREE)
    if order > degree:
        raise KdeError(f"`derivative` cannot exceed `degree`; for derivative={order} give degree={order + 1}")

    def estimator(context: Context) -> LocalPolynomial:
        if order:
            context.one_axis("`derivative`")
        smoothing = kernel.smoothing(context, degree, order)
        highest = robust_degree(degree, order) if inference and inference.ci == "robust" else degree
        _check_local_size(context, degree, "the fit", "use fewer columns in `x` or a lower `degree`")
        _check_local_size(context, highest, "the robust interval", "use ci='conventional' or a lower `degree`")
        return LocalPolynomial(smoothing, kernel.adjust, points.where(context), inference)

    return Plan(
        "locpoly" if degree else "nw", estimator, Layout(_curve(inference, "bandwidth", kernel=kernel), order), points
    )


def _check_no_undersmoothing(inference: Inference | None) -> None:
    if inference and inference.ci == "undersmooth":
        raise KdeError("ci='undersmooth' is for kernel methods, which have a bandwidth to shrink; use ci='robust'")


def series(
    points: PointOptions, inference: Inference | None, degree: Any, knots: Any, derivative: Any, folds: Any
) -> Plan:
    _check_no_undersmoothing(inference)
    order, folds = checks.whole(derivative, "derivative", 0, limits.SPLINE_DEGREE), fold_count(folds)
    if isinstance(degree, str):
        checks.choice(degree, "degree", ["cv"])
        if knots is not None:
            raise KdeError("degree='cv' chooses a polynomial; with `knots` give the spline's `degree` as a number")
    elif degree is not None:
        degree = checks.whole(degree, "degree", 0, limits.SERIES_DEGREE if knots is None else limits.SPLINE_DEGREE)
    knots = checks.snapshot(knots)
    if isinstance(knots, str):
        checks.choice(knots, "knots", ["cv"])
    elif knots is not None and not checks.is_sequence(knots):
        knots = checks.whole(knots, "knots", 0, limits.KNOTS)

    def estimator(context: Context) -> Series:
        d = checks.whole(len(context.axes), "x's number of columns", 1, limits.COLUMNS)
        if order or knots is not None:
            context.one_axis("`derivative`" if order else "a spline (`knots`)")
        spline = knots is not None or (degree is None and d == 1)
        fixed = degree if isinstance(degree, int) else 3 if spline else None
        if fixed is not None and order > fixed:
            raise KdeError(f"`derivative` cannot exceed the degree, which is {fixed}; raise `degree`")
        if fixed is not None and not spline and math.comb(d + fixed + 1, d) > limits.SERIES_COEFFICIENTS:
            raise KdeError(
                f"`degree` {fixed} in {d} columns needs more than the limit of "
                f"{limits.SERIES_COEFFICIENTS:,} coefficients; lower it"
            )
        where = (
            checks.ascending(knots, context.axes[0], "knots", (0, limits.KNOTS)) if checks.is_sequence(knots) else knots
        )
        placed = None if isinstance(where, str) else where
        if folds and fixed is not None and not (spline and placed is None):
            raise KdeError("`folds` is for cross-validation; give degree='cv' or knots='cv' with it, or leave it out")
        return Series(fixed, spline, placed, order, folds, points.where(context), inference)

    return Plan("series", estimator, Layout(_curve(inference, "degree", "knots"), order), points)


def binscatter(inference: Inference | None, bins: Any, spacing: Any) -> Plan:
    _check_no_undersmoothing(inference)
    spacing = checks.choice(
        spacing, "spacing", get_args(Spacing), {"qs": "here that is 'quantile'", "es": "here that is 'even'"}
    )
    bins = checks.snapshot(bins)
    if isinstance(bins, str):
        checks.choice(bins, "bins", ["auto"])
    elif not checks.is_sequence(bins):
        bins = checks.whole(bins, "bins", 1, limits.SCATTER_BINS)

    def estimator(context: Context) -> Binscatter:
        axis, given = context.one_axis("`binscatter`"), None if isinstance(bins, str) else bins
        if checks.is_sequence(bins):
            given = checks.ascending(bins, axis, "bins", (2, limits.SCATTER_BINS + 1))
        return Binscatter(given, spacing, 1.0 if axis.temporal else None, inference)

    return Plan("binscatter", estimator, Layout(_curve(inference, *_BIN_COLUMNS)))


def histogram(inference: Inference | None, bins: Any, shared_bins: Any) -> Plan:
    shared = checks.flag(shared_bins, "shared_bins")
    bins = checks.snapshot(bins)
    if isinstance(bins, str):
        checks.choice(bins, "bins", get_args(BinRule))
    elif not checks.is_sequence(bins):
        bins = checks.whole(bins, "bins", 1, limits.HISTOGRAM_BINS)

    def estimator(context: Context) -> Histogram:
        axis = context.one_axis("`histogram`")
        given = (
            checks.ascending(bins, axis, "bins", (2, limits.HISTOGRAM_BINS + 1)) if checks.is_sequence(bins) else bins
        )
        whole = 0.0 if axis.dtype == pl.Date else 0.5 if axis.dtype.is_integer() or axis.dtype == pl.Boolean else None
        return Histogram(given, shared, whole, 1.0 if axis.temporal else None, inference)

    return Plan("histogram", estimator, Layout(_curve(inference, *_BIN_COLUMNS), per_x=1))


def pmf(inference: Inference | None) -> Plan:
    return Plan("pmf", lambda _: Distribution(False, None, inference), Layout(_curve(inference, "count"), x="value"))


def ecdf(inference: Inference | None, points: PointOptions) -> Plan:
    def estimator(context: Context) -> Distribution:
        axis = context.one_axis("`ecdf`")
        if not (axis.dtype.is_numeric() or axis.temporal or axis.dtype in (pl.Boolean, pl.Enum, pl.Null)):
            raise KdeError(
                f"column {axis.name!r} (`x`) is {axis.dtype}, but must be numeric, temporal or an Enum; "
                "convert it, or use `pmf`"
            )
        return Distribution(True, None if points.at is None else points.where(context), inference)

    return Plan("ecdf", estimator, Layout(_curve(inference), x="value" if points.at is None else "point"), points)


def _regression_degree(degree: Any, *, regression: bool) -> int | None:
    degree = checks.whole(degree, "degree", 0, limits.LOCAL_DEGREE)
    return degree if regression else None


def bandwidth(method: Any, kernel: Any, degree: Any, folds: Any, scale: Any, *, regression: bool) -> Plan:
    options = KernelOptions(method, 1.0, kernel, scale, folds, regression=regression, argument="method")
    if options.rule is None:
        raise KdeError(f"`method` must name a rule, such as 'plugin' or 'cv'; got {method!r}")
    degree = _regression_degree(degree, regression=regression)

    def estimator(context: Context) -> Bandwidth:
        _check_local_size(context, degree or 0, "the fit", "use fewer columns in `x` or a lower `degree`")
        return Bandwidth(options.smoothing(context, degree))

    return Plan("bandwidth", estimator, Layout(("bandwidth", "n")))


def cv(bandwidths: Any, kernel: Any, degree: Any, folds: Any, *, regression: bool) -> Plan:
    options = KernelOptions("cv", 1.0, kernel, None, folds, regression=regression)
    degree = _regression_degree(degree, regression=regression)
    bandwidths = checks.snapshot(bandwidths)
    if bandwidths is not None and not (
        checks.is_sequence(bandwidths) and 0 < len(bandwidths) <= limits.SCORED_BANDWIDTHS
    ):
        raise KdeError(
            f"`bandwidths` must be a list of from 1 to the limit of {limits.SCORED_BANDWIDTHS:,} bandwidths, or None"
        )

    def estimator(context: Context) -> ScoreCurve:
        axis = context.one_axis("`cv`")
        tried = (
            None
            if bandwidths is None
            else np.array([axis.width(check_width(h, "bandwidths"), "bandwidths") for h in bandwidths])
        )
        return ScoreCurve(options.smoothing(context, degree), tried)

    return Plan("cv", estimator, Layout(("bandwidth", "score", "n"), per_x=0 if regression else 1))


def sample(kernel: KernelOptions, size: Any, bounds: Any, seed: Any) -> Plan:
    size, bounds = checks.whole(size, "size", 0, limits.RESULT_ROWS), checks.snapshot(bounds)
    seed = int.from_bytes(os.urandom(8)) if seed is None else checks.whole(seed, "seed", 0, 2**64 - 1)

    def estimator(context: Context) -> Sample:
        support = _support(context, bounds, "reflect", log=False)
        smoothing = kernel.smoothing(context, diagonal=bool(np.isfinite(support.bounds).any()))
        return Sample(smoothing, kernel.adjust, support, size, seed)

    return Plan("sample", estimator, Layout(("adjust", "x") if kernel.stacked else ("x",)))
