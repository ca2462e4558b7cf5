"""Draws follow the estimated density."""

import direct
import numpy as np
import polars as pl
import pytest
from direct import KERNELS, label, make_frame, make_groups

from polars_kde import kde

SIZE = 40_000
LIMIT = 1.95 / np.sqrt(SIZE)  # Kolmogorov's distance exceeds this one time in a thousand


def assert_follows(draws, frame, bandwidth, **options):
    names, rest = direct.split(options)
    shares = np.linspace(0.02, 0.98, 25)
    at = np.quantile(draws, shares)
    rows = direct.columns(frame, **names)
    (expected,) = direct.density(**rows, at=at, bandwidth=bandwidth, cumulative=True, ci=None, **rest)
    assert len(draws) == SIZE
    assert np.abs(expected - shares).max() < LIMIT


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel(kernel):
    frame = pl.DataFrame({"x": [0.0, 5.0]})
    assert_follows(kde(frame).sample("x", SIZE, bandwidth=2, kernel=kernel, seed=0)["x"], frame, 2, kernel=kernel)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"counts": "k"}, {"weights": "w", "counts": "k"}], ids=label)
@pytest.mark.parametrize("n", [20, 10_000])
def test_weights_and_counts(n, options):
    frame = make_frame(n).with_columns(w=pl.col("x").exp(), k=1 + 3 * (pl.col("x") < 0))
    h = kde(frame).bandwidth("x", **options)["bandwidth"].item()
    assert_follows(kde(frame).sample("x", SIZE, seed=1, **options)["x"], frame, h, **options)


@pytest.mark.parametrize("shape", ["outlier", "gaps", "mass_point"])
def test_a_narrow_kernel_on_a_large_group(shape):
    frame = make_frame(5000, shape)
    assert_follows(kde(frame).sample("x", SIZE, bandwidth=0.002, seed=2)["x"], frame, 0.002)


@pytest.mark.parametrize("bounds", [(0, None), (None, 1), (0, 1)], ids=str)
@pytest.mark.parametrize(("kernel", "h"), [("gaussian", 0.3), ("epanechnikov", 2.5)])
def test_draws_are_reflected_at_bounds(kernel, h, bounds):
    frame = make_frame(50, "uniform").with_columns(pl.col("x") ** 3)
    draws = kde(frame).sample("x", SIZE, bandwidth=h, kernel=kernel, bounds=bounds, seed=3)["x"]
    assert draws.clip(*bounds).equals(draws)
    assert_follows(draws, frame, h, kernel=kernel, bounds=bounds)


def test_each_group_draws_from_its_own_rows():
    frame = make_groups([5, 3000, 40])
    draws = kde(frame).sample("x", SIZE, by="g", bandwidth=0.1, adjust=2, seed=4)
    for g in range(3):
        assert_follows(draws.filter(g=g)["x"], frame.filter(g=g), 0.2)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_draws_in_two_columns_add_the_kernels_covariance(kernel):
    frame, matrix = make_frame(3000), np.array([[1.5, 0.8], [0.8, 1.0]])
    draws = kde(frame).sample(["x", "y"], SIZE, bandwidth=matrix, kernel=kernel, seed=5).select("x", "y").to_numpy()
    expected = np.cov(frame.select("x", "y").to_numpy().T, ddof=0) + direct.moment(kernel, 2) * matrix @ matrix.T
    np.testing.assert_allclose(np.cov(draws.T), expected, rtol=0.03)


def test_the_seed_decides_the_draws():
    frame = kde(make_frame(100))
    assert frame.sample("x", 50, seed=6).equals(frame.sample("x", 50, seed=6))
    assert not frame.sample("x", 50, seed=6).equals(frame.sample("x", 50, seed=7))


def test_groups_of_one_size_and_range_draw_independently():
    x = np.append(np.tile([0, 10], 2), np.random.default_rng(0).integers(0, 11, 196))
    frame = pl.DataFrame({"x": x, "g": np.append([0, 0, 1, 1], np.arange(196) % 2)})
    draws = kde(frame).sample("x", 2000, by="g", seed=1)["x"].to_numpy().reshape(2, -1)
    assert abs(np.corrcoef(draws)[0, 1]) < 0.1
