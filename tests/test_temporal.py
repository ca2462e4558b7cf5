"""A temporal x gives what its count of seconds, or of days, gives as a number."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from calls import LARGE, SMALL, WAYS, assert_agree, assert_near, call, direct_density, floats, kde_warnings, survey

from polars_kde import KdeError

# The dtype, its first tick, the ticks in a unit of the survey's x (and that as text), and in a unit of the result.
CASES = {
    "date": (pl.Date(), 19_000, 100, "100d", 1),
    "ms-zoned": (pl.Datetime("ms", "America/New_York"), 1_730_600_000_000, 3_600_000, "1h", 1e3),
    "us-before-1970": (pl.Datetime("us"), -(10**15), 86_400 * 10**6, "1d", 1e6),
    "ns": (pl.Datetime("ns", "UTC"), 1_750_000_000_000_000_007, 3000, "3us", 1e9),
    "duration": (pl.Duration("us"), -(10**8), 90 * 10**6, "1m30s", 1e6),
    "time": (pl.Time(), 8 * 3600 * 10**9, 600 * 10**9, "10m", 1e9),
}


class Case:
    def __init__(self, name, n=SMALL):
        self.dtype, self.start, self.step, self.width, self.ticks_per_unit = CASES[name]
        ticks = (pl.col("x") * self.step).cast(pl.Int64)
        self.frame = survey(n).with_columns((ticks + self.start).cast(self.dtype))
        self.plain = survey(n).with_columns(ticks / self.ticks_per_unit)
        self.h = self.step / self.ticks_per_unit

    def values(self, *steps):
        return (pl.Series(steps) * self.step + self.start).cast(self.dtype)

    def numbers(self, values):
        return (values.to_physical().cast(pl.Int64) - self.start).to_numpy() / self.ticks_per_unit

    def widths(self, values):
        return values.dt.total_nanoseconds().to_numpy() / (86_400e9 if self.dtype == pl.Date else 1e9)


every_dtype = pytest.mark.parametrize("name", CASES)


@every_dtype
@pytest.mark.parametrize(("n", "way"), list(zip([SMALL, LARGE, SMALL], WAYS, strict=True)))
def test_curves_equal_those_of_the_numbers(name, n, way):
    case = Case(name, n)
    at = case.values(5, 2, 3)
    for method, columns, options in [
        ("density", ["x"], {}),
        ("density", ["x"], {"derivative": 1}),
        ("density", ["x"], {"cumulative": True}),
        ("nw", ["x", "y"], {"weights": "w"}),
        ("locpoly", ["x", "y"], {"derivative": 1}),
        ("series", ["x", "y"], {"degree": 3, "derivative": 2}),
        ("ecdf", ["x"], {}),
    ]:
        given, plain = ({} if method in ("series", "ecdf") else {"bandwidth": h} for h in (case.width, case.h))
        got = way(case.frame, call(method, *columns, at=at, **options, **given))
        want = getattr(case.plain.kde, method)(*columns, at=case.numbers(at), **options, **plain)
        assert got["x"].equals(at, check_dtypes=True)
        assert_agree(*(result.drop("x", "bandwidth", strict=False) for result in (got, want)))


@every_dtype
@pytest.mark.parametrize("n", [SMALL, LARGE])
def test_default_density_is_exact_at_the_points_and_bandwidth_that_it_reports(name, n):
    case = Case(name, n)
    result = case.frame.kde.density("x")
    assert result.schema == case.frame.lazy().kde.density("x").collect_schema()
    assert (result["x"].dtype, result["bandwidth"].dtype) == (case.dtype, pl.Duration)
    points, h = case.numbers(result["x"]), case.widths(result["bandwidth"])[0]
    assert (np.diff(points) > 0).all()
    assert h == pytest.approx(case.plain.kde.bandwidth("x")["bandwidth"].item(), rel=1e-3)
    assert_near(floats(result), direct_density(case.plain["x"], points, h))


@every_dtype
def test_bins_hold_the_rows_between_their_edges(name):
    case = Case(name)
    x = case.frame["x"]
    for bins in ("auto", 7, case.values(0, 3, 5, 20)):
        bars = case.frame.kde.histogram("x", bins=bins)
        left, right = bars["bin_left"], bars["bin_right"]
        assert {left.dtype, right.dtype, bars["x"].dtype} == {case.dtype}
        edges = case.numbers(pl.concat([left, right.tail(1)]))
        assert bars["count"].to_list() == np.histogram(case.numbers(x), edges)[0].tolist()
        assert_near(floats(bars) * np.diff(edges), bars["count"] / SMALL)
    dots, want = case.frame.kde.binscatter("x", "y", bins=5), case.plain.kde.binscatter("x", "y", bins=5)
    assert_near(floats(dots), floats(want))
    assert np.searchsorted(np.sort(case.numbers(x)), case.numbers(dots["bin_right"]), "right").tolist() == list(
        want["count"].cum_sum()
    )


@every_dtype
def test_distinct_values_keep_their_dtype(name):
    frame = Case(name).frame
    for result in (frame.kde.pmf("x"), frame.kde.ecdf("x")):
        assert result["x"].equals(frame["x"].unique().sort(), check_dtypes=True)


@every_dtype
def test_bounds_ranges_knots_and_draws(name):
    case = Case(name)
    ends = case.values(0, 20)
    got = case.frame.kde.density("x", bandwidth=case.width, bounds=ends, grid_range=ends, grid=5)
    plain = case.numbers(ends)
    want = case.plain.kde.density("x", bandwidth=case.h, bounds=plain, grid_range=plain, grid=5)
    assert got["x"].equals(case.values(0, 5, 10, 15, 20))
    assert_near(floats(got), floats(want))
    knots = case.values(3, 5)
    got = case.frame.kde.series("x", "y", knots=knots, at=knots)
    assert_near(floats(got), floats(case.plain.kde.series("x", "y", knots=case.numbers(knots), at=case.numbers(knots))))
    draws = case.numbers(case.frame.kde.sample("x", 500, bounds=ends, seed=0)["x"]) / case.h
    assert draws.min() >= 0
    assert draws.mean() == pytest.approx(4, abs=0.5)


@every_dtype
def test_scores_and_expressions(name):
    case = Case(name)
    got, want = case.frame.kde.cv("x", bandwidths=[case.width]), case.plain.kde.cv("x", bandwidths=[case.h])
    assert_near(floats(got, "score"), floats(want, "score"))
    assert_near(case.widths(got["bandwidth"]), [case.h])

    def per_row(h):
        x, y = pl.col("x").kde, pl.col("y").kde
        return {
            "density": x.density(bandwidth=h),
            "log": x.density(bandwidth=h, log=True, leave_one_out=True),
            "slope": y.locpoly(x="x", bandwidth=h, derivative=1),
        }

    assert_agree(case.frame.select(**per_row(case.width)), case.plain.select(**per_row(case.h)))
    chosen = case.frame.lazy().group_by("g").agg(pl.col("x").kde.bandwidth()).sort("g", nulls_last=True)
    want = case.frame.kde.bandwidth("x", by="g")["bandwidth"]
    assert chosen.collect_schema()["x"] == want.dtype
    assert chosen.collect()["x"].equals(want)


@every_dtype
def test_group_without_spread_has_null_points(name):
    frame = Case(name).frame.head(1)
    with kde_warnings() as messages:
        result = frame.kde.density("x")
    assert len(messages) == 1
    assert result.select("x", "estimate", "bandwidth").rows() == [(None, None, None)]


def test_every_way_to_write_a_bandwidth():
    frame = Case("date").frame
    want = frame.kde.density("x", bandwidth=timedelta(days=10.5))
    assert want["bandwidth"][0] == timedelta(days=10.5)
    for width in ("10.5d", "1w3d12h", np.timedelta64(252, "h")):
        assert_agree(frame.kde.density("x", bandwidth=width), want)


def test_bandwidth_of_centuries():
    frame = pl.DataFrame({"x": [date(1000, 1, 1), date(2000, 1, 1)]})
    for width in (timedelta(days=150_000), np.timedelta64(150_000, "D")):
        assert frame.kde.density("x", bandwidth=width, grid=3)["bandwidth"][0] == timedelta(days=150_000)


def test_points_are_instants_whatever_their_zone():
    frame, instant = Case("ms-zoned").frame, datetime(2024, 11, 3, 6, 30, tzinfo=UTC)
    want = frame.kde.density("x", at=[instant])
    assert want["x"].dt.epoch("s").item() == instant.timestamp()
    assert_agree(frame.kde.density("x", at=[instant.astimezone(ZoneInfo("Asia/Tokyo"))]), want)
    midnight = datetime(2024, 11, 3, tzinfo=ZoneInfo("America/New_York"))
    assert_agree(frame.kde.density("x", at=[date(2024, 11, 3)]), frame.kde.density("x", at=[midnight]))


def test_dates_and_datetimes_may_share_a_list():
    frame, noon = Case("us-before-1970").frame, datetime(1938, 4, 28, 12)
    assert frame.kde.ecdf("x", at=[date(1938, 4, 27), noon])["x"].to_list() == [datetime(1938, 4, 27), noon]


@pytest.mark.parametrize("unit", ["D", "h", "s", "ms", "ns"])
def test_points_may_be_numpy_datetimes_of_any_unit(unit):
    frame, at = Case("us-before-1970").frame, np.array(["1938-04-27", "1938-04-29"], f"datetime64[{unit}]")
    want = frame.kde.ecdf("x", at=[datetime(1938, 4, 27), datetime(1938, 4, 29)])
    assert_agree(frame.kde.ecdf("x", at=at), want)
    assert_agree(frame.kde.ecdf("x", at=list(at)), want)


def test_grid_for_times_stays_within_the_day():
    frame = pl.DataFrame({"x": [time(0, 5), time(9), time(23, 50)]})
    points = frame.kde.density("x", bandwidth="2h")["x"]
    assert points.is_sorted()
    assert points.is_unique().all()
    assert points[0] == time(0)


def test_nanosecond_timestamps_that_span_centuries():
    x = pl.Series("x", [datetime(1700, 1, 1), datetime(2200, 1, 1), datetime(2250, 1, 1)], pl.Datetime("ns"))
    assert x.to_frame().kde.ecdf("x", at=x)["x"].equals(x)
    points = x.to_frame().kde.density("x", bandwidth="3650d")["x"]
    assert points.null_count() == 0
    assert points.is_sorted()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("date", {"bandwidth": 7}, "timedelta or a string"),
        ("date", {"bandwidth": "1mo"}, "no fixed length"),
        ("date", {"bandwidth": np.timedelta64(1, "M")}, "no fixed length"),
        ("date", {"bandwidth": "-2d"}, "positive"),
        ("date", {"bandwidth": timedelta(0)}, "positive"),
        ("date", {"at": [19_000]}, "must hold Date"),
        ("date", {"at": ["2022-01-01"]}, "must hold Date"),
        ("date", {"transform": "log"}, "log"),
        ("ms-zoned", {"at": [datetime(2024, 11, 3)]}, "a time zone"),
        ("us-before-1970", {"at": [datetime(1938, 1, 1, tzinfo=UTC)]}, "no time zone"),
        ("ns", {"at": [datetime(9999, 1, 1, tzinfo=UTC)]}, "`at`"),
    ],
    ids=str,
)
def test_arguments_in_the_wrong_units_are_refused(name, options, message):
    with pytest.raises(KdeError, match=message):
        Case(name).frame.lazy().kde.density("x", **options)
