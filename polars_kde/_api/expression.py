"""`expr.kde`: signatures and docstrings."""

from __future__ import annotations

from functools import partial
from typing import Literal, cast

import polars as pl

from polars_kde._api import checks, plans
from polars_kde._api.execution import run, run_for_rows
from polars_kde._api.options import BandwidthSpec, KernelName, KernelOptions, PointOptions, Range, Values
from polars_kde._core.bandwidth.multivariate import Scale
from polars_kde._core.density.boundary import Boundary
from polars_kde._io.columns import Column, ColumnList, Roles
from polars_kde._io.expressions import as_width, map_roles
from polars_kde._io.sources import Source
from polars_kde.exceptions import KdeError


class KdeExprNamespace:
    """Estimates at each row's own x, in the order of the rows.

    The arguments are those of the frame's methods. `by` does what `.over()` does, and much faster. A row with a usable
    x gets its value even where its y is null or its weight is 0, so a fit fills gaps and scores new rows. With
    `leave_one_out`, each row's value comes from the other rows.
    """

    def __init__(self, expr: pl.Expr) -> None:
        self._expr = expr

    def density(
        self,
        *,
        log: bool = False,
        leave_one_out: bool = False,
        bandwidth: BandwidthSpec = "plugin",
        adjust: float = 1.0,
        kernel: KernelName = "gaussian",
        scale: Scale | None = None,
        folds: int | None = None,
        bounds: Range | None = None,
        boundary: Boundary = "linear",
        transform: Literal["log"] | None = None,
        derivative: int = 0,
        cumulative: bool = False,
        by: ColumnList | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        cluster: Column | None = None,
    ) -> pl.Expr:
        """The kernel density f̂(xᵢ) = Σ wⱼ·K((xⱼ − xᵢ)/h) / (h·Σwⱼ) at each row; or its `log`, accurate in any tail.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [0.0, 0.1, 0.2, 40.0]})
        >>> df.select(pl.col("x").kde.density(bandwidth=1, log=True, leave_one_out=True).round(1))["x"].to_list()
        [-1.3, -1.3, -1.3, -794.0]
        """
        if leave_one_out and (derivative or cumulative):
            raise KdeError("`leave_one_out` is for the density itself, not for `derivative` or `cumulative`")
        plan = plans.density(
            _kernel_options(KernelOptions(bandwidth, adjust, kernel, scale, folds, regression=False)),
            PointOptions(),
            None,
            bounds=bounds,
            boundary=boundary,
            transform=transform,
            derivative=derivative,
            cumulative=cumulative,
            log=checks.flag(log, "log"),
        )
        return _for_rows(Roles(self._expr, None, by, weights, counts, cluster), plan, leave_one_out, log=log)

    def nw(
        self,
        x: ColumnList,
        *,
        leave_one_out: bool = False,
        bandwidth: BandwidthSpec = "plugin",
        adjust: float = 1.0,
        kernel: KernelName = "gaussian",
        scale: Scale | None = None,
        folds: int | None = None,
        by: ColumnList | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        cluster: Column | None = None,
    ) -> pl.Expr:
        """The Nadaraya–Watson regression of this column on x, Σ Kⱼwⱼyⱼ / Σ Kⱼwⱼ, at each row.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [0, 1, 2], "y": [2, None, 6]})
        >>> df.select(pl.col("y").kde.nw(x="x", kernel="uniform", bandwidth=1).round(4))["y"].to_list()
        [2.0, 4.0, 6.0]
        """
        options = _kernel_options(KernelOptions(bandwidth, adjust, kernel, scale, folds, regression=True))
        return _for_rows(
            Roles(x, self._expr, by, weights, counts, cluster),
            plans.locpoly(options, PointOptions(), None, 0, 0),
            leave_one_out,
        )

    def locpoly(
        self,
        x: ColumnList,
        *,
        degree: int | None = None,
        derivative: int = 0,
        leave_one_out: bool = False,
        bandwidth: BandwidthSpec = "plugin",
        adjust: float = 1.0,
        kernel: KernelName = "gaussian",
        scale: Scale | None = None,
        folds: int | None = None,
        by: ColumnList | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        cluster: Column | None = None,
    ) -> pl.Expr:
        """The local polynomial regression of this column on x, which minimises Σ Kⱼwⱼ·(yⱼ − p(xⱼ − xᵢ))², at each row.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [0, 1, 2, 3], "y": [1, 3, 5, None]})
        >>> df.select(pl.col("y").kde.locpoly(x="x", bandwidth=1).round(4))["y"].to_list()
        [1.0, 3.0, 5.0, 7.0]
        """
        options = _kernel_options(KernelOptions(bandwidth, adjust, kernel, scale, folds, regression=True))
        plan = plans.locpoly(options, PointOptions(), None, degree, derivative)
        return _for_rows(Roles(x, self._expr, by, weights, counts, cluster), plan, leave_one_out)

    def series(
        self,
        x: ColumnList,
        *,
        degree: int | Literal["cv"] | None = None,
        knots: int | Literal["cv"] | Values | None = None,
        derivative: int = 0,
        controls: ColumnList | None = None,
        absorb: ColumnList | None = None,
        folds: int | None = None,
        by: ColumnList | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        cluster: Column | None = None,
    ) -> pl.Expr:
        """The series regression b(xᵢ)ᵀβ of this column on x at each row, with any controls at their means.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1, 2, 3, 4], "y": [1, 4, 9, None]})
        >>> df.select(pl.col("y").kde.series(x="x", degree=2).round(4))["y"].to_list()
        [1.0, 4.0, 9.0, 16.0]
        """
        plan = plans.series(PointOptions(), None, degree, knots, derivative, folds)
        return _for_rows(Roles(x, self._expr, by, weights, counts, cluster, controls, absorb), plan, False)

    def bandwidth(
        self,
        y: Column | None = None,
        *,
        method: str = "plugin",
        kernel: KernelName = "gaussian",
        degree: int = 1,
        folds: int | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        cluster: Column | None = None,
    ) -> pl.Expr:
        """One value: the h that a rule gives for this column's density, or for the regression of y on it.

        It is null where the rule has nothing to work with. For "silverman" it is 0.9·min(sd, IQR/1.34)·n^(−1/5).

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1, 2, 2, 3, 4, 4, 4, 5]})
        >>> df.select(pl.col("x").kde.bandwidth(method="silverman").round(4)).item()
        0.8053
        """
        plan = plans.bandwidth(method, kernel, degree, folds, None, regression=y is not None)

        def compute(frame: pl.DataFrame, roles: Roles) -> pl.Series:
            found = cast(pl.DataFrame, run(Source((frame,)), roles, plan, warn_of_groups=False)).get_column("bandwidth")
            return (found if len(found) else found.clear(1)).to_physical().cast(pl.Float64)

        roles = Roles(self._expr, y, None, weights, counts, cluster)
        return as_width(map_roles(roles, "x", compute, scalar=True), self._expr)


def _kernel_options(options: KernelOptions) -> KernelOptions:
    if options.stacked:
        raise KdeError("`adjust` must be one number in an expression, which gives one value for each row")
    return options


def _for_rows(roles: Roles, plan: plans.Plan, leave_one_out: bool, *, log: bool = False) -> pl.Expr:
    compute = partial(run_for_rows, plan=plan, leave_one_out=checks.flag(leave_one_out, "leave_one_out"), log=log)
    return map_roles(roles, "x" if roles.y is None else "y", compute, scalar=False)
