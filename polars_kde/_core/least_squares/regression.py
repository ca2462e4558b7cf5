"""Least squares with sandwich errors: one pass for the coefficients, and one for the residuals."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_kde._core.least_squares.bases import Basis, Dense, Features
from polars_kde._core.least_squares.design import Controls, Design
from polars_kde._core.least_squares.fit import Fit, Layout
from polars_kde._core.least_squares.products import add_products
from polars_kde._core.least_squares.sandwich import score_products
from polars_kde._core.profile import Profile
from polars_kde._core.rows import Block, Totals

_MOST_CELL_PRODUCTS = 2**22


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
            for fit, meat in zip(sharing, score_products(profile, [fit.predictor for fit in sharing]), strict=True):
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
