"""Shapes as polynomials in the places of a row and of a point within their cells.

A row at s in one cell and a point at t in another, both on [−1, 1], have u = width·(offset + (s − t)/2). On each pair
of cells a shape is replaced by its Chebyshev series in s and t, cut where the rest is below the tolerance. Its sum over
a cell's rows then needs only their moments Σv·s^k, and is a polynomial in t.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, lru_cache, reduce

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from polars_kde._core.arrays import Array, chunks
from polars_kde._core.linalg import product_in_one_thread
from polars_kde._core.sums.terms import Request, Value

_NODES = 36
_PROBES = np.linspace(-1, 1, 9)
_MOST_TERMS_BY_HORNER = 9  # with more, one small matrix product for each point is faster
_ROUNDING = 2e-14  # what adding up the moments can lose, relative to a shape's size on a pair of cells


@dataclass(frozen=True, eq=False)
class Expansion:
    order: int  # moments in s, and coefficients in t
    positions: dict[Value, list[int]]  # of each value's terms
    # Their product, (pieces × order in s, order in t × terms), takes the moments around a point to its polynomials.
    factors: dict[Value, list[Array]]
    error: Array  # (2, pieces): the most that a unit of w, or of w², in a piece can add to the error
    # For each k, (2, pieces): the same when the rows keep only k moments in a cell of full width. It falls with the
    # k-th power of the width.
    truncation: dict[int, Array]
    allowed: Array  # (2,): the errors that the tolerance allows

    def polynomials(self, value: Value, moments: Array) -> Array:
        """(cells, order, terms) from the moments (cells, pieces × order) around each cell."""
        return reduce(product_in_one_thread, self.factors[value], moments).reshape(len(moments), self.order, -1)

    def subdivisions(self, moments: int) -> int:
        """Into how many fine cells to cut a cell, so that this many moments are enough."""
        excess = (self.truncation[moments].max(axis=1) / self.allowed).max()
        return 1 << max(0, math.ceil(math.log2(excess) / moments))


def evaluate(polynomials: Array, cell: Array | None, t: Array) -> Array:
    """(terms, points) from the polynomials (cells, order, terms) of each point's cell, or of each point."""
    order, terms = polynomials.shape[1:]
    values = np.empty((terms, len(t)))
    if cell is None or terms > _MOST_TERMS_BY_HORNER:
        powers = polynomial.polyvander(t, order - 1)[:, None]
        for piece in chunks(len(t), max(2**6, 2**16 // (order * terms))):
            own = polynomials[piece] if cell is None else polynomials.take(cell[piece], axis=0)
            values[:, piece] = (powers[piece] @ own)[:, 0].T
        return values
    by_power = np.ascontiguousarray(polynomials.transpose(1, 2, 0))
    for piece in chunks(len(t), 2**15 // terms):
        index, place, value = cell[piece], t[piece], values[:, piece]
        by_power[-1].take(index, axis=1, out=value, mode="clip")
        for coefficients in by_power[-2::-1]:
            value *= place
            value += coefficients.take(index, axis=1, mode="clip")
    return values


@lru_cache(maxsize=256)
def expand(request: Request, width: float, pieces: tuple[tuple[int, bool], ...]) -> Expansion:
    """`pieces` are the (offset, is on the left) of the cells around a point."""
    nodes = chebyshev.chebpts1(_NODES)
    to_series = np.linalg.inv(chebyshev.chebvander(nodes, _NODES - 1))
    u = [width * (offset + (nodes[:, None] - nodes) / 2) for offset, _ in pieces]
    shapes = [term.shapes[0] for term in request.terms]
    values = np.array([[shape.branch(u[i], left=left) for i, (_, left) in enumerate(pieces)] for shape in shapes])
    series = to_series @ values @ to_series.T  # (terms, pieces, s, t)
    size = np.abs(values).max(axis=(2, 3))
    magnitude = np.where(np.abs(series) > 2e-15 * size[..., None, None], np.abs(series), 0)
    # rest[k] is what an expansion of order k leaves out.
    shells = (np.tril(magnitude).sum(axis=3) + np.triu(magnitude, 1).sum(axis=2)).transpose(2, 0, 1)
    rest = np.concatenate([shells[::-1].cumsum(axis=0)[::-1], np.zeros((1, *size.shape))])

    squared = request.squares
    peak = np.array([np.abs(shape(np.linspace(-4, 4, 257))).max() for shape in shapes])
    allowed = request.tolerance * peak * np.where(squared, request.looser_squares, 1)
    order = max(
        2, int(np.argmax((rest.max(axis=2) <= np.maximum(allowed / 2, _ROUNDING * size.max(axis=1))).all(axis=1)))
    )

    def by_weighting(errors: Array) -> Array:
        return np.array([errors[squared == kind].max(axis=0, initial=0) for kind in (False, True)])

    truncation, kept = {}, (series * (magnitude > 0))[..., :order, :order] @ chebyshev.chebvander(_PROBES, order - 1).T
    for k in range(2, min(order, 8)):  # the error of interpolating at k Chebyshev nodes
        slope = chebyshev.chebvander(_PROBES, order - 1 - k) @ chebyshev.chebder(np.eye(order), k)
        truncation[k] = by_weighting(2 * np.abs(slope @ kept).max(axis=(2, 3)) / (math.factorial(k) * 2**k))

    powers = _powers_of_series(order)
    positions = request.by_source()
    factors = {value: _factors(series[terms, :, :order, :order], powers) for value, terms in positions.items()}
    error = by_weighting(rest[order] + _ROUNDING * size)
    return Expansion(order, positions, factors, error, truncation, np.maximum(by_weighting(allowed), 1e-300))


def _factors(series: Array, powers: Array) -> list[Array]:
    """One matrix; or two thin ones, where the terms are so alike that this saves work, as u^k·K(u) are."""
    terms, pieces, order, _ = series.shape
    matrix = series.transpose(1, 2, 3, 0).reshape(pieces, order, -1)
    # Each piece on its own scale, so that the far ones keep their relative accuracy.
    scaled = matrix / np.maximum(np.abs(matrix).max(axis=(1, 2), keepdims=True), 1e-300)
    _, strengths, directions = np.linalg.svd(scaled.reshape(pieces * order, -1), full_matrices=False)
    directions = directions[: max(1, np.count_nonzero(strengths > _ROUNDING))]
    if len(directions) * (pieces + terms) > 0.7 * pieces * order * terms:
        directions = np.eye(order * terms)
    first = (powers @ matrix @ directions.T).reshape(pieces * order, -1)
    second = (powers @ directions.reshape(-1, order, terms)).reshape(len(directions), -1)
    return [first, second] if len(directions) < order * terms else [first @ second]


def _powers_of_series(order: int) -> Array:
    """Column j holds the coefficients of the Chebyshev polynomial T_j."""
    return np.array([np.pad(chebyshev.cheb2poly([0] * j + [1]), (0, order - 1 - j)) for j in range(order)]).T


@cache
def coarsening(subdivisions: int, moments: int, order: int) -> Array:
    """The matrix (moments, subdivisions, order) from fine cells' moments, in places on [0, 1), to their cell's in s."""
    if moments == order and subdivisions == 1:
        exact = [np.pad(polynomial.polypow([-1, 2], k), (0, order - 1 - k)) for k in range(order)]
        return np.array(exact).T[:, None, :]
    nodes = (chebyshev.chebpts1(moments) + 1) / 2
    s = 2 * (np.arange(subdivisions) + nodes[:, None]) / subdivisions - 1
    powers = polynomial.polyvander(s, order - 1).reshape(moments, -1)
    return np.linalg.solve(polynomial.polyvander(nodes, moments - 1), powers).reshape(moments, subdivisions, order)
