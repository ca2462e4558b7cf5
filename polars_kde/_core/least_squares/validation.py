"""The cross-validated prediction error of a least-squares fit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_kde._core.arrays import Array
from polars_kde._core.bandwidth.folds import with_folds
from polars_kde._core.data.profile import SMALL_GROUP, Profile
from polars_kde._core.data.rows import Block, MemoryRows, Totals
from polars_kde._core.least_squares.bases import Basis, Features
from polars_kde._core.least_squares.design import Controls, Design
from polars_kde._core.least_squares.fit import Fit, Layout
from polars_kde._core.least_squares.products import combine, quadratic_form
from polars_kde._core.least_squares.regression import Products, designs_for, for_tuning

MOST_SINGLE_CLUSTERS = 20  # each one left out is a fit of its own, for every candidate


class Validation:
    def __init__(self, profile: Profile, controls: Controls, folds: int | None) -> None:
        census, self.controls = profile.census, controls
        self.variance = profile.y_moments.covariance[0, 0]
        self.fences = profile.fences  # no fit can predict a stray from the other rows, so its error has no say
        if census.n_columns == 1:
            profile, self.controls = for_tuning(profile, controls)
        folded = with_folds(profile, folds, MOST_SINGLE_CLUSTERS)
        self.profile, self.folded = folded or profile, folded is not None
        if census.n_columns == 1 and not len(self.controls) and profile.census.effect_levels is None:
            if folded:
                table = folded.labelled_table(SMALL_GROUP)
                self.profile = folded.with_rows(MemoryRows(replace(table.rows.block, cluster=table.label)))
            elif census.weight_unit is None or profile.n.min() > SMALL_GROUP:
                self.profile = profile.with_rows(profile.table.rows)

    def score(self, features: Features, basis: Basis) -> Array:
        """The mean squared error in each group; infinite where the fit is not identified."""
        profile = self.profile
        ((design, (basis,)),) = designs_for(profile, features, [basis], self.controls)
        layout, clusters = Layout(design, basis), profile.census.clusters
        folds = int(clusters.max()) if self.folded and clusters is not None else 1
        products = profile.rows.fold(Products(design, folds)).sums[0].reshape(folds, -1, design.size, design.size + 1)
        whole = Fit(design, layout, products.sum(axis=0))
        if self.folded:
            coefficients = np.vstack(
                [Fit(design, layout, whole.products - fold).predictor.coefficients for fold in products]
            )
            errors = _Errors(design, coefficients, None, self.fences)
        else:
            errors = _Errors(design, whole.predictor.coefficients, layout.local_matrices(whole.inverse), self.fences)
        score = profile.rows.fold(errors).sums / profile.weight
        return np.where((whole.full_rank | (len(profile.low) > 1)) & np.isfinite(score), score, np.inf)

    def best(self, scores: list[Array]) -> Array:
        """The first candidate whose score is the lowest, up to rounding error."""
        return np.asarray((scores <= np.min(scores, axis=0) * (1 + 1e-9) + 1e-18 * self.variance).argmax(axis=0))


class _Errors(Totals):
    """Σw·(error of a row left out)²: by each row's leverage, or else by the coefficients without its fold."""

    def __init__(self, design: Design, coefficients: Array, inverse: Array | None, fences: Array) -> None:
        self.design, self.coefficients, self.inverse, self.fences = design, coefficients, inverse, fences
        self.block_rows, self.sums = design.block_rows, np.zeros(len(design.y_centre))

    def add(self, block: Block) -> None:
        cell, columns = self.design.of(block)
        columns, y = columns[:-1], columns[-1]
        if self.inverse is None:
            cell = cell + block.cluster * self.design.features.cells.starts[-1]
        errors = block.weighted((y - combine(self.coefficients, cell, columns)) ** 2)
        if self.inverse is not None:
            own = 1 if block.weight is None else block.square / block.weight
            spare = 1 - own * quadratic_form(self.inverse, cell, columns)
            errors = (errors if block.scatter is None else errors + block.scatter) / np.where(
                spare > 1e-8, spare**2, np.nan
            )
        self.sums[block.groups] += block.runs.sum(np.where(block.within(*self.fences), errors, 0))
