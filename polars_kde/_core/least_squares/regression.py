"""Least squares with sandwich errors: one pass for the coefficients, and one for the residuals."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from polars_kde._core.bins import Bins
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block, Totals
from polars_kde._core.least_squares.bases import Basis, Dense, Features, Pieces
from polars_kde._core.least_squares.design import Controls, Design
from polars_kde._core.least_squares.fit import Fit, Layout, Predictor
from polars_kde._core.least_squares.products import add_products, combine
from polars_kde._core.least_squares.sandwich import score_products

_MOST_CELL_PRODUCTS = 2**22
_MANY_ROWS = 50_000
_PILOT_PIECES = 12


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


def for_tuning(profile: Profile, controls: Controls) -> tuple[Profile, Controls]:
    """What to try many fits on. With many rows the controls and effects barely differ between fits, so those of one
    flexible fit are taken out of y once.
    """
    if profile.n.min() < _MANY_ROWS or not (len(controls) or profile.census.effect_levels is not None):
        return profile, controls
    pieces = Pieces(Bins.at_quantiles(profile, np.full(len(profile), _PILOT_PIECES)), 2, profile)
    (fit,) = regress(profile, pieces, [pieces.splines(2)], controls, errors=False)
    census = replace(profile.census, n_controls=0, category_levels=(), effect_levels=None)
    return profile.map(partial(_curve_and_residual, fit.predictor), census), Controls(
        controls.centre[:0], controls.held[:0], ()
    )


def _curve_and_residual(fit: Predictor, block: Block) -> Block:
    design, parts = fit.design, []
    for piece in block.pieces(design.block_rows):
        cell, features = design.features.of(piece)
        curve = combine(fit.coefficients, cell, features)
        parts.append(curve + fit.residuals(*design.of(piece)))
    return replace(block, y=np.concatenate(parts), controls=None, categories=None, effects=None)
