"""Bases in x, as a few local features of each row and a map from them to the regression's columns.

Fits of different degrees on the same cells share their features, and so share their passes over the rows.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass
from functools import partial

import numpy as np

from polars_kde._core.arrays import Array, Runs
from polars_kde._core.bins import Bins
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.quantiles import lines_at
from polars_kde._core.data.rows import Block
from polars_kde._core.data.table import Table
from polars_kde._core.data.whitening import whiten_block
from polars_kde._core.least_squares.products import combine
from polars_kde._core.linalg import inverse_root
from polars_kde._core.polynomials import exponents, newton_derivatives


@dataclass(frozen=True)
class Basis:
    map: Array  # (cells, columns that are live in a cell, features)
    first: Array  # the first of those columns, within the group
    sizes: Array  # each group's number of columns

    @property
    def columns(self) -> Array:
        return np.asarray(self.first[:, None] + np.arange(self.map.shape[1]))

    @property
    def width(self) -> int:
        return int(self.first.max() + self.map.shape[1])


class Features(ABC):
    cells: Runs  # of each group
    size: int

    @abstractmethod
    def of(self, block: Block, derivative: int = 0) -> tuple[Array, list[Array]]:
        """Each row's cell, and its features."""


class Pieces(Features):
    """(1 − t)^(degree − k)·t^k across each bin. B-splines are positive sums of these, so nothing cancels."""

    def __init__(self, bins: Bins, degree: int, profile: Profile) -> None:
        self.cells, self.degree, self.size = bins.runs, degree, degree + 1
        self.finder = bins.finder(float(profile.n.sum()))
        low, high = bins.runs.spread(profile.low[0]), bins.runs.spread(profile.high[0])
        self.left, self.right = bins.left.clip(low, high), bins.right.clip(low, high)
        wide = self.right > self.left
        self.scale = np.where(wide, 1 / (self.right - self.left), 0)
        # The rows in a bin of no width belong to the edge that it shares with the others.
        self.shift = None if wide.all() else 1.0 * (~wide & (self.left == low))

    def of(self, block: Block, derivative: int = 0) -> tuple[Array, list[Array]]:
        cell = self.finder.locate(block)
        if self.degree == 0:
            return cell, [np.ones(len(block))]
        t = block.x[0] - self.left.take(cell)
        t *= self.scale.take(cell)
        if self.shift is not None:
            t += self.shift.take(cell)
        rest = 1 - t
        values = [rest, t]
        for _ in range(self.degree - derivative - 1):
            values = [*(value * rest for value in values), values[-1] * t]
        values = values if derivative < self.degree else [np.ones(len(t))]
        for degree in range(self.degree - derivative + 1, self.degree + 1):
            padded, scale = [0.0, *values, 0.0], self.scale.take(cell)
            values = [(k * padded[k] - (degree - k) * padded[k + 1]) * scale for k in range(degree + 1)]
        return cell, values

    def splines(self, degree: int) -> Basis:
        """B-splines with a knot at each inner edge, by the Cox–de Boor recurrence. Degree 0 gives indicators."""
        cells, index = self.cells, np.arange(len(self.left))
        first, last = cells.repeat(cells.first), cells.repeat(cells.last)
        ends = np.array([self.left, self.right])
        pieces = [np.ones((1, len(index)))]  # each live spline, in the features of its degree
        for k in range(1, degree + 1):
            raised = [np.zeros((k + 1, len(index))) for _ in range(k + 1)]
            for j, piece in enumerate(pieces):
                start, stop = self.left[np.maximum(index + j - k + 1, first)], self.right[np.minimum(index + j, last)]
                rising = np.where(stop > start, (ends - start) / (stop - start), [[0], [1]])
                raised[j] += _times_line(piece, 1 - rising)
                raised[j + 1] += _times_line(piece, rising)
            pieces = raised
        for _ in range(self.degree - degree):
            pieces = [_times_line(piece, np.ones((2, 1))) for piece in pieces]
        return Basis(np.array(pieces).transpose(2, 0, 1), cells.rank, cells.sizes + degree)


def _times_line(piece: Array, ends: Array) -> Array:
    """A polynomial on a cell, times the line that takes these values at the cell's ends."""
    product = np.zeros((len(piece) + 1, piece.shape[1]))
    product[:-1] += piece * ends[0]
    product[1:] += piece * ends[1]
    return product


