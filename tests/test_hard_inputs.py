"""Inputs on which smoothers commonly go wrong. Each test runs small and in memory, and large and in pieces."""

import numpy as np
import polars as pl
import pytest
from calls import (
    LARGE,
    SMALL,
    assert_agree,
    assert_near,
    call,
    direct_density,
    direct_fit,
    eager,
    floats,
    gaussian,
    kde_warnings,
    split,
    streamed,
    survey,
    threads,
)

RULES = ["plugin", "normal", "silverman", "sheather_jones", "isj", "cv", "likelihood_cv"]
METHODS = {
    "density": ("x",),
    "histogram": ("x",),
    "pmf": ("x",),
    "ecdf": ("x",),
    "nw": ("x", "y"),
    "locpoly": ("x", "y"),
    "series": ("x", "y"),
    "binscatter": ("x", "y"),
    "bandwidth": ("x",),
}
every_method = pytest.mark.parametrize("method", METHODS)


class Setting:
    def __init__(self, n, way):
        self.n, self.way, self.frame, self.rng = n, way, survey(n), np.random.default_rng(n)
        self.x, self.y = floats(self.frame, "x"), floats(self.frame, "y")

    def __call__(self, frame, method, *columns, **options):
        frame = pl.DataFrame(frame) if isinstance(frame, dict) else frame
        return self.way(frame, call(method, *(columns or METHODS[method]), **options))


@pytest.fixture(params=[(SMALL, eager), (LARGE, streamed), (LARGE, threads)], ids=["small", "streamed", "threads"])
def run(request):
    return Setting(*request.param)


@pytest.fixture(params=[(SMALL, streamed), (LARGE, eager)], ids=["small-streamed", "large"])
def sweep(request):
    """Fewer settings, for tests that go through every method or rule."""
    return Setting(*request.param)


def assert_null_with_note(result, column="estimate"):
    assert result.height == result[column].null_count() == result["note"].count() > 0


# Ties and rounding


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("heap", [[7.0], [0.7, 0.1 * 7]], ids=["one value", "neighbouring floats"])
def test_heap_does_not_collapse_the_bandwidth(sweep, rule, heap):
    x = np.where(np.arange(sweep.n) % 10 < 2, sweep.x, sweep.rng.choice(heap, sweep.n))
    h = sweep.way(pl.DataFrame({"x": x}), call("bandwidth", "x", method=rule))["bandwidth"].item()
    assert 0.02 < h / (x.std() * sweep.n**-0.2) < 4


@pytest.mark.parametrize("rule", RULES)
def test_prices_in_steps_of_five_give_one_mode(sweep, rule):
    x = 5 * np.round(sweep.rng.normal(20, 4, sweep.n))
    on_step, between = sweep({"x": x}, "density", bandwidth=rule, at=[100, 102.5])["estimate"]
    assert between / on_step == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("rule", RULES)
def test_rules_work_on_two_or_three_rows(rule):
    frame = pl.DataFrame({"g": [0, 0, 1, 1, 1, 2, 2, 2], "x": [0, 8, 3, 3, 11, -4, 0.5, 4]}, strict=False)
    h = streamed(frame, call("bandwidth", "x", method=rule, by="g"))["bandwidth"]
    assert h.count() == 3
    assert h.is_between(0.05, 40).all()


def test_quantile_bins_keep_ties_together(run):
    x = np.minimum(run.x, 3.0)  # top-coded
    dots = run({"x": x, "y": run.y}, "binscatter", bins=8)
    bin_of = np.searchsorted(floats(dots, "bin_right"), x)
    assert dots["count"].to_list() == np.bincount(bin_of).tolist()
    assert_near(floats(dots), np.bincount(bin_of, run.y) / np.bincount(bin_of))


