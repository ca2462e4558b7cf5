"""The engine works in plain floats. This module takes values of x's dtype there, and back."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from polars_kde._core.arrays import Array
from polars_kde.exceptions import KdeError

_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_NANOSECONDS |= {"d": 24 * _NANOSECONDS["h"], "w": 7 * 24 * _NANOSECONDS["h"]}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)([a-zµ]+)")
_EXACT_IN_FLOAT = 2**52


def looks_like_duration(text: str) -> bool:
    return text.lstrip("-")[:1].isdigit()


def nanoseconds(value: timedelta | np.timedelta64 | str, argument: str) -> Fraction:
    if isinstance(value, np.timedelta64):
        unit, steps = np.datetime_data(value.dtype)
        value = f"{int(value.astype(np.int64)) * steps}{unit.lower() if unit in 'DW' else unit}"
    if isinstance(value, timedelta):
        return Fraction(value // timedelta(microseconds=1) * 1000)
    parts = _DURATION_PART.findall(value)
    if "".join(number + unit for number, unit in parts) != value or any(unit not in _NANOSECONDS for _, unit in parts):
        raise KdeError(
            f"`{argument}` must be a positive duration such as '7d' or '1h30m', in ns, us, ms, s, m, h, d or w "
            f"(months and years have no fixed length), or a number that is not in quotes; got {value!r}"
        )
    return sum((Fraction(number) * _NANOSECONDS[unit] for number, unit in parts), Fraction(0))


@dataclass(frozen=True)
class Axis:
    """One column of x. A temporal value counts its dtype's ticks; large integers count from `origin`."""

    name: str
    dtype: pl.DataType
    origin: int = 0

    @property
    def temporal(self) -> bool:
        return self.dtype.is_temporal()

    @property
    def tick(self) -> int:
        """In nanoseconds."""
        return _NANOSECONDS["d" if self.dtype == pl.Date else getattr(self.dtype, "time_unit", "ns")]

    @property
    def ticks_per_unit(self) -> float:
        """Densities and slopes are per day for a Date, and per second for the other temporal dtypes."""
        return 10**9 / self.tick if self.temporal and self.dtype != pl.Date else 1.0

    @property
    def whole(self) -> tuple[float, float] | None:
        """The range of ticks that the dtype can show, if it is temporal."""
        if not self.temporal:
            return None
        if self.dtype == pl.Time:
            return 0, _NANOSECONDS["d"] - 1
        most = 2**31 - 1 if self.dtype == pl.Date else 2**63 - 2**12  # with room for a float's rounding
        return float(-most - self.origin), float(most - self.origin)

    @property
    def point_dtype(self) -> pl.DataType:
        return self.dtype if self.temporal else pl.Float64()

    @property
    def width_dtype(self) -> pl.DataType:
        return pl.Duration("ns" if self.tick == 1 else "us") if self.temporal else pl.Float64()

    @property
    def width_resolution(self) -> float | None:
        return min(self.tick, 1000) / self.tick if self.temporal else None

    def origin_for(self, values: pl.Series) -> int:
        """A typical value, where floats would not tell neighbouring integers apart; else 0."""
        if not (self.dtype.is_integer() or self.temporal) or not len(values):
            return 0
        some = values.gather_every(len(values) // 63 + 1).to_physical().sort()
        middle: int = some[len(some) // 2]
        return middle if abs(middle) > _EXACT_IN_FLOAT else 0

    def floats(self, values: pl.Series) -> Array:
        values = values.to_physical() if self.temporal else values
        if self.origin and values.dtype.is_integer() and len(values):
            ends: list[Any] = [values.min(), values.max()]
            fits = all(abs(end) < 2**63 for end in (*ends, self.origin, ends[0] - self.origin, ends[1] - self.origin))
            dtype = pl.Int64 if fits else pl.Int128
            return as_floats(values.cast(dtype) - pl.Series([self.origin], dtype=dtype))
        return as_floats(values) - self.origin if self.origin else as_floats(values)

    def given(self, values: Any, argument: str, *, finite: bool = True) -> Array:
        """Values that the caller gave in x's units."""
        try:
            series = _as_series(values)
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            raise KdeError(
                f"`{argument}` must be a sequence of values of column {self.name!r}; got {values!r}"
            ) from error
        if series.null_count():
            raise KdeError(f"`{argument}` has a null, or values of mixed types")
        if len(series) and self.temporal:
            series = self._as_own_dtype(series, argument)
        elif len(series) and not (series.dtype.is_numeric() or series.dtype == pl.Boolean):
            raise KdeError(f"`{argument}` must hold numbers, as column {self.name!r} does; got {series.dtype}")
        floats = self.floats(series)
        if np.isnan(floats).any() or (finite and np.isinf(floats).any()):
            raise KdeError(f"`{argument}` must hold finite values; it has NaN or infinity")
        return floats

    def _as_own_dtype(self, series: pl.Series, argument: str) -> pl.Series:
        zone = getattr(self.dtype, "time_zone", None)
        if series.dtype == pl.Date and self.dtype == pl.Datetime:
            series = series.cast(pl.Datetime("ms")).dt.replace_time_zone(zone)
        if series.dtype.base_type() != self.dtype.base_type():
            raise KdeError(
                f"`{argument}` must hold {self.dtype.base_type()} values, as column {self.name!r} does; "
                f"got {series.dtype}"
            )
        if (getattr(series.dtype, "time_zone", None) is None) != (zone is None):
            needed = "no time zone" if zone is None else f"a time zone, such as {zone!r}"
            raise KdeError(f"the values in `{argument}` must have {needed}, like column {self.name!r}")
        if (cast := series.cast(self.dtype, strict=False)).null_count():
            raise KdeError(f"`{argument}` has a value outside the range of column {self.name!r}, which is {self.dtype}")
        return cast

    def width(self, value: Any, argument: str) -> float:
        """A bandwidth that the caller gave."""
        if isinstance(value, timedelta | np.timedelta64 | str) != self.temporal:
            accepted = "a timedelta or a string such as '7d'" if self.temporal else "a number"
            raise KdeError(
                f"`{argument}` must be {accepted}, since column {self.name!r} is {self.dtype}; got {value!r}"
            )
        return float(nanoseconds(value, argument) / self.tick if self.temporal else value)

    def points(self, floats: Array) -> pl.Series:
        if not self.temporal:
            return float_series(floats + self.origin if self.origin else floats)
        ticks = float_series(np.rint(floats) % _NANOSECONDS["d"] if self.dtype == pl.Time else np.rint(floats))
        if self.origin:  # the distance from it can be twice what Int64 holds
            ticks = ticks.cast(pl.Int128, strict=False) + pl.Series([self.origin], dtype=pl.Int128)
        return ticks.cast(pl.Int64, strict=False).cast(self.dtype, strict=False)

    def widths(self, floats: Array) -> pl.Series:
        if (resolution := self.width_resolution) is None:
            return float_series(floats)
        return float_series(np.rint(floats / resolution)).cast(pl.Int64, strict=False).cast(self.width_dtype)


def _as_series(values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if len(values) and isinstance(values[0], np.datetime64 | np.timedelta64):
        values = np.asarray(values)
        unit = np.datetime_data(values.dtype)[0]
        if unit not in ("ms", "us", "ns"):  # Polars reads only these, and days as dates
            is_date = values.dtype.kind == "M" and unit in "YMWD"
            values = values.astype(f"{values.dtype.kind}8[{'D' if is_date else 'ms'}]")
    return pl.Series(values if isinstance(values, np.ndarray) else list(values), strict=False)


def as_floats(values: pl.Series) -> Array:
    return (values if values.dtype == pl.Float64 else values.cast(pl.Float64)).to_numpy()


def float_series(values: Array) -> pl.Series:
    """NaN becomes null."""
    return pl.Series(values=values, dtype=pl.Float64, nan_to_null=bool(len(values) and np.isnan(values.max())))
