"""What must hold for any data. The tuning that a rule chooses is part of each property."""

from operator import methodcaller

import numpy as np
import polars as pl
import pytest
from calls import assert_agree, assert_near, call, eager, floats, split, streamed
from hypothesis import example, given
from hypothesis import strategies as st

pytestmark = pytest.mark.filterwarnings("ignore::polars_kde.KdeWarning")

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "flat": lambda rng, n: rng.uniform(-2, 2, n),
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "heavy": lambda rng, n: rng.standard_t(2, n),
    "two modes": lambda rng, n: rng.normal(size=n) / 4 + rng.choice([-3, 3], n),
    "rounded": lambda rng, n: np.round(rng.normal(size=n) * 4) / 4,
    "many zeros": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.4),
    "outlier": lambda rng, n: np.append(rng.normal(size=n - 1), 5000),
}
KERNELS = st.sampled_from(["gaussian", "triangular", "epanechnikov", "biweight", "triweight", "tricube", "cosine"])
DENSITY_RULES = st.sampled_from(["plugin", "normal", "silverman", "sheather_jones", "isj"])
SEARCHED = 1e-4  # a bandwidth that is searched for is known to about this


def rows(shape, n, seed):
    rng = np.random.default_rng(seed)
    x = np.round(SHAPES[shape](rng, n) * 2**20) / 2**20  # so that adding an offset is exact
    y = np.round((np.tanh(x) + rng.normal(0, 0.3, n)) * 2**20) / 2**20
    return pl.DataFrame({"x": x, "y": y, "w": rng.uniform(0.1, 4, n), "k": rng.integers(0, 4, n)})


class Data(tuple):
    """Prints as its recipe."""

    @property
    def frame(self):
        return rows(*self)


def data(sizes=(1, 2, 3, 7, 40, 300, 2500)):
    return st.tuples(st.sampled_from(list(SHAPES)), st.sampled_from(sizes), st.integers(0, 999)).map(Data)


def methods(**varied):
    """Calls of the methods that take points, with these options."""
    common = {"ci": st.sampled_from(["robust", "conventional"]), **varied}
    kernel, x, xy = {"kernel": KERNELS, **common}, [st.just("x")], [st.just("x"), st.just("y")]
    rules = st.sampled_from(["plugin", "rule_of_thumb"])
    return st.one_of(
        st.builds(call, st.just("density"), *x, bandwidth=DENSITY_RULES, **kernel),
        st.builds(call, st.just("nw"), *xy, bandwidth=rules, **kernel),
        st.builds(call, st.just("locpoly"), *xy, bandwidth=rules, **kernel),
        st.builds(call, st.just("series"), *xy, degree=st.sampled_from([None, 2, "cv"]), **common),
    )


CURVES = methods(grid=st.just(12))
ANY_METHOD = st.one_of(
    CURVES,
    st.sampled_from(
        [
            call("histogram", "x"),
            call("pmf", "x"),
            call("ecdf", "x"),
            call("binscatter", "x", "y"),
            call("binscatter", "x", "y", bins=4, spacing="even"),
            call("bandwidth", "x", "y"),
            call("cv", "x", bandwidths=[0.3, 1]),
        ]
    ),
)
WEIGHTS = st.sampled_from([None, "w"])


class _Recorder:
    def __getattr__(self, name):
        return lambda *columns, **options: (name, columns, options)


def run(frame, method: methodcaller, way=eager, **more):
    name, columns, options = method(_Recorder())
    return way(frame, call(name, *columns, **options | more))


def curve(result, factor=1.0, offset=0.0):
    """The estimates with their errors and intervals, in other units."""
    ends = (pl.col("estimate", "ci_lower", "ci_upper") - offset) / factor
    return result.select(ends, pl.col("std_error") / factor, "n", "note")


def inner_points(frame):
    return np.quantile(frame["x"], [0.2, 0.5, 0.8], method="nearest") + 2.0**-8


@given(data(), methods(), st.sampled_from([2.0**-40, 1 / 3, 1, 1000, 2.0**50]), st.sampled_from([0, -37, 2**24]))
def test_units_of_x_do_not_matter(data, method, scale, shift):
    frame, at = data.frame, inner_points(data.frame)
    shift = shift if scale != 1 / 3 else 0  # which would round x
    got = run(frame.with_columns((pl.col("x") + shift) * scale), method, at=(at + shift) * scale)
    want = run(frame, method, at=at)
    assert_agree(curve(got, 1 / scale if "'density'" in repr(method) else 1), curve(want), SEARCHED)


@given(data(), methods(), st.sampled_from([2.0**-40, 7, 2.0**50]), st.sampled_from([0, -37, 2**20]))
def test_units_of_y_do_not_matter(data, method, scale, shift):
    frame, at = data.frame, inner_points(data.frame)
    got = run(frame.with_columns((pl.col("y") + shift) * scale), method, at=at)
    units = () if "'density'" in repr(method) else (scale, shift * scale)
    assert_agree(curve(got, *units), curve(run(frame, method, at=at)), SEARCHED)


