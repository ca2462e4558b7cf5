"""What the theory of kernel smoothing predicts, by identity or by simulation with a group for each replication."""

import direct
import numpy as np
import polars as pl
import pytest
from direct import KERNELS, label, make_frame
from scipy import special, stats

from polars_kde import kde


def replications(count, n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=count * n)
    return pl.DataFrame({"g": np.arange(count).repeat(n), "x": x, "y": np.sin(2 * x) + rng.normal(size=len(x)) / 2})


@pytest.mark.parametrize("kernel", KERNELS)
def test_bias_of_a_density(kernel):
    """Evenly spaced quantiles have no sampling noise, so the error is the bias h²/2·f″·μ₂."""
    frame, at, h = (
        pl.DataFrame({"x": special.ndtri((np.arange(400_000) + 0.5) / 400_000)}),
        np.array([0, 0.5, 1.8]),
        0.15,
    )
    bias = kde(frame).density("x", at=at, bandwidth=h, kernel=kernel, ci=None)["estimate"] - stats.norm.pdf(at)
    np.testing.assert_allclose(bias, h**2 / 2 * (at**2 - 1) * stats.norm.pdf(at) * direct.moment(kernel, 2), rtol=0.04)


@pytest.mark.parametrize("kernel", ["gaussian", "uniform", "epanechnikov"])
def test_variance_of_a_density(kernel):
    n, h = 400, 0.04
    result = kde(replications(2000, n)).density("x", by="g", at=[1.0], bandwidth=h, kernel=kernel)
    variance = stats.norm.pdf(1) * direct.roughness(kernel) / (n * h)
    assert result["estimate"].var() == pytest.approx(variance, rel=0.12)
    assert (result["std_error"] ** 2).mean() == pytest.approx(variance, rel=0.06)


@pytest.mark.parametrize(("kernel", "constant"), [("gaussian", 1.059), ("triangular", 2.576), ("epanechnikov", 2.345)])
def test_normal_reference_constants(kernel, constant):
    frame = make_frame(500)
    h = kde(frame).bandwidth("x", method="normal", kernel=kernel)["bandwidth"].item()
    assert h / frame["x"].std() * 500**0.2 == pytest.approx(constant, abs=5e-4)


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_smooths_alike(kernel):
    frame = kde(make_frame(500))
    for columns in (["x"], ["x", "y"]):
        gaussian, other = (frame.bandwidth(*columns, kernel=name)["bandwidth"].item() for name in ("gaussian", kernel))
        assert other / gaussian == pytest.approx(direct.per_gaussian(kernel), rel=1e-9)


@pytest.mark.parametrize("method", ["plugin", "sheather_jones", "isj"])
def test_rules_approach_the_optimum_for_normal_data(method):
    h = kde(make_frame(200_000)).bandwidth("x", method=method)["bandwidth"].item()
    assert h == pytest.approx(1.059 * 200_000**-0.2, rel=0.05)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_sphering_is_a_change_of_variables(kernel):
    frame = make_frame(800).with_columns(y=30 * (pl.col("y") + pl.col("x")))
    x, w = direct.columns(frame, ["x", "y"], weights="w").values()
    root = direct.symmetric_root(direct.covariance(x, w))
    sphered = pl.DataFrame(x @ np.linalg.inv(root), ["x", "y"]).with_columns(w=w)
    options = {"bandwidth": 0.4, "kernel": kernel, "weights": "w"}
    original = kde(frame).density(["x", "y"], at=frame[:20].select("x", "y"), scale="covariance", **options)
    changed = kde(sphered).density(["x", "y"], at=sphered[:20].select("x", "y"), **options)
    np.testing.assert_allclose(original["bandwidth"].to_numpy()[0], 0.4 * root, rtol=1e-10)
    np.testing.assert_allclose(
        original.select(direct.COLUMNS), changed.select(direct.COLUMNS) / np.linalg.det(root), 1e-6
    )


@pytest.mark.parametrize("columns", [["x"], ["x", "y"]], ids=len)
def test_sphered_gaussian_is_scipys(columns):
    frame = make_frame(800).select(columns)
    result = kde(frame).density(columns, at=frame[:20], bandwidth=0.3, scale="covariance")
    expected = stats.gaussian_kde(frame.to_numpy().T, 0.3)(frame[:20].to_numpy().T)
    np.testing.assert_allclose(result["estimate"], expected, atol=1e-6 * expected.max())


