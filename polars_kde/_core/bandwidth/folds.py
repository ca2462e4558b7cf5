"""Which rows are left out together. Folds depend on the rows' values alone, never on their order."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from polars_kde._core.arrays import Array, scramble
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block

_FOLDS_AT_SCALE = 10
_MOST_REFITTED_ROWS = 2**22  # clusters times rows; past this, leaving out a tenth at a time gives much the same choice


def with_folds(profile: Profile, folds: int | None, most_single_clusters: int = 2**11) -> Profile | None:
    """The rows with their fold as their cluster; or None, where single rows are left out.

    Clusters are left out one at a time, unless `folds` is given or there are too many.
    """
    clusters = profile.census.clusters
    if folds is None and clusters is None:
        return None
    if clusters is None or folds:
        counts = np.full(len(profile), folds).clip(1, clusters)
    else:
        singly = (clusters <= most_single_clusters) & (clusters * profile.n <= _MOST_REFITTED_ROWS)
        counts = np.where(singly, clusters, np.minimum(clusters, _FOLDS_AT_SCALE))
    rows = profile.rows.map(partial(_assign, counts, Fingerprint(profile) if clusters is None else None))
    return profile.with_rows(rows, replace(profile.census, clusters=counts))


class Fingerprint:
    """A hash of each row's x and y that does not change when they are shifted or rescaled."""

    def __init__(self, profile: Profile) -> None:
        moments = [profile.x_moments, *([profile.y_moments] if profile.census.has_y else [])]
        self.centre = np.vstack([part.mean for part in moments])
        sd = np.sqrt(np.vstack([part.covariance.diagonal().T for part in moments]))
        # Coarse enough that rounding error seldom moves a row to another step, unless an outlier inflates the sd.
        tables = [profile.table_of(column) for column in range(profile.census.n_columns)]
        for column, table in enumerate(tables):
            runs = table.runs
            low, high = table.x[runs.first + runs.sizes // 4], table.x[runs.last - runs.sizes // 4]
            self.centre[column], sd[column] = low, np.where(high > low, high - low, sd[column])
        self.scale = np.where(sd > 0, 2**14 * np.pi / sd, 1)

    def __call__(self, block: Block) -> Array:
        values = block.x if block.y is None else np.vstack([block.x, block.y])
        bits: Array | int = 0
        for column in np.rint((values - block.spread(self.centre)) * block.spread(self.scale)) + 0.0:
            bits = scramble(column, bits)
        return np.asarray(bits)


def _assign(counts: Array, fingerprint: Fingerprint | None, block: Block) -> Block:
    number = (fingerprint(block) >> np.uint64(1)).astype(np.intp) if fingerprint else block.cluster
    return replace(block, cluster=number % block.spread(counts))
