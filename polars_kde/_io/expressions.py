"""Calling a function of a frame from inside a Polars expression."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import polars as pl

from polars_kde._io.columns import Column, Roles
from polars_kde._io.units import Axis
from polars_kde.exceptions import KdeError

Compute = Callable[[pl.DataFrame, Roles], pl.Series]


def map_roles(roles: Roles, own: str, compute: Compute, *, scalar: bool) -> pl.Expr:
    """The floats that `compute` gives for the columns in `roles`. The expression is named after role `own`."""
    listed = roles.listed()
    (subject,) = listed.pop(own)
    others = {role: columns for role, columns in listed.items() if columns}
    # A struct keeps a selector's columns together. Each has its own, as two expressions may share a name.
    packed = [pl.struct(_literal(column)) for columns in others.values() for column in columns]
    owners = [own, *(role for role, columns in others.items() for _ in columns)]
    return pl.map_batches(
        [_literal(subject), *packed], partial(_call, owners, compute), pl.Float64, returns_scalar=scalar
    )


def as_width(floats: pl.Expr, x: pl.Expr) -> pl.Expr:
    """One value, in the dtype that a bandwidth for x has.

    Polars learns a dtype by calling the function on made-up rows and hides its errors, so this step is kept apart.
    """

    def convert(inputs: Sequence[pl.Series]) -> pl.Series:
        width, axis = inputs[0], Axis(inputs[1].name, inputs[1].dtype)
        return width.cast(pl.Int64).cast(axis.width_dtype) if axis.temporal else width

    return pl.map_batches([floats, x.first()], convert, is_elementwise=True)


def _literal(column: Column) -> pl.Expr:
    if isinstance(column, pl.Expr):
        return column
    is_pattern = column == "*" or (column.startswith("^") and column.endswith("$"))
    return pl.col(f"^{pl.escape_regex(column)}$" if is_pattern else column)


def _call(owners: list[str], compute: Compute, inputs: Sequence[pl.Series]) -> pl.Series:
    found = [(owners[0], inputs[0])]
    found += [
        (role, field) for role, packed in zip(owners[1:], inputs[1:], strict=True) for field in packed.struct.unnest()
    ]
    columns: dict[str, pl.Series] = {}
    roles: dict[str, list[str]] = {}
    for role, values in found:
        name = values.name  # kept for error messages
        while name in columns:
            name += "'"
        if len(values) not in (1, len(inputs[0])):
            raise KdeError(
                f"the expression for `{role}` has {len(values):,} rows, but the column has {len(inputs[0]):,}"
            )
        columns[name] = values if len(values) == len(inputs[0]) else values.new_from_index(0, len(inputs[0]))
        roles.setdefault(role, []).append(name)
    return compute(pl.DataFrame(columns), Roles(**roles))  # type: ignore[arg-type]
