"""Gaussian sums in two or three columns, for a large group.

The rows' moments in cells become weights on a regular mesh of nodes, which stand in for the rows. A product kernel is
then summed over the nodes around a point one axis at a time. Rows outside the mesh are summed directly.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import polynomial

from polars_kde._core.arrays import Array, chunks
from polars_kde._core.caching import cached
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.quantiles import lines_at
from polars_kde._core.data.rows import Block, Totals
from polars_kde._core.points import Points
from polars_kde._core.scatter import Scatter, scatter_cost
from polars_kde._core.sums.terms import KernelSums, Request, Sums, Value, centred_y
from polars_kde._core.sums.tiles import Neighbourhoods

FEWEST_ROWS = 20_000  # below this, direct sums are about as fast
_MOST_MOMENTS = 2**23
_TILE_REACH = 10  # bandwidths, across which direct sums in effect pair a row with points
_STENCIL = 14  # nodes on each axis that interpolate a cell
_TAYLOR_ERROR = 4e-5  # for a lone row in the corner of a cell, relative to the kernel's peak


@dataclass(frozen=True)
class _Mesh:
    """Lengths are in bandwidths."""

    low: Array  # (columns,), in units of x
    h: Array
    width: float  # of a cell
    cells: tuple[int, ...]
    order: int  # the moments have a total degree below this
    spacing: float  # of the nodes
    reach: float

    @property
    def window(self) -> int:
        return 2 * math.ceil(self.reach / self.spacing)

    @property
    def margin(self) -> int:
        """Nodes before the first cell: room for its stencil, and for the window of a point that just misses it."""
        return _STENCIL // 2 + self.window // 2

    def place(self, x: Array) -> Array:
        place: Array = x - self.low[:, None]
        place *= (1 / (self.h * self.width))[:, None]
        return place

    def holds(self, place: Array) -> Array:
        return np.asarray(((place >= 0) & (place < np.array(self.cells)[:, None])).all(axis=0))


@cache
def _exponents(n_columns: int, order: int) -> list[tuple[int, ...]]:
    return [powers for powers in product(range(order), repeat=n_columns) if sum(powers) < order]


def _plan(profile: Profile, h: Array, request: Request) -> _Mesh:
    """The cheapest mesh over all rows; or, if they spread too far, over their middle."""
    d, low, high = len(h), profile.low[:, 0], profile.high[:, 0]
    fine = any(term.value.y_power for term in request.terms)  # a regression amplifies errors
    plain = all(len(shape.right) == 1 for term in request.terms for shape in term.shapes)
    error, options = _TAYLOR_ERROR / (1 if plain else 30 if fine and d == 2 else 8), []
    for width in 2.0 ** -np.arange(0, 5, 0.5):
        corner = width * math.sqrt(d) / 2
        order = next(k for k in range(2, 20) if 0.6 * corner**k / math.sqrt(math.factorial(k)) <= error)
        moments = len(_exponents(d, order))
        cost = moments * scatter_cost(profile.n[0], np.prod((high - low) / (h * width) + 1))
        options.append((cost, width, order, moments))
    side = 400 if d == 2 else 36
    if np.prod(np.maximum((high - low) / h, 8)) > side**d:
        tables = [profile.column(column).table for column in range(d)]
        middle = np.array([table.x[lines_at(table, table.count, np.array([0.5]))[0, 0]] for table in tables])
        low, high = np.maximum(low, middle - side / 2 * h), np.minimum(high, middle + side / 2 * h)
    fitting = [o for o in options if o[3] * np.prod((high - low) / (h * o[1]) + 1) <= _MOST_MOMENTS] or options[:1]
    _, width, order, _ = min(fitting)
    cells = tuple((((high - low) * (1 / (h * width))).astype(int) + 1).tolist())
    return _Mesh(low, h, width, cells, order, 1 / 3 if plain else 0.25 if d == 2 else 0.3, 6.5 if fine else 5.6)


class _MeshMoments(Totals):
    def __init__(self, mesh: _Mesh, values: list[Value], y_centre: Array | None, *, all_inside: bool) -> None:
        self.mesh, self.values, self.y_centre, self.all_inside = mesh, values, y_centre, all_inside
        self.sums = np.zeros((len(values), len(_exponents(len(mesh.cells), mesh.order)), math.prod(mesh.cells)))

    def add(self, block: Block) -> None:
        if not self.all_inside:
            block = block.filter(self.mesh.holds(self.mesh.place(block.x)))
        if not len(block):
            return
        place = self.mesh.place(block.x)
        whole = np.floor(place)
        place -= whole
        place -= 0.5
        cell = whole[0]
        for size, column in zip(self.mesh.cells[1:], whole[1:], strict=True):
            cell = cell * size + column
        scatter, y = Scatter(cell, self.sums.shape[2]), centred_y(block, self.y_centre)
        for value, sums in zip(self.values, self.sums, strict=True):
            _add_moments(scatter, sums, value.of(block, y), place, self.mesh.order)


def _add_moments(scatter: Scatter, totals: Array, values: Array | None, place: Array, order: int) -> None:
    """`totals` has the powers in the order of `_exponents`."""
    if len(place) == 1:
        scatter.add_powers(totals[:order], values, place[0])
        return
    for power in range(order):
        if power:
            values = place[0] if values is None else values * place[0]
        _add_moments(scatter, totals, values, place[1:], order - power)
        totals = totals[len(_exponents(len(place) - 1, order - power)) :]


@cache
def _lagrange() -> Array:
    """Column j: the polynomial that is 1 at the j-th of `_STENCIL` nodes, one apart and centred on 0."""
    nodes = np.arange(_STENCIL) - (_STENCIL - 1) / 2
    others = [np.delete(nodes, j) for j in range(_STENCIL)]
    return np.array([polynomial.polyfromroots(r) / np.prod(node - r) for node, r in zip(nodes, others, strict=True)]).T


def _to_nodes(mesh: _Mesh, moments: Array, order: int, axis: int = 0) -> Array:
    """Node weights from moments (exponents, cells...), by Taylor's series of the interpolation around each cell."""
    from scipy.sparse import csc_array

    size, later = mesh.cells[axis], len(mesh.cells) - axis - 1
    centre = (np.arange(size) + 0.5) * mesh.width / mesh.spacing
    nodes = (np.floor(centre).astype(np.intp) + mesh.margin - _STENCIL // 2 + 1)[:, None] + np.arange(_STENCIL)
    parts, weights, start = [], [], 0
    for power in range(order):
        stop = start + len(_exponents(later, order - power))
        parts.append(_to_nodes(mesh, moments[start:stop], order - power, axis + 1) if later else moments[start])
        slope = polynomial.polyder(_lagrange(), power) * (mesh.width / mesh.spacing) ** power / math.factorial(power)
        weights.append(polynomial.polyval(centre % 1 - 0.5, slope).T)
        start = stop
    stacked = np.concatenate([np.moveaxis(part, axis, 0) for part in parts])
    layout = (np.concatenate(weights).ravel(), np.tile(nodes.ravel(), order), np.arange(len(stacked) + 1) * _STENCIL)
    matrix = csc_array(layout, shape=(int(centre[-1]) + 2 * mesh.margin + 2, len(stacked)))
    return np.asarray(
        np.moveaxis((matrix @ stacked.reshape(len(stacked), -1)).reshape(-1, *stacked.shape[1:]), 0, axis)
    )


class MeshSums(KernelSums):
    """For a single group."""

    points_at_once = 2**20

    def __init__(self, profile: Profile, h: Array, request: Request, y_centre: Array | None) -> None:
        self.profile, self.request, self.y_centre, self.h = profile, request, y_centre, h
        self.mesh = mesh = _plan(profile, h[:, 0], request)
        self.all_inside = bool(mesh.holds(mesh.place(np.hstack([profile.low, profile.high]))).all())

    @cached
    def nodes(self) -> dict[Value, Array]:
        mesh, values = self.mesh, list(self.request.by_source())
        moments = self.profile.rows.fold(_MeshMoments(mesh, values, self.y_centre, all_inside=self.all_inside)).sums
        return {
            value: np.ascontiguousarray(_to_nodes(mesh, sums.reshape(-1, *mesh.cells), mesh.order))
            for value, sums in zip(values, moments, strict=True)
        }

    def _pays(self, points: Points) -> bool:
        """Whether a row has more work to do with the points near it than with the moments of its cell."""
        span = np.maximum(np.ptp(points.x, axis=1), (self.profile.high - self.profile.low)[:, 0] / 3)
        near = len(points) * np.minimum(_TILE_REACH * self.h[:, 0] / span, 1).prod()
        # A pair costs as much as several moments, and more in a fit. A box in three columns leaves out so many rows,
        # which then need direct sums after all, that this advantage is lost.
        if self.all_inside or len(self.h) == 2:
            near *= 6 if self.y_centre is None else 30
        return bool(near + 10 > len(_exponents(len(self.h), self.mesh.order)))

    def at(self, points: Points) -> Sums:
        mesh, terms = self.mesh, self.request.terms
        if not self._pays(points):
            return Sums(np.zeros((len(terms), len(points))), np.full((2, len(points)), np.inf))
        place = mesh.place(points.x) * (mesh.width / mesh.spacing) + mesh.margin
        last = np.array(next(iter(self.nodes.values())).shape)[:, None] - mesh.window
        start = np.clip(np.floor(place) - mesh.window // 2 + 1, 0, last).astype(np.intp)
        values = np.zeros((len(terms), len(points)))
        for value, positions in self.request.by_source().items():
            values[positions] = self._contract(self.nodes[value], positions, place, start)
        if not self.all_inside:
            near = Neighbourhoods(points, self.h, mesh.reach + 1, round=True)
            values += (
                self.profile.rows.filter(partial(_outside, mesh))
                .fold(_DirectTerms(near, self.request, self.y_centre))
                .sums[:-1]
                .T
            )
        # The errors of the rows in a cell mostly cancel, so this is what to expect and not a bound.
        slack = np.abs(values[0]) * 1e-7 + self.profile.totals[1:] * 1e-11
        return Sums(values, slack)

    def _contract(self, nodes: Array, positions: list[int], place: Array, start: Array) -> Array:
        """The terms at these positions. Points that share their last coordinates share the work along those axes."""
        mesh, d = self.mesh, len(place)
        terms = [self.request.terms[position].shapes for position in positions]
        shapes = list(dict.fromkeys(shape for term in terms for shape in term))
        chosen = tuple(np.array([[shapes.index(shape) for shape in term] for term in terms]).T)

        def along(axis: int, index: Array | slice) -> Array:
            """(points, shapes, window)."""
            u = (start[axis, index, None] + np.arange(mesh.window) - place[axis, index, None]) * mesh.spacing
            return np.stack([shape(u) for shape in shapes], axis=1)

        _, some, line = np.unique(place[0], return_index=True, return_inverse=True)
        if (
            len(some) * nodes[0].size < place.shape[1] * mesh.window ** (d - 1)
            and len(some) * len(shapes) * nodes[0].size < 2**24
        ):
            slabs = sliding_window_view(nodes.reshape(len(nodes), -1), mesh.window, axis=0)
            weights = along(0, some)
            reduced = np.stack([slabs[first] @ w.T for first, w in zip(start[0, some], weights, strict=True)])
            windows = sliding_window_view(
                reduced.reshape(len(some), *nodes.shape[1:], -1), (mesh.window,) * (d - 1), tuple(range(1, d))
            )
            corner, done = (line, *start[1:]), 1
        else:
            windows, corner, done = sliding_window_view(nodes, (mesh.window,) * d), tuple(start), 0
        sums = np.empty((len(terms), place.shape[1]))
        for piece in chunks(place.shape[1], max(8, 2**18 // math.prod(windows.shape[d:]))):
            near = windows[tuple(index[piece] for index in corner)]
            for axis in range(d - 1, done - 1, -1):  # each step turns the last window axis into a leading one of shapes
                near = along(axis, piece) @ near.reshape(len(near), -1, mesh.window).swapaxes(1, 2)
            near = near.reshape(len(near), *[len(shapes)] * d)
            sums[:, piece] = (np.moveaxis(near, -1, 1) if done else near)[(slice(None), *chosen)].T
        return sums


def _outside(mesh: _Mesh, block: Block) -> Array:
    return ~mesh.holds(mesh.place(block.x))


class _DirectTerms(Totals):
    def __init__(self, near: Neighbourhoods, request: Request, y_centre: Array | None) -> None:
        self.near, self.terms, self.y_centre = near, request.terms, y_centre
        self.sums = np.zeros((len(near.points) + 1, len(request.terms)))

    def add(self, block: Block) -> None:
        y = centred_y(block, self.y_centre)
        values = {value: value.of(block, y) for value in {term.value for term in self.terms}}
        needed = {pair for term in self.terms for pair in enumerate(term.shapes)}
        for tiles in self.near.tiles(block):
            u = [tiles.u(column) for column in range(len(block.x))]
            factors = {(column, shape): shape(u[column]) for column, shape in needed}
            weights = {value: tiles.weights(column) for value, column in values.items()}
            sums = [
                np.vecdot(math.prod(factors[pair] for pair in enumerate(term.shapes)), weights[term.value])
                for term in self.terms
            ]
            tiles.add(self.sums, np.stack(sums, axis=-1))
