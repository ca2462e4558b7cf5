"""The simplest summaries: sizes, ranges, means and covariances."""

from __future__ import annotations

from copy import copy
from typing import Literal, Self

import numpy as np

from polars_kde._core.arrays import Array
from polars_kde._core.data.rows import Block, Summary


class Extent(Summary):
    """Each group's size and the range of its x."""

    thread_rows = 2**22  # this pass mostly waits for memory

    def __init__(self, n_groups: int, n_columns: int) -> None:
        self.totals = np.zeros((3, n_groups))  # rows, Σw, Σw²
        self.low, self.high = np.full((n_columns, n_groups), np.inf), np.full((n_columns, n_groups), -np.inf)
        self.weighted = False

    def add(self, block: Block) -> None:
        groups = block.groups
        self.totals[:, groups] += [block.total(block.count), block.total(block.weight), block.total(block.square)]
        self.low[:, groups] = np.minimum(self.low[:, groups], block.runs.min(block.x))
        self.high[:, groups] = np.maximum(self.high[:, groups], block.runs.max(block.x))
        self.weighted = block.weight is not None

    def merge(self, other: Self) -> None:
        self.totals += other.totals
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        self.weighted |= other.weighted


class Moments(Summary):
    """Weighted means (columns, groups) and covariances of one kind of column, without cancellation."""

    def __init__(self, n_groups: int, n_columns: int, kind: Literal["x", "y", "controls"]) -> None:
        self.kind = kind
        self.weight, self.mean = np.zeros(n_groups), np.zeros((n_columns, n_groups))
        self.products = np.zeros((n_columns, n_columns, n_groups))

    def add(self, block: Block) -> None:
        values, runs = np.atleast_2d(getattr(block, self.kind)), block.runs
        weight, first = block.total(block.weight), values[:, runs.first]
        values = values - runs.spread(first)  # so that a constant column has a variance of exactly 0
        shift = runs.sum(block.weighted(values)) / weight
        if block.weight is None:  # one of the rows is then never so far from their mean that this cancels
            products = runs.inner(values, values) - shift[:, None] * shift * weight
        else:
            values -= runs.spread(shift)
            products = runs.inner(values * block.weight, values)
        self._combine(block.groups, weight, first + shift, products)

    def merge(self, other: Self) -> None:
        groups = other.weight.nonzero()[0]
        self._combine(groups, other.weight[groups], other.mean[:, groups], other.products[..., groups])

    def select(self, groups: Array) -> Moments:
        some = copy(self)
        some.weight, some.mean, some.products = self.weight[groups], self.mean[:, groups], self.products[..., groups]
        return some

    def _combine(self, groups: Array, weight: Array, mean: Array, products: Array) -> None:
        before = self.weight[groups]
        share, shift = weight / (before + weight), mean - self.mean[:, groups]
        self.products[..., groups] += products + (shift * before * share)[:, None] * shift
        self.mean[:, groups] += shift * share
        self.weight[groups] = before + weight

    @property
    def covariance(self) -> Array:
        """(columns, columns, groups), divided by Σw."""
        covariance: Array = self.products / self.weight
        return covariance
