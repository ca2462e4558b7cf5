"""Visiting clusters a few thousand at a time, so that no clusters × points matrix is ever whole."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polars_kde._core.arrays import Array, Runs, chunks, order_of
from polars_kde._core.caching import cached
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block, Rows


@dataclass(frozen=True)
class ClusterBatch:
    rows: Rows  # all rows of these clusters; `Block.cluster` numbers them from 0 across the batch, and ascends
    group: Array  # of each cluster, ascending

    @cached
    def runs(self) -> Runs:
        return Runs.of_equal(self.group)

    def products(self, left: Array, right: Array) -> Array:
        """Σ left·right over each group's clusters, which are on the last axis but one."""
        if len(self.runs) == 1:
            return np.asarray(np.einsum("...cp,...cp->...p", left, right)[..., None, :])
        return np.asarray(np.add.reduceat(left * right, self.runs.first, axis=-2))


def sum_over_clusters(profile: Profile, values_each: int, summarise: Callable[[ClusterBatch], Array]) -> Array:
    """Add up what `summarise` gives for batches of whole clusters, which are few enough to hold `values_each` each.

    It gives, and this returns, an array with the batch's groups (or all groups) on the last axis but one.
    """
    assert profile.census.clusters is not None
    clusters = Runs.of_sizes(profile.census.clusters)
    rows, owner = profile.rows.map(partial(_number_across_groups, clusters.first)), clusters.owner

    def work(piece: slice) -> tuple[Array, Array]:
        batch = ClusterBatch(rows.map(partial(_rows_of, piece)), owner[piece])
        return batch.group[batch.runs.first], summarise(batch)

    parts = rows.each(work, list(chunks(len(owner), max(1, 4 * rows.budget // values_each))))
    *leading, _, width = parts[0][1].shape
    totals = np.zeros((*leading, len(profile), width))
    for groups, sums in parts:
        totals[..., groups, :] += sums
    return totals


def _number_across_groups(first: Array, block: Block) -> Block:
    cluster = block.cluster + block.spread(first)
    return replace(block, cluster=cluster).take(order_of(cluster))


def _rows_of(batch: slice, block: Block) -> Block:
    assert block.cluster is not None
    block = block.slice(*block.cluster.searchsorted([batch.start, batch.stop]).tolist())
    return replace(block, cluster=block.cluster - batch.start)
