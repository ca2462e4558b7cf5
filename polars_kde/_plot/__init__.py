"""Charts of results: `reading` works out what a frame holds, `scales` places its columns, and `marks` draws them."""

from __future__ import annotations

import altair as alt
import polars as pl

from polars_kde._plot.marks import DRAW
from polars_kde._plot.reading import read


def chart(result: pl.DataFrame) -> alt.TopLevelMixin:
    found = read(result)
    return DRAW[found.kind](found)