def test_regressor_with_three_values(run):
    x = np.digitize(run.x, [1.5, 8]) + 1990.0
    means = [run.y[x == value].mean() for value in (1990, 1991, 1992)]
    assert_near(floats(run({"x": x, "y": run.y}, "binscatter", bins=5)), means)
    for method, degree in (("nw", 0), ("locpoly", 1)):
        result = run({"x": x, "y": run.y}, method, at=[1990.5, 1991])
        assert_near(floats(result), direct_fit(x, run.y, [1990.5, 1991], result["bandwidth"][0], degree))


def test_whole_numbers_fill_their_bins_evenly(run):
    bars = run({"x": np.arange(run.n) % 40}, "histogram")
    assert bars["bin_left"][0] == -0.5
    assert bars["count"].head(-1).n_unique() == 1


def test_values_on_edges_are_counted_by_the_edges_reported(run):
    x = np.arange(run.n) % 58 * 0.01
    for bins in (19, 57):
        bars = run({"x": x}, "histogram", bins=bins)
        assert bars["count"].to_list() == np.histogram(x, [*bars["bin_left"], x.max()])[0].tolist()


# Groups and missing values


@pytest.mark.parametrize("method", ["density", "nw", "locpoly", "series", "bandwidth"])
def test_groups_without_spread_or_rows_do_not_disturb_the_rest(sweep, method):
    good = sweep.frame.select("x", "y", g=pl.lit(None, pl.String))
    bad = pl.DataFrame({"x": [0.3] * 9 + [1.0, None], "y": np.arange(11.0), "g": ["flat"] * 9 + ["lone", "void"]})
    with kde_warnings() as messages:
        result = sweep(pl.concat([bad, good]), method, by="g")
    assert len(messages) == 1
    assert result["g"].head(4).to_list() == ["flat", "lone", "void", None]
    assert_null_with_note(result.head(3), "bandwidth" if method == "bandwidth" else "estimate")
    assert_agree(result[3:].drop("g"), sweep(good, method))


def test_constant_x_needs_no_spread_at_a_given_bandwidth(run):
    frame = {"x": np.full(run.n, 4.2), "y": run.y}
    assert_near(floats(run(frame, "density", bandwidth=2, at=[4, 7])), direct_density([4.2], [4, 7], 2))
    assert_near(floats(run(frame, "nw", bandwidth=2, at=[4, 7], ci=None)), [run.y.mean()] * 2)


@pytest.mark.parametrize(
    "keys",
    [
        pl.Series(["z", "a", None], dtype=pl.Enum(["z", "never", "a"])),
        pl.Series(["a", "z", None], dtype=pl.Categorical),
        pl.Series([-0.0, np.nan, None]),
        pl.Series([False, True, None]),
        pl.Series([{"a": 1}, {"a": 2}, None]),
        pl.Series([[1], [1, 2], None]),
    ],
    ids=lambda keys: str(keys.dtype.base_type()),
)
def test_keys_of_any_dtype_group_as_in_polars(run, keys):
    result = run({"g": keys.gather(np.arange(run.n) % 3), "x": run.x}, "density", by="g", bandwidth=1, at=[3])
    assert result["g"].equals(keys, check_dtypes=True)
    assert_near(floats(result), [direct_density(run.x[start::3], [3], 1)[0] for start in range(3)])


@every_method
def test_unusable_rows_leave_no_trace(sweep, method):
    clean = sweep.frame.select("x", "y", "w")
    junk = pl.DataFrame(
        {"x": [np.nan, -np.inf, 1, None, 1e9, -50], "y": 1e9, "w": [1, 1, np.inf, 1, 0, None]}, clean.schema
    )
    first, second = split(clean, 0.5)
    with kde_warnings() as messages:
        result = sweep(pl.concat([junk, first, junk, second]), method, weights="w")
    assert [message.split()[0] for message in messages] == ["6"]
    assert_agree(result, sweep(clean, method, weights="w"))


# Outliers, tails and gaps


