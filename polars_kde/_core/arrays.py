"""Helpers for ragged data: flat arrays that hold the groups end to end."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from polars_kde._core.caching import cached

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

EPSILON = float(np.finfo(float).eps)


def offsets(sizes: Array) -> Array:
    """Where each run starts, and last where the final one ends."""
    starts = np.zeros(len(sizes) + 1, np.intp)
    sizes.cumsum(out=starts[1:])
    return starts


def differences(values: Array) -> Array:
    """`np.diff` of a flat array, at a fraction of its call overhead."""
    steps: Array = values[1:] - values[:-1]
    return steps


def sum_by(index: Array, values: Array | None, size: int) -> Array:
    """Totals of `values` (or counts, for None) for each index below `size`."""
    return np.bincount(index, values, size).astype(float, copy=False)


def order_within(group: Array, x: Array) -> Array:
    """The permutation that sorts by group and then by x."""
    order = x.argsort()
    if not len(group) or (first := group.min()) == (last := group.max()):
        return order
    # NumPy sorts 8- and 16-bit integers by radix.
    narrow = (group - first).astype(np.min_scalar_type(last - first))
    return np.asarray(order.take(narrow.take(order).argsort(kind="stable")))


def order_of(codes: Array) -> Array:
    """The stable permutation that sorts whole numbers below 2³¹. Sorting them with their places beats `argsort`."""
    packed = codes.astype(np.int64) << 32
    packed |= np.arange(len(codes))
    packed.sort()
    packed &= 2**32 - 1
    return packed


def lexical(group: Array, x: Array) -> Array:
    """Keys that sort and search by group and then by x, as complex numbers do."""
    keys = np.empty(len(x), complex)
    keys.real, keys.imag = group, x
    return keys


def chunks(length: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, length)) for start in range(0, length, max(size, 1)))


def batches(cost: Array, budget: float) -> list[slice]:
    """Consecutive runs of items that each cost about `budget`, or one item that costs more."""
    total = cost.cumsum()
    if total[-1] <= budget:
        return [slice(0, len(cost))]
    share = total[-1] / (2 * np.ceil(total[-1] / budget / 2))  # an even number of equal runs keeps two threads busy
    cuts = np.flatnonzero(differences((total - cost) // share) + (cost[1:] >= budget)) + 1
    return [slice(a, b) for a, b in pairwise([0, *cuts.tolist(), len(cost)])]


def scramble(values: Array, seed: Array | int = 0) -> Array:
    """A well-mixed uint64 for the bits of each 8-byte value (the SplitMix64 finaliser)."""
    bits: Array = (np.ascontiguousarray(values).view(np.uint64) ^ np.uint64(seed)) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


class Runs:
    """Consecutive runs along the last axis of an array. The reductions need every run to be non-empty."""

    def __init__(self, starts: Array) -> None:
        self.starts = starts  # one more than there are runs
        self.first = starts[:-1]

    @classmethod
    def of_sizes(cls, sizes: Array) -> Runs:
        return cls(offsets(sizes))

    @classmethod
    def of_equal(cls, key: Array, *more: Array) -> Runs:
        """The runs over which every key stays the same."""
        edge = np.ones(len(key) + 1, bool)
        np.not_equal(key[1:], key[:-1], out=edge[1:-1])
        for other in more:
            edge[1:-1] |= other[1:] != other[:-1]
        return cls(edge.nonzero()[0])

    @classmethod
    def of_groups(cls, group: Array, n_groups: int) -> Runs:
        """One run for each group, empty ones included, from sorted group numbers."""
        return cls(group.searchsorted(np.arange(n_groups + 1)))

    def __len__(self) -> int:
        return len(self.first)

    @cached
    def sizes(self) -> Array:
        return differences(self.starts)

    @cached
    def last(self) -> Array:
        return self.starts[1:] - 1

    @cached
    def owner(self) -> Array:
        """The run of each element."""
        return self.repeat(np.arange(len(self)))

    @cached
    def rank(self) -> Array:
        """The place of each element in its run."""
        rank: Array = np.arange(self.starts[-1]) - self.repeat(self.first)
        return rank

    def repeat(self, values: Array) -> Array:
        return values.repeat(self.sizes, axis=-1)

    def spread(self, values: Array) -> Array:
        """Like `repeat`, but a single run's value is left to broadcast."""
        return values if len(self.first) == 1 else values.repeat(self.sizes, axis=-1)

    def _reduce(self, operation: np.ufunc, values: Array) -> Array:
        # Threads can run `reduce` side by side, but not `reduceat` on a single run.
        if len(self.first) == 1:
            return np.asarray(operation.reduce(values, axis=-1, keepdims=True))
        return operation.reduceat(values, self.first, axis=-1)

    def sum(self, values: Array) -> Array:
        return self._reduce(np.add, values)

    def inner(self, left: Array, right: Array) -> Array:
        """Σ left[i]·right[j] over each run, as (i, j, runs)."""
        if len(self.first) == 1:
            return np.asarray(np.einsum("in,jn->ij", left, right)[..., None])
        return np.array([self.sum(row * right) for row in left])

    def min(self, values: Array) -> Array:
        return self._reduce(np.minimum, values)

    def max(self, values: Array) -> Array:
        return self._reduce(np.maximum, values)

    def cumsum(self, values: Array) -> Array:
        """Running totals that restart with each run. They share one sum, so keep the runs' sizes comparable."""
        total = values.cumsum()
        if len(self.first) > 1:
            total -= self.repeat(total[self.first] - values[self.first])
        return total

    def sort(self, values: Array) -> Array:
        """Finite values, sorted within each run."""
        if len(self.first) == 1:
            return np.sort(values)
        longest = int(self.sizes.max())
        if longest * len(self.first) > 4 * len(values):
            return values.take(order_within(self.owner, values))
        real = np.arange(longest) < self.sizes[:, None]
        padded = np.full(real.shape, np.inf)
        padded[real] = values
        padded.sort(axis=1)
        return np.asarray(padded[real])

    def argmax(self, values: Array) -> Array:
        """The position, in the whole array, of the first largest value of each run."""
        hits = (values == self.spread(self.max(values))).nonzero()[0]
        return np.asarray(hits.take(hits.searchsorted(self.first), mode="clip"))


def neighbourhoods(centres: Array, owner: Array, below: int, above: int) -> tuple[Runs, Array, Array]:
    """The whole numbers from `below` under to `above` over any of the centres, which ascend within each owner.

    Returns the run that each centre adds to those before it, the numbers, and which of them follow a gap.
    """
    advance, size = np.full(len(centres), np.inf), below + above + 1
    np.subtract(centres[1:], centres[:-1], out=advance[1:], where=owner[1:] == owner[:-1])
    added = Runs.of_sizes(np.minimum(advance, size).astype(np.intp))
    numbers = added.repeat(centres + above + 1 - added.sizes) + added.rank
    after_gap = np.zeros(len(numbers), bool)
    after_gap[added.first[advance > size]] = True
    return added, numbers, after_gap
