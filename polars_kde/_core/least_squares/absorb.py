"""Fixed effects: each column's projection on their indicators, from sums by level."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy.sparse import csc_array, csr_array
from scipy.sparse.csgraph import connected_components

from polars_kde._core.arrays import Array, Runs, chunks, sum_by
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block, Summary
from polars_kde._core.least_squares.design import Design
from polars_kde.exceptions import KdeError

_CONVERGED = 1e-20  # the share of a column's square that one more sweep of demeaning would remove
_COLUMNS_AT_ONCE = 16
_MOST_WORK = 3e10  # multiplications, for one set of columns


@dataclass(frozen=True)
class Absorption:
    """Levels are numbered effect by effect, and group by group within each."""

    first: Array  # (effects, groups): the number of the first level
    offset: Array  # (levels, columns): what takes a level's effect out of a column, and leaves the group's mean in
    mean: Array  # (columns, groups)
    square: Array  # (columns, groups): Σw·z² before the effects are taken out
    counted: Array  # each group's coefficients that a small-sample factor counts, the constant aside

    def offsets(self, block: Block) -> Array:
        """(rows, columns)."""
        first, *others = block.effects + block.spread(self.first)
        total: Array = self.offset.take(first, axis=0)
        for level in others:
            total += self.offset.take(level, axis=0)
        return total


def absorb(profile: Profile, design: Design) -> Absorption:
    sizes = profile.census.effect_levels
    assert sizes is not None
    levels = Runs.of_sizes(sizes.ravel())
    first, group = levels.first.reshape(sizes.shape), levels.owner % len(profile)
    bounds = [*first[:, 0].tolist(), len(group)]
    totals = profile.rows.fold(_LevelSums(design, first, len(group), len(profile)))
    effects = [slice(start, stop) for start, stop in pairwise(bounds)]
    mean = Runs.of_sizes(sizes[0]).sum(totals.sums[effects[0]].T) / profile.weight

    # The effect with the most levels is eliminated exactly, and conjugate gradients find the others.
    largest = np.zeros(len(group), bool)
    largest[max(effects, key=lambda effect: effect.stop - effect.start)] = True
    offset = -_project(totals, largest, group)
    offset[effects[0]] += mean.T[group[effects[0]]]

    nested = np.zeros(sizes.shape, bool)
    if profile.census.clusters is not None:
        nested = levels.min(totals.low_cluster == totals.high_cluster).reshape(sizes.shape)
    return Absorption(first, offset, mean, totals.square.T, _counted(totals.pairs, effects, group, sizes, nested))


class _LevelSums(Summary):
    block_rows = 2**18  # adding to a sparse matrix copies it

    def __init__(self, design: Design, first: Array, n_levels: int, n_groups: int) -> None:
        self.design, self.first = design, first
        self.sums, self.square = np.zeros((n_levels, design.size + 1)), np.zeros((n_groups, design.size + 1))
        self.pairs = csr_array((n_levels, n_levels))  # the weight that each two levels share
        self.low_cluster, self.high_cluster = np.full(n_levels, np.iinfo(np.intp).max), np.full(n_levels, -1)

    def add(self, block: Block) -> None:
        level = block.effects + block.spread(self.first)
        width = self.sums.shape[1]
        for piece in block.pieces(2**15):
            starts = (piece.effects + piece.spread(self.first)) * width
            for column, values in self.design.entries(piece):
                weighted = piece.weighted(values)
                np.add.at(self.square.reshape(-1), piece.group * width + column, weighted * values)
                for start in starts:
                    np.add.at(self.sums.reshape(-1), start + column, weighted)
        layout, shape = (level.T.ravel(), np.arange(len(block) + 1) * len(level)), (len(self.sums), len(block))
        weights = csc_array((block.weighted(np.ones(len(block))).repeat(len(level)), *layout), shape)
        self.pairs = self.pairs + csr_array(weights) @ csc_array((np.ones(level.size), *layout), shape).T
        if block.cluster is not None:
            for each in level:
                np.minimum.at(self.low_cluster, each, block.cluster)
                np.maximum.at(self.high_cluster, each, block.cluster)

    def merge(self, other: Self) -> None:
        self.sums += other.sums
        self.square += other.square
        self.pairs = self.pairs + other.pairs
        self.low_cluster = np.minimum(self.low_cluster, other.low_cluster)
        self.high_cluster = np.maximum(self.high_cluster, other.high_cluster)


def _project(totals: _LevelSums, largest: Array, group: Array) -> Array:
    weight, rest = totals.pairs.diagonal()[:, None], (~largest).nonzero()[0]
    projection = totals.sums / weight
    if len(rest):
        pairs: Any = totals.pairs  # SciPy's stubs take an array of indices for a single one
        across, among = pairs[largest.nonzero()[0]][:, rest], pairs[rest][:, rest]
        system = _Reduced(among, across, weight[largest], weight[rest], group[rest])
        for columns in chunks(projection.shape[1], _COLUMNS_AT_ONCE):
            means = projection[largest, columns]
            solution = system.solve(totals.sums[rest, columns] - across.T @ means, totals.square[:, columns])
            projection[rest, columns], projection[largest, columns] = (
                solution,
                means - across @ solution / weight[largest],
            )
    return np.asarray(projection)


class _Reduced:
    """The normal equations of the smaller effects, after the largest is taken out. Groups converge on their own."""

    def __init__(self, among: csr_array, across: csr_array, weight: Array, own_weight: Array, group: Array) -> None:
        self.among, self.across, self.back = among, across, csr_array(across.T.multiply(1 / weight.T))
        self.own_weight, self.group = own_weight, group
        self.by_group = csc_array((np.ones(len(group)), group, np.arange(len(group) + 1)))

    def solve(self, residual: Array, square: Array) -> Array:
        solution, direction = np.zeros(residual.shape), residual / self.own_weight
        energy: Array = np.asarray(self.by_group @ (residual * direction))
        for _ in range(
            int(np.clip(_MOST_WORK / ((self.across.nnz + residual.size) * residual.shape[1]), 1_000, 100_000))
        ):
            if not (active := energy > _CONVERGED * square).any():
                return solution
            image = self.among @ direction - self.back @ (self.across @ direction)
            step = np.where(active, energy / (self.by_group @ (direction * image)), 0)[self.group]
            solution += step * direction
            residual = residual - step * image
            scaled, previous = residual / self.own_weight, energy
            energy = self.by_group @ (residual * scaled)
            direction = scaled + np.where(active, energy / previous, 0)[self.group] * direction
        raise KdeError(
            "the fixed effects in `absorb` did not converge, as too few rows connect their levels; "
            "absorb fewer effects, or keep only the well-connected levels"
        )


def _counted(pairs: csr_array, effects: list[slice], group: Array, sizes: Array, nested: Array) -> Array:
    """The rank of the effects that are not nested in the clusters, less one for the constant.

    Two effects lose one coefficient for each connected set of their levels. A third loses as many as it does against
    any one earlier effect, which is exact unless it repeats a combination of several.
    """
    counted = np.zeros(sizes.shape[1])
    for j, effect in enumerate(effects):
        redundant = np.ones(sizes.shape[1])
        for i, earlier in enumerate(effects[:j]):
            both = np.r_[earlier, effect]
            _, component = connected_components(pairs[both][:, both], directed=False)
            components = sum_by(group[both][np.unique(component, return_index=True)[1]], None, len(counted))
            redundant = np.where(nested[i], redundant, np.maximum(redundant, components))
        counted += np.where(nested[j], 0, sizes[j] - redundant)
    return counted