@pytest.mark.parametrize("method", ["density", "nw", "locpoly"])
def test_missing_value_code_changes_neither_the_bandwidth_nor_the_picture(run, method):
    frame, probes = {"x": np.append(run.x, -999_999), "y": np.append(run.y, 0)}, np.linspace(2, 7, 30)
    result = run(frame, method).drop_nulls("estimate")
    assert result["bandwidth"][0] == pytest.approx(run(run.frame, method, grid=2)["bandwidth"][0], rel=0.25)
    assert_near(np.interp(probes, result["x"], result["estimate"]), floats(run(frame, method, at=probes)), 0.05)


@pytest.mark.parametrize("shape", ["pareto", "islands"])
def test_default_grid_finds_the_mass(run, shape):
    x = run.rng.pareto(1, run.n) if shape == "pareto" else run.x + 1e4 * (np.arange(run.n) % 3)
    result = run({"x": x}, "density", bandwidth="plugin" if shape == "pareto" else 0.5)
    assert_near(floats(result), direct_density(x, result["x"], result["bandwidth"][0]))
    assert np.trapezoid(floats(result), result["x"]) == pytest.approx(1, abs=0.05)
    assert result["ci_lower"].min() >= 0


@pytest.mark.parametrize("span", [(-500, 508), (3, 3.01), (0, 15)], ids=str)
def test_grid_is_only_where_the_curve_is_read(run, span):
    result = run(run.frame, "density", bandwidth=0.7, grid=3, grid_range=span)
    assert_near(floats(result), direct_density(run.x, np.linspace(*span, 3), 0.7))


def test_outlier_does_not_make_billions_of_bins(run):
    bars = run({"x": np.append(run.x, 4e15)}, "histogram", bins="fd")
    assert bars.height <= 10_000
    assert (bars["count"].sum(), bars["count"][-1]) == (run.n + 1, 1)


def test_window_includes_its_ends_and_an_empty_one_admits_doubt(run):
    result = run({"x": np.arange(run.n) % 6 * 0.5}, "density", kernel="uniform", bandwidth=0.5, at=[-0.5, 1, 3, 9])
    assert_near(floats(result), np.array([1, 3, 1, 0]) / 6)
    assert result["ci_upper"][3] > 0 == result["ci_lower"][3]


@pytest.mark.parametrize("method", ["nw", "locpoly"])
def test_gap_is_null(run, method):
    frame = {"x": run.x + 100 * (np.arange(run.n) % 2), "y": run.y + 50}
    result = run(frame, method, kernel="biweight", bandwidth=1.5, at=[4, 60, 104])
    assert_null_with_note(result[1])
    assert result["estimate"].count() == 2


def test_grid_draws_no_line_where_one_row_would_hold_it_up(run):
    frame = {"x": np.append(run.x, [30, 80]), "y": np.append(run.y, [0, 0])}
    assert_null_with_note(run(frame, "locpoly", bandwidth=1.5, grid_range=(25, 50), grid=6))


def test_far_from_the_data_the_nearest_row_decides(run):
    result = run({"x": np.append(run.x, -1), "y": np.append(run.y, 17)}, "nw", bandwidth=0.2, at=[-300])
    assert result["estimate"].item() == pytest.approx(17)
    assert_null_with_note(result, "std_error")


def test_bounds_and_logs_keep_the_mass_where_x_can_lie(run):
    x, at = run.rng.beta(1, 2, run.n), np.array([0.001, 0.1, 1])
    mirrored = run({"x": x}, "density", bandwidth=0.05, bounds=(0, 1), boundary="reflect", at=[*at, 1.01])
    assert_near(floats(mirrored), [*3 * direct_density(np.concatenate([x, -x, 2 - x]), at, 0.05), 0])
    linear = run({"x": x}, "density", bandwidth=0.2, bounds=(0, 1), at=[-0.01, 0])
    assert linear["estimate"].to_list() == [0, pytest.approx(2, abs=3 * linear["std_error"][1])]
    logged = run({"x": x}, "density", bandwidth=0.4, transform="log", at=at)
    assert_near(floats(logged), direct_density(np.log(x), np.log(at), 0.4) / at)


