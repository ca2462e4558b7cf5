"""What a local polynomial regression fits, and what comes of it at each point."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from polars_kde._core.arrays import Array
from polars_kde._core.sums.kernels import Kernel
from polars_kde._core.sums.shapes import Shape


@dataclass(frozen=True)
class LocalModel:
    kernel: Kernel
    n_columns: int
    degrees: tuple[int, ...]  # the estimate's, then that of the robust interval if there is one
    derivative: int = 0
    errors: bool = False
    skip_thin: bool = False  # no fit is wanted where it would rest on almost nothing

    @property
    def degree(self) -> int:
        return self.degrees[-1]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of coefficients of each fit."""
        return tuple(math.comb(self.n_columns + degree, degree) for degree in self.degrees)

    def may_have_spare_row(self, effective_rows: Array) -> Array:
        """Whether ν − q of the first fit may reach 1, with a margin for the error in ν."""
        return effective_rows > self.sizes[0] + 0.99


class Fits:
    """Named rows of one array (quantities, points), in units of u and about the group's mean y. NaN is no fit."""

    def __init__(self, model: LocalModel, packed: Array) -> None:
        self.packed, fits = packed, len(model.degrees)
        self.effective_rows = packed[0]  # ν
        self.influence = packed[1]  # of a row of unit weight at the point, on the estimate
        self.value = packed[2 : 2 + fits]
        self.variance = packed[2 + fits : 2 + 2 * fits]  # the plain sandwich

    @classmethod
    def empty(cls, model: LocalModel, n_points: int) -> Fits:
        return cls(model, np.full((2 + 2 * len(model.degrees), n_points), np.nan))


@cache
def equivalent_kernel(kernel: Kernel, degree: int, derivative: int) -> Shape:
    """The weights that a local fit gives to evenly spread rows, away from their ends."""
    moments = [[kernel.moment(i + j) for j in range(degree + 1)] for i in range(degree + 1)]
    return kernel.shape.times(*(math.factorial(derivative) * np.linalg.inv(moments)[derivative]).tolist())
