"""The default grid shows the curve, and no estimate depends on the other points."""

import direct
import numpy as np
import polars as pl
import pytest
from direct import SHAPES, label, make_frame, make_groups

from polars_kde import kde


def assert_shows_density(result, frame, **options):
    """The joined points stay within 5% of the peak, and their area within 0.05 of 1."""
    grid, height, h = result["x"].to_numpy(), result["estimate"].to_numpy(), result["bandwidth"][0]
    assert len(grid) <= 200
    assert np.all(np.diff(grid) > 0)
    between = grid[:-1] + np.diff(grid) * np.array([[0.25], [0.5], [0.75]])
    probes = np.append(between, np.quantile(frame["x"], np.linspace(0, 1, 200), method="nearest"))
    curve = kde(frame).density("x", at=probes, bandwidth=h, ci=None, **options)["estimate"].to_numpy()
    assert np.abs(np.interp(probes, grid, height) - curve).max() <= 0.05 * curve.max()
    assert np.trapezoid(height, grid) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("options", [{}, {"kernel": "epanechnikov", "weights": "w"}], ids=label)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("n", [30, 1000, 30_000])
def test_default_grid_shows_a_density(n, shape, options):
    frame = make_frame(n, shape)
    assert_shows_density(kde(frame).density("x", ci=None, **options), frame, **options)


@pytest.mark.parametrize(
    "options", [{"bounds": (0, None)}, {"bounds": (0, None), "boundary": "reflect"}, {"transform": "log"}], ids=label
)
@pytest.mark.parametrize("power", [1, 2])
def test_default_grid_of_a_positive_variable(power, options):
    frame = make_frame(5000, "skewed").with_columns(pl.col("x") ** power)
    result = kde(frame).density("x", ci=None, **options)
    assert result["x"].min() >= 0
    assert_shows_density(result, frame, **options)


def test_each_group_gets_the_grid_that_it_needs():
    frame = pl.concat(make_frame(500, shape).with_columns(g=pl.lit(shape)) for shape in SHAPES)
    result = kde(frame).density("x", by="g", ci=None)
    for shape in SHAPES:
        assert_shows_density(result.filter(g=shape), frame.filter(g=shape))


@pytest.mark.parametrize(("kernel", "reach"), [("gaussian", 3), ("biweight", 1)])
def test_grid_is_even_where_that_is_enough(kernel, reach):
    frame = make_frame(3000)
    low, high = frame["x"].min(), frame["x"].max()
    result = kde(frame).density("x", kernel=kernel)
    margin = reach * result["bandwidth"][0]
    np.testing.assert_allclose(result["x"], np.linspace(low - margin, high + margin, 200), atol=1e-12)
    np.testing.assert_allclose(kde(frame).nw("x", "y", kernel=kernel)["x"], np.linspace(low, high, 200), atol=1e-12)


@pytest.mark.parametrize("method", ["nw", "locpoly", "series"])
@pytest.mark.parametrize("shape", ["outlier", "gaps", "heavy_tails", "skewed"])
@pytest.mark.parametrize("n", [1000, 20_000])
def test_default_grid_shows_a_regression(n, shape, method):
    frame = make_frame(n, shape)
    estimator = getattr(kde(frame), method)
    result = estimator("x", "y", ci=None)
    assert len(result) <= 200
    shown = result.drop_nulls("estimate")
    probes = np.quantile(frame["x"], np.linspace(0.05, 0.95, 100), method="nearest")
    curve = estimator("x", "y", at=probes, ci=None)["estimate"].to_numpy()
    miss = np.interp(probes, shown["x"], shown["estimate"]) - curve
    assert np.sqrt(np.mean(miss**2)) <= 0.05 * frame["y"].std()


@pytest.mark.parametrize("shape", ["normal", "outlier", "skewed"])
def test_default_grid_in_two_columns_holds_the_mass(shape):
    result = kde(make_frame(1000, shape)).density(["x", "y"], scale="std", ci=None)
    x, y = (result[name].unique().sort().to_numpy() for name in ("x", "y"))
    assert len(result) == len(x) * len(y) <= 11_000
    height = result["estimate"].to_numpy().reshape(len(x), len(y))
    assert np.trapezoid(np.trapezoid(height, y), x) == pytest.approx(1, abs=0.05)


def test_a_shared_grid_serves_every_group():
    frame = make_groups([300, 5000, 100]).with_columns(pl.col("x") + 100 * pl.col("g"))
    result = kde(frame).density("x", by="g", shared_grid=True, ci=None)
    for g in range(3):
        assert result.filter(g=g)["x"].equals(result.filter(g=0)["x"])
        assert_shows_density(result.filter(g=g), frame.filter(g=g))


def test_a_thin_fit_is_null_on_a_grid_but_not_at_a_point():
    frame = make_frame(400, "uniform").filter(~pl.col("x").is_between(0.35, 0.65))
    on_grid = kde(frame).locpoly("x", "y", bandwidth=0.02, grid=41, grid_range=(0, 1))
    asked = kde(frame).locpoly("x", "y", bandwidth=0.02, at=on_grid["x"])
    rows = direct.columns(frame, y="y") | {"at": on_grid["x"], "bandwidth": 0.02}
    assert on_grid["estimate"].null_count() > asked["estimate"].null_count() == 0
    direct.assert_close(on_grid, direct.locpoly(**rows, on_grid=True), frame["y"].std())
    direct.assert_close(asked, direct.locpoly(**rows), frame["y"].std())


@pytest.mark.parametrize("kernel", ["gaussian", "uniform", "tricube"])
@pytest.mark.parametrize(("method", "columns"), [("density", ["x"]), ("locpoly", ["x", "y"])])
def test_an_estimate_does_not_depend_on_the_other_points(method, columns, kernel):
    estimator = getattr(kde(make_frame(10_000).with_columns(pl.col("x").round(1))), method)
    at = np.arange(-30, 31) / 10
    together = estimator(*columns, at=[-1e6, *at], bandwidth=0.4, kernel=kernel)[1::4]
    alone = pl.concat(estimator(*columns, at=[point], bandwidth=0.4, kernel=kernel) for point in at[::4])
    direct.assert_close(together, alone.select(direct.COLUMNS).to_numpy().T, 0.4)


@pytest.mark.parametrize("fill", [1e20, -3.4e38, 1e300])
def test_default_grid_steps_around_a_fill_value(fill):
    x = np.append(np.random.default_rng(0).normal(size=500), fill)
    result = kde(pl.DataFrame({"x": x})).density("x", ci=None)
    assert np.trapezoid(result["estimate"], result["x"]) == pytest.approx(1, abs=0.02)
