"""A batch of selected rows, cleaned and sorted by group."""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_kde._core.arrays import Array, Runs
from polars_kde._io.columns import Columns
from polars_kde._io.units import as_floats
from polars_kde.exceptions import KdeError


@dataclass(frozen=True)
class Batch:
    keys: pl.DataFrame  # of the groups that have usable rows, sorted; no columns if there is no `by`
    runs: Runs
    rows: pl.DataFrame  # without the keys
    other_keys: pl.DataFrame | None  # of the rows that were left out
    not_finite: int  # how many of those had NaN or an infinity

    @classmethod
    def of(cls, frame: pl.DataFrame, columns: Columns) -> Batch:
        keys, other_keys, not_finite = columns.labels("by"), None, 0
        keep, finite = usable_rows(frame, columns)
        if keep is not None:
            other_keys = frame.select(keys).filter(~keep).unique() if keys else None
            if finite is not None:
                counted = pl.col(columns.labels("counts")[0]) if columns["counts"] else pl.repeat(1, pl.len())
                not_finite = int(
                    frame.filter(~finite).select(counted.cast(pl.Float64).fill_nan(1).clip(0, 2**53).sum()).item()
                )
            frame = frame.filter(keep)
        return cls(*sort_into_groups(frame, keys), other_keys, not_finite)

    def with_keys(self, *labels: str) -> pl.DataFrame:
        """Some columns, beside each row's keys."""
        rows = self.rows.select(labels)
        return self.keys[self.runs.owner].hstack(rows) if self.keys.width else rows


def sort_into_groups(frame: pl.DataFrame, keys: list[str]) -> tuple[pl.DataFrame, Runs, pl.DataFrame]:
    """The distinct keys in order, the run of rows that each has, and the rows in that order without their keys."""
    if not keys:
        return _NO_KEYS, Runs(np.array([0, frame.height] if frame.height else [0])), frame
    others = [name for name in frame.columns if name not in keys]
    groups = frame.group_by(keys).agg(others).sort(keys, nulls_last=True)
    runs = Runs.of_sizes(groups.get_column(others[0]).list.len().to_numpy().astype(np.intp))
    return groups.select(keys), runs, groups.select(pl.col(others).explode(empty_as_null=False, keep_nulls=False))


_NO_KEYS = pl.DataFrame()


def usable_rows(
    frame: pl.DataFrame, columns: Columns, roles: tuple[str, ...] | None = None
) -> tuple[pl.Series | None, pl.Series | None]:
    """Which rows count, and which are free of NaN and infinities. None is all of them."""
    present, finite = [], []
    for column in columns.used:
        if column.role == "by" or (roles and column.role not in roles):
            continue
        values = frame.get_column(column.label)
        if values.null_count():
            present.append(values.is_not_null())
        # A sum is the quickest way to see that every value is finite.
        if column.dtype.is_float() and not math.isfinite(values.sum()):
            finite.append(values.is_finite().fill_null(True))
        if column.role in ("weights", "counts") and len(values):
            present += _check_weights(as_floats(values), column.role, column.name)
    all_finite = functools.reduce(operator.and_, finite) if finite else None
    return functools.reduce(operator.and_, present + finite) if present or finite else None, all_finite


def _check_weights(values: Array, role: str, name: str) -> list[pl.Series]:
    """Which rows have any weight, unless all do."""
    if role == "counts" and (values % 1 > 0).any():
        raise KdeError(f"column {name!r} (`counts`) must hold whole numbers; for fractions use `weights`")
    if values.min() > 0:
        return []
    if ((values < 0) & np.isfinite(values)).any():
        raise KdeError(f"column {name!r} (`{role}`) has a negative value; {role} must be 0 or more")
    return [pl.Series(values != 0)]
