"""Bandwidth rules and cross-validation scores against sums over all pairs of rows."""

import math
from itertools import pairwise

import direct
import numpy as np
import polars as pl
import pytest
from direct import KERNELS, SHAPES, label, make_frame, make_groups
from scipy import optimize, special

from polars_kde import kde

ROUGHNESS = direct.roughness("gaussian")


def chosen(frame, method, *y, **options):
    return kde(frame).bandwidth("x", *y, method=method, **options)["bandwidth"].item()


def robust_scale(x, w, normal_iqr):
    x = x - np.median(x)
    iqr = direct.quantile(x, w, 0.75) - direct.quantile(x, w, 0.25)
    return min(direct.sd(x, w), iqr / normal_iqr or np.inf)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"weights": "w", "counts": "k"}], ids=label)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("n", [50, 30_000])
def test_rules_of_thumb_are_exact(n, shape, options):
    frame = make_frame(n, shape)
    x, w = direct.columns(frame, **options).values()
    rate = direct.kish(w) ** -0.2
    assert chosen(frame, "silverman", **options) == pytest.approx(0.9 * robust_scale(x, w, 1.34) * rate, rel=1e-6)
    assert chosen(frame, "normal", **options) == pytest.approx((4 / 3) ** 0.2 * direct.sd(x, w) * rate, rel=1e-6)


def test_silverman_by_group():
    frame = make_groups([5, 20_000, 2049, 8, 3000], "heavy_tails")
    groups = (direct.columns(frame.filter(g=g), weights="w") for g in range(5))
    expected = [0.9 * robust_scale(**rows, normal_iqr=1.34) * direct.kish(rows["w"]) ** -0.2 for rows in groups]
    result = kde(frame).bandwidth("x", by="g", method="silverman", weights="w")
    np.testing.assert_allclose(result["bandwidth"], expected, rtol=1e-9)


def functional(x, w, order, pilot):
    """The estimate of ∫(f⁽ʳ⁾)² from all pairs of rows."""
    pairs = direct.shape_at("gaussian", np.subtract.outer(x, x) / pilot, 2 * order)
    return (-1) ** order * (w @ pairs @ w) / w.sum() ** 2 / pilot ** (2 * order + 1)


def plugin(x, w):
    n, scale = direct.kish(w), robust_scale(x, w, 1.349)
    fourth = 105 / (32 * math.sqrt(math.pi) * scale**9)
    third = functional(x, w, 3, (30 / math.sqrt(2 * math.pi) / (fourth * n)) ** (1 / 9))
    second = functional(x, w, 2, (6 / math.sqrt(2 * math.pi) / (third * n)) ** (1 / 7))
    return (ROUGHNESS / (second * n)) ** 0.2


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape != "rounded"])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}], ids=label)
def test_plugin(options, shape):
    frame = make_frame(400, shape)
    assert chosen(frame, "plugin", **options) == pytest.approx(plugin(**direct.columns(frame, **options)), rel=0.01)


@pytest.mark.parametrize("shape", ["outlier", "heavy_tails"])
def test_plugin_of_a_large_group(shape):
    frame = make_frame(2100, shape)
    assert chosen(frame, "plugin") == pytest.approx(plugin(**direct.columns(frame)), rel=5e-3)


@pytest.mark.parametrize("shape", ["normal", "skewed", "outlier", "heavy_tails"])
def test_sheather_jones_solves_its_equation(shape):
    frame = make_frame(400, shape)
    x, w = direct.columns(frame).values()
    n, scale, h = len(x), robust_scale(x, w, 1.349), chosen(frame, "sheather_jones")
    ratio = functional(x, w, 2, 1.24 * scale * n ** (-1 / 7)) / functional(x, w, 3, 1.23 * scale * n ** (-1 / 9))
    curvature = functional(x, w, 2, 1.357 * ratio ** (1 / 7) * h ** (5 / 7)) * n / (n - 1)
    assert h == pytest.approx((ROUGHNESS / (curvature * n)) ** 0.2, rel=5e-3)


@pytest.mark.parametrize("shape", ["normal", "skewed", "gaps", "outlier"])
def test_improved_sheather_jones_is_a_fixed_point(shape):
    frame = make_frame(400, shape)
    x, w = direct.columns(frame).values()
    h = chosen(frame, "isj")
    value = functional(x, w, 7, math.sqrt(2) * h)
    for order in range(6, 1, -1):
        constant = (1 + 2 ** -(order + 0.5)) / 3 * special.factorial2(2 * order - 1) / math.sqrt(math.pi / 2)
        value = functional(x, w, order, math.sqrt(2) * (constant / (len(x) * value)) ** (1 / (2 * order + 3)))
    assert h == pytest.approx((ROUGHNESS / (value * len(x))) ** 0.2, rel=0.01)


def test_pooled_is_the_median_plugin():
    frame = make_groups([40, 3000, 90, 200])
    own = kde(frame).bandwidth("x", by="g")["bandwidth"]
    np.testing.assert_allclose(kde(frame).density("x", by="g", bandwidth="pooled")["bandwidth"], own.median())


