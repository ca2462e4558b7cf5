"""Arguments that several methods share. What can be checked without the frame is checked at once."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from polars_kde._api import checks
from polars_kde._core import limits
from polars_kde._core.arrays import Array, Runs
from polars_kde._core.bandwidth.multivariate import Scale
from polars_kde._core.bandwidth.selection import DENSITY_RULES, ONE_COLUMN_RULES, REGRESSION_RULES, Smoothing
from polars_kde._core.inference import Band, Inference, Interval
from polars_kde._core.points import Points, Where
from polars_kde._core.sums.kernels import KERNELS
from polars_kde._io.columns import Columns
from polars_kde._io.units import Axis, looks_like_duration, nanoseconds
from polars_kde.exceptions import KdeError

KernelName: TypeAlias = Literal[
    "gaussian", "uniform", "rectangular", "triangular", "epanechnikov", "biweight", "triweight", "tricube", "cosine"
]
Values: TypeAlias = Sequence[Any] | np.ndarray[Any, Any] | pl.Series
BandwidthSpec: TypeAlias = float | str | timedelta | Values
At: TypeAlias = Values | pl.DataFrame
Range: TypeAlias = Sequence[Any]

_OTHER_KERNEL_NAMES = {
    "gaussian": "normal gau gauss",
    "uniform": "box tophat uni boxcar",
    "triangular": "tri linear triangle",
    "epanechnikov": "epa epanech epan",
    "biweight": "quartic biw",
    "triweight": "triw",
    "cosine": "optcosine cos",
}
_OTHER_RULE_NAMES = {
    "silverman": "nrd0 bw.nrd0",
    "normal": "normal_reference hns",
    "sheather_jones": "sj sj-ste bw.sj ste",
    "plugin": "sj-dpi dpik dpill dpi auto plug-in mse-dpi imse-dpi",
    "cv": "ucv bw.ucv lscv cv_ls cv.ls",
    "likelihood_cv": "cv_ml cv.ml mlcv",
}


def _advice(kind: str, other_names: dict[str, str], accepted: Container[str]) -> dict[str, str]:
    """What to say to each name that another tool uses."""
    return {
        other: f"here that {kind} is {name!r}"
        for name, others in other_names.items()
        if name in accepted
        for other in others.split()
    }


_KERNELS_ELSEWHERE = _advice("kernel", _OTHER_KERNEL_NAMES, KERNELS)
_RULES_ELSEWHERE = _advice("rule", _OTHER_RULE_NAMES, DENSITY_RULES) | {
    "scott": "the nearest rule is 'normal', and SciPy's own is bandwidth=n ** (-1 / (d + 4)) with scale='covariance'",
    "nrd": "the nearest rules are 'normal' and 'silverman'",
    "bcv": "the nearest rule is 'cv'",
}


@dataclass(frozen=True)
class Context:
    """What arguments in the units of x depend on. At the call it is made from dtypes alone, to check them."""

    columns: Columns
    axes: tuple[Axis, ...]
    keys: pl.DataFrame | None = None  # of all the groups, under their labels
    rows: Points | None = None  # where an expression wants a value for each row

    def one_axis(self, what: str) -> Axis:
        if len(self.axes) > 1:
            raise KdeError(f"{what} takes one column in `x`; got {[axis.name for axis in self.axes]}")
        return self.axes[0]


def inference(ci: Any, level: Any, band: Any) -> Inference | None:
    if isinstance(level, bool) or not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise KdeError(f"`level` must be a number between 0 and 1, such as 0.95; got {level!r}")
    band = checks.choice(band, "band", get_args(Band))
    if ci is None:
        return None
    advice = "for no interval give None" if ci is False else "the coverage goes in `level`"
    elsewhere = {str(ci).lower(): advice} if ci is not True and isinstance(ci, int | float) else None
    return Inference(checks.choice(ci, "ci", get_args(Interval), elsewhere), float(level), band)


def fold_count(folds: Any) -> int | None:
    return None if folds is None else checks.whole(folds, "folds", 2, limits.FOLDS)


class KernelOptions:
    def __init__(
        self,
        bandwidth: Any,
        adjust: Any,
        kernel: Any,
        scale: Any,
        folds: Any,
        *,
        regression: bool,
        argument: str = "bandwidth",
    ) -> None:
        self.argument, self.bandwidth, self.folds = argument, checks.snapshot(bandwidth), fold_count(folds)
        self.kernel = KERNELS[checks.choice(kernel, "kernel", KERNELS, _KERNELS_ELSEWHERE)]
        self.scale: Scale | None = None if scale is None else checks.choice(scale, "scale", get_args(Scale))
        self.stacked = checks.is_sequence(adjust)
        self.adjust = tuple(checks.positive(value, "adjust") for value in (adjust if self.stacked else [adjust]))
        if not self.adjust:
            raise KdeError("`adjust` must be a positive number, or a list of one or more")
        self.rule = None
        if isinstance(bandwidth, str) and not looks_like_duration(bandwidth):
            advice = _RULES_ELSEWHERE
            if regression:
                advice = _advice("rule", _OTHER_RULE_NAMES, REGRESSION_RULES)
                for_densities = (_RULES_ELSEWHERE.keys() | DENSITY_RULES) - advice.keys() - set(REGRESSION_RULES)
                advice |= dict.fromkeys(for_densities, "that rule is for densities, not regressions")
            rules = [*(REGRESSION_RULES if regression else DENSITY_RULES), "pooled"]
            self.rule = checks.choice(bandwidth, argument, rules, advice)
        elif bandwidth is None:
            raise KdeError(f"`{argument}` cannot be None; leave it out for the default rule, 'plugin'")
        elif not checks.is_sequence(bandwidth):
            check_width(bandwidth, argument)
        if self.folds and self.rule not in ("cv", "likelihood_cv"):
            raise KdeError(f"`folds` is for cross-validation; give {argument}='cv' with it, or leave it out")

    def smoothing(
        self, context: Context, degree: int | None = None, derivative: int = 0, *, diagonal: bool = False
    ) -> Smoothing:
        axes, scale = context.axes, self.scale
        checks.whole(len(axes), "x's number of columns", 1, limits.COLUMNS)
        if self.rule in ONE_COLUMN_RULES:
            context.one_axis(f"the rule {self.rule!r}")
        bandwidth = self.rule or self._matrix(axes)
        if diagonal and len(axes) > 1:
            if scale == "covariance" or (not self.rule and np.count_nonzero(bandwidth) > len(axes)):
                raise KdeError("`bounds` on several columns need a diagonal bandwidth: a number, a list or scale='std'")
            scale = "std" if self.rule else scale
        return Smoothing(self.kernel, bandwidth, scale, self.folds, degree, derivative, axes[0].width_resolution)

    def _matrix(self, axes: Sequence[Axis]) -> Array:
        value, argument, d = self.bandwidth, self.argument, len(axes)
        if self.scale is not None:
            return np.asarray(np.eye(d) * checks.positive(value, f"{argument}` with `scale"))
        if not checks.is_sequence(value):
            return np.asarray(np.eye(d) * axes[0].width(value, argument))
        shape = f"`{argument}` must be a number, a list of {d} (one for each column of `x`) or a {d}×{d} matrix"
        if len(value) != d or {len(row) if checks.is_sequence(row) else None for row in value} not in ({d}, {None}):
            raise KdeError(shape + ("; for several bandwidths give a list in `adjust`" if d == 1 else ""))
        if not any(map(checks.is_sequence, value)):
            return np.diag(
                [axis.width(check_width(each, argument), argument) for axis, each in zip(axes, value, strict=True)]
            )
        matrix = np.array([Axis(argument, pl.Float64()).given(row, argument) for row in value])
        if (matrix.diagonal() <= 0).any() or np.linalg.cond(matrix / np.abs(matrix).max(axis=1, keepdims=True)) > 1e12:
            raise KdeError(f"the matrix in `{argument}` must be invertible, with a positive diagonal")
        return matrix


def check_width(value: Any, argument: str) -> Any:
    if isinstance(value, timedelta | np.timedelta64 | str):
        if nanoseconds(value, argument) <= 0:
            raise KdeError(f"`{argument}` must be a positive duration; got {value!r}")
    else:
        checks.positive(value, argument)
    return value


class PointOptions:
    def __init__(self, at: Any = None, grid: Any = None, grid_range: Any = None, shared_grid: Any = False) -> None:
        self.at, self.range = checks.snapshot(at), checks.snapshot(grid_range)
        self.shared = checks.flag(shared_grid, "shared_grid")
        if checks.is_sequence(grid):
            raise KdeError("`grid` is the number of points; give the points themselves in `at`")
        self.size = None if grid is None else checks.whole(grid, "grid", 1, limits.GRID_POINTS)
        if at is not None and (grid is not None or grid_range is not None):
            raise KdeError("give either `at`, or `grid` and `grid_range`, but not both")
        if at is not None and not (checks.is_sequence(at) or isinstance(at, pl.DataFrame)):
            raise KdeError(
                f"`at` must be a list, an array, a Series or a DataFrame, such as [1.5]; got {type(at).__name__}"
            )

    def keys(self, columns: Columns) -> pl.DataFrame | None:
        """The keys that `at` has, under their labels."""
        if not isinstance(self.at, pl.DataFrame):
            return None
        keys = []
        for column in columns["by"]:
            if column.name in self.at.columns:
                given = self.at.get_column(column.name)
                cast = given.cast(column.dtype, strict=False)
                rounded = given.dtype.is_float() and column.dtype.is_integer() and (cast != given).any()
                if rounded or cast.null_count() > given.null_count() or (given.dtype == pl.String) > column.categorical:
                    raise KdeError(
                        f"key {column.name!r} in `at` is {given.dtype}, with values that are not {column.dtype}"
                    )
                keys.append(cast.alias(column.label))
        return pl.DataFrame(keys) if keys else None

    def where(self, context: Context) -> Where:
        axes = context.axes
        if context.rows is not None or self.at is not None:
            return Where(self._given(context) if context.rows is None else context.rows, is_grid=False)
        d = len(axes)
        size = self.size or (200 if d == 1 else max(2, int(10_000 ** (1 / d) + 1e-9)))
        if size**d > limits.GRID_POINTS or (self.size is None and d > limits.DEFAULT_GRID_COLUMNS):
            most = int(limits.GRID_POINTS ** (1 / d))
            raise KdeError(
                f"a grid on {d} columns cannot show the curve within the limit of {limits.GRID_POINTS:,} points "
                f"(`grid` of at most {most:,} on each axis); give the points that you need in `at`, or a smaller `grid`"
            )
        span = None if self.range is None else checks.ranges(self.range, axes, "grid_range", open_ended=False)
        return Where(None, size, span, self.shared, axes[0].whole)

    def _given(self, context: Context) -> Array | Points:
        at, axes = self.at, context.axes
        columns: list[Any]
        if isinstance(at, pl.DataFrame):
            if missing := [axis.name for axis in axes if axis.name not in at.columns]:
                raise KdeError(f"the frame in `at` needs the column {missing[0]!r}; it has {at.columns}")
            columns = [at.get_column(axis.name) for axis in axes]
        elif len(axes) == 1:
            columns = [at]
        elif all(checks.is_sequence(point) and len(point) == len(axes) for point in at):
            columns = [[point[column] for point in at] for column in range(len(axes))]
        else:
            raise KdeError(f"`at` must be a DataFrame with the columns of `x`, or points of {len(axes)} values each")
        x = np.array([axis.given(values, "at") for axis, values in zip(axes, columns, strict=True)])
        if (keys := self.keys(context.columns)) is None or context.keys is None:
            return x
        asked = keys.group_by(keys.columns).len().join(context.keys, on=keys.columns, nulls_equal=True)
        limits.check_result_rows(asked.get_column("len").to_numpy().sum(dtype=float))
        pairs = keys.with_row_index("point").join(
            context.keys.with_row_index("group"), on=keys.columns, nulls_equal=True
        )
        point, group = pairs.sort("group", "point").select("point", "group").to_numpy().T
        return Points(Runs.of_groups(group, context.keys.height), x[:, point])
