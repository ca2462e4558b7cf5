"""Densities and regressions whose truth is known, for the simulation studies. Each replication is a group."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import stats


@dataclass(frozen=True)
class Mixture:
    shares: tuple
    means: tuple
    sds: tuple

    def pdf(self, x):
        return stats.norm.pdf(x[:, None], self.means, self.sds) @ self.shares

    def cdf(self, x):
        return stats.norm.cdf(x[:, None], self.means, self.sds) @ self.shares

    def ppf(self, p):
        x = np.linspace(-7, 7, 28_001)
        return np.interp(p, self.cdf(x), x)


def _mixture(*components):
    return Mixture(*zip(*components, strict=True))


# Marron and Wand (1992), densities 1 to 10: (share, mean, sd) of each component.
MARRON_WAND = {
    "normal": _mixture((1, 0, 1)),
    "skewed": _mixture((1 / 5, 0, 1), (1 / 5, 1 / 2, 2 / 3), (3 / 5, 13 / 12, 5 / 9)),
    "strongly skewed": _mixture(*((1 / 8, 3 * ((2 / 3) ** k - 1), (2 / 3) ** k) for k in range(8))),
    "kurtotic": _mixture((2 / 3, 0, 1), (1 / 3, 0, 1 / 10)),
    "outlier": _mixture((1 / 10, 0, 1), (9 / 10, 0, 1 / 10)),
    "bimodal": _mixture((1 / 2, -1, 2 / 3), (1 / 2, 1, 2 / 3)),
    "separated": _mixture((1 / 2, -3 / 2, 1 / 2), (1 / 2, 3 / 2, 1 / 2)),
    "skewed bimodal": _mixture((3 / 4, 0, 1), (1 / 4, 3 / 2, 1 / 3)),
    "trimodal": _mixture((9 / 20, -6 / 5, 3 / 5), (9 / 20, 6 / 5, 3 / 5), (1 / 10, 0, 1 / 4)),
    "claw": _mixture((1 / 2, 0, 1), *((1 / 10, k / 2 - 1, 1 / 10) for k in range(5))),
}


@dataclass(frozen=True)
class Regression:
    x: object  # a distribution, with `ppf`
    mean: Callable
    noise: Callable  # its sd at x


EVEN, UNEVEN = stats.uniform(), stats.truncexpon(2, scale=1 / 2)  # both on [0, 1]
REGRESSIONS = {
    "sine": Regression(EVEN, lambda x: np.sin(2 * np.pi * x), lambda x: 0.4),
    "heteroskedastic, uneven x": Regression(UNEVEN, lambda x: np.sin(5 * x) + x, lambda x: 0.2 + 0.6 * x),
    "bump": Regression(EVEN, lambda x: 4 * x - 2 + 2 * np.exp(-16 * (4 * x - 2) ** 2), lambda x: 0.5),
    "fast wave": Regression(EVEN, lambda x: np.sin(8 * np.pi * x), lambda x: 0.5),
    "normal x": Regression(stats.norm(), lambda x: np.sin(2 * x) + 2 * np.exp(-2 * x**2), lambda x: 0.5),
    "lognormal x": Regression(stats.lognorm(0.7), np.log, lambda x: 0.4),
    "parabola": Regression(UNEVEN, lambda x: 2 * (x - 0.4) ** 2, lambda x: 0.3),
    "line": Regression(EVEN, lambda x: x, lambda x: 0.5),
}
CLUSTER_SIZE = 10


def draw(model, n, replications, seed, *, clustered=False):
    """Columns replication, x, w and firm, and y for a regression. In a cluster, x and the noise correlate at 0.4."""
    rng, size = np.random.default_rng(seed), n * replications

    def normal():
        shared = rng.normal(size=size // CLUSTER_SIZE).repeat(CLUSTER_SIZE)
        return np.sqrt(0.4) * shared + np.sqrt(0.6) * rng.normal(size=size) if clustered else rng.normal(size=size)

    x = getattr(model, "x", model).ppf(stats.norm.cdf(normal()))
    columns = {"replication": np.arange(size) // n, "x": x, "w": rng.lognormal(0, 0.6, size)}
    if isinstance(model, Regression):
        columns["y"] = model.mean(x) + model.noise(x) * normal()
    return pl.DataFrame(columns | {"firm": np.arange(size) // CLUSTER_SIZE})