# Units, dtypes and weights


@every_method
def test_narrow_dtypes_do_not_wrap(sweep, method):
    whole = sweep.frame.select(
        x=(pl.col("x") * 25 - 128).clip(-128, 127).cast(pl.Int8), y=pl.col("y") > 0, w=(pl.col("k") * 80).cast(pl.UInt8)
    )
    got, want = (sweep(frame, method, weights="w") for frame in (whole, whole.cast(pl.Int64)))
    assert_agree(got.cast(dict(want.schema)), want)


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Decimal(10, 3), pl.UInt32, pl.UInt64, pl.Int128], ids=str)
def test_other_numeric_dtypes_are_read_exactly(run, dtype):
    x = pl.Series(run.x * 30 + 2e6).cast(dtype)
    at = 2e6 + np.array([60, 150])
    assert_near(floats(run({"x": x}, "density", bandwidth=9, at=at)), direct_density(x.cast(pl.Float64), at, 9))
    assert run({"x": x}, "pmf")["x"].equals(x.unique().sort(), check_dtypes=True)


@pytest.mark.parametrize(("dtype", "offset"), [(pl.Int64, -(2**62)), (pl.UInt64, 2**64 - 100)], ids=str)
def test_integers_too_large_for_floats_stay_apart(run, dtype, offset):
    age = run.frame["age"]
    frame = {"x": pl.Series([offset + each for each in age], dtype=dtype), "y": run.y}
    at = [offset + 22, offset + 25]
    assert_near(floats(run(frame, "density", bandwidth=2, at=at)), direct_density(age, [22, 25], 2))
    assert_near(floats(run(frame, "locpoly", bandwidth=2, at=at)), direct_fit(age, run.y, [22, 25], 2))
    assert_near(floats(run(frame, "ecdf", at=at)), [(age <= 22).mean(), (age <= 25).mean()])
    assert run(frame, "pmf").height == age.n_unique()


@pytest.mark.parametrize("method", ["nw", "locpoly", "series", "binscatter"])
def test_offsets_cancel_nothing(sweep, method):
    plain = sweep.frame.select((pl.col("x", "y") * 1024).round() / 1024)
    options = {"binscatter": {"bins": 5}, "series": {"degree": 12, "grid": 5}}.get(method, {"bandwidth": 2, "grid": 5})
    got, want = sweep(plain + 2.0**30, method, **options), sweep(plain, method, **options)
    assert_near(floats(got) - 2.0**30, floats(want))
    assert_near(floats(got, "std_error"), floats(want, "std_error"))


def test_one_row_with_nearly_all_the_weight(run):
    w, at = np.append(1e12, np.ones(run.n - 1)), run.x[0] + np.array([0, 0.5])
    result = run({"x": run.x, "w": w}, "density", weights="w", at=at)
    h = result["bandwidth"][0]
    want = direct_density(run.x, at, h, w)
    assert_near(floats(result), want)
    error = np.linalg.norm((gaussian(run.x, at, h) - want[:, None]) * w, axis=1) / w.sum()
    np.testing.assert_allclose(floats(result, "std_error"), error, atol=1e-6 * want.max())


def test_light_rows_keep_their_accuracy(run):
    w = 10 ** (-4 * run.x)
    frame, edges = {"x": run.x, "y": run.y, "w": w}, np.arange(1, 9)
    shares = np.bincount(run.x.astype(int), w)[1:8] / w.sum()
    np.testing.assert_allclose(floats(run(frame, "histogram", bins=edges, weights="w")), shares, rtol=1e-6)
    near = np.abs(run.x - 7) <= 1
    result = run(frame, "nw", kernel="uniform", bandwidth=1, weights="w", at=[7])
    assert_near(floats(result), [np.average(run.y[near], weights=w[near])])


