"""Visiting clusters a few thousand at a time, so that no clusters × points matrix is ever whole."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from polars_kde._core.arrays import Array, Runs, chunks
from polars_kde._core.profile import Profile
from polars_kde._core.rows import Block, Rows


@dataclass(frozen=True)
class ClusterBatch:
    rows: Rows  # all rows of these clusters; `Block.cluster` numbers them from 0 across the batch
    group: Array  # of each cluster, ascending


def cluster_batches(profile: Profile, values_each: int) -> Iterator[ClusterBatch]:
    """Batches of whole clusters, small enough to hold `values_each` numbers for each cluster."""
    assert profile.census.clusters is not None
    clusters = Runs.of_sizes(profile.census.clusters)
    rows = profile.rows.map(partial(_number_across_groups, clusters.first))
    for batch in chunks(len(clusters.owner), max(1, 4 * rows.budget // values_each)):
        yield ClusterBatch(rows.map(partial(_rows_of, batch)), clusters.owner[batch])


def _number_across_groups(first: Array, block: Block) -> Block:
    cluster = block.cluster + block.spread(first)
    return replace(block, cluster=cluster).take(cluster.argsort())


def _rows_of(batch: slice, block: Block) -> Block:
    assert block.cluster is not None
    block = block.slice(*block.cluster.searchsorted([batch.start, batch.stop]).tolist())
    return replace(block, cluster=block.cluster - batch.start)
