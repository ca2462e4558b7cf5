"""Series regressions and binned scatter plots against dense least squares."""

from fractions import Fraction

import direct
import numpy as np
import polars as pl
import pytest
from direct import label, make_frame, make_groups

from polars_kde import KdeWarning, kde

ROWS = [{}, {"weights": "w"}, {"weights": "w", "counts": "k"}, {"cluster": "firm"}, {"cluster": "firm", "weights": "w"}]


def with_controls(frame, levels=5):
    """Controls that move both x and y: numbers a and b, a category, and effects beside the firm."""
    rng, n = np.random.default_rng(7), len(frame)
    rank = frame["x"].rank().to_numpy() / n
    a, b = rank + rng.normal(size=n), 1e6 + 30 * rng.random(n)
    kind, year, town = (((rank + rng.random(n)) / 2 * size).astype(int) for size in (levels, 9, 23))
    y = pl.col("y") + a + (b - 1e6) / 20 + np.cos(kind) + year / 5 + np.sin(town)
    return frame.with_columns(y=y, a=a, b=b, kind=pl.Series(kind).cast(pl.String), year=year, town=town)


def arguments(frame, options):
    """For the functions of `direct`, with categories and fixed effects as indicators."""
    names, rest = direct.split(options)
    controls, effects = rest.pop("controls", []), rest.pop("absorb", [])
    parts = []
    for name in controls + effects:
        values = direct.columns(frame, name, counts=names.get("counts"))["x"]
        parts.append(values[:, None] if frame[name].dtype.is_float() else direct.indicators(values))
    return direct.columns(frame, y="y", **names) | rest | ({"controls": np.hstack(parts)} if parts else {})


def check_series(frame, at=None, **options):
    at = np.quantile(frame["x"], [0, 0.02, 0.3, 0.52, 0.8, 0.99, 1]) if at is None else np.array(at)
    expected = direct.series(at=at, **arguments(frame, options))
    direct.assert_close(kde(frame).series("x", "y", at=at, **options), expected, frame["y"].std())


def check_binscatter(frame, bins, **options):
    result, rows = kde(frame).binscatter("x", "y", bins=bins, **options), arguments(frame, options)
    x = rows["x"]
    even = rows.pop("spacing", None) == "even"
    edges = np.linspace(x.min(), x.max(), bins + 1) if even else direct.quantile_edges(x, bins)
    at, expected = direct.binscatter(edges=edges, **rows)
    filled, counts = np.unique(direct.bin_of(x, edges), return_counts=True)
    assert result["count"].to_list() == counts.tolist()
    np.testing.assert_allclose(result["bin_right"], edges[filled + 1], rtol=1e-14, atol=1e-14)
    np.testing.assert_allclose(result["x"], at, rtol=1e-12, atol=1e-12)
    direct.assert_close(result, expected, frame["y"].std())


@pytest.mark.parametrize("options", ROWS, ids=label)
@pytest.mark.parametrize("basis", [{"degree": 4}, {"knots": 6}], ids=label)
@pytest.mark.parametrize("n", [100, 6000])
def test_series(n, basis, options):
    check_series(make_frame(n), **basis, **options)


@pytest.mark.parametrize("shape", ["uniform", "normal", "offset"])
@pytest.mark.parametrize("degree", [0, 1, 12, 20])
def test_polynomials_of_any_degree(degree, shape):
    check_series(make_frame(4000, shape), degree=degree)


@pytest.mark.parametrize(("shape", "degree"), [("skewed", 20), ("heavy_tails", 12), ("gaps", 12), ("outlier", 6)])
@pytest.mark.parametrize("n", [200, 2100])
def test_polynomials_that_floats_cannot_fit_on_a_fixed_basis(n, shape, degree):
    frame = make_frame(n, shape)
    expected = direct.polynomial_in_decimals(frame["x"], frame["y"], 0.7, degree)
    direct.assert_close(kde(frame).series("x", "y", degree=degree, at=[0.7]), expected, frame["y"].std())


@pytest.mark.parametrize(
    "options",
    [
        {"degree": 6, "derivative": 1},
        {"degree": 9, "derivative": 4},
        {"knots": 5, "derivative": 1},
        {"knots": 5, "derivative": 2, "cluster": "firm"},
        {"knots": [-1, 0.2, 0.5], "degree": 1},
        {"knots": 4, "degree": 6},
        {"knots": 60, "degree": 2, "ci": "conventional", "level": 0.9},
    ],
    ids=label,
)
def test_derivatives_and_other_splines(options):
    check_series(make_frame(4000), **options)