@pytest.mark.parametrize("method", ["plugin", "sheather_jones", "isj", "cv", "likelihood_cv"])
def test_rounded_data_get_half_a_step(method):
    ages = make_frame(50_000).with_columns((pl.col("x") * 3 + 40).round())
    assert 0.5 <= chosen(ages, method) < 1


def pair_convolution(kernel, u):
    """∫K(t)K(t − u)dt, piece by piece between the kinks."""
    if kernel == "gaussian":
        return direct.kernel_at(kernel, u / math.sqrt(2)) / math.sqrt(2)
    u = np.minimum(np.abs(u), 2)
    cuts, total = np.sort(np.clip([u - 1, 0 * u, u, 0 * u + 1], u - 1, 1), axis=0), 0
    for a, b in pairwise(cuts):
        for node, weight in zip(*np.polynomial.legendre.leggauss(10), strict=True):
            t = (a + b) / 2 + (b - a) / 2 * node
            total += weight * (b - a) / 2 * direct.kernel_at(kernel, t) * direct.kernel_at(kernel, t - u)
    return total


def kept_weights(w, cluster):
    """Row i holds the weights of the rows that row i is predicted from."""
    fold = np.arange(len(w)) if cluster is None else cluster
    return w * (fold[:, None] != fold)


def left_out_density(x, w, h, kernel="gaussian", cluster=None):
    kept = kept_weights(w, cluster)
    return (kept * direct.kernel_at(kernel, np.subtract.outer(x, x) / h)).sum(axis=1) / kept.sum(axis=1) / h


def density_score(x, w, h, kernel="gaussian", cluster=None):
    integral = w @ pair_convolution(kernel, np.subtract.outer(x, x) / h) @ w / w.sum() ** 2 / h
    return integral - 2 * np.average(left_out_density(x, w, h, kernel, cluster), weights=w)


def regression_score(x, y, w, h, kernel="gaussian", degree=1, cluster=None):
    u = (x - x[:, None]) / h
    weighted, moments, with_y = kept_weights(w, cluster) * direct.kernel_at(kernel, u), [], []
    for _ in range(2 * degree + 1):
        moments.append(weighted.sum(axis=1))
        with_y.append(weighted @ y)
        weighted *= u
    gram = np.transpose(moments)[:, np.add.outer(range(degree + 1), range(degree + 1))]
    predicted = np.linalg.solve(gram, np.transpose(with_y[: degree + 1])[..., None])[:, 0, 0]
    return np.average((y - predicted) ** 2, weights=w)


def check_scores(frame, bandwidths, *y, **options):
    names, rest = direct.split(options)
    rows, score = direct.columns(frame, "x", *y, **names), regression_score if y else density_score
    result = kde(frame).cv("x", *y, bandwidths=bandwidths, **options)
    np.testing.assert_allclose(result["score"], [score(**rows, h=h, **rest) for h in bandwidths], rtol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
def test_scores_with_every_kernel(kernel):
    frame = make_frame(120, "uniform")
    check_scores(frame, [0.01, 0.2, 3], kernel=kernel)
    check_scores(frame, [0.1, 0.3, 3], "y", kernel=kernel)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w"},
        {"counts": "k"},
        {"weights": "w", "counts": "k"},
        {"cluster": "firm"},
        {"cluster": "firm", "weights": "w"},
    ],
    ids=label,
)
def test_scores_with_weights_counts_and_clusters(options, tied):
    frame = make_frame(200, "uniform").with_columns(pl.col("x").round(2 if tied else 15))
    check_scores(frame, [0.03, 0.2], **options)
    for degree in (0, 1, 2):
        check_scores(frame, [0.03, 0.2], "y", degree=degree, **options)


@pytest.mark.parametrize("options", [{"weights": "w"}, {"cluster": "firm"}], ids=label)
def test_scores_of_a_large_group(options):
    frame = make_frame(2100, "uniform")
    check_scores(frame, [0.02], **options)
    check_scores(frame, [0.02], "y", **options)


def test_very_many_clusters_are_left_out_whole():
    """Each row has a twin in its cluster, which would give it away."""
    frame = make_frame(1500, "uniform").with_columns(firm=pl.int_range(pl.len()))
    (score,) = kde(pl.concat([frame, frame])).cv("x", "y", bandwidths=[0.005], cluster="firm")["score"]
    assert score == pytest.approx(regression_score(**direct.columns(frame, y="y"), h=0.005), rel=0.02)


def test_folds_score_about_as_single_rows_do():
    frame = kde(make_frame(4000, "uniform"))
    single, folded = (frame.cv("x", "y", bandwidths=[0.01, 0.1], folds=folds)["score"] for folds in (None, 10))
    assert (single != folded).all()
    np.testing.assert_allclose(folded, single, rtol=0.01)


def lowest(score, ladder):
    """The lowest score, and how many local minima there are."""
    scores = np.array([score(h) for h in ladder])
    best = scores.argmin()
    assert 0 < best < len(ladder) - 1
    refined = optimize.minimize_scalar(score, bounds=ladder[[best - 1, best + 1]])
    return refined.fun, np.count_nonzero((scores[1:-1] < scores[:-2]) & (scores[1:-1] < scores[2:]))


