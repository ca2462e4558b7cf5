"""However the rows arrive, the answer is the one that a single frame in memory gives."""

import gc
import multiprocessing
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from itertools import count

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from calls import (
    CALLS,
    LARGE,
    SMALL,
    WAYS,
    assert_agree,
    call,
    eager,
    kde_warnings,
    lazy,
    split,
    streamed,
    streaming,
    survey,
)
from polars.io.plugins import register_io_source

from polars_kde import KdeError, kde
from polars_kde._core import scatter
from polars_kde._io import sources
from polars_kde._io.threads import free_threads, side_by_side

every_call = pytest.mark.parametrize("name", CALLS)


@cache
def expected(name, n):
    return CALLS[name](survey(n).kde)


def source_of(read, schema):
    """A scan whose every pass gets its rows from `read(columns)`."""

    def batches(columns, predicate, n_rows, batch_size):
        frame = read(columns)
        yield frame.select(columns or frame.columns)

    return register_io_source(batches, schema=schema)


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@every_call
def test_lazy_frame_knows_its_schema_and_gives_the_eager_answer(name):
    result = CALLS[name](survey(SMALL).lazy().kde)
    assert result.collect_schema() == expected(name, SMALL).schema
    assert_agree(result.collect(), expected(name, SMALL))


@every_call
@pytest.mark.parametrize("n", [SMALL, LARGE])
def test_streamed_batches_agree(name, n):
    assert_agree(streamed(survey(n), CALLS[name]), expected(name, n))


@every_call
@pytest.mark.parametrize("n", [SMALL, LARGE])
def test_passes_that_threads_share_agree(name, n, monkeypatch):
    want = expected(name, n)
    monkeypatch.setattr(sources._FrameRows, "shares", lambda *_: 3)
    monkeypatch.setattr(scatter, "_FEWEST_SPARSE_ROWS", 1)
    assert_agree(CALLS[name](survey(n).kde), want)


def test_threads_keep_the_order_and_pass_on_an_error(monkeypatch):
    monkeypatch.setattr(pl, "thread_pool_size", lambda: 3)
    assert side_by_side(lambda k: (k, free_threads()), range(50)) == [(k, 1) for k in range(50)]
    with pytest.raises(ZeroDivisionError):
        side_by_side(lambda k: 1 / (k - 20), range(50))
    assert free_threads() == 3


@pytest.mark.parametrize("rows", [100, 2**16])
def test_scatter_adds_like_a_plain_loop_and_refuses_a_row_outside(rows):
    rng = np.random.default_rng(0)
    cell, (values, position) = rng.integers(50, size=rows), rng.random((2, rows))
    totals = np.ones((4, 50))
    scatter.Scatter(cell, 50).add_powers(totals, values, position)
    want = [[1 + (values * position**k)[cell == j].sum() for j in range(50)] for k in range(4)]
    np.testing.assert_allclose(totals, want, rtol=1e-12)
    for outside in (50, -51):
        with pytest.raises(IndexError):
            scatter.Scatter(np.append(cell, outside), 50).add(totals[0], None)


@every_call
def test_threads_agree_on_parts_that_each_hold_a_range_of_x(name):
    parts = split(survey(LARGE).sort("x"), 0, 1 / LARGE, 0.3, 1)
    with ThreadPoolExecutor(2) as pool:
        assert_agree(CALLS[name](kde(parts, pool)), expected(name, LARGE))


@every_call
def test_processes_agree_on_parts_that_each_hold_a_group(name, processes):
    parts = survey(LARGE).partition_by("g")
    assert_agree(CALLS[name](kde(parts, processes)), expected(name, LARGE))


@every_call
def test_empty_frame_gives_an_empty_result_of_the_same_schema(name):
    for way in [lazy, *WAYS]:
        assert_agree(way(survey(SMALL).clear(), CALLS[name]), expected(name, SMALL).clear())


@every_call
def test_frame_without_a_usable_row_gives_notes(name):
    frame = survey(SMALL).head(20).with_columns(pl.when(False).then(pl.col("x", "age", "k")))
    for way in WAYS:
        with kde_warnings() as messages:
            result = way(frame, CALLS[name])
        assert len(messages) == 1
        assert result.schema == expected(name, SMALL).schema
        assert result.height > 0 == result["note"].null_count()


def test_result_is_lazy_if_any_part_is():
    first, second = split(survey(SMALL), 0.4)
    assert_agree(CALLS["nw"](kde([first, second])), expected("nw", SMALL))
    assert_agree(CALLS["nw"](kde([first, second.lazy()])).collect(), expected("nw", SMALL))


