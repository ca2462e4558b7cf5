"""Which columns a call uses, in which role, and whether their dtypes fit."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, KeysView, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import polars as pl

from polars_kde._io.units import Axis
from polars_kde.exceptions import KdeError

Column: TypeAlias = str | pl.Expr
ColumnList: TypeAlias = Column | Iterable[Column]
Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
AnyFrame: TypeAlias = pl.DataFrame | pl.LazyFrame

_SINGLE = ("y", "weights", "counts", "cluster")
_CATEGORICAL = (pl.String, pl.Categorical, pl.Enum)


@dataclass(frozen=True)
class Roles:
    """The columns as the caller gave them, by argument."""

    x: ColumnList
    y: Column | None = None
    by: ColumnList | None = None
    weights: Column | None = None
    counts: Column | None = None
    cluster: Column | None = None
    controls: ColumnList | None = None
    absorb: ColumnList | None = None

    def listed(self) -> dict[str, list[Column]]:
        return {role: _as_list(given, role) for role, given in vars(self).items() if given is not None or role == "x"}


def _as_list(given: Any, role: str) -> list[Column]:
    columns = list(given) if isinstance(given, list | tuple | Iterator | KeysView) else [given]
    for column in columns:
        if not isinstance(column, str | pl.Expr):
            hint = "; add it to the frame with `with_columns` first" if hasattr(column, "shape") else ""
            raise KdeError(f"`{role}` takes a column name or a Polars expression, not {type(column).__name__}{hint}")
    return columns


@dataclass(frozen=True)
class Used:
    """One column that a call uses."""

    role: str
    label: str  # its name in the selected frame, which no user's name can disturb
    name: str
    dtype: pl.DataType

    @property
    def categorical(self) -> bool:
        return self.dtype in _CATEGORICAL


@dataclass(frozen=True)
class Columns:
    used: tuple[Used, ...]
    by_value: bool  # x is counted by distinct value, so it may have any dtype

    @classmethod
    def select(
        cls, parts: Sequence[AnyFrame], roles: Roles, *, by_value: bool = False
    ) -> tuple[Columns, list[AnyFrame]]:
        """The columns; and each part cut down to them, under their labels and in common dtypes."""
        listed = roles.listed()
        chosen = []
        for index, part in enumerate(parts):
            with naming_part(index, len(parts), KdeError):
                chosen.append(_select(part, listed))  # type: ignore[type-var]
        frames: list[AnyFrame] = [frame for frame, _ in chosen]
        names, schemas = chosen[0][1], [frame.collect_schema() for frame in frames]
        if any(other != names for _, other in chosen[1:]):
            raise KdeError("a selector picks different columns in different parts; name the columns instead")
        for role in ("x", *_SINGLE):
            if role in listed and all(role != found for found, _ in names):
                raise KdeError(f"`{role}` selects no column")
        schema = schemas[0]
        if any(other != schema for other in schemas[1:]):
            schema = pl.Schema(
                (label, _common_dtype(name, [other[label] for other in schemas]))
                for label, (_, name) in zip(schema, names, strict=True)
            )
            frames = [frame.cast(dict(schema)) for frame in frames]  # type: ignore[arg-type]
        columns = cls(
            tuple(
                Used(role, label, name, dtype)
                for (role, name), (label, dtype) in zip(names, schema.items(), strict=True)
            ),
            by_value,
        )
        columns._check()
        return columns, frames

    @cached_property
    def _by_role(self) -> dict[str, list[Used]]:
        roles: dict[str, list[Used]] = {}
        for column in self.used:
            roles.setdefault(column.role, []).append(column)
        return roles

    def __getitem__(self, role: str) -> list[Used]:
        return self._by_role.get(role, [])

    def labels(self, role: str) -> list[str]:
        return [column.label for column in self[role]]

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(Axis(column.name, column.dtype) for column in self["x"])

    @cached_property
    def coded_x(self) -> bool:
        """Whether the engine sees the rank of each distinct x, in place of its value."""
        return self.by_value and not (len(self["x"]) == 1 and self["x"][0].dtype.is_float())

    def _check(self) -> None:
        for role in _SINGLE:
            if len(self[role]) > 1:
                raise KdeError(f"`{role}` takes one column, but got {[column.name for column in self[role]]}")
        names = [column.name for column in self["by"] + self["x"]]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise KdeError(f"{twice!r} names two of the columns in `by` and `x`; drop one, or rename it with `alias`")
        for column in self.used:
            _check_dtype(column, by_value=self.by_value, several=len(self["x"]) > 1)


@contextmanager
def naming_part(index: int, n_parts: int, *errors: type[Exception]) -> Iterator[None]:
    """Say which of several parts failed to be read, or raised one of `errors`."""
    caught: tuple[type[Exception], ...] = (OSError, pl.exceptions.PolarsError, *errors)
    try:
        yield
    except caught as error:
        if n_parts == 1:
            raise
        raise KdeError(f"part {index} (counting from 0) could not be read: {error}") from error


def _common_dtype(name: str, dtypes: Sequence[pl.DataType]) -> pl.DataType:
    """Polars would also turn numbers into text, or dates into numbers, to stack them."""
    present = list(dict.fromkeys(dtype for dtype in dtypes if dtype != pl.Null))
    problem = f"column {name!r} is {' or '.join(map(str, present))} in different parts; cast it to one dtype"
    if len({(dtype in _CATEGORICAL, dtype.is_temporal()) for dtype in present}) > 1:
        raise KdeError(problem)
    try:
        return pl.concat([pl.DataFrame(schema={"": dtype}) for dtype in dtypes], how="vertical_relaxed").dtypes[0]
    except pl.exceptions.PolarsError as error:
        raise KdeError(problem) from error


def _check_dtype(column: Used, *, by_value: bool, several: bool) -> None:
    dtype, role = column.dtype, column.role
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        return
    if role in ("by", "cluster", "absorb") or (role == "x" and by_value):
        if dtype != pl.Object:
            return
        raise KdeError(f"column {column.name!r} (`{role}`) holds Python objects, which Polars cannot group; convert it")
    if (role == "controls" and column.categorical) or (
        role in ("x", "controls") and dtype.is_temporal() and not (several and role == "x")
    ):
        return
    accepted = "numeric or temporal" if role == "x" and not several else "numeric"
    if column.categorical:
        way_out = "convert it first, as with `.cast(pl.Float64)`" + (
            " or `.str.to_date()`; or use `pmf`" if role == "x" else ""
        )
    else:
        way_out = "convert it first" + (
            ", as with `.dt.epoch()` or `.dt.total_seconds()`" if dtype.is_temporal() else ""
        )
    raise KdeError(f"column {column.name!r} (`{role}`) is {dtype}, but must be {accepted}; {way_out}")


def _select(frame: Frame, listed: dict[str, list[Column]]) -> tuple[Frame, list[tuple[str, str]]]:
    """The frame's used columns, labelled; and the role and name of each."""
    present = frame.columns if isinstance(frame, pl.DataFrame) else frame.collect_schema().names()
    sources: list[Column] = []
    names = []
    for role, columns in listed.items():
        for column in columns:
            for name, source in _expand(frame, column, role, present):
                sources.append(source)
                names.append((role, name))
    labels = [f"c{position}" for position in range(len(sources))]
    if isinstance(frame, pl.DataFrame) and all(isinstance(source, str) for source in sources):
        return pl.DataFrame(
            [frame.get_column(str(name)).alias(label) for name, label in zip(sources, labels, strict=True)]
        ), names
    # By position, since Polars would read a name like "^a.*$" as a pattern.
    expressions = [pl.nth(present.index(source)) if isinstance(source, str) else source for source in sources]
    try:
        return frame.select([each.alias(label) for each, label in zip(expressions, labels, strict=True)]), names
    except pl.exceptions.ShapeError as error:
        raise KdeError(f"every expression must give one value for each row: {error}") from error


def _expand(frame: AnyFrame, column: Column, role: str, present: list[str]) -> list[tuple[str, Column]]:
    if isinstance(column, str):
        if column not in present:
            raise KdeError(
                f"column {column!r} (`{role}`) is not in the frame; {suggestion(column, present, 'its columns are')}"
            )
        return [(column, column)]
    try:
        names = frame.lazy().select(column).collect_schema().names()
    except pl.exceptions.PolarsError as error:
        raise KdeError(
            f"the expression for `{role}` does not work on this frame: {str(error).splitlines()[0]}"
        ) from error
    if len(names) == 1:
        return [(names[0], column)]
    return [(name, pl.struct(column).struct[position]) for position, name in enumerate(names)]


def suggestion(wrong: str, accepted: Sequence[str], listing: str) -> str:
    lowered = {name.lower(): name for name in accepted}
    close = difflib.get_close_matches(wrong.lower(), lowered, n=1)
    shown = ", ".join(map(repr, accepted[:30])) + (", ..." if len(accepted) > 30 else "")
    return (f"did you mean {lowered[close[0]]!r}? {listing.capitalize()}" if close else listing) + f" {shown}"