@given(data(), ANY_METHOD, st.sampled_from([1e-250, 0.3, 1e250]))
def test_size_of_the_weights_does_not_matter(data, method, scale):
    assert_agree(run(data.frame, method, weights=pl.col("w") * scale), run(data.frame, method, weights="w"))


@given(data(), ANY_METHOD)
def test_equal_weights_are_no_weights(data, method):
    assert_agree(run(data.frame, method, weights=pl.lit(0.7)), run(data.frame, method))


@given(data(), ANY_METHOD, WEIGHTS, st.sampled_from([eager, streamed]))
def test_order_and_chunks_do_not_matter(data, method, weights, way):
    shuffled = pl.concat(split(data.frame.sample(fraction=1, shuffle=True, seed=0), 0.1, 0.5), rechunk=False)
    assert_agree(run(shuffled, method, way, weights=weights), run(data.frame, method, weights=weights))


@given(data(), data(), ANY_METHOD, WEIGHTS)
@example(Data(("outlier", 40, 0)), Data(("normal", 3, 0)), call("nw", "x", "y", grid=12), None)
def test_group_gets_what_it_would_get_alone(data, other, method, weights):
    neighbours = other.frame.with_columns(pl.col("x", "y", "w") * 1e4, g=pl.int_range(pl.len(), dtype=pl.Int32) % 2 * 2)
    together = run(pl.concat([neighbours, data.frame.with_columns(g=1)]), method, by="g", weights=weights)
    assert_agree(together.filter(g=1).drop("g"), run(data.frame, method, weights=weights))


@given(data((3, 7, 40, 300, 1800)), ANY_METHOD, WEIGHTS)
def test_counts_are_repeated_rows(data, method, weights):
    frame = data.frame.with_columns(pl.col("k") + (pl.int_range(pl.len()) == 0))
    repeated = frame[np.repeat(np.arange(frame.height), frame["k"])]
    assert_agree(run(frame, method, counts="k", weights=weights), run(repeated, method, weights=weights))


@given(data(), methods(), st.lists(st.floats(-1e4, 1e4), max_size=4), st.sampled_from([0, 700]))
def test_estimate_does_not_depend_on_the_other_points(data, method, far, n_near):
    at = inner_points(data.frame)
    crowded = run(data.frame, method, at=[*far, *np.linspace(-3, 3, n_near), *at])
    assert_agree(crowded.tail(len(at)), run(data.frame, method, at=at))


@given(data((7, 40, 300, 2500)), KERNELS | st.just("uniform"), DENSITY_RULES, WEIGHTS, st.booleans())
@example(Data(("heavy", 7, 0)), "uniform", "plugin", None, False)
@example(Data(("outlier", 7, 0)), "gaussian", "plugin", None, False)
def test_density_is_never_negative_and_has_area_one(data, kernel, rule, weights, bounded):
    frame = data.frame.vstack(rows("normal", 2, 0))
    options = {"bounds": (frame["x"].min(), None), "boundary": "reflect"} if bounded else {}
    result = frame.kde.density("x", kernel=kernel, bandwidth=rule, weights=weights, **options)
    assert result["note"].null_count() == result.height
    assert result["ci_lower"].min() >= 0
    assert np.trapezoid(floats(result), result["x"]) == pytest.approx(1, abs=0.05)


@given(data(), WEIGHTS)
def test_shares_add_up_to_one(data, weights):
    bars, masses, steps = (run(data.frame, call(name, "x"), weights=weights) for name in ("histogram", "pmf", "ecdf"))
    assert_near(floats(masses).cumsum(), floats(steps), 1e-9)
    assert steps["estimate"][-1] == pytest.approx(1)
    if bars["note"][0] is None:
        assert (bars["estimate"] * (bars["bin_right"] - bars["bin_left"])).sum() == pytest.approx(1)


AWKWARD = st.sampled_from([0, 1, 1 + 2**-52, -1, 1e-300, 1e-12, 1e15, -1e100, None, np.nan, np.inf]) | st.floats(-9, 9)
RAW = st.lists(st.tuples(AWKWARD, AWKWARD, st.sampled_from([0, 1e-30, 1, 2, 1e30, None])), max_size=12).map(
    lambda cells: pl.DataFrame(cells, dict.fromkeys("xyw", pl.Float64), orient="row")
)


@given(RAW | data().map(lambda data: data.frame), ANY_METHOD, WEIGHTS)
def test_results_are_finite_or_null_with_a_note_and_the_input_is_untouched(frame, method, weights):
    before = frame.to_numpy().copy()
    with np.errstate(all="raise"):
        result = run(frame, method, weights=weights)
    np.testing.assert_array_equal(frame.to_numpy(), before)
    for values in result.select(pl.col(pl.Float64)):
        assert values.is_finite().all(), values.name
        assert (values.is_not_null() | result["note"].is_not_null()).all(), values.name
    if "estimate" in result.columns:
        assert result.select(pl.col("estimate").is_between("ci_lower", "ci_upper").all()).item()
        assert (result["std_error"] >= 0).all()
