import json
from datetime import datetime, timedelta

import altair as alt
import numpy as np
import polars as pl
import pytest
import vl_convert

from polars_kde import KdeError, KdeWarning
from polars_kde._plot.reading import read

N = 600
rng = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {
        "x": rng.gamma(3, size=N),
        "z": rng.normal(size=N),
        "noise": rng.normal(size=N),
        "k": rng.poisson(3, N),
        "g": rng.choice(["a", "b"], N),
        "even": np.arange(N) % 2 * 1.0,
    }
).with_columns(y=pl.col("x").sin() + pl.col("noise") / 4)


def spec_of(result):
    return result.kde.plot().to_dict()


def marks_of(spec):
    panel = spec.get("spec", spec)
    return [layer["mark"]["type"] for layer in panel.get("layer", [panel])]


def drawn(result):
    (rows,) = spec_of(result)["datasets"].values()
    return pl.DataFrame(json.loads(rows), infer_schema_length=None)


def rendered(result):
    """The scene graph's marks and texts, which shows that Vega could parse and run the chart."""
    found = []

    def walk(node):
        found.append(node)
        for item in node.get("items", []):
            walk(item)

    walk(vl_convert.vegalite_to_scenegraph(spec_of(result))["scenegraph"])
    shapes = sum(len(node["items"]) for node in found if node.get("role") == "mark")
    return shapes, [node["text"] for node in found if "text" in node]


@pytest.mark.parametrize("by", [None, "g", "even", ["g", "even"]])
@pytest.mark.parametrize(
    ("method", "columns", "options", "kind", "marks"),
    [
        ("density", ["x"], {}, "curve", ["area", "line"]),
        ("density", ["x"], {"ci": None}, "curve", ["line"]),
        ("locpoly", ["z", "y"], {"bandwidth": 2}, "curve", ["area", "line"]),
        ("series", ["x", "y"], {"degree": 3}, "curve", ["area", "line"]),
        ("histogram", ["x"], {}, "histogram", ["rect", "rule", "rule"]),
        ("histogram", ["k"], {"bins": [1, 2, 4], "weights": "x"}, "histogram", ["rect", "rule", "rule"]),
        ("pmf", ["k"], {}, "pmf", ["rect", "rule", "rule"]),
        ("ecdf", ["x"], {}, "ecdf", ["area", "line"]),
        ("binscatter", ["x", "y"], {}, "binscatter", ["rule", "circle"]),
        ("binscatter", ["k", "x"], {"bins": 50}, "binscatter", ["rule", "circle"]),
        ("density", [["x", "z"]], {"grid": 12}, "surface", ["rect"]),
        ("series", [["x", "z"], "y"], {"degree": 2, "grid": 12}, "surface", ["rect"]),
    ],
)
def test_kind_keys_and_axes_are_inferred(method, columns, options, kind, marks, by):
    result = getattr(FRAME.kde, method)(*columns, by=by, **options)
    found = read(result)
    assert (found.kind, found.keys, found.x) == (kind, listed(by), listed(columns[0]))
    spec = spec_of(result)
    assert marks_of(spec) == marks
    assert ("facet" in spec) == (kind == "surface" and by is not None)


def listed(names):
    return [names] if isinstance(names, str) else names or []


@pytest.mark.parametrize(
    "estimate",
    [
        lambda kde, x, by: kde.density(x, by=by),
        lambda kde, x, by: kde.histogram(x, by=by),
        lambda kde, x, by: kde.binscatter(x, "y", by=by),
        lambda kde, x, by: kde.density([x, "z"], by=by, grid=10),
    ],
)
def test_names_stay_plain_text(estimate):
    x, by = "a.b[0] \"c\" 'd' \\", "\\e.f['g\"]\\"
    frame = FRAME.with_columns(pl.col("x").alias(x), (pl.col("g") + '"\\').alias(by))
    shapes, texts = rendered(estimate(frame.kde, x, by))
    assert shapes > 10
    assert {x, by, 'a"\\', "estimate"} <= set(texts)


def test_suffixed_columns_and_adjust():
    frame = FRAME.select(estimate="x", n="g", bin="even")
    result = frame.kde.density("estimate", by=["n", "bin"], adjust=[2, 1], grid=20)
    found = read(result)
    assert (found.kind, found.keys, found.x) == ("curve", ["n", "bin", "adjust"], ["estimate"])
    rows = drawn(result)
    assert rows["estimate"].to_list() == pytest.approx(result["estimate_kde"].to_list())
    assert rows["group"].unique(maintain_order=True).to_list()[:2] == ["a, 0.0, 2.0", "a, 0.0, 1.0"]


def test_pmf_of_categories_and_of_two_columns():
    assert marks_of(spec_of(FRAME.kde.pmf("g", by="even"))) == ["bar", "rule"]
    joint = FRAME.kde.pmf(["g", "k"])
    assert read(joint).x == ["g", "k"]
    assert rendered(joint)[0] == len(joint)


def test_score_curve_has_a_log_axis():
    spec = spec_of(FRAME.kde.cv("x", by="g", bandwidths=[0.2, 0.4, 0.8]))
    assert marks_of(spec) == ["line", "circle"]
    assert spec["layer"][0]["encoding"]["x"]["scale"]["type"] == "log"


