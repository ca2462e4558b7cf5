import runpy
import sys
from pathlib import Path

import nbformat
import numpy as np
import polars as pl
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[1] / "examples"
COLUMNS = ("--x", "age", "--y", "wage", "--by", "region")

rng = np.random.default_rng(0)
WAGES = pl.DataFrame(
    {"region": rng.choice(["north", "south"], 200), "age": rng.uniform(20, 60, 200), "wage": rng.gamma(9, size=200)}
)


@pytest.fixture
def quickstart(monkeypatch, capsys):
    monkeypatch.setattr("warnings.formatwarning", None)  # so that the script's own is undone

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["quickstart.py", *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / "quickstart.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_quickstart_on_gapminder(quickstart):
    printed = quickstart()
    for text in ("Density", "Local linear", "Nadaraya-Watson", "Binscatter", "std_error", "Oceania", "Jennifer Bryan"):
        assert text in printed
    assert "gapminder" not in sys.modules


def test_quickstart_reads_each_format_alike(quickstart, tmp_path):
    WAGES.write_parquet(tmp_path / "wages [1].parquet")
    WAGES.write_csv(tmp_path / "plain.csv")
    (tmp_path / "sheet.csv").write_text(
        f"Wages\n{WAGES.write_csv(separator=';', decimal_comma=True)}north;NA;NA\n\n;;\n"
    )
    printed = quickstart(tmp_path / "wages [1].parquet", *COLUMNS)
    assert f"{WAGES.kde.binscatter('age', 'wage', by='region', bins=5)['estimate'][0]:.5g}" in printed
    assert quickstart(tmp_path / "plain.csv", *COLUMNS) == printed
    sheet = ("--separator", ";", "--decimal-comma", "--skip-lines", 1, "--null", "NA")
    assert quickstart(tmp_path / "sheet.csv", *COLUMNS, *sheet) == printed
    assert "Binscatter" not in quickstart(tmp_path / "plain.csv", "--x", "age")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is not a file"),
        (b"", "Cannot read"),
        (b"region,age,wage\n", "has no rows"),
        (b"region;age;wage\nnorth;30;9\n", "no column 'age'.*--separator"),
        (b"region,age,wage\nnorth,30,9\nsouth,NA,8\n", "'age' must hold numbers, but has 'NA'"),
        (b"region,age,wage\nn\xf6rd,30,9\n", "UTF-8"),
    ],
)
def test_quickstart_explains_bad_input(quickstart, tmp_path, content, message):
    if content is not None:
        (tmp_path / "bad.csv").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        quickstart(tmp_path / "bad.csv", *COLUMNS)


def test_notebook_runs_and_draws(tmp_path, monkeypatch):
    monkeypatch.setenv("TQDM_DISABLE", "1")  # a slow machine would show the progress bar on stderr
    notebook = nbformat.read(EXAMPLES / "etl.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not any(output.get("name") == "stderr" for output in outputs)
    assert sum("vega" in output.get("data", {}).get("text/html", "") for output in outputs) == 3
