"""A few thousand weighted nodes that give the same sums as many rows, for any g that is smooth between known cuts."""

from __future__ import annotations

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from polars_kde._core.arrays import Array, Runs, order_within
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block, MemoryRows, Rows, Totals
from polars_kde._core.data.search import Edges
from polars_kde._core.density.boundary import Factor
from polars_kde._core.points import Points
from polars_kde._core.scatter import Scatter
from polars_kde._core.sums.compact import window_cuts

_NODES = 7  # in each segment; with the widths below they give a squared kernel to 1e-12
_SEGMENTS_PER_H = {False: 16, True: 48}  # by whether the kernel is compact


def stand_ins(profile: Profile, points: Points, h: Array, factor: Factor) -> Rows:
    """Rows for direct sums of a reflected g at these points: stand-ins where they are fewer, else the real ones."""
    compact = factor.kernel.compact
    x, group = points.x[0], points.group
    step = h[0] / _SEGMENTS_PER_H[compact]
    side = int(factor.reach * _SEGMENTS_PER_H[compact]) + 2
    if len(h) > 1 or not factor.reflects or profile.n.sum() < 64 * _NODES * (len(points) + side * len(profile)):
        return profile.rows

    # A lattice from the bound over the reach of every point, and each point's kinks.
    bound = factor.low if factor.low > -np.inf else factor.high
    near = np.unique(group + 1j * np.floor((x - bound) / step[group] / side))
    lattice = (near.imag[:, None] * side + np.arange(-side, 2 * side + 1)).ravel()
    owner = near.real.astype(np.intp).repeat(3 * side + 1)
    cuts, owners = [bound + lattice * step[owner], np.full(len(profile), np.inf)], [owner, np.arange(len(profile))]
    for _, image in factor.images(x, h[0][group]) if compact else []:
        cuts += window_cuts(image, h[0][group])
        owners += [group] * 3
    owner, values = np.concatenate(owners), np.concatenate(cuts)
    order = order_within(owner, values)
    owner, values = owner[order], values[order]

    # A segment out of every point's reach may be wide or endless. There g is constant, so one place serves.
    runs = Runs.of_equal(owner)
    start = np.where(runs.rank > 0, np.append(0, values[:-1]), -np.inf)
    low, high = np.maximum(start, profile.low[0][owner]), np.minimum(values, profile.high[0][owner])
    centre, half = (low + high) / 2, np.maximum(high - low, 0) / 2
    edges = Edges(values, runs, "right", float(profile.n.sum()))
    moments = profile.rows.fold(_Moments(edges, centre, np.where(half > 0, 1 / half, 0), profile.weighted)).sums
    filled = moments[0, 0] > 0
    nodes = chebyshev.chebpts1(_NODES)
    weights = np.linalg.solve(polynomial.polyvander(nodes, _NODES - 1).T, moments[..., filled]).swapaxes(1, 2)
    places = np.minimum(centre[filled, None] + half[filled, None] * nodes, np.nextafter(values[filled, None], -np.inf))
    block = Block.of(
        owner[filled].repeat(_NODES), places.reshape(1, -1), weight=weights[0].ravel(), square=weights[-1].ravel()
    )
    return MemoryRows(block)


class _Moments(Totals):
    def __init__(self, edges: Edges, centre: Array, scale: Array, weighted: bool) -> None:
        self.edges, self.centre, self.scale = edges, centre, scale
        self.sums = np.zeros((1 + weighted, _NODES, len(centre)))

    def add(self, block: Block) -> None:
        segment = self.edges.locate(block)
        place = (block.x[0] - self.centre.take(segment)) * self.scale.take(segment)
        scatter = Scatter(segment, len(self.centre))
        for totals, values in zip(self.sums, (block.weight, block.square), strict=False):
            scatter.add_powers(totals, values, place)