@pytest.mark.parametrize("shape", ["rounded", "gaps", "skewed", "mass_point", "heavy_tails"])
def test_spline_of_awkward_data(shape):
    check_series(make_frame(5000, shape), knots=8, weights="w")


@pytest.mark.parametrize("options", ROWS, ids=label)
@pytest.mark.parametrize("n", [100, 6000])
def test_binscatter(n, options):
    check_binscatter(make_frame(n), 10, **options)


@pytest.mark.parametrize("shape", ["offset", "outlier", "gaps", "heavy_tails", "mass_point"])
def test_binscatter_of_awkward_data(shape):
    check_binscatter(make_frame(8000, shape), 16, weights="w")


def test_even_bins():
    check_binscatter(make_frame(5000, "uniform"), 25, spacing="even")
    check_binscatter(make_frame(5000, "gaps"), 200, spacing="even", ci="conventional")


@pytest.mark.parametrize("shape", direct.SHAPES)
@pytest.mark.parametrize("n", [2049, 60_000])
def test_quantile_edges_are_exact(n, shape):
    frame = make_frame(n, shape)
    result = kde(frame).binscatter("x", "y", bins=20, ci=None)
    x = frame["x"].to_numpy()
    edges = direct.quantile_edges(x, 20)
    filled, counts = np.unique(direct.bin_of(x, edges), return_counts=True)
    np.testing.assert_allclose(result["bin_right"], edges[filled + 1], rtol=4e-16)
    assert result["count"].to_list() == counts.tolist()


@pytest.mark.parametrize("options", ROWS, ids=label)
def test_controls(options):
    frame = with_controls(make_frame(3000))
    check_binscatter(frame, 12, controls=["a", "b", "kind"], **options)
    check_series(frame, knots=4, controls=["a", "b", "kind"], **options)


@pytest.mark.parametrize("options", [{}, {"cluster": "firm", "weights": "w"}], ids=label)
def test_a_control_with_many_levels(options):
    frame = with_controls(make_frame(2500), levels=220)
    check_binscatter(frame, 8, controls=["kind", "a"], **options)
    check_binscatter(frame, 110, controls=["kind", "a"], **options)


def test_redundant_controls_are_dropped():
    frame = with_controls(make_frame(3000)).with_columns(twice=2 * pl.col("a") + 1, one=pl.lit(1.0))
    with_them = kde(frame).binscatter("x", "y", bins=9, controls=["a", "twice", "one"])
    without = kde(frame).binscatter("x", "y", bins=9, controls=["a"])
    direct.assert_close(with_them, without.select(direct.COLUMNS).to_numpy().T, 1, 1e-9)


def test_groups_hold_controls_at_the_overall_means():
    frame = with_controls(make_groups([60, 5000, 90, 2049, 75]))
    held = np.average(frame.select("a", "b"), weights=frame["w"], axis=0)
    options, at = {"controls": ["a", "b"], "weights": "w"}, np.array([-0.5, 0, 1])
    bins = kde(frame).binscatter("x", "y", by="g", bins=5, **options)
    curves = kde(frame).series("x", "y", by="g", knots=2, at=at, **options)
    for (g,), group in frame.partition_by("g", as_dict=True).items():
        rows = arguments(group, options) | {"held": held}
        direct.assert_close(
            bins.filter(g=g), direct.binscatter(edges=direct.quantile_edges(rows["x"], 5), **rows)[1], 1
        )
        direct.assert_close(curves.filter(g=g), direct.series(at=at, knots=2, **rows), 1)


@pytest.mark.parametrize("effects", [["firm"], ["firm", "year"], ["firm", "year", "town"]], ids=len)
@pytest.mark.parametrize("options", [{}, {"weights": "w", "controls": ["a", "kind"]}, {"counts": "k"}], ids=label)
def test_absorbing_equals_indicators(options, effects):
    frame = with_controls(make_frame(1500))
    check_binscatter(frame, 8, absorb=effects, **options)
    check_series(frame, degree=3, absorb=effects, **options)


