"""Least squares with sandwich errors: one pass for the coefficients, and one for the residuals."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from polars_kde._core.arrays import Array, sum_by
from polars_kde._core.caching import cached
from polars_kde._core.clusters import cluster_batches
from polars_kde._core.least_squares.bases import Basis, Dense, Features
from polars_kde._core.least_squares.design import Controls, Design
from polars_kde._core.least_squares.products import add_products, combine, symmetric
from polars_kde._core.linalg import inverse_root
from polars_kde._core.profile import Profile
from polars_kde._core.rows import Block, Totals

_COLLINEAR = 1e-11  # a column is dropped when the earlier ones leave less than this share of its square
_MOST_CELL_PRODUCTS = 2**22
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


class Fit:
    """One regression in each group. Matrices have the groups first."""

    def __init__(self, design: Design, layout: Layout, products: Array) -> None:
        """`products` is (cells, local columns, local columns and y)."""
        self.design, self.layout, self.products = design, layout, products
        self.gram = layout.matrices(products[..., :-1])
        reference = design.absorption.square[:-1] if design.absorption else None
        self.inverse, self.kept = _generalised_inverse(self.gram, reference)
        self.coefficients = np.einsum("gij,gj->gi", self.inverse, layout.vectors(products[..., -1]))
        self.local_coefficients = layout.local_vectors(self.coefficients)
        self.covariance: Array | None = None

    @property
    def full_rank(self) -> Array:
        return np.asarray(self.kept[:, : self.layout.basis.width].sum(axis=1) == self.layout.basis.sizes)

    def residuals(self, cell: Array, columns: list[Array]) -> Array:
        return columns[-1] - combine(self.local_coefficients, cell, columns[:-1])

    def set_covariance(self, profile: Profile, meat: Array) -> None:
        """HC1, or CR1 with clusters; NaN where nothing is left to estimate it from."""
        absorption, n, clusters = self.design.absorption, profile.n, profile.census.clusters
        spare = n - self.kept.sum(axis=1) - (absorption.counted if absorption else 0)
        factor = (
            n / spare
            if clusters is None
            else np.where(clusters > 1, clusters / (clusters - 1), np.nan) * (n - 1) / spare
        )
        self.covariance = self.inverse @ meat @ self.inverse * np.where(spare > 0, factor, np.nan)[:, None, None]


def _generalised_inverse(gram: Array, reference: Array | None) -> tuple[Array, Array]:
    """The inverse on the columns that are kept, and which those are."""
    diagonal = gram.diagonal(axis1=1, axis2=2)
    if reference is None and np.count_nonzero(gram) == np.count_nonzero(diagonal):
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


def designs_for(
    profile: Profile, features: Features, bases: list[Basis], controls: Controls
) -> list[tuple[Design, list[Basis]]]:
    """One design for all the bases; or one for each, where fixed effects or many controls make every column dense."""
    design = Design(features, controls.centre[:, profile.ids], controls.levels, profile.y_moments.mean[0])
    crowded = len(controls) > 16 and int(features.cells.sizes.max()) * design.size**2 > _MOST_CELL_PRODUCTS
    if profile.census.effect_levels is None and not crowded:
        return [(design, bases)]
    designs = []
    for dense in (Dense(features, basis) for basis in bases):
        design = replace(design, features=dense, absorption=None)
        if profile.census.effect_levels is not None:
            from polars_kde._core.least_squares.absorb import absorb  # SciPy's sparse matrices are slow to import

            design = replace(design, absorption=absorb(profile, design))
        designs.append((design, [dense.identity()]))
    return designs


def regress(profile: Profile, features: Features, bases: list[Basis], controls: Controls, *, errors: bool) -> list[Fit]:
    fits: list[Fit] = []
    for design, shared in designs_for(profile, features, bases, controls):
        products = profile.rows.fold(Products(design)).sums[0]
        sharing = [Fit(design, Layout(design, basis), products) for basis in shared]
        if errors:
            for fit, meat in zip(sharing, _meats(profile, sharing), strict=True):
                fit.set_covariance(profile, meat)
        fits += sharing
    return fits


class Products(Totals):
    """Σw·z·(z, y) in each cell, and with `folds` in each cell of each fold."""

    def __init__(self, design: Design, folds: int = 1) -> None:
        self.design, self.folds, self.block_rows = design, folds, design.block_rows
        self.n_cells = int(design.features.cells.starts[-1])
        self.sums = np.zeros((1, folds * self.n_cells, design.size, design.size + 1))

    def add(self, block: Block) -> None:
        cell, columns = self.design.of(block)
        if self.folds > 1 and block.cluster is not None:
            cell = cell + block.cluster * self.n_cells
        add_products(self.sums, cell, columns[:-1], columns, [block.weight])


def _meats(profile: Profile, fits: list[Fit]) -> list[Array]:
    if profile.census.clusters is None:
        local = profile.rows.fold(_SquaredScores(fits)).sums
        return [fit.layout.matrices(totals) for fit, totals in zip(fits, local, strict=True)]
    meats = [np.zeros((1, len(profile), fit.layout.size, fit.layout.size)) for fit in fits]
    for batch in cluster_batches(profile, sum(fit.layout.size for fit in fits)):
        scores = batch.rows.fold(_ClusterScores(fits, len(batch.group))).sums
        for fit, meat, totals in zip(fits, meats, scores, strict=True):
            columns = list(totals[: fit.layout.size])
            add_products(meat, batch.group, columns, columns, [None])
    return [symmetric(meat[0]) for meat in meats]


class _SquaredScores(Totals):
    def __init__(self, fits: list[Fit]) -> None:
        self.fits, self.design = fits, fits[0].design
        self.block_rows = self.design.block_rows
        self.sums = np.zeros((len(fits), len(fits[0].layout.map), self.design.size, self.design.size))

    def add(self, block: Block) -> None:
        cell, columns = self.design.of(block)
        squares = [fit.residuals(cell, columns) ** 2 for fit in self.fits]
        weights: list[Array | None] = [square if block.square is None else square * block.square for square in squares]
        add_products(self.sums, cell, columns[:-1], columns[:-1], weights)


class _ClusterScores(Totals):
    """Σw·z·residual as (fits, columns, clusters)."""

    def __init__(self, fits: list[Fit], n_clusters: int) -> None:
        self.fits, self.design = fits, fits[0].design
        self.block_rows = self.design.block_rows
        self.sums = np.zeros((len(fits), max(fit.layout.size for fit in fits), n_clusters))

    def add(self, block: Block) -> None:
        assert block.cluster is not None
        cell, columns = self.design.raw(block)
        if absorption := self.design.absorption:
            (fit,), within, mean = (
                self.fits,
                absorption.within(block, np.array(columns)),
                block.spread(absorption.mean[:-1]),
            )
            # Residuals sum to 0 within a level, so the score of the curve's overall level keeps the effects in.
            scores = (within[:-1] - mean) * fit.residuals(cell, list(within)) + mean * fit.residuals(cell, columns)
            for totals, score in zip(self.sums[0], block.weighted(scores), strict=True):
                np.add.at(totals, block.cluster, score)
            return
        for fit, totals in zip(self.fits, self.sums, strict=True):
            residual, layout = block.weighted(fit.residuals(cell, columns)), fit.layout
            for k, used in enumerate(np.abs(layout.map).max(axis=0) > 0):
                if used.any():
                    value = combine(layout.map[:, k, used], cell, [columns[j] for j in used.nonzero()[0]])
                    np.add.at(
                        totals.reshape(-1),
                        layout.columns[:, k].take(cell) * totals.shape[1] + block.cluster,
                        value * residual,
                    )