def test_parts_may_differ_in_column_order_and_numeric_dtype():
    first, second = split(survey(SMALL), 0.5)
    parts = [first.cast({"age": pl.UInt8}), second.select(reversed(second.columns)).drop("z")]
    assert_agree(CALLS["pmf"](kde(parts)), expected("pmf", SMALL))


def test_parts_with_numbers_and_text_in_one_column_are_refused():
    first, second = split(survey(SMALL), 0.5)
    with pytest.raises(KdeError, match="'age'"):
        kde([first, second.cast({"age": pl.String})]).pmf("age")


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["b", "a"])], ids=["Categorical", "Enum"])
def test_categorical_keys_survive_the_trip_to_other_processes(dtype, processes):
    frame = survey(SMALL).cast({"g": dtype, "sector": pl.Categorical})
    for name in ("series-controls", "pmf-2d"):
        assert_agree(CALLS[name](kde(split(frame, 0.3), processes)), eager(frame, CALLS[name]))


def test_parquet_scans_in_other_processes(tmp_path, processes):
    scans = []
    for index, part in enumerate(split(survey(LARGE), 0.2, 0.2)):
        part.write_parquet(tmp_path / f"{index}.parquet")
        scans.append(pl.scan_parquet(tmp_path / f"{index}.parquet"))
    assert_agree(CALLS["locpoly"](kde(scans, processes)).collect(), expected("locpoly", LARGE))


def test_many_small_groups_agree_when_streamed():
    frame = survey(LARGE).with_columns(g=pl.int_range(pl.len()) % 300)
    for method in (call("density", "x", by="g", grid=8), call("binscatter", "x", "y", by="g", bins=3)):
        assert_agree(streamed(frame, method), eager(frame, method))


def test_nothing_is_read_before_collect_and_then_only_the_columns_used():
    reads = []
    scan = source_of(lambda columns: reads.append(columns) or survey(SMALL), survey(SMALL).schema)
    results = {name: method(scan.kde) for name, method in CALLS.items()}
    for result in results.values():
        result.collect_schema()
        result.explain()
    assert reads == []
    assert_agree(results["nw"].collect(), expected("nw", SMALL))
    assert [sorted(columns) for columns in reads] == [["g", "x", "y"]]


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize(
    "then",
    [
        call("filter", pl.col("x") > 4),
        call("filter", pl.col("g") == "b"),
        call("head", 3),
        call("slice", 150, 100),
        call("tail", 3),
        call("select", "estimate"),
        call("select", pl.len()),
        lambda frame: pl.concat([frame.head(2), frame.tail(2)]),
    ],
    ids=["filter-x", "filter-key", "head", "slice", "tail", "select", "len", "twice"],
)
def test_later_steps_apply_to_the_result_and_not_to_the_input(then, engine):
    result = then(CALLS["density"](survey(SMALL).lazy().kde))
    assert_agree(result.collect(engine=engine), then(expected("density", SMALL)))


def test_lazy_results_chain_and_collect_together():
    def smooth_twice(frame):
        return frame.kde.density("x", by="g").kde.nw("x", "estimate", by="g", bandwidth=1, at=[4])

    scan = survey(SMALL).lazy()
    twice, *others = pl.collect_all([smooth_twice(scan), *(CALLS[name](scan.kde) for name in ("nw", "locpoly"))])
    assert_agree(twice, smooth_twice(survey(SMALL)))
    assert_agree(others[0], expected("nw", SMALL))
    assert_agree(others[1], expected("locpoly", SMALL))


def test_lazy_result_keeps_the_arguments_as_they_were_at_the_call():
    frame, at, edges, bounds = survey(SMALL).with_columns(pl.col("age") + 2**60), [1.0, 2.0], np.arange(9.0), [0, None]
    methods = [call("density", "x", at=at, bounds=bounds), call("histogram", "x", bins=edges), call("ecdf", "x", at=at)]
    pending = [(method(frame.lazy().kde), method(frame.kde)) for method in methods]
    at[0], bounds[0] = 5.0, -9
    edges *= 2
    for result, want in pending:
        assert_agree(result.collect(), want)


