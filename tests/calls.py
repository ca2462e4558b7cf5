"""Data, a list of calls that covers every method, the ways to run one, and how to compare results."""

from __future__ import annotations

import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from operator import methodcaller as call
from unittest import mock

import numpy as np
import polars as pl

import polars_kde
from polars_kde._io import sources

SMALL, LARGE = 240, 6000  # the engine sums small groups row by row, and large ones through cells


@cache
def survey(n: int, seed: int = 0) -> pl.DataFrame:
    """Groups "a", "b" and null hold about 70%, 20% and 10% of the rows."""
    rng = np.random.default_rng(seed)
    x, z, firm = rng.gamma(4, 1, n), rng.normal(size=n), rng.integers(0, 30, n)
    return pl.DataFrame(
        {
            "g": pl.Series(["a"] * 7 + ["b", "b", None]).gather(rng.integers(0, 10, n)),
            "x": x,
            "z": z,
            "y": np.cos(x) + 0.5 * z + firm / 30 + rng.normal(0, 0.4, n),
            "age": rng.binomial(60, 0.4, n),
            "w": rng.uniform(0.2, 3, n),
            "k": rng.integers(1, 4, n),
            "firm": firm,
            "sector": pl.Series(["farm", "mill", "shop"]).gather(rng.integers(0, 3, n)),
        }
    )


AT = [3.0, 1.5, 6.25]
CALLS = {
    "density": call("density", "x", by="g"),
    "density-weights": call("density", "x", weights="w", counts="k", kernel="epanechnikov", grid=20),
    "density-cluster": call("density", "x", by="g", cluster="firm", band="uniform", grid=20),
    "density-bounds": call("density", "x", bounds=(0, None), adjust=[1, 2], grid=20),
    "density-log": call("density", "x", transform="log", ci="undersmooth", at=AT),
    "density-slope": call("density", "x", derivative=1, bandwidth="silverman", at=AT),
    "density-cumulative": call("density", "x", cumulative=True, by="g", bandwidth="pooled", shared_grid=True, grid=9),
    "density-rounded": call("density", "age", bandwidth="isj", grid=20),
    "density-2d": call("density", ["x", "z"], grid=5),
    "histogram": call("histogram", "x", by="g", weights="w"),
    "histogram-shared": call("histogram", "age", by="g", shared_bins=True, cluster="firm"),
    "pmf": call("pmf", "age", by="g", counts="k"),
    "pmf-2d": call("pmf", ["sector", "k"], weights="w", cluster="firm"),
    "ecdf": call("ecdf", "x", by="g", weights="w"),
    "ecdf-at": call("ecdf", "x", at=AT, cluster="firm", band="uniform"),
    "nw": call("nw", "x", "y", by="g", grid=20),
    "nw-2d": call("nw", ["x", "z"], "y", at=[[3, 0], [5, 1]]),
    "locpoly": call("locpoly", "x", "y", by="g", weights="w", grid=20),
    "locpoly-cluster": call("locpoly", "x", "y", cluster="firm", kernel="triangular", at=AT),
    "locpoly-slope": call("locpoly", "x", "y", derivative=1, bandwidth="rule_of_thumb", counts="k", at=AT),
    "series": call("series", "x", "y", by="g", grid=20),
    "series-controls": call("series", "x", "y", degree=4, by="g", controls=["z", "sector"], weights="w", at=AT),
    "series-absorb": call("series", "x", "y", knots=3, absorb=["firm", "sector"], cluster="firm", at=AT),
    "series-folds": call("series", ["x", "z"], "y", folds=4, grid=3),
    "binscatter": call("binscatter", "x", "y", by="g"),
    "binscatter-controls": call("binscatter", "x", "y", bins=6, controls="z", absorb="firm", weights="w"),
    "binscatter-even": call("binscatter", "age", "y", bins=5, spacing="even", cluster="firm", counts="k"),
    "bandwidth-sj": call("bandwidth", "x", method="sheather_jones", by="g", weights="w"),
    "bandwidth-cv": call("bandwidth", "x", method="cv"),
    "bandwidth-likelihood": call("bandwidth", "x", method="likelihood_cv", folds=3),
    "bandwidth-regression": call("bandwidth", "x", "y", method="cv"),
    "cv": call("cv", "x", bandwidths=[0.2, 0.6], cluster="firm", by="g"),
    "cv-regression": call("cv", "x", "y", bandwidths=[0.5, 1], folds=5),
    "sample": call("sample", "x", 8, seed=3, by="g", weights="w"),
}


