"""From the engine's arrays to the result frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from polars_kde._core.arrays import Array
from polars_kde._core.results import NOTE_TEXTS, Estimates, Note
from polars_kde._io.codebook import Codebook
from polars_kde._io.columns import Columns
from polars_kde._io.units import Axis, float_series

_WHOLE = ("bin", "count", "degree", "knots", "n")
_EDGES = ("bin_left", "bin_mid", "bin_right")
_NOTES = pl.Series([NOTE_TEXTS.get(note) for note in Note])
_NO_NOTE = _NOTES[:1]


@dataclass(frozen=True)
class Layout:
    """A result's columns between the keys and the note."""

    columns: tuple[str, ...]  # "x" stands for all its columns
    per_x: int = 0  # estimates are per unit of x to this power
    x: Literal["point", "value"] = "point"  # a value keeps its dtype

    def schema(self, columns: Columns) -> pl.Schema:
        axes = columns.axes
        dtypes: list[pl.DataType] = [column.dtype for column in columns["by"]]
        for name in self.columns:
            if name == "x":
                dtypes += [axis.dtype if self.x == "value" else axis.point_dtype for axis in axes]
            elif name == "bandwidth":
                dtypes.append(axes[0].width_dtype if len(axes) == 1 else pl.Array(pl.Float64, (len(axes), len(axes))))
            else:
                dtypes.append(axes[0].point_dtype if name in _EDGES else pl.Int64() if name in _WHOLE else pl.Float64())
        return pl.Schema(zip(self.names(columns), [*dtypes, pl.String()], strict=True))

    def names(self, columns: Columns) -> list[str]:
        names = [column.name for column in columns["by"]]
        x_names = [column.name for column in columns["x"]] if "x" in self.columns else []
        taken = {*names, *x_names}
        for name in (*self.columns, "note"):
            if name == "x":
                names += x_names
                continue
            while name in taken:
                name += "_kde"
            names.append(name)
        return names

    def frame(self, estimates: Estimates, codebook: Codebook, n: Array) -> pl.DataFrame:
        """`n` is each group's number of rows."""
        rows, axes, note = len(estimates.group), codebook.axes, estimates.note
        series = codebook.keys[estimates.group].get_columns() if codebook.keys.width else []
        for name in self.columns:
            values = estimates.columns.get(name)
            if name == "x":
                series += self._x(estimates.x, codebook)
            elif name == "bandwidth":
                series.append(
                    _bandwidths(np.full((len(axes), len(axes), rows), np.nan) if values is None else values, axes)
                )
            elif name == "n":
                series.append(
                    _whole(n.astype(np.int64).take(estimates.group) if values is None else np.nan_to_num(values))
                )
            elif values is None or name in _WHOLE or name in _EDGES:
                values = np.full(rows, np.nan) if values is None else values
                # Rounding an edge down leaves every tick on its own side of it.
                edges = np.floor(values) if axes[0].temporal and name in _EDGES else values
                series.append(
                    axes[0].points(edges)
                    if name in _EDGES
                    else _whole(values)
                    if name in _WHOLE
                    else float_series(values)
                )
            else:
                column, overflowed = self.numbers(values, axes[0]) if name != "adjust" else (float_series(values), None)
                series.append(column)
                if overflowed is not None:
                    note = np.where(
                        overflowed & (True if note is None else note == 0), Note.OVERFLOW, 0 if note is None else note
                    )
        series.append(_NO_NOTE.new_from_index(0, rows) if note is None or not note.any() else _NOTES.gather(note))
        return pl.DataFrame(dict(zip(self.names(codebook.columns), series, strict=True)))

    def numbers(self, values: Array, axis: Axis) -> tuple[pl.Series, Array | None]:
        """Estimates in the result's units; and which are null because they are infinite, if any is."""
        if self.per_x and axis.temporal:
            values = values * axis.ticks_per_unit**self.per_x
        if np.isfinite(values.sum()):
            return pl.Series(values=values), None
        infinite = np.isinf(values)
        return (
            (float_series(np.where(infinite, np.nan, values)), infinite)
            if infinite.any()
            else (float_series(values), None)
        )

    def _x(self, x: Array, codebook: Codebook) -> list[pl.Series]:
        if codebook.columns.coded_x:
            return codebook.values(x[0]).get_columns()
        points = [axis.points(values) for axis, values in zip(codebook.axes, x, strict=True)]
        return [points[0].cast(codebook.axes[0].dtype)] if self.x == "value" else points


def _whole(values: Array) -> pl.Series:
    return pl.Series(values=values) if values.dtype == np.int64 else float_series(values.astype(float)).cast(pl.Int64)


def _bandwidths(matrices: Array, axes: Sequence[Axis]) -> pl.Series:
    if len(axes) == 1:
        return axes[0].widths(matrices[0, 0])
    series, missing = pl.Series(values=np.ascontiguousarray(matrices.transpose(2, 0, 1))), np.isnan(matrices[0, 0])
    return pl.select(pl.when(pl.Series(~missing)).then(series)).to_series() if missing.any() else series
