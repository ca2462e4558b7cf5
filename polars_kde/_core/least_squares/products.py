"""Weighted cross-products of a few columns, totalled by cell."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from polars_kde._core.arrays import Array, Runs
from polars_kde._core.linalg import long_square, product_in_one_thread
from polars_kde._core.scatter import Scatter

_MOST_SCATTERS = 14  # beyond this many products it pays to sort the rows by cell and multiply matrices


# A few columns come as a list. Many come as one array (columns, rows), which may be a transposed view.
Columns: TypeAlias = list[Array] | Array


def add_products(totals: Array, cell: Array, columns: Columns, weights: list[Array | None]) -> None:
    """totals[k, cell, i, j] += weights[k]·columns[i]·columns[j], for as many i as `totals` has.

    Only the entries with j ≥ i are sure to be filled.
    """
    n_left = totals.shape[2]
    first, last = int(cell.min()), int(cell.max())
    if first == last:
        columns = np.asarray(columns)
        for total, weight in zip(totals, weights, strict=True):
            total[first] += long_square(columns if weight is None else columns * np.sqrt(weight))[:n_left]
    elif n_left * (len(columns) - (n_left - 1) / 2) * len(weights) <= _MOST_SCATTERS:
        scatter = Scatter(cell, totals.shape[1])
        for total, weight in zip(totals, weights, strict=True):
            for i, column in enumerate(columns[:n_left]):
                weighted = column if weight is None else column * weight
                for j in range(i, len(columns)):
                    scatter.add(total[:, i, j], weighted * columns[j])
    else:
        order = (cell - first).astype(np.min_scalar_type(last - first)).argsort(kind="stable")
        sizes = np.bincount(cell - first)
        runs = Runs.of_sizes(sizes[sizes > 0])
        size = int(np.clip(len(cell) / len(runs) / 3, 4, 256))
        tiles = Runs.of_sizes(-(-runs.sizes // size))
        place = (tiles.repeat(runs.first) + tiles.rank * size)[:, None] + np.arange(size)
        real, row = place < tiles.repeat(runs.starts[1:])[:, None], order.take(place, mode="clip")
        if isinstance(columns, list):
            tiled = np.empty((len(columns), *row.shape))
            for values, column in zip(tiled, columns, strict=True):
                column.take(row, out=values, mode="clip")
        else:
            tiled = np.moveaxis(columns.T[row], 2, 0)
        for total, weight in zip(totals, weights, strict=True):
            weighted_tiles = tiled[:n_left] * (real if weight is None else real * weight.take(row))
            products = weighted_tiles.transpose(1, 0, 2) @ tiled.transpose(1, 2, 0)
            total[first + sizes.nonzero()[0]] += np.add.reduceat(products, tiles.first)


def symmetric(upper: Array) -> Array:
    """Square matrices on the last two axes, from their upper triangles."""
    return np.asarray(np.triu(upper) + np.triu(upper, 1).swapaxes(-1, -2))


def combine(coefficients: Array, cell: Array, columns: Columns) -> Array:
    """Σ coefficients[cell, j]·columns[j]. It avoids BLAS, which would start threads for so long a product."""
    if isinstance(columns, np.ndarray):
        if cell.min() == cell.max():
            return np.asarray(np.einsum("j,jn->n", coefficients[cell[0]], columns))
        return np.asarray(np.einsum("nj,jn->n", coefficients.take(cell, axis=0), columns))
    total: Array = coefficients[:, 0].take(cell) * columns[0]
    for j in range(1, len(columns)):
        total += coefficients[:, j].take(cell) * columns[j]
    return total


def quadratic_form(matrices: Array, cell: Array, columns: Columns) -> Array:
    """zᵀ·matrices[cell]·z for each row's z."""
    if cell.min() == cell.max():
        z = np.asarray(columns)
        return np.asarray(np.einsum("ni,in->n", product_in_one_thread(z.T, matrices[cell[0]]), z))
    doubled = matrices * (2 - np.eye(len(columns)))
    return np.asarray(sum(column * combine(doubled[:, i, i:], cell, columns[i:]) for i, column in enumerate(columns)))
