"""Densities of one column against direct sums."""

import direct
import numpy as np
import polars as pl
import pytest
from direct import KERNELS, SHAPES, label, make_frame, make_groups
from scipy import special

from polars_kde import kde

ROWS = [
    {"weights": "w"},
    {"counts": "k"},
    {"weights": "w", "counts": "k"},
    {"cluster": "firm"},
    {"cluster": "firm", "weights": "w", "counts": "k"},
]


def points(frame, h):
    """Across the bulk, at the extreme rows, and beyond them."""
    x = frame["x"].to_numpy()
    bulk = np.quantile(x, np.linspace(0.002, 0.998, 11)) + 0.137 * h
    return [*bulk, x.min(), x.max(), x.min() - 0.9 * h, x.max() + 4.5 * h]


def compare(result, frame, **options):
    names, rest = direct.split(options)
    expected = direct.density(
        **direct.columns(frame, **names), at=result["x"], bandwidth=result["bandwidth"][0], **rest
    )
    direct.assert_close(result, expected, np.abs(expected[0]).max())


def check(frame, bandwidth, at=None, **options):
    at = points(frame, bandwidth) if at is None else at
    compare(kde(frame).density("x", bandwidth=bandwidth, at=at, **options), frame, **options)


@pytest.mark.parametrize("n", [40, 12_000])
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel(kernel, n):
    check(make_frame(n), 0.3, kernel=kernel)


@pytest.mark.parametrize("options", [{}, {"kernel": "epanechnikov", "weights": "w"}], ids=label)
def test_many_rows(options):
    check(make_frame(300_000), 0.1, at=[-4, -1.01, 0.2, 2.5], **options)


@pytest.mark.parametrize("kernel", ["gaussian", "uniform", "tricube"])
@pytest.mark.parametrize("shape", SHAPES)
def test_awkward_data(shape, kernel):
    check(make_frame(6000, shape), 0.25, kernel=kernel, weights="w")


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
@pytest.mark.parametrize("options", ROWS, ids=label)
def test_weights_counts_and_clusters(options, kernel):
    check(make_frame(4000), 0.2, kernel=kernel, **options)


@pytest.mark.parametrize("kernel", ["gaussian", "triangular"])
@pytest.mark.parametrize("h", [1e-7, 1e-4, 3e-3, 40.0, 1e5])
def test_extreme_bandwidths(h, kernel):
    check(make_frame(8000), h, kernel=kernel)


def test_rows_on_the_ends_of_a_window_count():
    check(make_frame(20_000, "rounded"), 0.25, at=np.arange(-16, 17) / 8, kernel="uniform")
    tenths = make_frame(20_000).with_columns(pl.col("x").round(1))
    check(tenths, 0.3, at=np.arange(-15, 16) / 10, kernel="uniform")


@pytest.mark.parametrize("kernel", ["uniform", "epanechnikov", "triangular"])
@pytest.mark.parametrize(("offset", "h"), [(0, 0.2), (0, 0.7), (1.7e9, 0.6)])
def test_rows_points_and_bandwidth_on_one_lattice(offset, h, kernel):
    frame = make_frame(3000).with_columns(pl.col("x").round(1) + offset)
    check(frame, h, at=np.arange(-25, 26) / 10 + offset, kernel=kernel)


@pytest.mark.parametrize("ci", ["conventional", "undersmooth", None])
@pytest.mark.parametrize("options", [{}, {"kernel": "epanechnikov", "weights": "w"}, {"cluster": "firm"}], ids=label)
def test_other_intervals(options, ci):
    check(make_frame(5000), 0.3, ci=ci, level=0.8, **options)


@pytest.mark.parametrize("shape", ["normal", "outlier", "rounded"])
def test_default_call(shape):
    frame = make_frame(5000, shape)
    compare(kde(frame).density("x"), frame)


@pytest.mark.parametrize("sizes", [[12, 30, 7] * 40, [5, 30_000, 9, 2049, 2048, 6]], ids=["small", "uneven"])
@pytest.mark.parametrize("options", [{}, {"kernel": "triweight", "weights": "w"}, {"cumulative": True}], ids=label)
def test_groups(sizes, options):
    frame = make_groups(sizes)
    results = kde(frame).density("x", by="g", grid=7, **options).partition_by("g", as_dict=True)
    for key, group in frame.partition_by("g", as_dict=True).items():
        compare(results[key], group, **options)


def test_more_groups_than_one_batch_holds():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"g": np.arange(60_000) % 12_000, "x": rng.normal(size=60_000)})
    result = kde(frame).density("x", by="g", bandwidth=0.5, grid=100)
    for g in [0, 1, 4095, 4096, 8191, 11_999]:
        compare(result.filter(g=g), frame.filter(g=g))


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_very_many_points(kernel):
    frame, at = make_frame(5000), np.random.default_rng(1).normal(size=150_000)
    compare(kde(frame).density("x", at=at, bandwidth=0.2, kernel=kernel)[::5000], frame, kernel=kernel)


