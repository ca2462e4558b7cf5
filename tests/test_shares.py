"""Histograms, probability mass functions and ECDFs against means of indicators."""

import direct
import numpy as np
import polars as pl
import pytest
from direct import label, make_frame, make_groups

from polars_kde import kde

ROWS = [{}, {"weights": "w"}, {"weights": "w", "counts": "k"}, {"cluster": "firm"}, {"cluster": "firm", "weights": "w"}]


def edges_of(result):
    return np.append(result["bin_left"], result["bin_right"][-1])


def compare(result, rows, indicators, width=1.0, level=0.95):
    expected = direct.shares(indicators, rows["w"], rows.get("cluster"), level) / width
    direct.assert_close(result, expected, expected[0].max())


def compare_histogram(result, frame, **options):
    rows, edges = direct.columns(frame, **options), edges_of(result)
    number = np.searchsorted(edges, rows["x"], "right") - 1 - (rows["x"] == edges[-1])
    indicators = [number == b for b in range(len(result))]
    compare(result, rows, indicators, np.diff(edges))
    assert result["count"].to_list() == [inside.sum() for inside in indicators]


@pytest.mark.parametrize("n", [80, 20_000])
@pytest.mark.parametrize("options", ROWS, ids=label)
def test_histogram(options, n):
    frame = make_frame(n)
    compare_histogram(kde(frame).histogram("x", bins=30, **options), frame, **options)


@pytest.mark.parametrize("shape", ["rounded", "offset", "outlier", "gaps", "mass_point"])
def test_histogram_of_awkward_data(shape):
    frame = make_frame(10_000, shape)
    compare_histogram(kde(frame).histogram("x", bins=40, weights="w"), frame, weights="w")


@pytest.mark.parametrize("bins", [np.arange(-20, 21) / 10, [-1, -0.3, 0, 0.1, 2.5], 10, 30, 70], ids=np.size)
def test_rows_on_an_edge_fall_as_in_numpy(bins):
    frame = make_frame(10_000).with_columns(pl.col("x").round(1).clip(-3.5, 3.5))
    result = kde(frame).histogram("x", bins=bins)
    assert result["count"].to_list() == np.histogram(frame["x"], bins)[0].tolist()
    compare_histogram(result, frame)


@pytest.mark.parametrize("rule", ["fd", "scott", "sturges"])
@pytest.mark.parametrize("shape", ["normal", "rounded", "skewed", "gaps", "mass_point"])
@pytest.mark.parametrize("n", [100, 30_001])
def test_histogram_rules_are_numpys(n, shape, rule):
    frame = make_frame(n, shape)
    expected = np.histogram_bin_edges(frame["x"], rule)
    np.testing.assert_allclose(edges_of(kde(frame).histogram("x", bins=rule)), expected, rtol=0, atol=1e-11)


def test_histogram_by_group():
    frame = make_groups([6, 20_000, 9, 2049, 30, 12])
    result = kde(frame).histogram("x", by="g", bins="fd", weights="w")
    for (g,), group in frame.partition_by("g", as_dict=True).items():
        compare_histogram(result.filter(g=g), group, weights="w")


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_a_bin_of_little_weight_keeps_its_relative_accuracy(cluster):
    frame = make_frame(10_000, "uniform").with_columns(w=(pl.col("x") * -80).exp())
    rows = direct.columns(frame, weights="w", cluster=cluster)
    result = kde(frame).histogram("x", bins=[0, 0.25, 0.5, 0.75, 1], weights="w", cluster=cluster)
    expected = direct.shares([np.floor(rows["x"] * 4) == b for b in (1, 2, 3)], rows["w"], rows.get("cluster"))
    np.testing.assert_allclose(result[1:].select("estimate", "std_error").to_numpy().T, expected[:2] * 4, rtol=1e-6)


@pytest.mark.parametrize("n", [80, 20_000])
@pytest.mark.parametrize("options", ROWS, ids=label)
def test_pmf_and_ecdf_of_each_value(options, n):
    frame = make_frame(n, "rounded")
    rows = direct.columns(frame, **options)
    values, counts = np.unique(rows["x"], return_counts=True)
    pmf, ecdf = kde(frame).pmf("x", level=0.9, **options), kde(frame).ecdf("x", **options)
    assert pmf["x"].to_list() == ecdf["x"].to_list() == values.tolist()
    assert pmf["count"].to_list() == counts.tolist()
    compare(pmf, rows, [rows["x"] == value for value in values], level=0.9)
    compare(ecdf, rows, [rows["x"] <= value for value in values])


@pytest.mark.parametrize("options", ROWS, ids=label)
def test_ecdf_at_points(options):
    frame = make_frame(20_000, "outlier")
    rows, at = direct.columns(frame, **options), [0.5, -9, frame["x"][7], 1e9, -1.25, 0.5, 2e9, 3]
    compare(kde(frame).ecdf("x", at=at, **options), rows, [rows["x"] <= point for point in at])


@pytest.mark.parametrize("options", ROWS, ids=label)
def test_ecdf_of_distinct_values_by_group(options):
    frame = make_groups([12, 5000, 20, 2049])
    result = kde(frame).ecdf("x", by="g", **options)
    for (g,), group in frame.partition_by("g", as_dict=True).items():
        rows, curve = direct.columns(group, **options), result.filter(g=g)
        assert len(curve) == len(group)
        some = pl.concat([curve[:: len(curve) // 10], curve[-3:]])
        compare(some, rows, [rows["x"] <= point for point in some["x"]])


def test_joint_pmf():
    frame = make_frame(10_000).with_columns(pl.col("x", "y").round().cast(pl.Int32))
    rows = direct.columns(frame, ["x", "y"], weights="w", cluster="firm")
    result, values = kde(frame).pmf(["x", "y"], weights="w", cluster="firm"), np.unique(rows["x"], axis=0)
    np.testing.assert_array_equal(result.select("x", "y"), values)
    compare(result, rows, [(rows["x"] == value).all(axis=1) for value in values])


@pytest.mark.parametrize("method", ["histogram", "pmf", "ecdf"])
def test_uniform_band_lies_between_pointwise_and_bonferroni(method):
    estimator = getattr(kde(make_frame(3000, "rounded")), method)
    band, pointwise = estimator("x", band="uniform"), estimator("x")
    bonferroni = estimator("x", level=1 - 0.05 / len(band))
    assert band["estimate"].equals(pointwise["estimate"])
    assert (band["ci_upper"] >= pointwise["ci_upper"]).all()
    assert (band["ci_upper"] > pointwise["ci_upper"]).any()
    assert (band["ci_upper"] <= bonferroni["ci_upper"] + 1e-12).all()
