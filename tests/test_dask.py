"""Parts on a real Dask cluster of two worker processes."""

import os
import pickle
from concurrent.futures import Executor
from functools import partial

import polars as pl
import pytest
from calls import CALLS, LARGE, assert_agree, call, split, survey

from polars_kde import KdeError, kde

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def scans(frame, folder, *shares):
    paths = [folder / f"{index}.parquet" for index in range(len(shares) + 1)]
    for part, path in zip(split(frame, *shares), paths, strict=True):
        part.write_parquet(path)
    return [pl.scan_parquet(path) for path in paths]


@pytest.mark.parametrize(
    "name",
    ["density", "histogram", "pmf", "ecdf-at", "nw", "locpoly", "series", "binscatter", "bandwidth-sj", "cv", "sample"],
)
def test_empty_and_uneven_parts_that_share_groups(name, client, tmp_path):
    parts = scans(survey(LARGE), tmp_path, 0.01, 0.01)
    result = CALLS[name](kde(parts, client.get_executor()))
    assert_agree(result.collect(), CALLS[name](survey(LARGE).kde))


def test_identical_parts_in_memory_each_count(client):
    frame = survey(LARGE)
    assert_agree(CALLS["pmf"](kde([frame, frame], client.get_executor())), CALLS["pmf"](pl.concat([frame, frame]).kde))


def test_rewritten_file_is_read_afresh(client, tmp_path):
    survey(LARGE).write_ndjson(tmp_path / "rows.json")
    result = kde([pl.scan_ndjson(tmp_path / "rows.json")], client.get_executor()).pmf("k")
    assert result.collect()["n"][0] == LARGE
    survey(LARGE).head(50).write_ndjson(tmp_path / "rows.json")
    assert result.collect()["n"][0] == 50


def test_unreadable_part_is_an_error(client, tmp_path):
    result = kde(scans(survey(LARGE), tmp_path, 0.5), client.get_executor()).density("x")
    (tmp_path / "1.parquet").unlink()
    with pytest.raises(KdeError, match="part 1"):
        result.collect()


class Watched(Executor):
    """Keeps every future, and can swap the task of one submission."""

    def __init__(self, inner, swap_at=None, swap=None):
        self.inner, self.swap_at, self.swap, self.futures = inner, swap_at, swap, []

    def submit(self, task, /, *args):
        self.futures.append(self.inner.submit(self.swap(task) if len(self.futures) == self.swap_at else task, *args))
        return self.futures[-1]


@pytest.mark.parametrize(
    "method", [call("density", "x"), call("locpoly", "x", "y"), call("binscatter", "x", "y", bins=20)], ids=str
)
def test_summaries_come_back_and_not_rows(method, client, tmp_path):
    rows, executor = 800_000, Watched(client.get_executor())
    result = method(kde(scans(survey(rows).select("x", "y"), tmp_path), executor)).collect()
    assert result["n"][0] == rows
    one_column = 8 * rows
    assert 0 < sum(len(pickle.dumps(future.result())) for future in executor.futures) < one_column / 4


def test_worker_that_dies_mid_run_does_not_change_the_answer(client, tmp_path):
    died = tmp_path / "died"

    def die_once(task, *args):
        result = task(*args)
        if not died.exists():
            died.touch()
            os._exit(1)
        return result

    executor = Watched(client.get_executor(), 3, lambda task: partial(die_once, task))
    result = CALLS["locpoly"](kde(scans(survey(LARGE), tmp_path, 0.4), executor)).collect()
    assert died.exists()
    assert_agree(result, CALLS["locpoly"](survey(LARGE).kde))
    client.wait_for_workers(2, timeout=60)