@pytest.mark.parametrize(
    ("kernel", "derivative"),
    [*(("gaussian", r) for r in (1, 2, 4, 8)), ("epanechnikov", 1), ("cosine", 1), ("biweight", 2), ("tricube", 3)],
)
def test_derivatives(kernel, derivative):
    # The last derivative of a compact kernel jumps, so the points keep off the rows.
    check(make_frame(8000), 0.4, np.linspace(-4.5, 4.5, 15), kernel=kernel, derivative=derivative, weights="w")


@pytest.mark.parametrize("kernel", KERNELS)
def test_cumulative(kernel):
    check(make_frame(4000, "gaps"), 0.3, kernel=kernel, cumulative=True, weights="w")


@pytest.mark.parametrize("boundary", ["linear", "reflect"])
@pytest.mark.parametrize("bounds", [(0, None), (None, 1), (0, 1)], ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"kernel": "epanechnikov", "weights": "w"}, {"cluster": "firm", "ci": "undersmooth"}], ids=label
)
def test_bounds(options, bounds, boundary):
    at = [-0.1, 0, 0.01, 0.07, 0.5, 0.96, 1, 1.05]
    check(make_frame(2500, "uniform"), 0.08, at, bounds=bounds, boundary=boundary, **options)


@pytest.mark.parametrize("boundary", ["linear", "reflect"])
@pytest.mark.parametrize("kernel", ["gaussian", "triangular"])
@pytest.mark.parametrize("h", [0.7, 3.3, 25.0])
def test_bandwidth_that_spans_both_bounds(h, kernel, boundary):
    check(make_frame(300, "uniform"), h, [0, 0.2, 0.9, 1], kernel=kernel, bounds=(0, 1), boundary=boundary)


@pytest.mark.parametrize("boundary", ["linear", "reflect"])
@pytest.mark.parametrize("options", [{}, {"kernel": "uniform"}, {"kernel": "triangular", "weights": "w"}], ids=label)
def test_bound_with_many_rows(options, boundary):
    check(make_frame(70_000, "mass_point"), 0.2, [0, 0.05, 0.2, 0.9], bounds=(0, None), boundary=boundary, **options)


@pytest.mark.parametrize("bounds", [(0, None), (None, 1), (0, 1)], ids=str)
@pytest.mark.parametrize(
    "options",
    [{"cumulative": True}, {"cumulative": True, "kernel": "biweight"}, {"derivative": 1}, {"derivative": 2}],
    ids=label,
)
def test_reflected_integral_and_derivatives(options, bounds):
    at = [-0.1, 0, 0.03, 0.5, 0.9, 1, 1.2]
    check(make_frame(2000, "uniform"), 0.3, at, bounds=bounds, boundary="reflect", **options)


def test_reflected_integral_with_many_rows():
    check(make_frame(70_000, "skewed"), 0.1, [0, 0.05, 0.4, 30], bounds=(0, None), cumulative=True, weights="w")


@pytest.mark.parametrize(
    "options",
    [{}, {"kernel": "cosine", "weights": "w"}, {"cumulative": True}, {"ci": "undersmooth"}, {"bounds": (0.01, None)}],
    ids=label,
)
def test_log_transform(options):
    at = np.geomspace(0.01, 200, 14)
    check(make_frame(6000, "skewed").filter(pl.col("x") > 0.01), 0.2, at, transform="log", **options)


def test_log_transform_of_many_orders_of_magnitude():
    """Dividing by a tiny x magnifies whatever error the sums have there."""
    frame = make_frame(20_000).with_columns((pl.col("x") * 3).exp())
    check(frame, 0.3, np.geomspace(1e-9, 100, 23), transform="log")


@pytest.mark.parametrize("leave_one_out", [False, True])
@pytest.mark.parametrize("shape", ["normal", "heavy_tails", "rounded"])
def test_log_density_of_each_row_keeps_its_relative_accuracy(shape, leave_one_out):
    frame = make_frame(6000, shape).sort("x")
    x, w = frame["x"].to_numpy(), frame["w"].to_numpy()
    density = pl.col("x").kde.density(bandwidth=0.1, weights="w", log=True, leave_one_out=leave_one_out)
    got = frame.select(density).to_series()
    for row in [0, 1, 2, 30, 3000, 5990, 5998, 5999]:
        others = np.arange(len(x)) != row if leave_one_out else slice(None)
        total = special.logsumexp(-(((x[others] - x[row]) / 0.1) ** 2) / 2, b=w[others] / w[others].sum())
        assert got[row] == pytest.approx(total - np.log(0.1 * np.sqrt(2 * np.pi)), abs=1e-6, rel=1e-12)
