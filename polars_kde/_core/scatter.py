"""Adding each row's values to the totals of its cell: the step on which the engine spends most of its time."""

from __future__ import annotations

from functools import cache

import numpy as np

from polars_kde._core.arrays import Array

_FEWEST_SPARSE_ROWS = 2**15  # with fewer, building the matrix costs more than it saves
_ONE = np.ones(1)


class Scatter:
    """`np.add.at` for several columns that share one index.

    For many rows in fewer cells it multiplies by a sparse matrix of one column instead. That is faster, and threads can
    do it side by side.
    """

    def __init__(self, cell: Array, n_cells: int) -> None:
        """`cell` may be floats, which are rounded toward 0."""
        self.matrix = None
        if len(cell) < max(_FEWEST_SPARSE_ROWS, n_cells):
            self.cell = cell.astype(np.intp, copy=False)
            return
        from scipy.sparse import csc_array

        self.cell = cell.astype(np.int32, copy=False)
        if self.cell.view(np.uint32).max() >= n_cells:  # SciPy would write there unchecked
            raise IndexError("a row lies outside the cells")
        self.matrix = csc_array((_ones(len(cell)), self.cell, np.array([0, len(cell)], np.int32)), (n_cells, 1))

    def add(self, totals: Array, values: Array | None) -> None:
        """None is 1 for every row."""
        if self.matrix is None:
            np.add.at(totals, self.cell, 1.0 if values is None else values)
        else:
            self.matrix.data = _ones(len(self.cell)) if values is None else values
            totals += self.matrix @ _ONE

    def add_powers(self, totals: Array, values: Array | None, position: Array) -> None:
        """Add values·position^k to totals[k], for every k."""
        self.add(totals[0], values)
        power = position if values is None else values * position
        for k in range(1, len(totals)):
            self.add(totals[k], power)
            if k + 1 < len(totals):
                power = power * position if power is position else np.multiply(power, position, out=power)


def scatter_cost(n_rows: float, n_cells: float) -> float:
    """The time that one column takes, in rows. More cells miss the cache more, and each has to be cleared and read."""
    return n_rows * (1 + min(n_cells / 2**16, 2)) + 4 * n_cells


def _ones(length: int) -> Array:
    return _shared_ones(length.bit_length())[:length]


@cache
def _shared_ones(bits: int) -> Array:
    return np.ones(1 << bits)
