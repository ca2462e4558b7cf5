"""Columns of any dtype as the numbers and labels that Vega-Lite can place.

A user's column name is only ever the title of an axis or a legend. As a field, or a field's title, Vega-Lite would
parse its dots, brackets, quotes and backslashes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import polars as pl

_SECONDS = {"days": 86400.0, "hours": 3600.0, "minutes": 60.0, "seconds": 1.0, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}


@dataclass(frozen=True)
class Scale:
    """How one column of x, and the bin edges that go with it, are laid along an axis."""

    title: str
    dtype: pl.DataType
    labels: list[str] | None = None  # for categories
    unit: float | None = None  # in seconds, for what is drawn as a length of time
    start: pl.Expr | None = None  # what that length counts from

    @classmethod
    def of(cls, values: pl.Series, name: str) -> Scale:
        dtype, values = values.dtype, values.drop_nulls()
        if dtype.is_numeric():
            return cls(name, dtype)
        if not dtype.is_temporal():
            return cls(name, dtype, labels(values.unique().sort().to_frame()))
        if dtype == pl.Duration:
            return cls._elapsed(name, values, None, "")
        # A browser's dates stop at milliseconds.
        if dtype != pl.Date and 0 < _longest(values - values.sort().head(1)) < 1:
            start = values.sort().head(1)
            return cls._elapsed(name, values - start, pl.lit(start).first(), f" after {start.cast(pl.String).item()}")
        zone = getattr(dtype, "time_zone", None)
        return cls(f"{name} ({zone})" if zone else name, dtype)

    @classmethod
    def _elapsed(cls, name: str, lengths: pl.Series, start: pl.Expr | None, since: str) -> Scale:
        longest = _longest(lengths)
        unit = next((unit for unit, seconds in _SECONDS.items() if longest >= 3 * seconds), "ns")
        return cls(f"{name} ({unit}{since})", lengths.dtype, None, _SECONDS[unit], start)

    def place(self, column: str) -> pl.Expr:
        """Instants become milliseconds on their own zone's clock, which a UTC scale shows alike to every viewer."""
        values = pl.col(column)
        if self.labels is not None:
            return values.map_batches(lambda series: pl.Series(labels(series.to_frame()), dtype=pl.String), pl.String)
        if self.unit:
            return (values if self.start is None else values - self.start).dt.total_seconds(fractional=True) / self.unit
        if self.dtype == pl.Time:
            return values.to_physical() / 1e6
        if self.dtype.is_temporal():
            return (values if self.dtype == pl.Date else values.dt.replace_time_zone(None)).dt.epoch("ms").cast(float)
        return values.cast(pl.Float64)

    def channel(self, field: str, **scale: Any) -> dict[str, Any]:
        axis: dict[str, Any] = {"title": self.title}
        if self.labels is not None:
            return {"field": field, "type": "nominal", "axis": axis, "scale": {"domain": self.labels}}
        if self.unit or not self.dtype.is_temporal():
            scale = {"zero": False, "nice": False} | scale
            whole = {"tickMinStep": 1} if self.dtype.is_integer() else {}
            return {"field": field, "type": "quantitative", "axis": axis | whole, "scale": scale}
        axis |= {"format": "%H:%M:%S", "labelSeparation": 8} if self.dtype == pl.Time else {}
        return {"field": field, "type": "temporal", "axis": axis, "scale": scale | {"type": "utc"}}


def _longest(durations: pl.Series) -> float:
    return float(durations.dt.total_seconds(fractional=True).abs().to_numpy().max(initial=0))


def labels(frame: pl.DataFrame) -> list[str]:
    return [", ".join("null" if value is None else str(value) for value in row) for row in frame.iter_rows()]
