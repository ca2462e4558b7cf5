"""Running a plan: frame → checked columns → summaries → estimates → tidy frame."""

from __future__ import annotations

import os
import sys
import warnings
from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl

from polars_kde._api.options import Context
from polars_kde._api.plans import Plan
from polars_kde._core.arrays import Array, Runs
from polars_kde._core.data.profile import Profile
from polars_kde._core.points import Points
from polars_kde._core.results import GROUP_NOTES, NOTE_TEXTS, Estimates, Note
from polars_kde._io.batch import sort_into_groups, usable_rows
from polars_kde._io.codebook import Codebook
from polars_kde._io.columns import AnyFrame, Columns, Roles
from polars_kde._io.progress import Progress
from polars_kde._io.sources import Source
from polars_kde._io.units import as_floats, float_series
from polars_kde.exceptions import KdeError, KdeWarning

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def run(source: Source, roles: Roles, plan: Plan, *, warn_of_groups: bool = True) -> AnyFrame:
    columns, parts = Columns.select(source.parts, roles, by_value=plan.layout.x == "value")
    lazy = source.lazy
    if len(parts) > 1 and _needs_all_rows(roles, refuse=source.executor is not None):
        whole = pl.concat([part.lazy() for part in source.parts], how="diagonal_relaxed")
        columns, parts = Columns.select([whole], roles, by_value=columns.by_value)
    source = replace(source, parts=tuple(parts))
    without_data = Context(columns, columns.axes)
    unbound, at_keys = plan.estimator(without_data), plan.points.keys(columns)
    # A group that only `at` has stays in the result, as one without rows.
    more_keys = at_keys if at_keys is not None and at_keys.width == len(columns["by"]) else None

    def compute(_: pl.DataFrame | None = None) -> pl.DataFrame:
        with np.errstate(all="ignore"), closing(Progress(plan.name, source.progress)) as progress:
            if (opened := source.open(columns, more_keys, progress)) is None:
                return pl.DataFrame(schema=plan.layout.schema(columns))
            codebook, rows = opened
            depends_on_data = at_keys is not None or codebook.axes is not columns.axes
            estimator = plan.estimator(Context(columns, codebook.axes, codebook.keys)) if depends_on_data else unbound
            profile = Profile.of(rows, codebook.census)
            estimates = estimator.run(profile)
            result = plan.layout.frame(estimates, codebook, profile.n)
        _warn(estimates if warn_of_groups else replace(estimates, note=None), codebook)
        return result

    if not lazy:
        return compute()
    # The work sits in a function of a one-row frame, so nothing is read before `collect`, and no later filter or
    # slice can be pushed down into the input.
    return pl.LazyFrame({"row": [0]}).map_batches(
        compute,
        schema=plan.layout.schema(columns),
        predicate_pushdown=False,
        projection_pushdown=False,
        slice_pushdown=False,
    )


def _needs_all_rows(roles: Roles, *, refuse: bool) -> bool:
    """Whether an expression, such as x − x.mean(), would mean something else in each part."""
    for role, columns in roles.listed().items():
        for column in columns:
            if isinstance(column, str) or column.meta.is_column_selection(allow_aliasing=True):
                continue
            # Polars 1 cannot tell, so there an executor takes the caller's word for it.
            if not getattr(column.meta, "is_row_separable", lambda: refuse)():
                if refuse:
                    raise KdeError(
                        f"the expression for `{role}` may depend on other rows, which an executor's parts cannot see; "
                        "compute any aggregate first and pass the number, or add the column to each part"
                    )
                return True
    return False


def run_for_rows(frame: pl.DataFrame, roles: Roles, plan: Plan, *, leave_one_out: bool, log: bool = False) -> pl.Series:
    """The estimate at each row's own x."""
    columns, (selected,) = Columns.select([frame], roles)
    assert isinstance(selected, pl.DataFrame)
    plan.estimator(Context(columns, columns.axes, rows=Points.for_each(np.zeros((len(columns.axes), 0)), 0)))
    values = np.full(frame.height, np.nan)
    with np.errstate(all="ignore"), closing(Progress(plan.name, None)) as progress:
        if (opened := Source((selected,)).open(columns, None, progress)) is None:
            return float_series(values)
        codebook, rows = opened
        points, row = _rows_as_points(selected, codebook, leave_one_out=leave_one_out)
        estimator = plan.estimator(Context(columns, codebook.axes, rows=points))
        estimates = estimator.run(Profile.of(rows, codebook.census))
        if "estimate" in estimates.columns:
            values[row] = estimates.columns["estimate"]
    _warn(estimates, codebook)
    if log:
        return float_series(values + np.log(codebook.axes[0].ticks_per_unit))
    return plan.layout.numbers(values, codebook.axes[0])[0]


def _rows_as_points(frame: pl.DataFrame, codebook: Codebook, *, leave_one_out: bool) -> tuple[Points, Array | slice]:
    """The rows that have a usable x, and where each is in the frame."""
    columns = codebook.columns
    has_x, _ = usable_rows(frame, columns, ("x",))
    points = frame.select(columns.labels("by") + columns.labels("x"))
    if leave_one_out:
        counts, _ = usable_rows(frame, columns)
        weight, y = (
            as_floats(frame.get_column(columns[role][0].label)) if columns[role] else 1.0 for role in ("weights", "y")
        )
        own = np.where(
            np.ones(frame.height, bool) if counts is None else counts.to_numpy(),
            np.array(np.broadcast_arrays(weight, y, np.empty(frame.height))[:2]),
            0,
        )
    row: Array | slice = slice(None)
    if has_x is not None or columns["by"]:
        points = points.with_row_index("row")
    keys, runs, points = sort_into_groups(points if has_x is None else points.filter(has_x), columns.labels("by"))
    if "row" in points.columns:
        row = points.get_column("row").to_numpy()
    sizes = np.zeros(codebook.n_groups, np.intp)
    sizes[codebook.groups_of(keys) if keys.width else slice(len(runs))] = runs.sizes
    runs = Runs.of_sizes(sizes)
    if not leave_one_out:
        return Points(runs, codebook.x_of(points)), row
    own = own[:, row]
    own[0] /= 1 if codebook.weight_unit is None else runs.spread(codebook.weight_unit)
    return Points(runs, codebook.x_of(points), own), row


def _warn(estimates: Estimates, codebook: Codebook) -> None:
    if count := codebook.not_finite:
        _warn_caller(
            f"{count} row{'s' * (count > 1)} with NaN or an infinity {'were' if count > 1 else 'was'} left out"
        )
    if estimates.note is None or not estimates.note.any() or not (failed := np.isin(estimates.note, GROUP_NOTES)).any():
        return
    groups, reason = np.unique(estimates.group[failed]), NOTE_TEXTS[Note(estimates.note[failed][0])]
    if not codebook.keys.width:
        _warn_caller(f"nothing could be estimated: {reason}")
        return
    first = dict(
        zip((column.name for column in codebook.columns["by"]), codebook.keys.row(int(groups[0])), strict=True)
    )
    _warn_caller(
        f"{len(groups)} of {codebook.n_groups} groups could not be estimated and are null; for {first}, {reason}"
    )


def _warn_caller(message: str) -> None:
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, KdeWarning, stacklevel=level)
