"""Linear changes of the columns of x. Matrices are (columns, columns, groups), and rows may differ vastly in scale."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_kde._core.arrays import Array, Runs
from polars_kde._core.data.rows import Block


def symmetric_root(matrix: Array) -> Array:
    """The symmetric R with R·Rᵀ = matrix.

    It is a root of the correlations, scaled and then rotated. Whatever rounding does to the rotation, R·Rᵀ keeps every
    entry accurate, whereas the matrix's own eigenvalues lose the small columns.
    """
    scale = np.nan_to_num(np.sqrt(matrix.diagonal()))[..., None]
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix.T / (scale * scale.swapaxes(1, 2)), posinf=0, neginf=0))
    root = np.nan_to_num(scale * vectors * np.sqrt(values.clip(0))[:, None])
    left, _, right = np.linalg.svd(root)
    return np.asarray((root @ (left @ right).swapaxes(1, 2)).transpose(1, 2, 0))


def invert(matrix: Array) -> Array:
    scale = np.abs(matrix).max(axis=1)
    return np.asarray(np.linalg.inv((matrix / scale[:, None]).transpose(2, 0, 1)).transpose(1, 2, 0) / scale)


def whitened(x: Array, runs: Runs, inverse: Array, centre: Array) -> Array:
    """inverse·(x − centre), with a matrix and a centre for each run."""
    x = x - runs.spread(centre)
    if len(runs) == 1:
        return np.asarray(inverse[..., 0] @ x)
    return np.array([(runs.spread(row) * x).sum(axis=0) for row in inverse])


def whiten_block(inverse: Array, centre: Array, block: Block) -> Block:
    return replace(block, x=whitened(block.x, block.runs, inverse[..., block.groups], centre[:, block.groups]))
