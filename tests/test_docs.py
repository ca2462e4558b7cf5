"""The manual's code runs and prints what is shown, and its reference keeps up with the package."""

import inspect
import re
from pathlib import Path

import pytest

from polars_kde import KdeExprNamespace, KdeNamespace
from polars_kde._core import limits
from polars_kde._core.sums.kernels import KERNELS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.DOTALL | re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_code_prints_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {}
    examples = list(EXAMPLE.finditer(text))
    assert len(examples) == text.count("```py")
    for example in examples:
        line = text.count("\n", 0, example.start(1))  # so that a traceback points into the page
        exec(compile("\n" * line + example[1], str(page), "exec"), namespace)
        assert capsys.readouterr().out == (example[2] or ""), f"the block at {page.name}:{line}"


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("namespace", [KdeNamespace, KdeExprNamespace])
def test_reference_names_every_method_and_argument(namespace):
    for name, method in inspect.getmembers(namespace, inspect.isfunction):
        if not name.startswith("_"):
            assert f"{name}(" in REFERENCE
            for argument in inspect.signature(method).parameters.values():
                assert argument.kind != argument.KEYWORD_ONLY or f"`{argument.name}=" in REFERENCE


def test_reference_has_every_kernel_and_limit():
    assert [name for name in KERNELS if f'"{name}"' not in REFERENCE] == []
    stated = re.findall(r"\d(?:[\d,e+-]*\d)?", REFERENCE.split("## Limits")[1])
    assert [name for name, value in vars(limits).items() if name.isupper() and f"{value:,}" not in stated] == []
