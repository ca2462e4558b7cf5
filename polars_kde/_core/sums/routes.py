"""Choosing how to compute a request's kernel sums, and computing them a bounded number of points at a time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from polars_kde._core.arrays import Array, Runs, chunks, order_within
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Rows
from polars_kde._core.points import Points
from polars_kde._core.sums.compact import CompactSums
from polars_kde._core.sums.gaussian import GaussianSums
from polars_kde._core.sums.lattice import Lattice
from polars_kde._core.sums.mesh import FEWEST_ROWS, MeshSums
from polars_kde._core.sums.terms import KernelSums, Request

_MOST_CELLS = 2**19  # with more, rows are so far apart that direct sums have little to do


def summarise(profile: Profile, h: Array, request: Request, y_centre: Array | None = None) -> KernelSums | None:
    """The fast way to these sums at the bandwidths h (columns, groups), or None where direct sums are the way."""
    compact = request.terms[0].shapes[0].compact
    if len(h) > 1:
        return MeshSums(profile, h, request, y_centre) if has_mesh(profile, compact)[0] and len(profile) == 1 else None
    if compact:
        return CompactSums(profile, h[0], request, y_centre)
    lattice = Lattice.over(profile, h[0])
    size = lattice.n_cells + 16 * len(lattice.group)
    return GaussianSums(profile, lattice, request, y_centre) if size <= _MOST_CELLS + 64 * len(profile) else None


def has_mesh(profile: Profile, compact: bool) -> Array:
    """Which groups are summed on a mesh. Each needs a batch of its own."""
    return (profile.n >= FEWEST_ROWS) & (profile.census.n_columns in (2, 3) and not compact)


def by_pieces(rows: Rows, sums: KernelSums, points: Points, finish: Callable[[Points], Array]) -> Array:
    """`finish` on pieces of the points, joined along the last axis."""
    if len(points) <= 2 * sums.points_at_once:
        return finish(points)
    # A piece of neighbouring points needs fewer cuts and cells.
    order = order_within(points.group, points.x[0]) if isinstance(sums, CompactSums) else None
    ordered = points if order is None else points.take(order)

    def finished(piece: slice) -> Array:
        runs = Runs(points.runs.starts.clip(piece.start, piece.stop) - piece.start)
        return finish(Points(runs, ordered.x[:, piece], None if ordered.own is None else ordered.own[:, piece]))

    def store(piece: slice, part: Array) -> None:
        result[..., piece if order is None else order[piece]] = part

    first, *others = chunks(len(points), sums.points_at_once)
    part = finished(first)
    result = np.empty((*part.shape[:-1], len(points)))
    store(first, part)
    rows.each(lambda piece: store(piece, finished(piece)), others)
    return result