# Degenerate fits


@pytest.mark.parametrize("rule", ["plugin", "rule_of_thumb", "cv"])
@pytest.mark.parametrize("slope", [0, -3])
def test_line_without_noise_comes_back(sweep, rule, slope):
    result = sweep({"x": sweep.x, "y": 11 + slope * sweep.x}, "locpoly", bandwidth=rule, at=[2, 5])
    assert_near(floats(result), [11 + 2 * slope, 11 + 5 * slope])


@pytest.mark.parametrize("method", ["series", "binscatter"])
def test_redundant_controls_are_dropped(run, method):
    options = {"degree": 3} if method == "series" else {"bins": 5}
    controls = ["z", (1 - 2 * pl.col("z")).alias("again"), pl.lit(5).alias("constant"), pl.lit("same")]
    assert_agree(run(run.frame, method, controls=controls, **options), run(run.frame, method, controls="z", **options))


def test_columns_on_a_line_have_no_joint_density(run):
    with kde_warnings() as messages:
        assert_null_with_note(run({"x": run.x, "y": 0.1 * run.x + 3}, "density", ["x", "y"]))
    assert len(messages) == 1


@pytest.mark.filterwarnings("ignore::polars_kde.KdeWarning")
@pytest.mark.parametrize(
    "method",
    [
        call("density", "x", kernel="epanechnikov", weights="w", counts="k"),
        call("series", "x", "y", degree="cv", weights="w"),
        call("nw", ["x", "z"], "y", at=[[3, 0]]),
    ],
    ids=["density", "series", "nw"],
)
def test_spread_too_small_to_square_gives_a_value_or_a_note(method):
    frame = pl.DataFrame(
        {"x": [1e-300, 0, 0], "y": [1e-300, 1, 1e15], "z": [1.0, 1, 5], "w": [1e30, 1, 0], "k": [3, 1, 1]}
    )
    result = eager(frame, method)
    assert result.height > 0
    assert (result["estimate"].is_finite().fill_null(False) | result["note"].is_not_null()).all()


def test_window_with_one_cluster_has_no_error(run):
    result = run(run.frame, "nw", kernel="uniform", bandwidth=0.5, cluster=pl.col("x") // 2, at=[3])
    assert_near(floats(result), [run.y[np.abs(run.x - 3) <= 0.5].mean()])
    assert_null_with_note(result, "std_error")


def test_absorbing_the_clusters_leaves_an_error_at_the_mean(run):
    result = run(run.frame, "series", degree=1, absorb="firm", cluster="firm", at=[run.x.mean()])
    firm_means = run.frame.group_by("firm").agg(pl.col("y").mean())["y"]
    assert result["std_error"].item() == pytest.approx(firm_means.std() / 30**0.5, rel=0.3)


def test_oversmoothed_estimate_stays_inside_its_interval(run):
    result = run(run.frame, "locpoly", bandwidth=3, at=[2, 3, 6])
    assert result.select(pl.col("estimate").is_between("ci_lower", "ci_upper"))["estimate"].to_list() == [True] * 3


# Names


@every_method
@pytest.mark.parametrize(
    ("x", "key"), [("estimate", "n"), ("note", "note_kde"), ("^.*$", "*"), ("", "c1"), ("a b[0].`é`", "row")]
)
def test_any_column_name_is_taken_literally(method, x, key):
    frame = survey(SMALL).select("g", "x", "y")
    want = eager(frame, call(method, *METHODS[method], by="g"))
    renamed = pl.DataFrame({key: frame["g"], x: frame["x"], "y": frame["y"]})
    for way in (eager, streamed):
        got = way(renamed, call(method, x, *METHODS[method][1:], by=key))
        assert got.columns[0] == key
        assert (got.columns[1] == x) == (method != "bandwidth")
        got.columns = want.columns
        assert_agree(got, want)
