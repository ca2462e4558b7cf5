"""Consecutive bins for each group."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_kde._core.arrays import Array, Runs
from polars_kde._core.caching import cached
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.search import Edges


@dataclass(frozen=True, eq=False)
class Bins:
    edges: Array
    edge_runs: Runs  # every group has two or more

    @classmethod
    def for_each(cls, edges: Array, n_groups: int) -> Bins:
        return cls(np.tile(edges, n_groups), Runs(np.arange(n_groups + 1) * len(edges)))

    @classmethod
    def even(cls, low: Array, high: Array, number: Array, resolution: float | None = None) -> Bins:
        """The edges of `np.linspace`, rounded to a resolution."""
        runs = Runs.of_sizes(number + 1)
        edges = runs.rank * runs.repeat((high - low) / number) + runs.repeat(low)
        edges[runs.last] = high
        if resolution is not None:
            edges = np.rint(edges / resolution) * resolution
        return cls.without_repeats(edges, runs, keep_first=False)

    @classmethod
    def at_quantiles(cls, profile: Profile, number: Array) -> Bins:
        """Edges at the averaged inverse of the unweighted ECDF. A mass point at the low end gets a bin of no width."""
        k, n, number = np.arange(number.max() + 1), profile.n.astype(np.int64)[:, None], number[:, None]
        whole, remainder = np.divmod(n * np.minimum(k, number), number)
        ranks = np.hstack([whole - (remainder == 0), whole]).clip(0, n - 1)
        below, above = np.hsplit(profile.order_statistics(ranks), 2)
        return cls.without_repeats(
            (below / 2 + above / 2)[k <= number], Runs.of_sizes(number[:, 0] + 1), keep_first=True
        )

    @classmethod
    def without_repeats(cls, edges: Array, runs: Runs, *, keep_first: bool) -> Bins:
        keep = np.append(True, edges[1:] != edges[:-1])
        keep[runs.first] = True
        keep[runs.first + 1] |= keep_first | (runs.sum(keep) < 2)
        return cls(edges[keep], Runs.of_sizes(runs.sum(keep)))

    def replace_groups(self, groups: Array, others: Bins) -> Bins:
        """With the bins of `groups` (a mask) taken from `others`."""
        owner = np.append(self.edge_runs.owner, others.edge_runs.owner)
        keep = np.append(~groups[self.edge_runs.owner], groups[others.edge_runs.owner]).nonzero()[0]
        keep = keep[owner[keep].argsort(kind="stable")]
        return Bins(np.append(self.edges, others.edges)[keep], Runs.of_equal(owner[keep]))

    @cached
    def runs(self) -> Runs:
        """The bins of each group."""
        return Runs(self.edge_runs.starts - np.arange(len(self.edge_runs) + 1))

    @cached
    def left(self) -> Array:
        return np.delete(self.edges, self.edge_runs.last)

    @cached
    def right(self) -> Array:
        return np.delete(self.edges, self.edge_runs.first)

    @cached
    def middle(self) -> Array:
        return self.left / 2 + self.right / 2

    def finder(self, rows: float) -> Edges:
        """Locates the bin (left, right] of a value; the first and the last take all that is beyond them."""
        right = self.right.copy()
        right[self.runs.last] = np.inf
        return Edges(right, self.runs, "left", rows)

    def columns(self) -> dict[str, Array]:
        return {"bin": self.runs.rank, "bin_left": self.left, "bin_mid": self.middle, "bin_right": self.right}