@pytest.mark.parametrize(
    "second",
    [pl.col("firm") // 5, pl.col("firm") // 20 * 10 + pl.col("year"), pl.col("firm") + pl.col("year") % 2],
    ids=["nested", "disconnected", "chained"],
)
def test_effects_that_overlap_little(second):
    frame = with_controls(make_frame(1500)).with_columns(second=second)
    check_binscatter(frame, 6, absorb=["firm", "second"], weights="w")


def test_absorbing_by_group():
    frame, at = with_controls(make_groups([150, 2500, 200])), np.array([-0.5, 0, 1])
    options = {"absorb": ["firm", "year"], "weights": "w", "degree": 2}
    result = kde(frame).series("x", "y", by="g", at=at, **options)
    for (g,), group in frame.partition_by("g", as_dict=True).items():
        direct.assert_close(result.filter(g=g), direct.series(at=at, **arguments(group, options)), 1)


def test_absorbing_the_clusters():
    """The slope has the within estimator's CR1 error, and the level that of a mean with the effects left in."""
    frame = make_frame(2000)
    x, y, firm = (frame[name].to_numpy() for name in ("x", "y", "firm"))
    dx, dy = (v - (np.bincount(firm, v) / np.bincount(firm))[firm] for v in (x, y))
    slope, clusters, n = dx @ dy / (dx @ dx), firm.max() + 1, len(x)
    slope_scores = np.bincount(firm, dx * (dy - slope * dx)) / (dx @ dx)
    level_scores = np.bincount(firm, y - y.mean() - slope * (x - x.mean())) / n
    at = np.array([-2, 0, 1.5])
    squares = ((level_scores + at[:, None] * slope_scores) ** 2).sum(axis=1)
    expected = [y.mean() + slope * at, np.sqrt(clusters / (clusters - 1) * (n - 1) / (n - 2) * squares)]
    result = kde(frame).series("x", "y", degree=1, at=at + x.mean(), absorb="firm", cluster="firm")
    direct.assert_close(result, expected, 0)


def prediction_error(design, y, w, cluster=None):
    """The mean squared error of fits that leave out a cluster, or by the leverage formula one row."""
    root = np.sqrt(w)
    if cluster is None:
        q = np.linalg.qr(design * root[:, None])[0]
        return np.sum(((root * y - q @ (q.T @ (root * y))) / (1 - (q * q).sum(axis=1))) ** 2) / w.sum()
    total = 0
    for out in direct.indicators(cluster).T == 1:
        coefficients = np.linalg.lstsq((design * root[:, None])[~out], (root * y)[~out])[0]
        total += w[out] @ (y[out] - design[out] @ coefficients) ** 2
    return total / w.sum()


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "team"}, {"controls": ["a"]}], ids=label)
@pytest.mark.parametrize("n", [300, 5000])
def test_cross_validation_picks_the_best_size(n, options):
    frame = with_controls(make_frame(n, "uniform")).with_columns(
        y=pl.col("y") + 3 * (9 * pl.col("x")).sin(), team=pl.col("firm") % 6
    )
    rows = arguments(frame, options)
    x, y, w = rows["x"], rows["y"], rows["w"]

    def score(basis):
        return prediction_error(
            np.hstack([basis(x, 0), rows.get("controls", np.zeros((n, 0)))]), y, w, rows.get("cluster")
        )

    by_degree = [score(direct.polynomial_basis(x, degree)) for degree in range(11)]
    degree = kde(frame).series("x", "y", degree="cv", at=[0.5], **options)["degree"].item()
    assert by_degree[degree] <= min(by_degree) * (1 + 1e-5)

    def spline_score(knots):
        inner = [direct.quantile(x, w, j / (knots + 1)) for j in range(1, knots + 1)]
        return score(direct.spline_basis([x.min(), *inner, x.max()], 3))

    chosen = kde(frame).series("x", "y", at=[0.5], **options)
    # A few knots more than the best are taken, for the interval's sake. Each adds about 1/n to the error.
    by_knots = [spline_score(knots) for knots in range(7)]
    assert chosen["knots"].item() >= np.argmin(by_knots)
    assert spline_score(chosen["knots"].item()) <= min(by_knots) * (1 + 10 / direct.kish(w))
    expected = direct.series(at=np.array([0.5]), knots=chosen["knots"].item(), **rows)
    direct.assert_close(chosen, expected, 1)


def test_automatic_bins_balance_bias_and_variance():
    """For a line through uniform x, J bins have an integrated squared error of slope²/(12J²) + σ²J/n."""
    rng, n = np.random.default_rng(0), 50_000
    x = rng.random(n)
    result = kde(pl.DataFrame({"x": x, "y": 4 * x + rng.normal(size=n)})).binscatter("x", "y")
    bins = np.arange(1, 1000)
    error = 16 / (12 * bins**2) + bins / n
    assert error[len(result) - 1] <= 1.1 * error.min()


