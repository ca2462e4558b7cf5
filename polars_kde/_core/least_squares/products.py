"""Weighted cross-products of a few columns, totalled by cell."""

from __future__ import annotations

import numpy as np

from polars_kde._core.arrays import Array, Runs
from polars_kde._core.linalg import long_product

_MOST_SCATTERS = 14  # beyond this many products it pays to sort the rows by cell and multiply matrices


def add_products(
    totals: Array, cell: Array, left: list[Array], right: list[Array], weights: list[Array | None]
) -> None:
    """totals[k, cell, i, j] += weights[k]·left[i]·right[j], where `right` starts with the columns of `left`.

    Only the entries with j ≥ i are sure to be filled.
    """
    pairs = [(i, j) for i in range(len(left)) for j in range(i, len(right))]
    first, last = int(cell.min()), int(cell.max())
    if first == last:
        columns = np.array(right)
        for total, weight in zip(totals, weights, strict=True):
            leading = columns[: len(left)]
            total[first] += long_product(leading if weight is None else leading * weight, columns)
    elif len(pairs) * len(weights) <= _MOST_SCATTERS:
        for total, weight in zip(totals, weights, strict=True):
            weighted = left if weight is None else [column * weight for column in left]
            for i, j in pairs:
                np.add.at(total[:, i, j], cell, weighted[i] * right[j])
    else:
        order = (cell - first).astype(np.min_scalar_type(last - first)).argsort(kind="stable")
        sizes = np.bincount(cell - first)
        runs = Runs.of_sizes(sizes[sizes > 0])
        size = int(np.clip(len(cell) / len(runs) / 3, 4, 256))
        tiles = Runs.of_sizes(-(-runs.sizes // size))
        place = (tiles.repeat(runs.first) + tiles.rank * size)[:, None] + np.arange(size)
        real, row = place < tiles.repeat(runs.starts[1:])[:, None], order.take(place, mode="clip")
        columns = np.empty((len(right), *row.shape))
        for tiled, column in zip(columns, right, strict=True):
            column.take(row, out=tiled, mode="clip")
        for total, weight in zip(totals, weights, strict=True):
            weighted_tiles = columns[: len(left)] * (real if weight is None else real * weight.take(row))
            products = weighted_tiles.transpose(1, 0, 2) @ columns.transpose(1, 2, 0)
            total[first + sizes.nonzero()[0]] += np.add.reduceat(products, tiles.first)


def symmetric(upper: Array) -> Array:
    """Square matrices on the last two axes, from their upper triangles."""
    return np.asarray(np.triu(upper) + np.triu(upper, 1).swapaxes(-1, -2))


def combine(coefficients: Array, cell: Array, columns: list[Array]) -> Array:
    """Σ coefficients[cell, j]·columns[j]."""
    if len(columns) > 4 and cell.min() == cell.max():
        return np.asarray(coefficients[cell[0]] @ np.array(columns))
    total: Array = coefficients[:, 0].take(cell) * columns[0]
    for j in range(1, len(columns)):
        total += coefficients[:, j].take(cell) * columns[j]
    return total


def quadratic_form(matrices: Array, cell: Array, columns: list[Array]) -> Array:
    """zᵀ·matrices[cell]·z for each row's z."""
    if cell.min() == cell.max():
        z = np.array(columns)
        return np.asarray(np.einsum("in,in->n", matrices[cell[0]] @ z, z))
    doubled = matrices * (2 - np.eye(len(columns)))
    return np.asarray(sum(column * combine(doubled[:, i, i:], cell, columns[i:]) for i, column in enumerate(columns)))