class Polynomials(Features):
    """Products of Newton polynomials whose nodes are rows in Leja's order.

    Each new node is the row where the last polynomial is largest, which keeps the basis well conditioned at high
    degrees however skewed the rows are. It also makes a polynomial vanish exactly once the distinct values run out.
    """

    def __init__(self, profile: Profile, degree: int) -> None:
        self.cells, self.degree, self.n_columns = Runs(np.arange(len(profile) + 1)), degree, len(profile.low)
        self.size = len(exponents(self.n_columns, degree))
        self.whitening = None
        self.mixing: Array | None = None  # (groups, features, products), lower triangular
        if self.n_columns > 1:  # a total degree spans the same functions after any linear change of the columns
            self.whitening = decorrelation(profile)[0], profile.x_moments.mean
            profile = profile.map(partial(whiten_block, *self.whitening))
        self.axes = [_leja_nodes(profile.column(c).table_with_exact_strays(), degree) for c in range(self.n_columns)]

    def of(self, block: Block, derivative: int = 0) -> tuple[Array, list[Array]]:
        x = block.x if self.whitening is None else whiten_block(*self.whitening, block).x
        axes = []
        for column, (nodes, scales) in zip(x, self.axes, strict=True):
            slopes = block.spread(scales)
            axes.append(newton_derivatives((column - block.spread(nodes)) * slopes, slopes, derivative))
        products = [
            math.prod((axis[k] for axis, k in zip(axes[1:], powers[1:], strict=True) if k), start=axes[0][powers[0]])
            for powers in exponents(self.n_columns, self.degree)
        ]
        if (mixing := self.mixing) is not None:
            stacked = np.array(products)
            products = [combine(mixing[:, k, : k + 1], block.group, stacked[: k + 1]) for k in range(self.size)]
        return block.group, products

    def mixed(self, mixing: Array) -> Polynomials:
        """Other features with the same span up to each degree."""
        other = copy(self)
        other.mixing = mixing
        return other

    def truncated(self, degree: int) -> Polynomials:
        lower = copy(self)
        lower.degree, lower.size = degree, len(exponents(self.n_columns, degree))
        lower.axes = [(nodes[:degree], scales[:degree]) for nodes, scales in self.axes]
        return lower

    def up_to(self, degrees: Array) -> Basis:
        live = np.array([sum(powers) for powers in exponents(self.n_columns, self.degree)]) <= degrees[:, None]
        return Basis(live[..., None] * np.eye(self.size), np.zeros(len(degrees), np.intp), live.sum(axis=1))


def decorrelation(profile: Profile) -> tuple[Array, Array]:
    """The matrices that make each group's columns uncorrelated, and whether its columns are collinear."""
    root, pivots = inverse_root(profile.x_moments.covariance, 1e-13)
    return root, (pivots == 0).any(axis=0)


def _leja_nodes(table: Table, degree: int) -> tuple[Array, Array]:
    """The nodes (degree, groups), and the factors that keep each polynomial's mean square at 1."""
    runs, x = table.runs, table.x
    values = np.sqrt(table.share)
    nodes, scales = np.zeros((2, degree, len(runs)))
    for k in range(degree):
        # Rounded, so that near ties fall the same way whatever order the rows came in.
        nodes[k] = (
            x[runs.argmax(np.abs(values).astype(np.float32))] if k else x[lines_at(table, table.weight, _HALF)[:, 0]]
        )
        values = values * (x - runs.spread(nodes[k]))
        largest = runs.max(np.abs(values))
        size = largest * np.sqrt(runs.sum((values / runs.spread(largest)) ** 2))
        scales[k] = 1 / np.where(
            largest > 0, size, np.where(x[runs.last] > x[runs.first], x[runs.last] - x[runs.first], 1)
        )
        values *= runs.spread(scales[k])
    return nodes, scales


_HALF = np.array([0.5])


class Dense:
    """Every column of one basis as a feature, in a single cell for each group."""

    def __init__(self, features: Features, basis: Basis) -> None:
        self.features, self.basis, self.size = features, basis, basis.width
        self.cells = Runs(np.arange(len(basis.sizes) + 1))

    def entries(self, block: Block) -> list[tuple[Array | int, Array]]:
        """The column and the value of each row's features that need not be 0."""
        cell, values = live_columns(self.features, self.basis, block)
        first = self.basis.first.take(cell) if self.basis.first.any() else 0
        return [(first + k, column) for k, column in enumerate(values)]

    def identity(self) -> Basis:
        n_groups = len(self.cells)
        return Basis(np.tile(np.eye(self.size), (n_groups, 1, 1)), np.zeros(n_groups, np.intp), self.basis.sizes)


def live_columns(features: Features, basis: Basis, block: Block, derivative: int = 0) -> tuple[Array, Array]:
    """Each row's cell, and the values (live columns, rows) of the columns that are not 0 there."""
    cell, local = features.of(block, derivative)
    values = np.zeros((basis.map.shape[1], len(block)))
    for column, feature in zip(*np.nonzero(np.abs(basis.map).max(axis=0)), strict=True):
        values[column] += basis.map[:, column, feature].take(cell) * local[feature]
    return cell, values
