"""A result is a plain frame, so its kind, keys and x columns are inferred from its layout and values."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

import polars as pl

from polars_kde.exceptions import KdeError

Kind = Literal["curve", "score", "histogram", "pmf", "ecdf", "binscatter", "surface"]

_FEW_KEYS = 8  # a float column with no more values than this is more likely a key than an axis of a surface


@dataclass(frozen=True)
class Result:
    kind: Kind
    keys: list[str]  # with `adjust`, if the curves are stacked
    x: list[str]
    value: str  # "estimate" or "score"
    rows: pl.DataFrame  # the keys and x as key0, …, x0, …; the value as estimate; the rest without any suffix


def read(frame: pl.DataFrame) -> Result:
    names = frame.columns
    own = [re.sub(r"(_kde)+$", "", name) for name in names]
    # A key may have any name, but the result's own columns come after the keys.
    split = max((i for i, name in enumerate(own) if name in ("estimate", "score")), default=0)
    if not split or not frame.dtypes[split].is_float() or not {"n", "note"} <= set(own[split:]):
        raise KdeError(_nothing_to_draw(own))
    rows = frame.select(
        *(pl.nth(i).alias(f"key{i}") for i in range(split)),
        pl.nth(split).alias("estimate"),
        *(pl.nth(i).alias(own[i]) for i in range(split + 1, own.index("note", split))),
    )
    leading = rows.columns[:split]
    kind, d = _kind(rows, leading, own[split])
    if d > 2:
        raise KdeError(
            f"`plot` draws one or two x columns, and this result has {d}; estimate on two of them, or give the slice "
            "that you want to `.plot` or Altair"
        )
    rows = rows.rename({name: f"x{i}" for i, name in enumerate(leading[-d:])})
    return Result("surface" if d == 2 else kind, names[: split - d], names[split - d : split], own[split], rows)


def _nothing_to_draw(own: list[str]) -> str:
    if own[-3:] == ["bandwidth", "n", "note"] and "estimate" not in own:
        return "a `bandwidth` result has no curve to `plot`; to see the choice, plot the result of `cv`"
    if own[-1:] == ["note"] and "estimate" not in own:
        return (
            "`plot` draws estimates, not the draws of `sample`; call `.kde.histogram` or `.kde.density` on them first"
        )
    return (
        "`plot` needs the result of an estimator with all its columns, as in `frame.kde.density('x').kde.plot()`; "
        f"this frame has the columns {own}"
    )


def _kind(rows: pl.DataFrame, leading: list[str], value: str) -> tuple[Kind, int]:
    """The kind, and how many of the leading columns are x."""
    if value == "score":
        return "score", 1
    if "bin" in rows:
        return "histogram" if _is_histogram(rows, leading) else "binscatter", 1
    if "bandwidth" in rows:
        dtype = rows.schema["bandwidth"]
        return "curve", dtype.size if isinstance(dtype, pl.Array) else 1
    if "knots" in rows:
        return "curve", _series_columns(rows, leading)
    return ("pmf", _pmf_columns(rows, leading)) if "count" in rows else ("ecdf", 1)


def _in_every_group(rows: pl.DataFrame, keys: list[str], test: pl.Expr) -> bool:
    return rows.select((test.over(keys) if keys else test).all()).item() is True


def _is_histogram(rows: pl.DataFrame, leading: list[str]) -> bool:
    """It has a binscatter's columns, but x is the middle of each bin and the bars hold the rows' share of the area."""
    dtype, x = rows.schema[leading[-1]], pl.col(leading[-1])
    width = pl.col("bin_right") - pl.col("bin_left")
    off_centre = (x.to_physical() - pl.col("bin_mid").to_physical()).abs()
    centred = off_centre <= (1 if dtype.is_temporal() else 1e-6 * width)
    if dtype.is_temporal():
        width = width.dt.total_days() if dtype == pl.Date else width.dt.total_seconds(fractional=True)
    area = (pl.col("estimate") * width).sum()
    whole = pl.col("count").sum() == pl.col("n").first()
    bars = (centred & (width > 0) & (pl.col("estimate") >= 0)).all() & (area < 1.01) & ((area > 0.99) | ~whole)
    return _in_every_group(rows.drop_nulls("estimate"), leading[:-1], bars)


def _pmf_columns(rows: pl.DataFrame, leading: list[str]) -> int:
    """The keys are the fewest columns within which n is one number and the counts do not pass it."""
    one_group = (pl.col("n").n_unique() == 1) & (pl.col("count").sum() <= pl.col("n").first())
    return next((d for d in range(len(leading), 1, -1) if _in_every_group(rows, leading[:-d], one_group)), 1)


def _series_columns(rows: pl.DataFrame, leading: list[str]) -> int:
    """A column before the last is x if it holds many points of what is one polynomial fit."""
    one_fit = (pl.struct("n", "degree").n_unique() == 1) & (pl.col("knots") == 0).all()
    d = 1
    while d < len(leading):
        column = rows.get_column(leading[-d - 1])
        points = (column.dtype == pl.Float64 or column.dtype.is_temporal()) and column.n_unique() > _FEW_KEYS
        if not (points and _in_every_group(rows, leading[: -d - 1], one_fit)):
            break
        d += 1
    return d