def test_nulls_break_the_line_and_a_lone_point_is_a_dot():
    frame = pl.DataFrame({"x": [0, 1, 3, 5, 6], "y": [1, 2, 3, 4, 5]})
    result = frame.kde.nw("x", "y", kernel="uniform", bandwidth=0.1, at=[6, 5, 4, 3, 2, 1, 0], ci=None)
    assert drawn(result).group_by("piece", maintain_order=True).agg("x")["x"].to_list() == [[0, 1], [3], [5, 6]]
    assert marks_of(spec_of(result)) == ["line", "circle"]


@pytest.mark.parametrize("method", ["nw", "locpoly", "series"])
def test_an_empty_stretch_is_not_joined(method):
    frame = FRAME.with_columns(x=pl.col("z") + 1000 * pl.col("even"))
    options = {"degree": 3} if method == "series" else {"bandwidth": 0.5}
    rows = drawn(getattr(frame.kde, method)("x", "y", **options))
    assert rows.group_by("piece").agg(span=pl.col("x").max() - pl.col("x").min())["span"].max() < 10


def test_points_that_are_merely_sparse_are_joined():
    assert drawn(FRAME.kde.nw("x", "y", bandwidth=0.1, at=[0.5, 1, 2, 4, 8]))["piece"].n_unique() == 1


def test_a_vast_interval_does_not_set_the_scale():
    result = FRAME.kde.density("x").with_columns(ci_upper=pl.when(pl.row_index() == 5).then(1e6).otherwise("ci_upper"))
    assert spec_of(result)["layer"][0]["encoding"]["y"]["scale"]["domain"][1] < 1


def test_cells_of_an_uneven_grid_meet_but_leave_gaps():
    at = pl.DataFrame({"x": [0.0, 1, 3, 4, 100, 101]}).join(pl.DataFrame({"z": [0.0, 1]}), how="cross")
    cells = drawn(FRAME.kde.density(["x", "z"], at=at)).select("x_from", "x_to").unique().sort("x_from")
    assert cells.rows() == [(-0.5, 0.5), (0.5, 2), (2, 3.5), (3.5, 4.5), (99.5, 100.5), (100.5, 101.5)]


def test_scattered_points_are_dots():
    assert marks_of(spec_of(FRAME.kde.density(["x", "z"], at=FRAME.select("x", "z").head(30)))) == ["circle"]


@pytest.mark.parametrize(
    ("dtype", "ticks", "title"),
    [
        (pl.Date, 30, "t"),
        (pl.Datetime("ms"), 1e8, "t"),
        (pl.Datetime("ns", "Asia/Tokyo"), 1e14, "t (Asia/Tokyo)"),
        (pl.Datetime("ns"), 1e3, "t (µs after"),
        (pl.Duration("us"), 36e8, "t (hours)"),
        (pl.Time, 36e11, "t"),
    ],
)
@pytest.mark.parametrize(
    ("method", "kind"), [("density", "curve"), ("histogram", "histogram"), ("ecdf", "ecdf"), ("pmf", "pmf")]
)
def test_temporal_x(dtype, ticks, title, method, kind):
    result = getattr(FRAME.head(80).select(t=(pl.col("x") * ticks).cast(pl.Int64).cast(dtype)).kde, method)("t")
    assert read(result).kind == kind
    shapes, texts = rendered(result)
    assert shapes >= len(result)
    assert any(text.startswith(title) for text in texts)


def test_instants_are_shown_on_their_own_clock():
    times = pl.Series("t", [datetime(1970, 1, 1, 9), datetime(1970, 1, 1, 10)]).dt.replace_time_zone("Asia/Tokyo")
    assert drawn(times.to_frame().kde.ecdf("t"))["x"][0] == timedelta(hours=9) / timedelta(milliseconds=1)


def test_large_result_leaves_altair_as_it_was():
    before = alt.data_transformers.active, dict(alt.data_transformers.options)
    assert len(drawn(FRAME.lazy().kde.density("x", grid=6000))) == 6000
    assert (alt.data_transformers.active, alt.data_transformers.options) == before


def test_null_keys_failed_groups_and_empty_results():
    frame = pl.DataFrame({"x": [1.0, 2, 4, 7, 7], "g": [None, None, None, "flat", "flat"]})
    with pytest.warns(KdeWarning):
        result = frame.kde.density("x", by="g")
    assert "null" in rendered(result)[1]
    for method in ("density", "histogram", "pmf", "ecdf"):
        assert rendered(getattr(frame.clear().kde, method)("x", by="g"))[0] == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FRAME, "needs the result"),
        (pl.DataFrame, "needs the result"),
        (lambda: FRAME.kde.density("x").drop("x"), "needs the result"),
        (lambda: FRAME.kde.bandwidth("x", by="g"), "result of `cv`"),
        (lambda: FRAME.kde.sample("x", 5, seed=0), "histogram"),
        (lambda: FRAME.kde.density(["x", "z", "y"], grid=3), "has 3"),
    ],
)
def test_refusals_say_what_to_do(make, message):
    with pytest.raises(KdeError, match=message):
        make().kde.plot()
