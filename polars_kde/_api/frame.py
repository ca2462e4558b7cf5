"""`frame.kde`: signatures and docstrings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Generic, Literal, cast

import polars as pl

from polars_kde._api import plans
from polars_kde._api.execution import run
from polars_kde._api.options import At, BandwidthSpec, KernelName, KernelOptions, PointOptions, Range, Values, inference
from polars_kde._core.bandwidth.multivariate import Scale
from polars_kde._core.density.boundary import Boundary
from polars_kde._core.inference import Band, Interval
from polars_kde._core.least_squares.binscatter import Spacing
from polars_kde._core.shares import BinRule
from polars_kde._io.columns import Column, ColumnList, Frame, Roles
from polars_kde._io.sources import Source
from polars_kde.exceptions import KdeError

if TYPE_CHECKING:
    import altair as alt


def _outcome(y: Column | None) -> Column:
    if y is None:
        raise KdeError("`y` takes a column name or a Polars expression, not None")
    return y


class KdeNamespace(Generic[Frame]):
    """Nonparametric estimators on the columns of a frame. A DataFrame gives a DataFrame, a LazyFrame a LazyFrame.

    A column is a literal name or an expression. These arguments mean the same in every method that has them:

    by
        Columns to group by. Each group gets the result that it would get alone.
    weights, counts
        Sampling weights; and how many identical rows each row stands for.
    cluster
        A column whose levels are the independent units, for standard errors and cross-validation.
    ci, level, band
        "robust" intervals allow for smoothing bias, "conventional" ones are estimate ± z·std_error, "undersmooth" is
        the conventional one at a smaller bandwidth, and None leaves errors out. A "uniform" band holds at all the
        points at once.
    at, grid, grid_range, shared_grid
        The points; or else at most how many on each axis, over which range, and whether all groups share them.
    bandwidth, adjust, kernel, scale, folds
        The h in K((x − x₀)/h), or a rule for it; a factor on h, or a list of them; the kernel's name; whether a number
        is in units of "std" or "covariance"; and the folds of cross-validation, in place of leaving out one row.
    """

    def __init__(self, source: Source) -> None:
        self._source = source

    def _run(self, roles: Roles, plan: plans.Plan) -> Frame:
        return cast(Frame, run(self._source, roles, plan))

    def density(
        self,
        x: ColumnList,
        *,
        bandwidth: BandwidthSpec = "plugin",
        adjust: float | Sequence[float] = 1.0,
        kernel: KernelName = "gaussian",
        scale: Scale | None = None,
        folds: int | None = None,
        at: At | None = None,
        grid: int | None = None,
        grid_range: Range | None = None,
        shared_grid: bool = False,
        bounds: Range | None = None,
        boundary: Boundary = "linear",
        transform: Literal["log"] | None = None,
        derivative: int = 0,
        cumulative: bool = False,
        by: ColumnList | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        cluster: Column | None = None,
        ci: Interval | None = "robust",
        level: float = 0.95,
        band: Band = "pointwise",
    ) -> Frame:
        """The kernel density estimate f̂(x₀) = Σ wᵢ·K((xᵢ − x₀)/h) / (h·Σwᵢ), in one column or several.

        The class describes the arguments that methods share.

        Parameters
        ----------
        bandwidth
            A number, a duration, a list or matrix for several columns, or one of the rules "plugin", "normal",
            "silverman", "sheather_jones", "isj", "cv", "likelihood_cv" and "pooled".
        bounds, boundary
            Where x can lie, as (low, high) with None for no limit; and whether to use the "linear" boundary kernel
            there or to "reflect" the rows.
        transform
            "log" smooths log x, with h in log units, and reports the density of x.
        derivative, cumulative
            That derivative of the density, or its integral.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1, 2, 2, 3, 4, 4, 4, 5]})
        >>> df.kde.density("x", kernel="uniform", bandwidth=1, at=[3, 6])["estimate"].round(4).to_list()
        [0.375, 0.0625]
        """
        plan = plans.density(
            KernelOptions(bandwidth, adjust, kernel, scale, folds, regression=False),
            PointOptions(at, grid, grid_range, shared_grid),
            inference(ci, level, band),
            bounds=bounds,
            boundary=boundary,
            transform=transform,
            derivative=derivative,
            cumulative=cumulative,
        )
        return self._run(Roles(x, None, by, weights, counts, cluster), plan)

    def histogram(
        self,
        x: Column,
        *,
        bins: int | BinRule | Values = "auto",
        shared_bins: bool = False,
        by: ColumnList | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        cluster: Column | None = None,
        ci: Interval | None = "robust",
        level: float = 0.95,
        band: Band = "pointwise",
    ) -> Frame:
        """The density in each bin [left, right): its share of the weight over its width, with Wilson's interval.

        Parameters
        ----------
        bins
            How many, their edges, or one of NumPy's rules "auto", "fd", "scott" and "sturges".
        shared_bins
            Whether every group gets the bins of the whole frame.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1, 2, 2, 3, 4, 4, 4, 5]})
        >>> df.kde.histogram("x", bins=[1, 3, 5]).select("estimate", "count").rows()
        [(0.1875, 3), (0.3125, 5)]
        """
        return self._run(
            Roles(x, None, by, weights, counts, cluster), plans.histogram(inference(ci, level, band), bins, shared_bins)
        )

    def pmf(
        self,
        x: ColumnList,
        *,
        by: ColumnList | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        cluster: Column | None = None,
        ci: Interval | None = "robust",
        level: float = 0.95,
        band: Band = "pointwise",
    ) -> Frame:
        """The share Σwᵢ·1[xᵢ = v] / Σwᵢ of each distinct value v, of any dtype, with Wilson's interval.

        Examples
        --------
        >>> pl.DataFrame({"x": ["a", "b", "b", "b"]}).kde.pmf("x").select("x", "estimate").rows()
        [('a', 0.25), ('b', 0.75)]
        """
        return self._run(Roles(x, None, by, weights, counts, cluster), plans.pmf(inference(ci, level, band)))

    def ecdf(
        self,
        x: Column,
        *,
        at: At | None = None,
        by: ColumnList | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        cluster: Column | None = None,
        ci: Interval | None = "robust",
        level: float = 0.95,
        band: Band = "pointwise",
    ) -> Frame:
        """The share Σwᵢ·1[xᵢ ≤ x₀] / Σwᵢ at each distinct value, or at the points `at`, with Wilson's interval.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1, 2, 2, 3, 4, 4, 4, 5]})
        >>> df.kde.ecdf("x", at=[2, 4.5])["estimate"].to_list()
        [0.375, 0.875]
        """
        return self._run(
            Roles(x, None, by, weights, counts, cluster), plans.ecdf(inference(ci, level, band), PointOptions(at))
        )

    def nw(
        self,
        x: ColumnList,
        y: Column,
        *,
        bandwidth: BandwidthSpec = "plugin",
        adjust: float | Sequence[float] = 1.0,
        kernel: KernelName = "gaussian",
        scale: Scale | None = None,
        folds: int | None = None,
        at: At | None = None,
        grid: int | None = None,
        grid_range: Range | None = None,
        shared_grid: bool = False,
        by: ColumnList | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        cluster: Column | None = None,
        ci: Interval | None = "robust",
        level: float = 0.95,
        band: Band = "pointwise",
    ) -> Frame:
        """The Nadaraya–Watson regression m̂(x₀) = Σ Kᵢwᵢyᵢ / Σ Kᵢwᵢ, which is `locpoly` of degree 0.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 5, 7, 9, 11]})
        >>> df.kde.nw("x", "y", kernel="uniform", bandwidth=1, at=[0, 2])["estimate"].round(4).to_list()
        [2.0, 5.0]
        """
        options = KernelOptions(bandwidth, adjust, kernel, scale, folds, regression=True)
        plan = plans.locpoly(options, PointOptions(at, grid, grid_range, shared_grid), inference(ci, level, band), 0, 0)
        return self._run(Roles(x, _outcome(y), by, weights, counts, cluster), plan)

    def locpoly(
        self,
        x: ColumnList,
        y: Column,
        *,
        degree: int | None = None,
        derivative: int = 0,
        bandwidth: BandwidthSpec = "plugin",
        adjust: float | Sequence[float] = 1.0,
        kernel: KernelName = "gaussian",
        scale: Scale | None = None,
        folds: int | None = None,
        at: At | None = None,
        grid: int | None = None,
        grid_range: Range | None = None,
        shared_grid: bool = False,
        by: ColumnList | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        cluster: Column | None = None,
        ci: Interval | None = "robust",
        level: float = 0.95,
        band: Band = "pointwise",
    ) -> Frame:
        """Local polynomial regression: at each x₀, the β that minimises Σ Kᵢwᵢ·(yᵢ − Σⱼ βⱼ(xᵢ − x₀)ʲ)².

        Parameters
        ----------
        degree
            Of the polynomial; by default `derivative` + 1, so local linear.
        derivative
            Which derivative ν of the curve to estimate, as ν!·β_ν.
        bandwidth
            A number, a duration, a list or matrix for several columns, or one of the rules "plugin",
            "rule_of_thumb", "cv" and "pooled".

        Examples
        --------
        >>> df = pl.DataFrame({"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 5, 7, 9, 11]})
        >>> df.kde.locpoly("x", "y", bandwidth=1, at=[0, 2.5])["estimate"].round(4).to_list()
        [1.0, 6.0]
        """
        options = KernelOptions(bandwidth, adjust, kernel, scale, folds, regression=True)
        points = PointOptions(at, grid, grid_range, shared_grid)
        return self._run(
            Roles(x, _outcome(y), by, weights, counts, cluster),
            plans.locpoly(options, points, inference(ci, level, band), degree, derivative),
        )

    def series(
        self,
        x: ColumnList,
        y: Column,
        *,
        degree: int | Literal["cv"] | None = None,
        knots: int | Literal["cv"] | Values | None = None,
        derivative: int = 0,
        controls: ColumnList | None = None,
        absorb: ColumnList | None = None,
        folds: int | None = None,
        at: At | None = None,
        grid: int | None = None,
        grid_range: Range | None = None,
        shared_grid: bool = False,
        by: ColumnList | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        cluster: Column | None = None,
        ci: Interval | None = "robust",
        level: float = 0.95,
        band: Band = "pointwise",
    ) -> Frame:
        """Least squares on a basis b in x: y = b(x)ᵀβ + controlsᵀγ + effects + error. By default a cubic spline.

        Parameters
        ----------
        degree
            Alone, a polynomial's total degree, or "cv" to choose from 0 to 10. With `knots`, the spline's degree.
        knots
            How many, at quantiles; or where; or "cv", which is the default for one column.
        derivative
            Which derivative of the curve to estimate.
        controls, absorb
            Columns that enter the same regression, held at their means; and fixed effects of any size.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 5, 7, 9, 11]})
        >>> df.kde.series("x", "y", degree=2, derivative=1, at=[3])["estimate"].round(4).to_list()
        [2.0]
        """
        points = PointOptions(at, grid, grid_range, shared_grid)
        plan = plans.series(points, inference(ci, level, band), degree, knots, derivative, folds)
        return self._run(Roles(x, _outcome(y), by, weights, counts, cluster, controls, absorb), plan)

    def binscatter(
        self,
        x: Column,
        y: Column,
        *,
        bins: int | Literal["auto"] | Values = "auto",
        spacing: Spacing = "quantile",
        controls: ColumnList | None = None,
        absorb: ColumnList | None = None,
        by: ColumnList | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        cluster: Column | None = None,
        ci: Interval | None = "robust",
        level: float = 0.95,
        band: Band = "pointwise",
    ) -> Frame:
        """The mean of y in bins (left, right] of x: least squares of y on the bins' indicators and any controls.

        Parameters
        ----------
        bins, spacing
            How many, their edges, or "auto" for the least integrated squared error; and whether they hold equal
            numbers of rows ("quantile") or are equally wide ("even").
        controls, absorb
            Columns that enter the same regression, held at their means; and fixed effects of any size.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 5, 7, 9, 11]})
        >>> df.kde.binscatter("x", "y", bins=2).select(pl.col("x", "estimate").round(4), "count").rows()
        [(1.0, 3.0, 3), (4.0, 9.0, 3)]
        """
        plan = plans.binscatter(inference(ci, level, band), bins, spacing)
        return self._run(Roles(x, _outcome(y), by, weights, counts, cluster, controls, absorb), plan)

    def bandwidth(
        self,
        x: ColumnList,
        y: Column | None = None,
        *,
        method: str = "plugin",
        kernel: KernelName = "gaussian",
        degree: int = 1,
        folds: int | None = None,
        scale: Scale | None = None,
        by: ColumnList | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        cluster: Column | None = None,
    ) -> Frame:
        """The bandwidth that a rule gives each group: for the density of x or, with y, for a local polynomial.

        The default is a plug-in estimate of the h with the least integrated squared error, which for a density is
        (R(K) / (μ₂²·∫f″²·n))^(1/5).

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1, 2, 2, 3, 4, 4, 4, 5]})
        >>> df.kde.bandwidth("x", method="silverman")["bandwidth"].round(4).to_list()
        [0.8053]
        """
        plan = plans.bandwidth(method, kernel, degree, folds, scale, regression=y is not None)
        return self._run(Roles(x, y, by, weights, counts, cluster), plan)

    def cv(
        self,
        x: Column,
        y: Column | None = None,
        *,
        bandwidths: Values | None = None,
        kernel: KernelName = "gaussian",
        degree: int = 1,
        folds: int | None = None,
        by: ColumnList | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        cluster: Column | None = None,
    ) -> Frame:
        """The cross-validation score of each bandwidth; lower is better.

        It is ∫f̂² − (2/n)·Σf̂₋ᵢ(xᵢ) for the density of x or, with y, the mean of (yᵢ − m̂₋ᵢ(xᵢ))². By default
        `bandwidths` run from an eighth of the plug-in's to four times it.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1, 2, 2, 3, 4, 4, 4, 5]})
        >>> df.kde.cv("x", bandwidths=[0.5, 1, 2, 4]).sort("score")["bandwidth"][0]
        2.0
        """
        return self._run(
            Roles(x, y, by, weights, counts, cluster),
            plans.cv(bandwidths, kernel, degree, folds, regression=y is not None),
        )

    def sample(
        self,
        x: ColumnList,
        size: int,
        *,
        bandwidth: BandwidthSpec = "plugin",
        adjust: float | Sequence[float] = 1.0,
        kernel: KernelName = "gaussian",
        scale: Scale | None = None,
        folds: int | None = None,
        bounds: Range | None = None,
        seed: int | None = None,
        by: ColumnList | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
    ) -> Frame:
        """`size` draws for each group from its estimated density: xᵢ + h·ε, with row i drawn by weight and ε from K.

        Draws that fall outside `bounds` are reflected back in.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1, 2, 2, 3, 4, 4, 4, 5]})
        >>> draws = df.kde.sample("x", 1000, bounds=(0, None), seed=1)
        >>> draws.height, draws["x"].min() >= 0
        (1000, True)
        """
        options = KernelOptions(bandwidth, adjust, kernel, scale, folds, regression=False)
        return self._run(Roles(x, None, by, weights, counts), plans.sample(options, size, bounds, seed))

    def plot(self) -> alt.TopLevelMixin:
        """An Altair chart of this frame, which must be the result of one of the other methods.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1, 2, 2, 3, 4, 4, 4, 5]})
        >>> "layer" in df.kde.density("x").kde.plot().to_dict()
        True
        """
        try:
            from polars_kde._plot import chart
        except ModuleNotFoundError as error:
            raise KdeError(
                "`plot` needs Altair; install it with `pip install altair`, or this package's extra `plot`"
            ) from error
        return chart(pl.concat([part.lazy() for part in self._source.parts]).collect())
