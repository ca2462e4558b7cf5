"""Shapes as polynomials in the places of a row and of a point within their cells.

A row at s in one cell and a point at t in another, both on [−1, 1], have u = width·(offset + (s − t)/2). On each pair
of cells a shape is replaced by its Chebyshev series in s and t, cut where the rest is below the tolerance. Its sum over
a cell's rows then needs only their moments Σv·s^k, and is a polynomial in t.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from polars_kde._core.arrays import Array
from polars_kde._core.terms import Request, Value

_NODES = 36
_ROUNDING = 2e-14  # what adding up the moments can lose, relative to a shape's size on a pair of cells
# Squared shapes feed only standard errors, which are a small share of the estimate wherever many rows are near.
_LOOSER_SQUARES = 4


@dataclass(frozen=True, eq=False)
class Expansion:
    order: int  # moments in s, and coefficients in t
    positions: dict[Value, list[int]]  # of each value's terms
    matrices: dict[Value, Array]  # (order in t × terms, pieces × order in s)
    error: Array  # (2, pieces): the most that a unit of w, or of w², in a piece can add to the error
    # For each k, (2, pieces): the same when the rows keep only k moments in a cell of full width. It falls with the
    # k-th power of the width.
    truncation: dict[int, Array]
    allowed: Array  # (2,): the errors that the tolerance allows

    def subdivisions(self, moments: int) -> int:
        """Into how many fine cells to cut a cell, so that this many moments are enough."""
        excess = (self.truncation[moments].max(axis=1) / self.allowed).max()
        return 1 << max(0, math.ceil(math.log2(excess) / moments))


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
    rest = np.array([magnitude.sum(axis=(2, 3)) - magnitude[..., :k, :k].sum(axis=(2, 3)) for k in range(_NODES + 1)])

    squared = np.array([term.value.squared for term in request.terms])
    peak = np.array([np.abs(shape(np.linspace(-4, 4, 257))).max() for shape in shapes])
    allowed = request.tolerance * peak * np.where(squared, _LOOSER_SQUARES, 1)
    order = max(
        2, int(np.argmax((rest.max(axis=2) <= np.maximum(allowed / 2, _ROUNDING * size.max(axis=1))).all(axis=1)))
    )

    def by_weighting(errors: Array) -> Array:
        return np.array([errors[squared == kind].max(axis=0, initial=0) for kind in (False, True)])

    truncation = {}
    for k in range(2, min(order, 8)):  # the error of interpolating at k Chebyshev nodes
        slope = chebyshev.chebvander(nodes, _NODES - 1 - k) @ chebyshev.chebder(series * (magnitude > 0), k, axis=2)
        steepest = np.abs(slope @ chebyshev.chebvander(nodes, _NODES - 1).T).max(axis=(2, 3))
        truncation[k] = by_weighting(2 * steepest / (math.factorial(k) * 2**k))

    powers = _powers_of_series(order)
    monomials = powers @ series[..., :order, :order] @ powers.T
    positions = request.by_source()
    matrices = {
        value: monomials[terms].transpose(3, 0, 1, 2).reshape(order * len(terms), -1)
        for value, terms in positions.items()
    }
    error = by_weighting(np.maximum(rest[order], 0) + _ROUNDING * size)
    return Expansion(order, positions, matrices, error, truncation, np.maximum(by_weighting(allowed), 1e-300))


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