@pytest.mark.parametrize(("degree", "derivative"), [(0, 0), (1, 0), (3, 0), (3, 2), (5, 1)])
def test_a_polynomial_series_is_a_local_polynomial_with_a_flat_kernel(degree, derivative):
    frame, options = kde(make_frame(3000)), {"degree": degree, "derivative": derivative, "at": [-2, 0, 0.7]}
    local = frame.locpoly("x", "y", bandwidth=20, kernel="uniform", **options)
    direct.assert_close(frame.series("x", "y", **options), local.select("estimate", "std_error").to_numpy().T, 1)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_a_local_polynomial_has_no_bias_up_to_its_degree(degree):
    frame, at = make_frame(3000, "skewed").with_columns(y=(pl.col("x") - 1) ** degree), np.array([0, 0.3, 2, 5])
    result = kde(frame).locpoly("x", "y", degree=degree, bandwidth=0.5, at=at)
    direct.assert_close(result, [(at - 1) ** degree, 0 * at], 1)


def test_design_bias_of_nadaraya_watson():
    """On a line, with normal x, the bias is slope·h²·f′/f over 1 + h²."""
    x, at, h = special.ndtri((np.arange(50_000) + 0.5) / 50_000), np.array([-1, 0.5, 1.5]), 0.3
    result = kde(pl.DataFrame({"x": x, "y": x})).nw("x", "y", bandwidth=h, at=at)
    np.testing.assert_allclose(result["estimate"] - at, -at * h**2 / (1 + h**2), rtol=1e-4)


def test_the_linear_boundary_kernel_has_no_bias_on_a_ramp():
    x, at = np.sqrt(1 + 3 * (np.arange(50_000) + 0.5) / 50_000), np.array([1, 1.05, 1.5, 2])
    result = kde(pl.DataFrame({"x": x})).density("x", bounds=(1, 2), bandwidth=0.2, at=at)
    np.testing.assert_allclose(result["estimate"], at * 2 / 3, rtol=1e-6)


def held(result, truth):
    return result.select("g", "x", held=(result["ci_lower"] <= truth) & (result["ci_upper"] >= truth))


@pytest.mark.parametrize(
    ("method", "options"),
    [("density", {}), ("density", {"ci": "undersmooth"}), ("nw", {}), ("locpoly", {}), ("series", {"knots": 5})],
    ids=lambda value: value if isinstance(value, str) else label(value),
)
def test_intervals_and_bands_hold_the_truth(method, options):
    frame, at = replications(300, 1000), np.linspace(-1.5, 1.5, 15)
    estimator, columns = getattr(kde(frame), method), ["x"] if method == "density" else ["x", "y"]
    pointwise, band = (estimator(*columns, by="g", at=at, band=band, **options) for band in ("pointwise", "uniform"))
    truth = stats.norm.pdf(band["x"]) if method == "density" else np.sin(2 * band["x"])
    assert 0.92 <= held(pointwise, truth)["held"].mean() <= 0.98
    assert 0.9 <= held(band, truth).group_by("g").agg(pl.col("held").all())["held"].mean() <= 0.995
    assert band["std_error"].equals(pointwise["std_error"])


def test_a_band_is_as_wide_as_the_largest_error_requires():
    """The critical value against the simulated maximum of the standardised errors."""
    frame, at, h = make_frame(2000, "uniform"), np.linspace(0.1, 0.9, 80), 0.04
    result = kde(frame).density("x", at=at, bandwidth=h, ci="conventional", band="uniform")
    critical = ((result["estimate"] - result["ci_lower"]) / result["std_error"]).to_numpy()
    correlation = np.corrcoef(direct.kernel_at("gaussian", np.subtract.outer(at, frame["x"].to_numpy()) / h))
    errors = np.random.default_rng(0).multivariate_normal(0 * at, correlation, 20_000, method="eigh")
    needed = np.quantile(np.abs(errors).max(axis=1), 0.95)
    assert np.all((critical > needed - 0.03) & (critical < needed + 0.15))
