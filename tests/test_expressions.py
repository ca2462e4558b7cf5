"""Expressions give each row the value that the frame's method gives at that row's x."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from calls import LARGE, SMALL, assert_near, direct_density, direct_fit, floats, gaussian, kde_warnings, survey
from polars.testing import assert_frame_equal
from scipy.special import logsumexp

from polars_kde import KdeError, kde

X, Y = pl.col("x"), pl.col("y")
METHODS = ["density", "nw", "locpoly", "series"]
every_method = pytest.mark.parametrize("method", METHODS)
both_sizes = pytest.mark.parametrize("n", [SMALL, LARGE])


def fit(method, x="x", **options):
    expression = pl.col(x).kde.density(**options) if method == "density" else getattr(Y.kde, method)(x=x, **options)
    return expression.alias("estimate")


def at_rows(frame, method, rows, x="x", **options):
    columns = [x] if method == "density" else [x, "y"]
    return floats(getattr(frame.kde, method)(*columns, at=rows, ci=None, **options))


@both_sizes
@pytest.mark.parametrize(
    ("method", "options"),
    [
        *((method, {}) for method in METHODS),
        *((method, {"weights": "w", "counts": "k"}) for method in METHODS),
        ("density", {"bounds": (0, None), "kernel": "biweight", "adjust": 1.5}),
        ("density", {"bounds": (0, None), "boundary": "reflect"}),
        ("density", {"transform": "log"}),
        ("density", {"derivative": 1}),
        ("density", {"cumulative": True}),
        ("density", {"bandwidth": "cv", "cluster": "firm", "folds": 3}),
        ("nw", {"kernel": "uniform", "bandwidth": 0.5}),
        ("nw", {"x": ["x", "z"], "bandwidth": [1, 0.5]}),
        ("locpoly", {"derivative": 1, "bandwidth": 2}),
        ("series", {"degree": 3, "controls": ["z", "sector"], "absorb": "firm"}),
        ("series", {"x": ["x", "z"], "degree": 2}),
    ],
    ids=str,
)
def test_rows_get_the_frame_methods_values(method, options, n):
    frame = survey(n)
    got = frame.select(fit(method, **options))
    assert got.height == n
    assert_near(floats(got)[:60], at_rows(frame, method, frame.head(60), **options), 2e-6)


@every_method
def test_by_over_and_agg_agree_eagerly_and_lazily(method):
    frame = survey(SMALL).with_row_index()
    want = np.empty(SMALL)
    for group in frame.partition_by("g"):
        want[group["index"]] = at_rows(group, method, group["x"])
    for expression in (fit(method, by="g"), fit(method).over("g")):
        assert_near(floats(frame.with_columns(expression)), want, 2e-6)
        for engine in ("in-memory", "streaming"):
            assert_near(floats(frame.lazy().with_columns(expression).collect(engine=engine)), want, 2e-6)
    lists = frame.lazy().group_by("g").agg("index", fit(method)).collect()
    assert_near(floats(lists.explode("index", "estimate", empty_as_null=False).sort("index")), want, 2e-6)


def test_later_filters_and_slices_do_not_reach_the_fit():
    scored = survey(SMALL).with_columns(fit("density"))
    pending = survey(SMALL).lazy().with_columns(fit("density"))
    assert pending.collect_schema() == scored.schema
    assert_frame_equal(pending.filter(X > 4).head(9).collect(), scored.filter(X > 4).head(9))
    assert_frame_equal(pending.head(9).collect(), scored.head(9))
    rare = survey(SMALL).lazy().filter(fit("density") < 0.05).filter(X > 4).collect()
    assert 0 < rare.height < SMALL
    assert_frame_equal(rare, scored.filter(pl.col("estimate") < 0.05, X > 4).drop("estimate"))


def test_two_fits_of_one_column_stay_apart():
    frame = survey(SMALL)
    both = frame.lazy().select(a=fit("density", bandwidth=0.3), b=fit("density", bandwidth=2)).collect()
    assert_near(floats(both, "a"), direct_density(frame["x"], frame["x"], 0.3))
    assert_near(floats(both, "b"), direct_density(frame["x"], frame["x"], 2))


@both_sizes
@pytest.mark.parametrize("method", ["density", "nw", "locpoly"])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"counts": "k"}, {"weights": "w", "counts": "k"}], ids=str)
def test_leave_one_out_drops_one_row(method, options, n):
    frame = survey(n)
    x, y = floats(frame, "x"), floats(frame, "y")
    each = floats(frame, "w") if "weights" in options else np.ones(n)
    total = each * (floats(frame, "k") if "counts" in options else 1)
    rows, want = [0, 1, 2, 3, x.argmin(), x.argmax()], []
    for row in rows:
        weights = total - each * (np.arange(n) == row)
        want += (
            [*direct_density(x, x[[row]], 0.8, weights)]
            if method == "density"
            else [*direct_fit(x, y, x[[row]], 0.8, int(method == "locpoly"), weights)]
        )
    assert_near(floats(frame.select(fit(method, bandwidth=0.8, leave_one_out=True, **options)))[rows], want)


@both_sizes
def test_log_density_of_an_outlier_is_accurate(n):
    x = np.append(floats(survey(n), "x"), [-30, 900])
    got = pl.DataFrame({"x": x}).select(fit("density", bandwidth=0.5, log=True, leave_one_out=True))
    rows = [0, n, n + 1]
    want = [logsumexp(-2 * (np.delete(x, row) - x[row]) ** 2) + np.log(gaussian(0, 0, 0.5) / (n + 1)) for row in rows]
    np.testing.assert_allclose(floats(got)[rows], want, rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"leave_one_out": True}], ids=str)
@every_method
def test_rows_without_y_or_weight_are_scored_and_rows_without_x_are_null(method, options):
    known, options = survey(SMALL).select("g", "x", "y", "w"), {} if method == "series" else options
    new = pl.DataFrame({"g": "a", "x": [2.0, 3.0, 4.0, None], "y": [None, 9.0, 9.0, 1.0], "w": [0.0, 0.0, None, 1.0]})
    got = floats(pl.concat([new, known]).select(fit(method, by="g", weights="w", **options)))
    assert_near(got[:4], [*at_rows(known.filter(g="a"), method, [2, 3, 4], weights="w"), np.nan], 2e-6)
    assert_near(got[4:], floats(known.select(fit(method, by="g", weights="w", **options))), 2e-6)


@every_method
def test_group_that_cannot_be_estimated_is_null(method):
    good = survey(SMALL).select("x", "y", g=pl.lit("good"))
    bad = pl.DataFrame({"x": [1.0, 1.0, None, np.inf], "y": 1.0, "g": ["flat", "flat", "empty", "empty"]})
    with kde_warnings() as messages:
        got = pl.concat([bad, good]).select(fit(method, by="g"))
    assert len(messages) == 2
    assert got["estimate"].head(4).to_list() == [None] * 4
    assert_near(floats(got)[4:], floats(good.select(fit(method))), 2e-6)


@every_method
@pytest.mark.parametrize("by", [None, "g"])
def test_empty_and_all_null_columns(method, by):
    assert survey(SMALL).clear().select(fit(method, by=by)).schema == {"estimate": pl.Float64}
    assert survey(SMALL).clear(3).select(fit(method, by=by))["estimate"].to_list() == [None] * 3


def test_each_column_of_a_selector_gets_its_own_fit():
    frame = survey(SMALL)
    got = frame.select(cs.by_name("y", "z").kde.nw(x="x", bandwidth=1))
    assert got.columns == ["y", "z"]
    for name in got.columns:
        assert_near(floats(got, name), direct_fit(frame["x"], frame[name], frame["x"], 1, degree=0))


def test_arguments_may_be_selectors_literals_and_odd_names():
    frame = survey(SMALL)
    want = floats(frame.select(fit("series", degree=2, controls=["z", "w"], by="g")))
    odd = frame.rename({"x": "^x.*$", "g": "*"})
    got = odd.select(fit("series", "^x.*$", degree=2, controls=cs.by_name("z", "w"), by="*", weights=pl.lit(2)))
    assert_near(floats(got), want)


def test_one_column_may_play_several_roles():
    frame = survey(SMALL)
    assert_near(floats(frame.select(kde(X).locpoly(x="x", bandwidth=1, weights="x")), "x"), frame["x"])


@pytest.mark.parametrize("y", [None, "y"])
def test_bandwidth_is_one_value_for_each_group(y):
    frame, expression = survey(SMALL), X.kde.bandwidth(y, weights="w").alias("bandwidth")
    want = frame.kde.bandwidth("x", y, weights="w", by="g").select("g", "bandwidth")
    for source in (frame, frame.lazy()):
        assert_frame_equal(source.group_by("g").agg(expression).sort("g", nulls_last=True).lazy().collect(), want)
    assert_frame_equal(frame.select("g", expression.over("g")).unique().sort("g", nulls_last=True), want)
    assert_frame_equal(frame.select(expression), frame.kde.bandwidth("x", y, weights="w").select("bandwidth"))


def test_hundreds_of_groups_do_not_pile_up_on_one_stack():
    """A Polars thread that waits for a nested query takes on the next group meanwhile."""
    frame = survey(LARGE).with_columns(g=pl.int_range(pl.len()) // 12)
    got = frame.lazy().group_by("g").agg(X.kde.bandwidth(method="normal")).sort("g").collect()
    assert_near(got["x"], frame.kde.bandwidth("x", method="normal", by="g")["bandwidth"])


def test_bandwidth_of_each_column_of_a_selector():
    frame = survey(SMALL).select("x", day=pl.col("age").cast(pl.Date))
    want = [frame.kde.bandwidth(name)["bandwidth"].alias(name) for name in frame.columns]
    assert_frame_equal(frame.select(pl.all().kde.bandwidth()), pl.DataFrame(want))


@pytest.mark.parametrize("x", [[], [None], [2.0, 2.0]], ids=str)
def test_bandwidth_without_spread_is_null(x):
    assert pl.DataFrame({"x": x}, {"x": pl.Float64}).select(X.kde.bandwidth())["x"].to_list() == [None]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (pl.col("sector").kde.density(), "'sector'.*String"),
        (pl.col("sector").kde.bandwidth(), "'sector'.*String"),
        (Y.kde.nw(x="sector"), "'sector'.*String"),
        (X.kde.density(weights="z"), "'z'.*negative"),
        (X.kde.density(weights="z").over("g"), "'z'.*negative"),
        (X.kde.density(bounds=(3, None)), "bounds"),
        (Y.kde.nw(x=X.head(5)), "rows"),
    ],
)
def test_fault_in_the_data_is_raised_when_it_runs(expression, message):
    with pytest.raises(KdeError, match=message):
        survey(SMALL).select(expression)
    with pytest.raises(KdeError, match=message):
        survey(SMALL).lazy().select(expression).collect()


@pytest.mark.parametrize(
    "options",
    [{"adjust": [1, 2]}, {"kernel": "gausian"}, {"bandwidth": -1}, {"log": True, "cumulative": True}, {"by": 3}],
    ids=str,
)
def test_wrong_argument_is_raised_at_once(options):
    with pytest.raises(KdeError, match=next(iter(options))):
        X.kde.density(**options)
