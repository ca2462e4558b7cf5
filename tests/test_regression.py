"""Local polynomials in one column against a weighted least-squares fit at each point."""

import direct
import numpy as np
import polars as pl
import pytest
from direct import KERNELS, SHAPES, label, make_frame, make_groups

from polars_kde import kde


def points(frame, h):
    x = frame["x"].to_numpy()
    return np.quantile(x, [0.002, 0.03, 0.2, 0.45, 0.6, 0.85, 0.98, 0.998]) + 0.137 * min(h, 1)


def compare(result, frame, on_grid=False, **options):
    names, rest = direct.split(options)
    rows = direct.columns(frame, y="y", **names)
    expected = direct.locpoly(**rows, at=result["x"], bandwidth=result["bandwidth"][0], on_grid=on_grid, **rest)
    direct.assert_close(result, expected, frame["y"].std())


def check(frame, bandwidth, at=None, **options):
    at = points(frame, bandwidth) if at is None else at
    compare(kde(frame).locpoly("x", "y", bandwidth=bandwidth, at=at, **options), frame, **options)


@pytest.mark.parametrize("n", [60, 6000])
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel(kernel, n):
    check(make_frame(n), 0.4, kernel=kernel)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_nw_is_degree_zero(kernel):
    frame = make_frame(6000)
    compare(kde(frame).nw("x", "y", at=points(frame, 0.2), kernel=kernel), frame, degree=0, kernel=kernel)


@pytest.mark.parametrize("options", [{}, {"kernel": "epanechnikov", "weights": "w"}], ids=label)
def test_many_rows(options):
    check(make_frame(200_000), 0.05, at=[-3.9, 0.2, 2.5], **options)


@pytest.mark.parametrize("kernel", ["gaussian", "uniform", "tricube"])
@pytest.mark.parametrize("shape", SHAPES)
def test_awkward_data(shape, kernel):
    check(make_frame(4000, shape), 0.3, kernel=kernel, weights="w")


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
@pytest.mark.parametrize(
    "options",
    [
        {"counts": "k"},
        {"weights": "w", "counts": "k"},
        {"cluster": "firm"},
        {"cluster": "firm", "weights": "w", "counts": "k", "derivative": 1},
        {"ci": "conventional", "level": 0.99},
        {"ci": "undersmooth", "weights": "w"},
        {"ci": "undersmooth", "cluster": "firm"},
        {"ci": None},
    ],
    ids=label,
)
def test_options(options, kernel):
    check(make_frame(2500), 0.4, kernel=kernel, **options)


@pytest.mark.parametrize("kernel", ["gaussian", "triangular"])
@pytest.mark.parametrize(("degree", "derivative"), [(1, 1), (2, 0), (2, 1), (3, 2), (4, 0), (5, 4), (8, 0), (8, 7)])
def test_degrees_and_derivatives(degree, derivative, kernel):
    check(make_frame(3000), 0.8, kernel=kernel, degree=degree, derivative=derivative)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize("h", [2e-3, 50.0, 1e6])
def test_extreme_bandwidths(h, kernel):
    check(make_frame(5000, "uniform"), h, np.linspace(0, 1, 7), kernel=kernel, degree=2)


@pytest.mark.parametrize("kernel", ["uniform", "epanechnikov"])
@pytest.mark.parametrize(("offset", "h"), [(0, 0.4), (0, 0.7), (1.7e9, 0.6)])
def test_rows_points_and_bandwidth_on_one_lattice(offset, h, kernel):
    frame = make_frame(3000).with_columns(pl.col("x").round(1) + offset)
    check(frame, h, np.arange(-20, 21) / 10 + offset, kernel=kernel)


@pytest.mark.parametrize("degree", [0, 1])
def test_far_from_the_data(degree):
    check(make_frame(5000, "uniform"), 0.05, [-3, -0.6, -0.25, 1.1, 1.4, 2, 5], degree=degree)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_inside_a_gap(kernel):
    frame = make_frame(6000, "uniform").filter(~pl.col("x").is_between(0.3, 0.7))
    check(frame, 0.03, np.linspace(0.29, 0.71, 15), kernel=kernel)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize(
    "y",
    [pl.col("y") + 1e9, pl.col("x") * 1e6 + pl.col("y"), pl.when(pl.col("x") > 1).then(1e7).otherwise("y")],
    ids=["offset", "steep", "jump"],
)
def test_awkward_y(y, kernel):
    frame = make_frame(5000).with_columns(y=y)
    at = points(frame, 0.2)
    result = kde(frame).locpoly("x", "y", bandwidth=0.2, at=at, kernel=kernel)
    compare(result, frame, kernel=kernel)
    expected = direct.locpoly(**direct.columns(frame, y="y"), at=at, bandwidth=0.2, kernel=kernel)
    np.testing.assert_allclose(result["estimate"], expected[0], rtol=0, atol=1e-6 * frame["y"].std())


def test_weights_of_very_different_sizes():
    frame = make_frame(6000).with_columns(w=(pl.col("x") * 8).exp())
    check(frame, 0.15, weights="w")
    check(frame, 0.3, weights="w", kernel="epanechnikov")


@pytest.mark.parametrize("shape", ["normal", "outlier", "skewed"])
def test_default_call(shape):
    frame = make_frame(3000, shape)
    result = kde(frame).locpoly("x", "y")
    compare(pl.concat([result[::9], result[-3:]]), frame, on_grid=True)


@pytest.mark.parametrize("sizes", [[15, 40, 9] * 15, [8, 20_000, 11, 2049, 2048]], ids=["small", "uneven"])
@pytest.mark.parametrize("options", [{}, {"kernel": "triweight", "weights": "w"}, {"cluster": "firm"}], ids=label)
def test_groups(sizes, options):
    frame = make_groups(sizes)
    results = kde(frame).locpoly("x", "y", by="g", grid=5, **options).partition_by("g", as_dict=True)
    for key, group in frame.partition_by("g", as_dict=True).items():
        compare(results[key], group, on_grid=True, **options)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_very_many_points(kernel):
    frame, at = make_frame(4000), np.random.default_rng(1).normal(size=80_000)
    compare(kde(frame).locpoly("x", "y", at=at, bandwidth=0.3, kernel=kernel)[::4000], frame, kernel=kernel)


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
@pytest.mark.parametrize("shape", ["normal", "rounded"])
def test_each_row_left_out(shape, kernel):
    frame = make_frame(4000, shape).sort("x")
    fit = pl.col("y").kde.locpoly(x="x", bandwidth=0.6, kernel=kernel, weights="w", leave_one_out=True)
    got = frame.select(fit).to_series().to_numpy()
    for row in [0, 1, 40, 2000, 3998, 3999]:
        others = direct.columns(frame.filter(pl.int_range(pl.len()) != row), y="y", weights="w")
        expected = direct.locpoly(**others, at=[frame["x"][row]], bandwidth=0.6, kernel=kernel, ci=None)
        np.testing.assert_allclose(got[row], expected.item(), rtol=1e-6, atol=1e-6 * frame["y"].std())