@pytest.mark.parametrize("ripple", [0.36, 0.6])
def test_regression_cv_finds_the_best_of_two_minima(ripple):
    """A small bandwidth follows the ripple and a large one ignores it. Its height decides which is better."""
    rng = np.random.default_rng(2)
    x = rng.random(400)
    y = np.sin(5 * x) + ripple * np.sin(150 * x) + rng.normal(size=400) * 0.6

    def score(h):
        return regression_score(x, y, np.ones(400), h)

    best, minima = lowest(score, np.geomspace(0.003, 0.5, 30))
    assert minima > 1
    assert score(chosen(pl.DataFrame({"x": x, "y": y}), "cv", "y")) <= best * (1 + 1e-4)


@pytest.mark.parametrize("share", [0.15, 0.5])
def test_density_cv_finds_the_best_of_two_minima(share):
    """A bell with a share of its rows in narrow claws."""
    rng = np.random.default_rng(1)
    claws = rng.integers(-2, 3, 400) / 2 + rng.normal(size=400) * 0.03
    x = np.where(rng.random(400) < share, claws, rng.normal(size=400))

    def score(h):
        return density_score(x, np.ones(400), h)

    best, _ = lowest(score, np.geomspace(0.004, 2, 30))
    assert score(chosen(pl.DataFrame({"x": x}), "cv")) <= best + 1e-4 * abs(best)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "firm"}], ids=label)
def test_cross_validation_minimises_its_score(options):
    frame = make_frame(250)
    rows, ladder = direct.columns(frame, **options), np.geomspace(0.05, 2, 15)
    scores = {
        "cv": lambda h: density_score(**rows, h=h),
        "likelihood_cv": lambda h: -np.average(np.log(left_out_density(**rows, h=h)), weights=rows["w"]),
    }
    for method, score in scores.items():
        assert score(chosen(frame, method, **options)) == pytest.approx(lowest(score, ladder)[0], rel=2e-4)


def test_cv_of_a_large_group_minimises_the_score_curve():
    frame = make_frame(8000, "uniform").with_columns(pl.col("y") + (pl.col("x") * 20).sin())
    for y in ([], ["y"]):
        h = chosen(frame, "cv", *y)
        scores = kde(frame).cv("x", *y, bandwidths=h * 2.0 ** np.arange(-2, 2.5, 0.5))["score"]
        assert scores[4] <= scores.min() + 1e-4 * abs(scores.min())


def test_rule_of_thumb_is_fan_and_gijbels():
    frame = make_frame(1500, "uniform").with_columns(pl.col("y") + (pl.col("x") * 6).sin())
    x, y = frame["x"].to_numpy(), frame["y"].to_numpy()
    quartic = np.polynomial.Polynomial.fit(x, y, 4)
    noise = np.sum((y - quartic(x)) ** 2) / (len(x) - 5)
    expected = (ROUGHNESS * noise * np.ptp(x) / np.sum(quartic.deriv(2)(x) ** 2)) ** 0.2
    assert chosen(frame, "rule_of_thumb", "y") == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("n", [2000, 100_000])
@pytest.mark.parametrize("derivative", [0, 1])
def test_regression_plugin_is_near_the_asymptotic_optimum(derivative, n):
    rng = np.random.default_rng(0)
    x = rng.random(n)
    frame = pl.DataFrame({"x": x, "y": np.sin(4 * np.pi * x) + rng.normal(size=n) / 2})
    # The Gaussian's constants for a local line and for a local quadratic's slope, from Fan and Gijbels, table 3.2.
    constant, order = (0.776, 0.884)[derivative], derivative + 2
    best = constant * (0.25 / (n * (4 * np.pi) ** (2 * order) / 2)) ** (1 / (2 * order + 1))
    h = kde(frame).locpoly("x", "y", derivative=derivative, at=[0.5])["bandwidth"].item()
    assert h == pytest.approx(best, rel=0.15)


@pytest.mark.parametrize("n", [300, 20_000])
@pytest.mark.parametrize(("method", "y"), [("plugin", []), ("cv", []), ("plugin", ["y"]), ("cv", ["y"])], ids=str)
def test_a_stray_row_barely_moves_the_bandwidth(method, y, n):
    frame = make_frame(n, "outlier")
    assert chosen(frame, method, *y) == pytest.approx(chosen(frame[:-1], method, *y), rel=0.1)


@pytest.mark.parametrize("rule", ["plugin", "sheather_jones", "isj", "cv", "likelihood_cv"])
@pytest.mark.parametrize("n", [2_000, 200_000])
@pytest.mark.parametrize("heap", ["round numbers", "zeros"])
def test_heaps_do_not_pull_a_rule_down(heap, n, rule):
    rng = np.random.default_rng(n)
    x = rng.normal(40, 10, n)
    heaped = np.where(rng.random(n) < 0.3, (x / 5).round() * 5 if heap == "round numbers" else 0, x)
    h = kde(pl.DataFrame({"x": heaped})).bandwidth("x", method=rule)["bandwidth"].item()
    assert 0.45 < h / (10.59 * n**-0.2) < 1.5
