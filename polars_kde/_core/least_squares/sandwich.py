"""The middle of the sandwich: products of scores, by row or by cluster."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

import numpy as np

from polars_kde._core.arrays import Array, Runs
from polars_kde._core.data.clusters import ClusterBatch, sum_over_clusters
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block, Summary, Totals
from polars_kde._core.least_squares.fit import Predictor
from polars_kde._core.least_squares.products import add_products, combine, symmetric

if TYPE_CHECKING:
    from polars_kde._core.least_squares.absorb import Absorption


def score_products(profile: Profile, fits: list[Predictor]) -> list[Array]:
    if profile.census.clusters is None:
        local = profile.rows.fold(_SquaredScores(fits)).sums
        return [fit.layout.matrices(totals) for fit, totals in zip(fits, local, strict=True)]
    clusters, widest = profile.census.clusters, max(fit.layout.size for fit in fits)
    # A small cluster has rows in few of the bins, so most of its scores are 0.
    if widest > 4 * fits[0].design.size * max(profile.n.sum() / clusters.sum(), 2):
        return profile.rows.fold(_SparseClusterScores(fits, Runs.of_sizes(clusters))).meats()

    def summarise(batch: ClusterBatch) -> Array:
        meats = np.zeros((len(fits), 1, len(batch.runs), widest, widest))
        for meat, scores in zip(meats, batch.rows.fold(_ClusterScores(fits, len(batch.group))).sums, strict=True):
            add_products(meat, batch.runs.owner, list(scores), [None])
        return meats.reshape(len(fits), len(batch.runs), -1)

    meats = sum_over_clusters(profile, widest * len(fits), summarise).reshape(len(fits), -1, widest, widest)
    return [symmetric(meat[:, : fit.layout.size, : fit.layout.size]) for fit, meat in zip(fits, meats, strict=True)]


class _SquaredScores(Totals):
    def __init__(self, fits: list[Predictor]) -> None:
        self.fits, self.design = fits, fits[0].design
        self.block_rows = self.design.block_rows
        self.sums = np.zeros((len(fits), len(fits[0].layout.map), self.design.size, self.design.size))

    def add(self, block: Block) -> None:
        cell, columns = self.design.of(block)
        squares = [fit.residuals(cell, columns) ** 2 for fit in self.fits]
        weights: list[Array | None] = [square if block.square is None else square * block.square for square in squares]
        add_products(self.sums, cell, columns[:-1], weights)


def _scores(fits: list[Predictor], block: Block) -> Iterator[tuple[int, Array, Array]]:
    """w·z·residual for each row, as (fit, column, values), one live column at a time."""
    cell, columns = fits[0].design.of(block)
    for number, fit in enumerate(fits):
        residual, layout = block.weighted(fit.residuals(cell, columns)), fit.layout
        for k, used in enumerate(np.abs(layout.map).max(axis=0) > 0):
            if used.any():
                value = combine(layout.map[:, k, used], cell, [columns[j] for j in used.nonzero()[0]])
                yield number, layout.columns[:, k].take(cell), value * residual


class _ClusterScores(Totals):
    """(fits, columns, clusters)."""

    def __init__(self, fits: list[Predictor], n_clusters: int) -> None:
        self.fits, self.block_rows = fits, fits[0].design.block_rows
        self.sums = np.zeros((len(fits), max(fit.layout.size for fit in fits), n_clusters))

    def add(self, block: Block) -> None:
        assert block.cluster is not None
        if absorption := self.fits[0].design.absorption:
            clusters = Runs.of_equal(block.cluster)
            self.sums[0][:, block.cluster[clusters.first]] += _absorbed_scores(
                self.fits[0], absorption, block, clusters
            )
            return
        for fit, column, values in _scores(self.fits, block):
            np.add.at(self.sums[fit].reshape(-1), column * self.sums.shape[2] + block.cluster, values)


def _absorbed_scores(fit: Predictor, absorption: Absorption, block: Block, clusters: Runs) -> Array:
    """(columns, clusters)."""
    from scipy.sparse import csr_array

    cell, columns = fit.design.of(block)
    residuals = csr_array((block.weighted(fit.residuals(cell, columns)), np.arange(len(block)), clusters.starts))
    # Residuals sum to 0 within a level, so the score of the curve's overall level keeps the effects in.
    effects = clusters.sum(block.weighted(-fit.residuals(cell, absorption.offsets(block).T)))
    return np.asarray((residuals @ np.transpose(columns)).T + absorption.mean[:, cell[clusters.first]] * effects)[:-1]


class _SparseClusterScores(Summary):
    """For each fit, a sparse matrix of all groups' clusters by all groups' columns."""

    block_rows = 2**18

    def __init__(self, fits: list[Predictor], clusters: Runs) -> None:
        from scipy.sparse import csr_array

        self.fits, self.clusters = fits, clusters
        self.scores = [csr_array((int(clusters.starts[-1]), len(clusters) * fit.layout.size)) for fit in fits]

    def add(self, block: Block) -> None:
        from scipy.sparse import csr_array

        cluster = block.cluster + block.spread(self.clusters.first)
        for fit, column, values in _scores(self.fits, block):
            places = cluster, column + block.group * self.fits[fit].layout.size
            self.scores[fit] = self.scores[fit] + csr_array((values, places), self.scores[fit].shape)

    def merge(self, other: Self) -> None:
        self.scores = [own + more for own, more in zip(self.scores, other.scores, strict=True)]

    def meats(self) -> list[Array]:
        meats = []
        for fit, scores in zip(self.fits, self.scores, strict=True):
            size, products = fit.layout.size, (scores.T @ scores).tocoo()
            meats.append(np.zeros((len(self.clusters), size, size)))
            meats[-1].reshape(-1, size)[products.row, products.col % size] = products.data
        return meats