@pytest.mark.parametrize("way", [lazy, streamed])
def test_columns_may_be_expressions_and_selectors(way):
    frame = survey(SMALL)
    standard = (pl.col("x") - pl.col("x").mean()) / pl.col("x").std()
    got = way(frame, call("series", standard, "y", by=pl.col("k") > 1, controls=cs.by_name("z", "w"), degree=2))
    want = frame.with_columns(standard, pl.col("k") > 1).kde.series("x", "y", by="k", controls=["z", "w"], degree=2)
    assert_agree(got, want)


def test_missing_file_is_an_error_that_names_the_part(tmp_path):
    survey(SMALL).write_parquet(tmp_path / "part.parquet")
    with ThreadPoolExecutor(1) as pool:
        parts = [survey(SMALL), pl.scan_parquet(tmp_path / "part.parquet")]
        results = [kde(parts, executor).density("x") for executor in (None, pool)]
        (tmp_path / "part.parquet").unlink()
        for result in results:
            with pytest.raises(KdeError, match="part 1"):
                result.collect()
    with pytest.raises(KdeError, match="part 1"):
        kde([survey(SMALL), pl.scan_parquet(tmp_path / "absent.parquet")]).density("x")


CHANGES = {
    "shorter": lambda frame: frame.head(-1),
    "longer": lambda frame: pl.concat([frame, frame.head(1)]),
    "empty": pl.DataFrame.clear,
    "x-moved": lambda frame: frame.with_columns(pl.col("x") * 50),
    "y-moved": lambda frame: frame.with_columns(pl.col("y") + 0.01),
    "new-key": lambda frame: frame.with_columns(pl.col("g").replace("b", "c")),
    "keys-swapped": lambda frame: frame.with_columns(pl.col("g").replace({"a": "b", "b": "a"})),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["locpoly", "binscatter"])
@pytest.mark.parametrize("steady_passes", [2, 3])
def test_source_that_changes_between_passes_is_an_error(change, name, steady_passes):
    frame, passes = survey(LARGE), count()
    scan = source_of(lambda _: frame if next(passes) < steady_passes else CHANGES[change](frame), frame.schema)
    with streaming(LARGE), pytest.raises(KdeError, match="changed"):
        CALLS[name](scan.kde).collect()


def test_source_may_give_its_rows_in_another_order_on_each_pass():
    frame, seeds = survey(LARGE), count()
    scan = source_of(lambda _: frame.sample(fraction=1, shuffle=True, seed=next(seeds)), frame.schema)
    with streaming(2500):
        assert_agree(CALLS["locpoly"](scan.kde).collect(), expected("locpoly", LARGE))


def test_function_and_attribute_are_one_namespace():
    frame = survey(SMALL)
    assert kde(frame) is frame.kde


def test_namespace_sees_a_frame_that_was_changed_in_place():
    frame = pl.DataFrame({"x": [1, 2]})
    namespace = frame.kde
    frame.extend(pl.DataFrame({"x": [2, 2]}))
    assert namespace.pmf("x")["count"].to_list() == frame.kde.pmf("x")["count"].to_list() == [1, 3]


@pytest.mark.parametrize("name", ["density", "locpoly", "series", "binscatter", "histogram"])
def test_deleted_frame_is_freed_without_the_garbage_collector(name):
    x = survey(LARGE)["x"].to_numpy().copy()
    frame = survey(LARGE).with_columns(pl.Series("x", x))  # shares the array's memory
    watched = [weakref.ref(frame), weakref.ref(x)]
    gc.disable()
    try:
        CALLS[name](frame.kde)
        del frame, x
        assert [reference() is None for reference in watched] == [True, True]
    finally:
        gc.enable()


def test_an_aggregate_in_an_expression_sees_all_the_parts():
    frame = pl.DataFrame({"x": [1.0, 2.0, 3.0, 2.5, 2.25, 9.0]})
    shifted = pl.col("x") - pl.col("x").min()
    assert kde([frame[:3], frame[3:]]).pmf(shifted)["x"].to_list() == [0, 1, 1.25, 1.5, 2, 8]


@pytest.mark.skipif(pl.__version__.startswith("1."), reason="Polars 1 cannot tell what an expression depends on")
def test_an_executor_refuses_an_aggregate_in_an_expression():
    frame = pl.DataFrame({"x": [1.0, 2.0, 3.0, 4.0]})
    with ThreadPoolExecutor(1) as executor:
        parts = kde([frame[:2], frame[2:]], executor)
        assert parts.pmf(pl.col("x") * 2)["x"].to_list() == [2, 4, 6, 8]
        with pytest.raises(KdeError, match="other rows"):
            parts.pmf(pl.col("x") - pl.col("x").min())
