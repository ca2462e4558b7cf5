"""From standard errors to intervals and bands."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.polynomial import chebyshev

from polars_kde._core.arrays import Array, Runs, sum_by

Interval = Literal["robust", "conventional", "undersmooth"]
Band = Literal["pointwise", "uniform"]

UNDERSMOOTHING_POWER = -2 / 15  # takes a bandwidth from the rate n^(-1/5) to n^(-1/3)
_T_NODES = 24  # log t is smooth in 1/df, and this many nodes give it to 1e-10


@dataclass(frozen=True)
class Inference:
    ci: Interval = "robust"
    level: float = 0.95
    band: Band = "pointwise"

    @property
    def uniform(self) -> bool:
        return self.band == "uniform"

    def critical(self, runs: Runs, df: Array | None = None, correlation: Array | None = None) -> Array:
        """The critical value for the points in `runs` (one run for each group), in a shape that broadcasts.

        `df` is Student's degrees of freedom at each point; None means normal. `correlation` is that of each point's
        error with the previous point's. Only a uniform band uses it, and None is safe whatever the correlation.
        """
        if not self.uniform:
            if df is None:
                return np.array([-NormalDist().inv_cdf((1 - self.level) / 2)])
            return _student(np.array([(1 - self.level) / 2]), np.zeros(1, np.intp), df)
        from scipy.special import ndtr

        normal = _band_critical(1 - self.level, runs, correlation)
        return runs.spread(normal) if df is None else _student(ndtr(-normal), runs.owner, df)


def interval_columns(estimate: Array, std_error: Array, lower: Array, upper: Array) -> dict[str, Array]:
    """The four columns of a result, with the interval stretched to hold the estimate."""
    lower, upper = np.minimum(lower, estimate), np.maximum(upper, estimate)
    return {"estimate": estimate, "std_error": std_error, "ci_lower": lower, "ci_upper": upper}


def _student(tails: Array, which: Array, df: Array) -> Array:
    """t's upper quantile for `tails[which]`, or NaN where df < 1. Interpolated, as SciPy takes a microsecond each."""
    from scipy.special import stdtrit

    df = np.where(df >= 1 - 1e-9, df, np.nan)
    if len(df) < 4 * _T_NODES * len(tails):
        return np.asarray(-stdtrit(df, tails[which]))
    nodes = chebyshev.chebpts1(_T_NODES)
    exact = np.log(-stdtrit(2 / (nodes[:, None] + 1), tails))
    coefficients = np.linalg.solve(chebyshev.chebvander(nodes, _T_NODES - 1), exact)
    twice, following, current = 4 / df - 2, np.zeros(len(df)), np.zeros(len(df))
    for row in coefficients[:0:-1]:  # Clenshaw's recurrence
        following, current = current, twice * current - following + row[which]
    return np.asarray(np.exp(twice / 2 * current - following + coefficients[0][which]))


def _band_critical(alpha: float, runs: Runs, correlation: Array | None) -> Array:
    """The c at which the largest |z| over a group's points exceeds c with probability at most alpha.

    The tube formula bounds that probability by 2Φ(−c) + L/π·exp(−c²/2), where L is the length of the path that the
    standardised errors trace on the sphere. Šidák's bound takes over where it is lower: for nearly independent points.
    """
    from scipy.special import ndtr, ndtri

    independent = -ndtri(-np.expm1(np.log1p(-alpha) / np.maximum(runs.sizes, 1)) / 2)
    if correlation is None:
        return np.asarray(independent)
    # A step of more than about a radian costs no more than one more independent point.
    angle = np.fmin(np.arccos(np.minimum(np.abs(correlation), 1)), 1.0) * (runs.rank > 0)
    length = sum_by(runs.owner, angle, len(runs))
    critical = np.full(len(runs), -ndtri(alpha / 2))
    for _ in range(12):  # Newton's method on the log of the bound, whose slope is close to -c
        bound = 2 * ndtr(-critical) + length / np.pi * np.exp(-(critical**2) / 2)
        critical += np.log(bound / alpha) / (critical + 0.5)
    return np.asarray(np.minimum(critical, independent))
