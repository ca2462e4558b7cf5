"""Checks of single arguments. Each error names the argument, what is accepted and what was given."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
import polars as pl

from polars_kde._core.arrays import Array
from polars_kde._io.columns import suggestion
from polars_kde._io.units import Axis
from polars_kde.exceptions import KdeError

Choice = TypeVar("Choice", bound=str)


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range | pl.Series) or (isinstance(value, np.ndarray) and value.ndim > 0)


def snapshot(value: Any) -> Any:
    """A copy that the caller cannot change between the call and `collect`."""
    if isinstance(value, list | tuple) and {list, np.ndarray} & set(map(type, value)):
        return [snapshot(each) for each in value]
    return copy.copy(value)


def choice(value: Any, argument: str, accepted: Iterable[Choice], elsewhere: Mapping[str, str] | None = None) -> Choice:
    """`elsewhere` says what to write here for the names that other tools use."""
    options = list(accepted)
    if isinstance(value, str) and value in options:
        return options[options.index(value)]
    advice = (elsewhere or {}).get(str(value).lower())
    known = ", ".join(map(repr, options))
    way_out = f"{advice}. It takes {known}" if advice else suggestion(str(value), options, "it takes")
    raise KdeError(f"`{argument}` cannot be {value!r}; {way_out}")


def whole(value: Any, argument: str, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise KdeError(f"`{argument}` must be a whole number from {least} to {most:,}; got {value!r}")
    if not least <= int(value) <= most:
        raise KdeError(
            f"`{argument}` must be from {least} to {'the limit of ' * (int(value) > most)}{most:,}; got {value!r}"
        )
    return int(value)


def positive(value: Any, argument: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real | Decimal) or not 0 < float(value) < math.inf:
        raise KdeError(f"`{argument}` must be a positive, finite number; got {value!r}")
    return float(value)


def flag(value: Any, argument: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise KdeError(f"`{argument}` must be True or False; got {value!r}")
    return bool(value)


def ascending(values: Any, axis: Axis, argument: str, sizes: tuple[int, int], *, finite: bool = True) -> Array:
    if not sizes[0] <= len(values) <= sizes[1]:
        raise KdeError(
            f"`{argument}` must list from {sizes[0]} to the limit of {sizes[1]:,} values; got {len(values):,}"
        )
    floats = axis.given(values, argument, finite=finite)
    if (floats[1:] <= floats[:-1]).any():
        raise KdeError(f"the values in `{argument}` must increase, without repeats")
    return floats


def ranges(value: Any, axes: Sequence[Axis], argument: str, *, open_ended: bool) -> Array:
    """(2, columns) from one pair (low, high) for all columns, or from a pair for each."""
    nested = is_sequence(value) and any(map(is_sequence, value))
    pairs = [(None, None) if pair is None else pair for pair in value] if nested else [value] * len(axes)
    if len(pairs) != len(axes) or not all(is_sequence(pair) and len(pair) == 2 for pair in pairs):
        raise KdeError(f"`{argument}` must be a pair (low, high), or one pair for each column of `x`; got {value!r}")
    ends = np.array([[-np.inf], [np.inf]]).repeat(len(axes), axis=1)
    for column, (axis, pair) in enumerate(zip(axes, pairs, strict=True)):
        for side in (0, 1):
            if pair[side] is not None or not open_ended:
                ends[side, column] = axis.given(pair[side : side + 1], argument, finite=not open_ended)[0]
    if (ends[0] >= ends[1]).any():
        raise KdeError(f"`{argument}` must have its low end below its high end; got {value!r}")
    return ends
