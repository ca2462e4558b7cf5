"""Estimates in several columns against direct sums."""

import direct
import numpy as np
import polars as pl
import pytest
from direct import label

from polars_kde import kde

NAMES = ["a", "b", "c", "d"]
MATRIX = np.array([[0.4, 0.15], [0.15, 0.3]])


def cloud(n, d, shape="normal", seed=0):
    """Correlated columns, the first of the given shape."""
    frame, rng = direct.make_frame(n, shape, seed), np.random.default_rng(seed + 1)
    shared = (frame["x"] - frame["x"].median()).clip(-3, 3).to_numpy()
    others = {name: shared / 2 + rng.normal(size=n) for name in NAMES[1:d]}
    return frame.rename({"x": "a"}).with_columns(**others).with_columns(y=pl.col("y") + pl.col("b") ** 2 / 3)


def points(frame, d):
    """Beside some ordinary rows, and beside the most extreme one in the second column."""
    chosen = pl.concat([frame[:6], frame.top_k(1, by="b")])
    return chosen.select(pl.col(NAMES[:d]) + 0.0371)


def compare(method, result, frame, d, **options):
    names, rest = direct.split(options)
    for tuning in ("bandwidth", "scale"):
        rest.pop(tuning, None)
    at, matrix = result.select(NAMES[:d]).to_numpy(), result["bandwidth"].to_numpy()[0]
    tolerance = 1e-4 if len(frame) >= 20_000 else 1e-6
    if method == "density":
        expected = direct.density(**direct.columns(frame, NAMES[:d], **names), at=at, bandwidth=matrix, **rest)
        direct.assert_close(result, expected, expected[0].max(), tolerance)
    else:
        expected = direct.locpoly(**direct.columns(frame, NAMES[:d], "y", **names), at=at, bandwidth=matrix, **rest)
        direct.assert_close(result, expected, frame["y"].std(), tolerance)


def check(method, frame, d, at=None, **options):
    columns = [NAMES[:d]] if method == "density" else [NAMES[:d], "y"]
    result = getattr(kde(frame), method)(*columns, at=points(frame, d) if at is None else at, **options)
    compare(method, result, frame, d, **options)


both = pytest.mark.parametrize("method", ["density", "locpoly"])


@both
@pytest.mark.parametrize("kernel", direct.KERNELS)
def test_every_kernel(kernel, method):
    check(method, cloud(1500, 2), 2, bandwidth=[0.7, 0.9], kernel=kernel, weights="w")


@both
@pytest.mark.parametrize(("n", "d"), [(300, 2), (2000, 3), (2000, 4), (21_000, 2), (21_000, 3)])
def test_default_bandwidth(n, d, method):
    check(method, cloud(n, d), d)


@both
@pytest.mark.parametrize("n", [1000, 20_000])
@pytest.mark.parametrize(
    "options",
    [
        {"bandwidth": MATRIX, "weights": "w"},
        {"bandwidth": 2 * MATRIX, "kernel": "epanechnikov"},
        {"bandwidth": 0.3, "scale": "covariance", "counts": "k"},
        {"bandwidth": 0.3, "scale": "std", "cluster": "firm", "weights": "w"},
        {"bandwidth": 0.5, "ci": "undersmooth"},
        {"bandwidth": 30.0, "ci": "conventional"},
    ],
    ids=["matrix", "compact", "sphered", "clusters", "undersmooth", "wide"],
)
def test_options(options, n, method):
    check(method, cloud(n, 2), 2, **options)


@both
@pytest.mark.parametrize("shape", ["rounded", "offset", "outlier", "gaps", "heavy_tails", "mass_point"])
def test_awkward_data(shape, method):
    check(method, cloud(20_000, 2, shape), 2, bandwidth=0.25, weights="w")


@both
@pytest.mark.parametrize("d", [2, 3])
def test_heaped_rows(d, method):
    """Rows that share a place leave nothing to average out the error of an expansion."""
    check(method, cloud(20_000, d).with_columns((pl.col(NAMES[:d]) * 0.9).round()), d, bandwidth=0.6)


@both
def test_tiny_bandwidth(method):
    frame = cloud(20_000, 2)
    check(method, frame, 2, at=frame[:6].select(pl.col("a", "b") + 0.004), bandwidth=0.03)


@pytest.mark.parametrize("h", [0.08, 0.15])
def test_windows_with_few_of_many_rows(h):
    check("density", cloud(20_000, 3, "mass_point", 196), 3, bandwidth=h, weights="w")


def test_clusters_with_a_column_narrower_than_the_bandwidth():
    check("locpoly", cloud(20_000, 3, "uniform", 208), 3, bandwidth=1.53, degree=0, cluster="firm")


@pytest.mark.parametrize("degree", [0, 2])
@pytest.mark.parametrize("n", [1000, 20_000])
def test_other_degrees(n, degree):
    check("locpoly", cloud(n, 2), 2, bandwidth=0.5, degree=degree)


