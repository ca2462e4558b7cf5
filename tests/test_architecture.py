"""Imports run one way, and the optional or slow ones wait until they are needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import polars_kde

PACKAGE = Path(polars_kde.__file__).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import, which this test cannot follow"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("layer", "forbidden"),
    [("_core", ("polars.", "polars_kde._io.", "polars_kde._api.")), ("_io", ("polars_kde._api.",))],
)
def test_layer_imports_nothing_from_above(layer, forbidden):
    found = [(path.name, name) for path in (PACKAGE / layer).rglob("*.py") for name in imports(path)]
    assert found
    assert [(path, name) for path, name in found if f"{name}.".startswith(forbidden)] == []


def test_importing_the_package_loads_no_slow_or_optional_library():
    script = "import sys, polars_kde; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "polars_kde" in loaded
    assert not {"scipy", "altair", "tqdm", "dask", "distributed", "pandas"} & set(loaded)