def test_two_effects_of_100_000_levels_each():
    rng = np.random.default_rng(0)
    worker, firm = rng.integers(100_000, size=(2, 500_000))
    skill, premium = rng.normal(size=(2, 100_000))
    x = rng.normal(size=len(worker)) + skill[worker]
    frame = pl.DataFrame({"x": x, "y": x**2 + skill[worker] + premium[firm], "worker": worker, "firm": firm})
    slopes = kde(frame).series("x", "y", degree=2, derivative=1, absorb=["worker", "firm"], at=[-1, 2], ci=None)
    assert slopes["estimate"].to_list() == pytest.approx([-2, 4], abs=1e-7)


@pytest.mark.parametrize("stray", [1e5, -1e20])
def test_a_stray_x_does_not_choose_the_bins(stray):
    rng = np.random.default_rng(1)
    x = rng.normal(size=3000)
    clean = pl.DataFrame({"x": x, "y": np.sin(x) + rng.normal(0, 0.3, 3000)})
    dirty = pl.concat([clean, pl.DataFrame({"x": [stray], "y": [0.0]})])
    assert kde(dirty).binscatter("x", "y").height == kde(clean).binscatter("x", "y").height


@pytest.mark.parametrize("seed", range(4))
def test_default_spline_does_not_swing_between_the_values_of_a_discrete_x(seed):
    rng = np.random.default_rng(seed)
    x = (18 - rng.geometric(0.25, 20_000) + 1).clip(0)
    frame = pl.DataFrame({"x": x, "y": x + rng.normal(size=19)[x] + rng.normal(size=len(x))})
    result = kde(frame).series("x", "y")
    assert (result["estimate"] - result["x"]).abs().max() < 4


def with_stray(stray, seed, n=1000, beside=0.3):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n))
    return pl.DataFrame({"a": [*a, stray], "b": [*b, beside], "y": [*(np.sin(a) + rng.normal(0, 0.3, n)), 0.0]})


ALONG_A = pl.DataFrame({"a": np.linspace(-1, 1, 9), "b": 0.0})


@pytest.mark.parametrize("x", [["a"], ["a", "b"]])
@pytest.mark.parametrize("stray", [1e3, 99_999.0, 3e5, 1e9])
@pytest.mark.parametrize("beside", [0.0, 0.3])
@pytest.mark.parametrize("seed", range(4))
def test_a_stray_x_does_not_throw_the_default_series(seed, beside, stray, x):
    result = kde(with_stray(stray, seed, beside=beside)).series(x, "y", at=ALONG_A.select(x))
    assert np.abs(result["estimate"].to_numpy() - np.sin(ALONG_A["a"].to_numpy())).max() < 0.15
    assert (result["ci_upper"] - result["ci_lower"]).to_numpy().max() < 0.5


@pytest.mark.parametrize("stray", [1e3, 1e6, 1e9])
def test_polynomial_in_two_columns_with_a_stray_matches_exact_arithmetic(stray):
    frame = with_stray(stray, 0, n=60)

    def monomials(rows):
        return np.array(
            [[Fraction(a) ** i * Fraction(b) ** j for i in range(3) for j in range(3 - i)] for a, b in rows]
        )

    design = monomials(frame.select("a", "b").rows())
    system = design.T @ np.column_stack([design, list(map(Fraction, frame["y"]))])
    for k in range(len(system)):  # Gauss–Jordan
        pivot = system[k] / system[k, k]
        system = system - np.outer(system[:, k], pivot)
        system[k] = pivot
    exact = (monomials(ALONG_A.rows()) @ system[:, -1]).astype(float)
    result = kde(frame).series(["a", "b"], "y", degree=2, at=ALONG_A, ci=None)
    assert np.abs(result["estimate"].to_numpy() - exact).max() < 1e-6


def test_a_stray_does_not_hide_that_a_point_is_unidentified():
    frame = with_stray(1e4, 0).with_columns(b=(pl.col("b") > 0).cast(pl.Float64))
    result = kde(frame).series(["a", "b"], "y", degree=3, at=[[0, 0], [0, 0.5], [0, 1]], ci=None)
    assert result["estimate"].is_null().to_list() == [False, True, False]


def test_a_stray_past_the_limit_gets_a_note():
    with pytest.warns(KdeWarning, match="too large"):
        assert kde(with_stray(1e30, 0)).series(["a", "b"], "y", at=ALONG_A)["estimate"].null_count() == len(ALONG_A)