def test_regression_far_from_the_data():
    at = pl.DataFrame({"a": [5.0, -4, 0, 9], "b": [-3.0, 3.5, 6.5, 9]})
    check("locpoly", cloud(20_000, 2), 2, at, bandwidth=0.4, degree=0)


@pytest.mark.parametrize("boundary", ["linear", "reflect"])
@pytest.mark.parametrize("options", [{}, {"kernel": "biweight", "weights": "w"}], ids=label)
def test_bounds(options, boundary):
    frame = cloud(3000, 2, "uniform").with_columns(pl.col("b").abs())
    at = pl.DataFrame({"a": [0, 0.05, 0.5, 1, 1.1], "b": [0, 0.4, 0.02, 1, 1]}, strict=False)
    check("density", frame, 2, at, bandwidth=[0.1, 0.3], bounds=[(0, 1), (0, None)], boundary=boundary, **options)


@both
def test_one_large_group_among_small_ones(method):
    frame = pl.concat(cloud(n, 2, seed=g).with_columns(g=g) for g, n in enumerate([40, 20_000, 70, 300]))
    columns = [["a", "b"]] if method == "density" else [["a", "b"], "y"]
    result = getattr(kde(frame), method)(*columns, by="g", at=frame[:4].select("a", "b"))
    for (g,), group in frame.partition_by("g", as_dict=True).items():
        compare(method, result.filter(g=g), group, 2)


def test_default_grid():
    frame = cloud(20_000, 2)
    result = kde(frame).density(["a", "b"])
    compare("density", pl.concat([result[::577], result.top_k(3, by="estimate")]), frame, 2)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "firm"}], ids=label)
@pytest.mark.parametrize("n", [500, 20_000])
def test_regression_grid_is_null_just_where_the_window_is_thin(n, options):
    frame = cloud(n, 2)
    grid = kde(frame).locpoly(["a", "b"], "y", bandwidth=0.2, grid=12, **options)
    u = (grid.select("a", "b").to_numpy()[:, None] - frame.select("a", "b").to_numpy()) / 0.2
    squares = (u * u).sum(axis=2)
    kernel = np.exp((squares.min(axis=1, keepdims=True) - squares) / 2)
    kernel *= frame["w"].to_numpy() if "weights" in options else 1
    thin = kernel.sum(axis=1) ** 2 / (kernel**2).sum(axis=1) < 4
    assert 0 < thin.mean() < 1
    assert grid["estimate"].is_null().to_list() == thin.tolist()
    compare("locpoly", grid.drop_nulls("estimate")[::5], frame, 2, **options)


@pytest.mark.parametrize(("d", "degree"), [(2, 1), (2, 6), (3, 3)])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "cluster": "firm"}], ids=label)
def test_polynomial_series(options, d, degree):
    frame = cloud(3000, d)
    at = points(frame, d)
    expected = direct.series(**direct.columns(frame, NAMES[:d], "y", **options), at=at.to_numpy(), degree=degree)
    direct.assert_close(kde(frame).series(NAMES[:d], "y", at=at, degree=degree, **options), expected, frame["y"].std())


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0)])
def test_sphering_survives_columns_of_vastly_different_scale(order):
    values = np.random.default_rng(0).normal(size=(300, 3)) @ np.array([[1, 0.5, 0.3], [0, 1, 0.4], [0, 0, 1]])
    plain = pl.DataFrame(values, schema=["a", "b", "c"])
    scaled, columns = plain.with_columns(pl.col("a") * 1e12), [plain.columns[k] for k in order]
    want, got = (kde(f).density(columns, at=f[:5], ci=None, bandwidth="normal")["estimate"] for f in (plain, scaled))
    assert (got * 1e12).to_list() == pytest.approx(want.to_list(), rel=1e-6)


@pytest.mark.parametrize("method", ["nw", "locpoly"])
@pytest.mark.parametrize("shape", ["saddle", "binary", "waves"])
def test_default_regression_follows_the_surface(shape, method):
    rng = np.random.default_rng(1)
    a, b = rng.uniform(-1, 1, (2, 2000))
    b = (b > 0) * 1.0 if shape == "binary" else b
    truth = 3 * a * b if shape == "saddle" else np.sin(5 * a) + np.cos(3 * b)
    frame = pl.DataFrame({"a": a, "b": b, "y": truth + rng.normal(0, 0.3, 2000)})
    fitted = getattr(kde(frame), method)(["a", "b"], "y", at=frame[:200], ci=None)["estimate"].to_numpy()
    assert np.std(fitted - truth[:200]) < (0.2 if (shape, method) != ("binary", "nw") else 0.4) * truth.std()


def test_a_handful_of_rows_with_a_stray_is_not_collinear():
    frame = pl.DataFrame({"a": [0, 1, 2, 100], "b": [0, 2, 1, 3], "c": [1, 0, 3, 2]})
    assert kde(frame).bandwidth(["a", "b", "c"])["note"].to_list() == [None]