def split(frame: pl.DataFrame, *shares: float) -> list[pl.DataFrame]:
    """The frame, cut at these shares of its height."""
    cuts = [0, *(round(share * frame.height) for share in shares), frame.height]
    return [frame[start:stop] for start, stop in pairwise(cuts)]


@contextmanager
def streaming(batch_rows: int):
    """Treat any scan or list of parts as too large to hold."""
    with mock.patch.multiple(sources, HELD_BYTES=0, BATCH_ROWS=batch_rows):
        yield


def eager(frame, method):
    return method(frame.kde)


def lazy(frame, method):
    return method(frame.lazy().kde).collect()


def streamed(frame, method):
    with streaming(frame.height // 3 + 1):
        return lazy(frame, method)


def threads(frame, method):
    with ThreadPoolExecutor(2) as pool:
        return method(polars_kde.kde(split(frame, 0, 0.1, 0.6), pool))


WAYS = [eager, streamed, threads]


@contextmanager
def kde_warnings():
    """Gives a list that holds the messages of the block's KdeWarnings. Other warnings stay errors."""
    messages = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", polars_kde.KdeWarning)
        yield messages
    messages += [str(warning.message) for warning in caught]


def floats(frame: pl.DataFrame, name: str = "estimate") -> np.ndarray:
    """With NaN for null."""
    values = frame[name]
    return values.to_numpy() if values.dtype == pl.Array else values.cast(pl.Float64).to_numpy()


def assert_near(got, want, tolerance: float = 1e-6, label: str = "") -> None:
    """Relative to the largest value wanted."""
    want = np.asarray(want, float)
    assert np.shape(got) == want.shape, label
    peak = np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * peak, err_msg=label)


def assert_agree(got: pl.DataFrame, want: pl.DataFrame, tolerance: float = 2e-6) -> None:
    """Each of two results may be 1e-6 from the exact one. Errors and intervals share the estimate's scale."""
    assert got.schema == want.schema
    assert got.height == want.height
    curve = [name for name in ("estimate", "std_error", "ci_lower", "ci_upper") if name in want.columns]
    for name, dtype in want.schema.items():
        if name in curve:
            peak = np.nan_to_num(np.abs(floats(want))).max(initial=0)
            np.testing.assert_allclose(
                floats(got, name), floats(want, name), rtol=tolerance, atol=tolerance * peak, err_msg=name
            )
        elif dtype in (pl.Float64, pl.Array):
            assert_near(floats(got, name), floats(want, name), tolerance, name)
        else:
            assert got[name].equals(want[name]), f"{name}: {got[name]} differs from {want[name]}"


def gaussian(x, at, h) -> np.ndarray:
    """K((x − x₀)/h)/h, with a row for each point x₀."""
    u = np.subtract.outer(np.asarray(at, float), np.asarray(x, float)) / h
    return np.exp(-u * u / 2) / (h * np.sqrt(2 * np.pi))


def direct_density(x, at, h, weights=None) -> np.ndarray:
    return np.average(gaussian(x, at, h), axis=1, weights=weights)


def direct_fit(x, y, at, h, degree=1, weights=1.0) -> np.ndarray:
    """The Gaussian local polynomial, by one least-squares fit at each point."""
    x, roots = np.asarray(x, float), np.sqrt(gaussian(x, at, h) * weights)
    return np.array([np.polyfit((x - x0) / h, y, degree, w=root)[-1] for x0, root in zip(at, roots, strict=True)])
