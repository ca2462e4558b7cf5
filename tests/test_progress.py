"""The bar shows when someone is watching, and Ctrl-C ends a run."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from calls import SMALL, split, streaming, survey

from polars_kde import KdeError, kde
from polars_kde._io import progress


@pytest.fixture(autouse=True)
def outside_a_notebook(monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)


def test_bar_on_request_for_every_way_of_running(capsys):
    frame = survey(SMALL)
    with streaming(100), ThreadPoolExecutor(1) as pool:
        for data, executor in [(frame, None), (frame.lazy(), None), (split(frame, 0.5), pool)]:
            kde(data, executor, progress=True).density("x").lazy().collect()
            printed = capsys.readouterr()
            assert "kde.density" in printed.err
            assert printed.out == ""


@pytest.mark.parametrize(
    ("watcher", "quiet_seconds", "wanted", "shown"),
    [
        ("terminal", 0, None, True),
        ("notebook", 0, None, True),
        ("pipeline", 0, None, False),
        ("terminal", 3600, None, False),
        ("terminal", 0, False, False),
    ],
)
def test_bar_by_default_only_for_a_long_run_that_is_watched(watcher, quiet_seconds, wanted, shown, capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: watcher == "terminal")
    if watcher == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    kde(survey(SMALL), progress=wanted).locpoly("x", "y")
    assert bool(capsys.readouterr().err) == shown


def test_bar_is_cleared_after_an_error(capsys):
    with pytest.raises(KdeError, match="bounds"):
        kde(survey(SMALL), progress=True).density("x", bounds=(5, None))
    printed = capsys.readouterr().err
    assert "kde.density" in printed
    assert printed.endswith("\r")


# Each run would take many minutes. It says when the engine is at work, and whether the work goes on after Ctrl-C.
ENDLESS = """
import signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
import numpy as np, polars as pl, polars_kde
from polars_kde._io.progress import Progress

advance, steps = Progress.advance, []

def slowly(self, rows):
    advance(self, rows)
    steps.append(rows)
    if len(steps) == 3:
        print("working", flush=True)
    time.sleep(0.05)

Progress.advance = slowly
frame = pl.DataFrame({"x": np.random.default_rng(0).normal(size=40_000)})
options = {"adjust": np.linspace(1, 2, 5000), "grid": 5}
runs = {
    "eager": lambda: frame.kde.density("x", **options),
    "lazy": lambda: frame.lazy().kde.density("x", **options).collect(),
    "expression": lambda: frame.select(pl.col("x").kde.density().over(pl.int_range(pl.len()) // 8)),
}
try:
    runs[sys.argv[1]]()
except KeyboardInterrupt:
    time.sleep(0.3)
    before = len(steps)
    time.sleep(0.3)
    print("stopped" if len(steps) == before else "still working", frame.kde.pmf(pl.col("x") > 0).height, flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("way", ["eager", "lazy", "expression"])
def test_ctrl_c_stops_the_work_and_leaves_the_session_usable(way):
    with subprocess.Popen([sys.executable, "-c", ENDLESS, way], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "working\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == "stopped 2\n"
            assert child.returncode == 0
        finally:
            child.kill()
