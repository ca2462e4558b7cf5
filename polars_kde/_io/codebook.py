"""What must be known of all the rows before any can be turned into numbers: the groups, levels and units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from polars_kde._core import limits
from polars_kde._core.arrays import Array, sum_by
from polars_kde._core.data.profile import Census
from polars_kde._core.data.rows import Block
from polars_kde._io.batch import Batch
from polars_kde._io.columns import Columns, Used
from polars_kde._io.units import Axis, as_floats
from polars_kde.exceptions import KdeError

_WEIGHT, _CODE, _X = "heaviest", "code", "x"


class SourceChangedError(KdeError):
    def __init__(self, message: str = "the data changed between passes; use a source that stays the same") -> None:
        super().__init__(message)


@dataclass(frozen=True)
class Survey:
    """The distinct values in some rows. Surveys merge."""

    groups: pl.DataFrame  # the keys, sorted, and each group's largest weight
    levels: dict[str, pl.DataFrame]  # by label; with the keys, for clusters and fixed effects
    origins: tuple[int, ...] | None
    not_finite: int

    @classmethod
    def of(cls, batch: Batch, columns: Columns) -> Survey:
        rows, groups = batch.rows, batch.keys
        if columns["weights"]:
            weights = as_floats(rows.get_column(columns["weights"][0].label))
            groups = pl.DataFrame([*groups, pl.Series(_WEIGHT, batch.runs.max(weights) if len(weights) else weights)])
        levels = {
            column.label: batch.with_keys(column.label).unique() for column in columns["cluster"] + columns["absorb"]
        }
        levels |= {
            column.label: rows.select(column.label).unique() for column in columns["controls"] if column.categorical
        }
        origins = None
        if columns.coded_x:
            levels[_X] = rows.select(columns.labels("x")).unique()
        elif rows.height:
            origins = tuple(
                axis.origin_for(rows.get_column(label))
                for axis, label in zip(columns.axes, columns.labels("x"), strict=True)
            )
        survey = cls(groups, levels, origins, batch.not_finite)
        return survey if batch.other_keys is None else survey.with_keys(batch.other_keys)

    @classmethod
    def merge(cls, surveys: Sequence[Survey]) -> Survey:
        levels = {
            label: pl.concat([survey.levels[label] for survey in surveys]).unique() for label in surveys[0].levels
        }
        origins = next((survey.origins for survey in surveys if survey.origins), None)
        return cls(
            _distinct([survey.groups for survey in surveys]),
            levels,
            origins,
            sum(survey.not_finite for survey in surveys),
        )

    def with_keys(self, keys: pl.DataFrame) -> Survey:
        """With groups that may have no usable row."""
        return replace(self, groups=_distinct([self.groups, keys]))


def _distinct(groups: list[pl.DataFrame]) -> pl.DataFrame:
    stacked = pl.concat(groups, how="diagonal")
    if not (keys := [name for name in stacked.columns if name != _WEIGHT]):
        return stacked.max() if stacked.width else stacked
    return stacked.group_by(keys).agg(pl.all().max()).sort(keys, nulls_last=True)


class Codebook:
    """Turns batches into the engine's blocks, the same way wherever they are read."""

    def __init__(self, columns: Columns, survey: Survey) -> None:
        self.columns, self.not_finite = columns, survey.not_finite
        labels = columns.labels("by")
        self.keys = survey.groups.drop(_WEIGHT) if columns["weights"] else survey.groups
        self.n_groups = self.keys.height if labels else 1
        self.axes = columns.axes
        if survey.origins and any(survey.origins):
            self.axes = tuple(
                replace(axis, origin=origin) for axis, origin in zip(self.axes, survey.origins, strict=True)
            )
        self.weight_unit = None
        if columns["weights"]:  # squares of weights that are relative to the largest neither overflow nor all underflow
            heaviest = np.resize(survey.groups.get_column(_WEIGHT).to_numpy(), self.n_groups)
            self.weight_unit = np.where(heaviest > 0, heaviest, np.fmax.reduce(heaviest, initial=1e-300))
        self.codes: dict[str, pl.DataFrame] = {}
        self.level_counts: dict[str, Array] = {}
        for label, levels in survey.levels.items():
            levels, code = levels.sort(levels.columns, nulls_last=True), np.arange(levels.height)
            if labels and labels[0] in levels.columns:
                group = self.groups_of(levels.select(labels))
                self.level_counts[label] = sum_by(group, None, self.n_groups).astype(np.intp)
                code -= group.searchsorted(group)
            else:
                self.level_counts[label] = np.array([levels.height])
            self.codes[label] = levels.hstack([pl.Series(_CODE, code)])

    def _controls(self, *, categorical: bool) -> list[Used]:
        return [column for column in self.columns["controls"] if column.categorical == categorical]

    @cached_property
    def census(self) -> Census:
        columns, levels = (
            self.columns,
            tuple(self.codes[column.label].height for column in self._controls(categorical=True)),
        )
        if sum(levels) > limits.CONTROL_LEVELS:
            raise KdeError(
                f"the categorical `controls` have {sum(levels):,} levels, and the limit is {limits.CONTROL_LEVELS:,}; "
                "move the largest to `absorb`, which takes any number"
            )
        return Census(
            self.n_groups,
            1 if columns.coded_x else len(columns["x"]),
            bool(columns["y"]),
            len(self._controls(categorical=False)),
            levels,
            self.weight_unit,
            self.level_counts[columns["cluster"][0].label] if columns["cluster"] else None,
            np.array([self.level_counts[label] for label in columns.labels("absorb")]) if columns["absorb"] else None,
        )

    def groups_of(self, keys: pl.DataFrame) -> Array:
        return _look_up(keys, self.keys.with_row_index(_CODE))

    def values(self, codes: Array) -> pl.DataFrame:
        """The distinct x that have these codes."""
        return self.codes[_X].drop(_CODE).select(pl.all().gather(pl.Series(codes, nan_to_null=True).cast(pl.Int64)))

    def x_of(self, rows: pl.DataFrame) -> Array:
        labels = self.columns.labels("x")
        if self.columns.coded_x:
            return _look_up(rows.select(labels), self.codes[_X]).astype(float)[None]
        return _stack([axis.floats(rows.get_column(label)) for axis, label in zip(self.axes, labels, strict=True)])

    def block(self, batch: Batch) -> Block:
        columns, rows = self.columns, batch.rows
        groups = self.groups_of(batch.keys) if batch.keys.width else np.zeros(len(batch.runs), np.intp)

        def numbers(role: str) -> Array | None:
            return as_floats(rows.get_column(columns[role][0].label)) if columns[role] else None

        weight = square = count = numbers("counts")
        if (each := numbers("weights")) is not None and self.weight_unit is not None:
            each = np.maximum(each / batch.runs.spread(self.weight_unit[groups]), limits.LIGHTEST_WEIGHT)
            weight = each if count is None else each * count
            square = weight * each
        controls = [
            Axis(column.name, column.dtype).floats(rows.get_column(column.label))
            for column in self._controls(categorical=False)
        ]
        categories = [
            _look_up(rows.select(column.label), self.codes[column.label]) for column in self._controls(categorical=True)
        ]
        cluster, effects = (
            [_look_up(batch.with_keys(label), self.codes[label]) for label in columns.labels(role)]
            for role in ("cluster", "absorb")
        )
        return Block(
            groups,
            batch.runs,
            self.x_of(rows),
            y=numbers("y"),
            count=count,
            weight=weight,
            square=square,
            cluster=cluster[0] if cluster else None,
            controls=_stack(controls) if controls else None,
            categories=_stack(categories) if categories else None,
            effects=_stack(effects) if effects else None,
        )


def _stack(columns: list[Array]) -> Array:
    return columns[0][None] if len(columns) == 1 else np.array(columns)


def _look_up(values: pl.DataFrame, codes: pl.DataFrame) -> Array:
    found = values.join(codes, on=values.columns, how="left", nulls_equal=True, maintain_order="left").get_column(_CODE)
    if found.null_count():
        raise SourceChangedError
    return found.to_numpy().astype(np.intp, copy=False)
