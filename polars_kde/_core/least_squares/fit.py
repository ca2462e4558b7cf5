"""Solving the normal equations of each group."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from polars_kde._core.arrays import Array, sum_by
from polars_kde._core.caching import cached
from polars_kde._core.data.profile import Profile
from polars_kde._core.least_squares.bases import Basis
from polars_kde._core.least_squares.design import Design
from polars_kde._core.least_squares.products import Columns, combine, symmetric
from polars_kde._core.linalg import inverse_root

_COLLINEAR = 1e-11  # a column is dropped when the earlier ones leave less than this share of its square
_MOST_COLUMNS_BY_HAND = 40


class Layout:
    """How the design's local columns in each cell make up a regression's columns: the basis, then the controls."""

    def __init__(self, design: Design, basis: Basis) -> None:
        cells, (n_cells, live, local) = design.features.cells, basis.map.shape
        controls = design.size - local
        self.basis, self.group, self.n_groups, self.size = basis, cells.owner, len(cells), basis.width + controls
        self.columns = np.hstack([basis.columns, np.tile(basis.width + np.arange(controls), (n_cells, 1))])
        self.map = np.zeros((n_cells, live + controls, design.size))
        self.map[:, :live, :local], self.map[:, live:, local:] = basis.map, np.eye(controls)

    def vectors(self, local: Array) -> Array:
        """(groups, columns) from totals (cells, local columns)."""
        index, values = self.group[:, None] * self.size + self.columns, np.einsum("cij,cj->ci", self.map, local)
        return sum_by(index.ravel(), values.ravel(), self.n_groups * self.size).reshape(-1, self.size)

    def matrices(self, local: Array) -> Array:
        values = self.map @ symmetric(local) @ self.map.swapaxes(1, 2)
        return sum_by(self._pairs.ravel(), values.ravel(), self.n_groups * self.size**2).reshape(
            -1, self.size, self.size
        )

    def local_vectors(self, vectors: Array) -> Array:
        return np.asarray(np.einsum("cij,ci->cj", self.map, vectors[self.group[:, None], self.columns]))

    def local_matrices(self, matrices: Array) -> Array:
        return np.asarray(self.map.swapaxes(1, 2) @ matrices.take(self._pairs) @ self.map)

    @cached
    def _pairs(self) -> Array:
        return np.asarray(
            (self.group[:, None] * self.size + self.columns)[..., None] * self.size + self.columns[:, None]
        )


@dataclass(frozen=True)
class Predictor:
    """As much of a fit as a pass over the rows needs, and so all that travels to where they are."""

    design: Design
    layout: Layout
    coefficients: Array  # (cells, local columns)

    def residuals(self, cell: Array, columns: Columns) -> Array:
        return columns[-1] - combine(self.coefficients, cell, columns[:-1])


class Fit:
    """One regression in each group. Matrices have the groups first."""

    def __init__(self, design: Design, layout: Layout, products: Array) -> None:
        """`products` is (cells, local columns, local columns and y)."""
        self.design, self.layout, self.products = design, layout, products
        self.gram = layout.matrices(products[..., :-1])
        reference = design.absorption.square[:-1] if design.absorption else None
        self.inverse, self.kept = _generalised_inverse(self.gram, reference)
        self.coefficients = np.einsum("gij,gj->gi", self.inverse, layout.vectors(products[..., -1]))
        self.predictor = Predictor(design, layout, layout.local_vectors(self.coefficients))
        self.covariance: Array | None = None

    @property
    def full_rank(self) -> Array:
        return np.asarray(self.kept[:, : self.layout.basis.width].sum(axis=1) == self.layout.basis.sizes)

    def set_covariance(self, profile: Profile, meat: Array) -> None:
        """HC1, or CR1 with clusters; NaN where nothing is left to estimate it from."""
        absorption, n, clusters = self.design.absorption, profile.n, profile.census.clusters
        spare = n - self.kept.sum(axis=1) - (absorption.counted if absorption else 0)
        factor = (
            n / spare
            if clusters is None
            else np.where(clusters > 1, clusters / (clusters - 1), np.nan) * (n - 1) / spare
        )
        if _is_diagonal(self.inverse):  # bins alone, which can be many
            scale = self.inverse.diagonal(axis1=1, axis2=2)
            sandwich = scale[..., None] * meat * scale[:, None]
        else:
            sandwich = self.inverse @ meat @ self.inverse
        self.covariance = sandwich * np.where(spare > 0, factor, np.nan)[:, None, None]


def _is_diagonal(matrices: Array) -> bool:
    return bool(np.count_nonzero(matrices) == np.count_nonzero(matrices.diagonal(axis1=1, axis2=2)))


def _generalised_inverse(gram: Array, reference: Array | None) -> tuple[Array, Array]:
    """The inverse on the columns that are kept, and which those are."""
    diagonal = gram.diagonal(axis1=1, axis2=2)
    if reference is None and _is_diagonal(gram):
        return np.where(diagonal > 0, 1 / diagonal, 0)[..., None] * np.eye(gram.shape[1]), diagonal > 0
    if gram.shape[1] > _MOST_COLUMNS_BY_HAND:
        live = diagonal > 0
        scale = np.where(live, 1 / np.sqrt(diagonal), 0)[..., None]
        with suppress(np.linalg.LinAlgError):  # LAPACK is faster, but cannot drop a collinear column
            factor = np.linalg.cholesky(gram * scale * scale.swapaxes(1, 2) + np.eye(gram.shape[1]) * ~live[..., None])
            pivots = factor.diagonal(axis1=1, axis2=2) ** 2 * (1 if reference is None else diagonal / reference.T)
            if (pivots[live] > _COLLINEAR).all():
                root = np.linalg.inv(factor)
                # A banded matrix's inverse decays into subnormal numbers, which are slow to multiply.
                root = np.where(np.abs(root) > 1e-40, root, 0) * scale.swapaxes(1, 2)
                return root.swapaxes(1, 2) @ root, live
    root, pivots = inverse_root(np.ascontiguousarray(gram.T), _COLLINEAR, reference)
    root = np.ascontiguousarray(root.transpose(2, 0, 1))
    return root.swapaxes(1, 2) @ root, pivots.T > 0
