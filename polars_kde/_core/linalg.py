"""Many small least-squares systems at once. The systems are on the last axis."""

from __future__ import annotations

import numpy as np

from polars_kde._core.arrays import Array

_ONE_THREAD_PRODUCT = 2**18  # multiplications, up to which OpenBLAS starts no threads


def inverse_root(gram: Array, least_pivot: float, reference: Array | None = None) -> tuple[Array, Array]:
    """A lower-triangular R with R·gram·Rᵀ = I, so that RᵀR inverts `gram`; and the pivots.

    A pivot is the share of a column's square (or of `reference`) that the columns before it leave unexplained. Where
    it is below `least_pivot` the column is dropped: its pivot and its row of R are 0. The leading rows of R solve the
    fit on the leading columns, so nested fits share one factorisation.
    """
    size = len(gram)
    root, pivots = np.zeros(gram.shape), np.zeros(gram.shape[1:])
    for j in range(size):
        earlier = root[:j, :j]
        overlap = np.einsum("ikn,kn->in", earlier, gram[j, :j])
        left = gram[j, j] - np.einsum("in,in->n", overlap, overlap)
        pivot = left / (gram[j, j] if reference is None else reference[j])
        kept = (pivot > least_pivot) & (left > 1e-300)
        pivots[j] = np.where(kept, pivot, 0)
        root[j, j] = np.where(kept, 1 / np.sqrt(left), 0)
        root[j, :j] = np.einsum("in,ikn->kn", overlap * -root[j, j], earlier)
    return root, pivots


def solve(root: Array, vector: Array) -> Array:
    """gram⁻¹·vector on the leading `len(vector)` columns, from the inverse root."""
    leading = root[: len(vector), : len(vector)]
    solution: Array = np.einsum("in,ikn->kn", np.einsum("ikn,kn->in", leading, vector), leading)
    return solution


def product_in_one_thread(tall: Array, small: Array) -> Array:
    """tall @ small, as a stack of products too small for BLAS to share out.

    Batches of groups already fill the cores, and BLAS threads that wait for a busy core cost many times the product.
    """
    rows = max(_ONE_THREAD_PRODUCT // small.size, 8)
    if (whole := len(tall) // rows * rows) <= rows:
        return np.asarray(tall @ small)
    product = np.empty((len(tall), small.shape[1]))
    np.matmul(tall[:whole].reshape(-1, rows, len(small)), small, out=product[:whole].reshape(-1, rows, small.shape[1]))
    np.matmul(tall[whole:], small, out=product[whole:])
    return product


def long_square(rows: Array) -> Array:
    """rows @ rows.T for a few long rows, in stretches that stay in the cache. BLAS is slow on this shape."""
    length = min(3 * _ONE_THREAD_PRODUCT // 2 // len(rows) ** 2, 512)  # half of a square is not computed
    if length < 32:
        return np.asarray(rows @ rows.T)
    whole = rows.shape[1] // length * length
    stretches, rest = rows[:, :whole].reshape(len(rows), -1, length).swapaxes(0, 1), rows[:, whole:]
    return np.asarray((stretches @ stretches.swapaxes(1, 2)).sum(axis=0) + rest @ rest.T)
