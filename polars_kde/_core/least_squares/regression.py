"""Least squares with sandwich errors: one pass for the coefficients, and one for the residuals."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from polars_kde._core.arrays import Array
from polars_kde._core.bins import Bins
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block, Rows, Totals
from polars_kde._core.least_squares.bases import Basis, Dense, Features, Pieces, Polynomials
from polars_kde._core.least_squares.design import Controls, Design
from polars_kde._core.least_squares.fit import Fit, Layout, Predictor
from polars_kde._core.least_squares.products import add_products, combine, symmetric
from polars_kde._core.least_squares.sandwich import score_products
from polars_kde._core.linalg import inverse_root

_MOST_CELL_PRODUCTS = 2**22
_MANY_ROWS = 50_000
_PILOT_PIECES = 12
_RIDGE = 1e-10  # two steps with it magnify a difference 1e10 times, and leave rounding error small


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
            add_errors(profile, sharing)
        fits += sharing
    return fits


def add_errors(profile: Profile, fits: list[Fit]) -> None:
    """For fits that share a design."""
    for fit, meat in zip(fits, score_products(profile, [fit.predictor for fit in fits]), strict=True):
        fit.set_covariance(profile, meat)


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
        add_products(self.sums, cell, columns, [block.weight])


def polynomials_for(profile: Profile, degree: int) -> Polynomials:
    """Polynomials that a fit can tell apart.

    In several columns a far outlier dwarfs the other rows in many products at once, and those look collinear. They are
    then made orthonormal, in steps, because the first sums have lost most of the difference.
    """
    plain = Polynomials(profile, degree)
    if plain.n_columns == 1 or not profile.has_strays:
        return plain

    def gram(features: Polynomials) -> Array:
        return symmetric(plain_products(profile.rows, features)[..., :-1])

    identity, products = np.eye(plain.size), gram(plain)
    squares = products.diagonal(axis1=1, axis2=2)[..., None]
    mixing = identity / np.sqrt(np.where(squares > 0, squares, 1))
    products = mixing @ products @ mixing
    for _ in range(2):
        mixing = np.tril(np.linalg.inv(np.linalg.cholesky(products + _RIDGE * identity))) @ mixing
        products = gram(plain.mixed(mixing))
    # A product that still adds little is collinear. As a trace added to the constant it is dropped by the fit, and
    # yet marks the points that the rows cannot identify.
    collinear = inverse_root(products.T, 1e-3, np.ones((plain.size, len(profile))))[1].T[..., None] == 0
    return plain.mixed(np.where(collinear, mixing[:, :1] + 1e-6 * mixing, mixing))


def plain_products(rows: Rows, features: Features) -> Array:
    """The `Products` of the features alone."""
    n_groups = len(features.cells)
    design = Design(features, np.zeros((0, n_groups)), (), np.zeros(n_groups))
    return np.asarray(rows.map(_without_controls).fold(Products(design)).sums[0])


def _without_controls(block: Block) -> Block:
    return replace(block, controls=None, categories=None)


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
    design, size, parts = fit.design, fit.design.features.size, []
    for piece in block.pieces(design.block_rows):
        cell, columns = design.of(piece)
        rest = columns[-1]
        if design.absorption:  # the curve is in the features as they were, but its residuals are not
            rest = rest - combine(fit.coefficients[:, :size], cell, design.absorption.offsets(piece).T[:size])
        parts.append(rest - combine(fit.coefficients[:, size:], cell, columns[size:-1]))
    return replace(block, y=np.concatenate(parts), controls=None, categories=None, effects=None)
