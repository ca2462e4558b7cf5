"""A wrong call names its cause and the way out, and one that is too large is refused before it allocates."""

import os
import subprocess
import sys
from datetime import date

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from calls import SMALL, WAYS, call, kde_warnings, survey

from polars_kde import KdeError, KdeWarning, kde
from polars_kde._core import limits

FRAME = survey(SMALL).with_columns(
    *((pl.col("z") ** power).alias(f"z{power}") for power in range(2, 23)),
    text=pl.col("x").cast(pl.String),
    day=date(2025, 1, 1),
    nested=pl.concat_list("x"),
)
WIDE = [f"z{power}" for power in range(2, 23)]

WRONG = [
    (call("density", "Age"), "'Age'.*did you mean 'age'"),
    (call("nw", "x", "y", by="sectr"), "`by`.*did you mean 'sector'"),
    (call("density", pl.col("nope") + 1), "`x`.*nope"),
    (call("density", np.arange(3.0)), "with_columns"),
    (call("density", None), "`x` takes a column"),
    (call("density", []), "no column"),
    (call("density", "x", by="x"), "names two"),
    (call("density", "x", weights=cs.by_name("w", "k")), "`weights` takes one column"),
    (call("nw", "x", None), "`y`"),
    (call("series", "x", cs.starts_with("nope")), "`y`"),
    (call("binscatter", "x", []), "`y`"),
    (call("density", "x", weights=cs.starts_with("nope")), "`weights`"),
    (call("density", "text"), r"'text'.*String.*cast\(pl.Float64\).*to_date"),
    (call("ecdf", "text"), "'text'.*pmf"),
    (call("nw", "x", "text"), "'text'.*`y`"),
    (call("nw", "x", "day"), "'day'.*epoch"),
    (call("density", "nested"), "'nested'.*List"),
    (call("density", ["x", "day"]), "'day'"),
    (call("histogram", ["x", "z"]), "one column"),
    (call("density", "x", kernel="gausian"), "did you mean 'gaussian'"),
    (call("density", "x", kernel="tophat"), "that kernel is 'uniform'"),
    (call("density", "x", bandwidth="silvermann"), "did you mean 'silverman'"),
    (call("density", "x", bandwidth="scott"), "'normal'.*scale='covariance'"),
    (call("density", "x", bandwidth="nrd0"), "that rule is 'silverman'"),
    (call("bandwidth", "x", method="SJ"), "`method`.*that rule is 'sheather_jones'"),
    (call("nw", "x", "y", bandwidth="silverman"), "for densities.*'rule_of_thumb'"),
    (call("nw", "x", "y", bandwidth="SJ"), "for densities"),
    *((call("density", "x", bandwidth=h), "`bandwidth`.*positive") for h in (-1, 0, np.nan, np.inf, True)),
    (call("density", "x", bandwidth=None), "`bandwidth`.*'plugin'"),
    (call("density", "x", bandwidth="0.5"), "not in quotes"),
    (call("density", "x", bandwidth="7d"), "must be a number"),
    (call("density", "x", bandwidth=[0.5, 1]), "`adjust`"),
    (call("density", ["x", "z"], bandwidth=[[1, 1], [1, 1]]), "invertible"),
    (call("density", ["x", "z"], bandwidth=[[1, 0], 1]), "matrix"),
    (call("density", "x", adjust=[]), "`adjust`"),
    (call("density", "x", folds=5), "bandwidth='cv'"),
    (call("density", "x", level=95), "0.95"),
    (call("density", "x", ci=False), "give None"),
    (call("density", "x", ci=0.9), "`level`"),
    (call("density", "x", grid=[1, 2]), "`at`"),
    (call("density", "x", grid=2.5), "whole number"),
    (call("density", "x", at=1.5), r"\[1.5\]"),
    (call("density", "x", at=[1], grid=5), "not both"),
    (call("density", "x", at=[1, None]), "`at`.*null"),
    (call("density", "x", at=[np.nan]), "`at`.*finite"),
    (call("density", "x", at=["1"]), "`at`.*numbers"),
    (call("density", "x", at=[[1, 2], [3, 4]]), "`at`"),
    (call("density", "x", at=pl.DataFrame({"t": [1]})), "needs the column 'x'"),
    (call("density", "x", by="k", at=pl.DataFrame({"x": [1], "k": [1.5]})), "key 'k'"),
    (call("density", ["x", "z"], at=[1, 2]), "2 values each"),
    (call("density", "x", bounds=0), "pair"),
    (call("density", "x", bounds=(5, 0)), "low end below"),
    (call("density", "x", grid_range=(0, None)), "`grid_range`"),
    (call("density", "x", bounds=(0, None), derivative=1), "boundary='reflect'"),
    (call("density", "x", kernel="uniform", derivative=1), "kernel='gaussian'"),
    (call("locpoly", "x", "y", degree=1, derivative=2), "degree=3"),
    (call("series", "x", "y", knots=[3, 2]), "must increase"),
    (call("series", "x", "y", ci="undersmooth"), "ci='robust'"),
    (call("binscatter", "x", "y", spacing="es"), "'even'"),
    (call("histogram", "x", bins=0), "`bins`"),
    (call("histogram", "x", bins="rice"), "'sturges'"),
    (call("cv", "x", bandwidths=0.5), "list"),
    (call("sample", "x", -1), "`size`"),
]
PAST_A_LIMIT = [
    call("density", "x", grid=limits.GRID_POINTS + 1),
    call("density", ["x", "y", "z"], grid=1000),
    call("density", WIDE[: limits.DEFAULT_GRID_COLUMNS + 1]),
    call("density", WIDE, at=FRAME),
    call("locpoly", WIDE[:12], "y", degree=3, at=FRAME),
    call("locpoly", "x", "y", degree=limits.LOCAL_DEGREE + 1),
    call("series", "x", "y", degree=limits.SERIES_DEGREE + 1),
    call("series", WIDE[:8], "y", degree=12, at=FRAME),
    call("series", "x", "y", knots=10**9),
    call("series", "x", "y", knots=range(10**12)),
    call("histogram", "x", bins=10**12),
    call("binscatter", "x", "y", bins=limits.SCATTER_BINS + 1),
    call("cv", "x", folds=10**9),
    call("cv", "x", bandwidths=range(1, 10**12)),
    call("sample", "x", 10**12),
    call("bandwidth", WIDE[:12], "y", degree=8),
]


