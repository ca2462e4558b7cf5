"""The other packages' calls, each from a Polars frame to a Curve, and the direct sums that all are checked against.

Each call imports its own package, which keeps them out of the processes that measure our memory.
"""

import io
from contextlib import redirect_stdout
from typing import NamedTuple

import numpy as np

CHECKED_POINTS = 15


class Curve(NamedTuple):
    x: np.ndarray  # (points,) or (points, columns)
    estimate: np.ndarray
    h: float | None = None


def _columns(frame, names=("x", "y")):
    return [frame[name].to_numpy() for name in names]


def _silverman(x):
    low, high = np.quantile(x, [0.25, 0.75])
    return 0.9 * min(x.std(ddof=1), (high - low) / 1.34) * len(x) ** -0.2


def bkde(frame, h):
    import r2py_kernsmooth as kernsmooth

    x = frame["x"].to_numpy()
    h = kernsmooth.dpik(x) if h == "plugin" else _silverman(x) if h == "silverman" else h
    fit = kernsmooth.bkde(x, bandwidth=h)
    return Curve(fit["x"], fit["y"], h)


def kdepy(frame, h):
    from KDEpy import FFTKDE

    fit = FFTKDE(bw=h).fit(frame["x"].to_numpy())
    return Curve(*fit.evaluate(), fit.bw)


def kdepy_surface(frame, h):
    from KDEpy import FFTKDE

    return Curve(*FFTKDE(bw=h).fit(frame.select("x", "x2").to_numpy()).evaluate(1024), h)


def locpoly(frame):
    import r2py_kernsmooth as kernsmooth

    x, y = _columns(frame)
    h = kernsmooth.dpill(x, y)
    if not h > 0:  # it gives NaN where its pilot meets a gap; the time up to there still counts
        h = x.std() / 4
    fit = kernsmooth.locpoly(x, y, degree=1, bandwidth=h)
    return Curve(fit["x"], fit["y"], h)


def nprobust(frame, h, at):
    from nprobust import lprobust

    x, y = _columns(frame)
    fit = lprobust(y, x, eval=at, h=h, p=1, kernel="epa", vce="hc1", bwcheck=None, masspoints="off")
    return Curve(at, np.asarray(fit.Estimate["tau.us"]), h)


def binscatter(frame, bins):
    import binscatter

    dots = binscatter.binscatter(frame, "x", "y", num_bins=bins, return_type="native")
    return Curve(*_columns(dots.lazy().collect().sort("x")))


def binsreg(frame, controls=(), bins=None):
    import binsreg

    x, y = _columns(frame)
    w = frame.select(controls).to_numpy() if controls else None
    with redirect_stdout(io.StringIO()):
        dots = binsreg.binsreg(y, x, w, nbins=bins, ci=(1, 1), noplot=True).data_plot[0].dots
    return Curve(dots["x"].to_numpy(), dots["fit"].to_numpy())


def histogram(frame, bins):
    heights, edges = np.histogram(frame["x"].to_numpy(), bins, density=True)
    return Curve((edges[1:] + edges[:-1]) / 2, heights)


def ols(frame, degree):
    import statsmodels.api as sm

    x, y = _columns(frame)
    centre, spread, grid = x.mean(), x.std(), np.linspace(x.min(), x.max(), 200)
    fit = sm.OLS(y, np.vander((x - centre) / spread, degree + 1)).fit(cov_type="HC1")
    prediction = fit.get_prediction(np.vander((grid - centre) / spread, degree + 1))
    prediction.conf_int()
    return Curve(grid, prediction.predicted_mean)


def leave_one_out(frame):
    import statsmodels.api as sm

    x, y = _columns(frame)
    return sm.nonparametric.KernelReg(y, x, "c", reg_type="ll", bw="cv_ls").bw


def _checked(curve):
    """Indices spread over the curve, and that of its peak."""
    known = np.isfinite(curve.estimate).nonzero()[0]
    return np.append(known[np.linspace(0, len(known) - 1, CHECKED_POINTS).astype(int)], np.nanargmax(curve.estimate))


def _gaussian(u):
    return np.exp(-0.5 * u * u) / np.sqrt(2 * np.pi)


def epanechnikov(u):
    return 0.75 * np.maximum(1 - u * u, 0)


def density_error(frame, curve):
    points, some = curve.x.reshape(len(curve.x), -1), _checked(curve)
    rows = np.array(_columns(frame, ["x", "x2"][: points.shape[1]]))
    exact = np.array(
        [(_gaussian((rows - point[:, None]) / curve.h) / curve.h).prod(0).mean() for point in points[some]]
    )
    return np.abs(curve.estimate[some] - exact).max() / exact.max()


def _regression_error(estimate, exact, y):
    return (np.abs(estimate - exact) / np.maximum(np.abs(exact), y.std())).max()


def local_linear_error(frame, curve, kernel=_gaussian):
    """Within the middle 99% of x: further out, a binned fit rests on so few rows that its error says little."""
    x, y = _columns(frame)
    low, high = np.quantile(x, [0.005, 0.995])
    some = _checked(curve._replace(estimate=np.where((low <= curve.x) & (curve.x <= high), curve.estimate, np.nan)))

    def fit(point):
        w = kernel((x - point) / curve.h)
        centre, level = np.average(x, weights=w), np.average(y, weights=w)
        return level + (point - centre) * (w * (x - centre) @ (y - level)) / (w @ (x - centre) ** 2)

    return _regression_error(curve.estimate[some], np.array([fit(point) for point in curve.x[some]]), y)


def polynomial_error(frame, curve, degree):
    x, y = _columns(frame)
    return _regression_error(curve.estimate, np.polynomial.Legendre.fit(x, y, degree)(curve.x), y)


def binscatter_error(frame, curve, controls=()):
    """Against as many bins at type 2 quantiles, so it includes any difference in how a peer places the edges."""
    x, y = _columns(frame)
    # Ranks in whole numbers, since rounding in np.quantile's n·p can move an edge by a row.
    rank, rest = np.divmod(np.arange(1, len(curve.x)) * len(x), len(curve.x))
    edges = np.sort(x)[[rank - (rest == 0), rank]].mean(0)
    where, values = edges.searchsorted(x), np.array([y, *(c - c.mean() for c in _columns(frame, controls))])
    means = np.array([np.bincount(where, column) for column in values]) / np.bincount(where)
    within = values - means[:, where]
    slopes = np.linalg.lstsq(within[1:].T, within[0])[0]
    return _regression_error(curve.estimate, means[0] - slopes @ means[1:], y)


def histogram_error(frame, curve):
    x = frame["x"].to_numpy()
    edges = np.linspace(x.min(), x.max(), len(curve.x) + 1)
    exact = np.bincount(edges[1:-1].searchsorted(x, "right")) / len(x) / np.diff(edges)
    return np.abs(curve.estimate - exact).max() / exact.max()