@pytest.mark.parametrize(("method", "message"), WRONG, ids=[message for _, message in WRONG])
@pytest.mark.parametrize("frame", [FRAME, FRAME.lazy()], ids=["eager", "lazy"])
def test_wrong_argument_is_raised_at_the_call(frame, method, message):
    with pytest.raises(KdeError, match=message):
        method(frame.kde)


@pytest.mark.parametrize("method", PAST_A_LIMIT, ids=range(len(PAST_A_LIMIT)))
def test_request_past_a_limit_is_refused_at_the_call(method):
    with pytest.raises(KdeError, match="limit"):
        method(FRAME.lazy().kde)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (call("density", "x", weights="z"), "'z'.*negative"),
        (call("pmf", "x", counts="w"), "'w'.*whole numbers.*`weights`"),
        (call("density", "z", bounds=(0, None)), "'z'.*bounds"),
        (call("sample", "z", 3, bounds=(0, None)), "'z'.*bounds"),
        (call("density", "z", transform="log"), "positive.*'z'"),
    ],
)
@pytest.mark.parametrize("way", WAYS)
def test_fault_in_the_data_is_raised_when_it_runs(way, method, message):
    assert isinstance(method(FRAME.lazy().kde), pl.LazyFrame)
    with pytest.raises(KdeError, match=message):
        way(FRAME, method)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(([],), "one or more"), (({"x": [1]},), "dict"), ((FRAME["x"],), "to_frame"), ((FRAME, "dask"), "get_executor")],
    ids=["no parts", "dict", "Series", "executor"],
)
def test_kde_takes_frames_and_an_executor(arguments, message):
    with pytest.raises(KdeError, match=message):
        kde(*arguments)


def test_plot_without_altair_says_what_to_install(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("polars_kde._plot")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "altair", None)
    with pytest.raises(KdeError, match="pip install altair"):
        FRAME.kde.density("x").kde.plot()


def test_warning_points_at_the_callers_line():
    with pytest.warns(KdeWarning, match="1 row with NaN") as caught:
        pl.DataFrame({"x": [1, 2, np.nan]}, strict=False).kde.pmf("x")
    assert [warning.filename for warning in caught] == [__file__]


def test_warning_names_a_group_that_failed():
    with kde_warnings() as messages:
        pl.DataFrame({"g": ["ok", "ok", "lone"], "x": [1, 2, 3]}).kde.density("x", by="g")
    assert len(messages) == 1
    assert "1 of 2 groups" in messages[0]
    assert "'lone'" in messages[0]


# Requests whose size is known only once the groups are. Any of them would need far more than the cap.
TOO_LARGE = """
import resource
import numpy as np, polars as pl, polars_kde

x = np.random.default_rng(0).normal(size=30_000)
frame = pl.DataFrame({"x": x, "y": x**2, "g": np.arange(30_000) // 10}).with_columns(label=pl.col("g").cast(pl.String))
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
many = np.linspace(-3, 3, 10**6)
for method, columns, options in [
    ("density", ["x"], {"by": "g", "grid": 10**6}),
    ("density", ["x"], {"by": "g", "at": many}),
    ("density", ["x"], {"by": "g", "adjust": np.linspace(1, 2, 5000)}),
    ("density", ["x"], {"at": pl.DataFrame({"x": many, "all": 0}), "by": ["g", pl.lit(0).alias("all")]}),
    ("density", [["x", "y"]], {"by": "g", "grid": 1000}),
    ("locpoly", ["x", "y"], {"by": "g", "grid": 10**6, "shared_grid": True}),
    ("series", ["x", "y"], {"by": "g", "at": many}),
    ("series", ["x", "y"], {"controls": "label"}),
    ("ecdf", ["x"], {"by": "g", "at": many}),
    ("histogram", ["x"], {"by": "g", "bins": 10**6}),
    ("histogram", ["x"], {"by": "g", "bins": many}),
    ("sample", ["x", 10**6], {"by": "g"}),
]:
    try:
        getattr(frame.kde, method)(*columns, **options)
    except polars_kde.KdeError as error:
        print(method, list(options), error, flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_result_too_large_is_refused_within_a_memory_cap():
    threads = {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}  # each thread's stack counts toward the cap
    child = subprocess.run(
        [sys.executable, "-c", TOO_LARGE], capture_output=True, text=True, timeout=60, env=os.environ | threads
    )
    assert child.returncode == 0, child.stdout + child.stderr
    assert ["the limit is" in line for line in child.stdout.splitlines()] == [True] * 12, child.stdout
