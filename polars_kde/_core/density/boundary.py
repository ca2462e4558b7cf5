"""The function g whose weighted mean is a density estimate, along one axis and with its bounds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from polars_kde._core import limits
from polars_kde._core.arrays import Array
from polars_kde._core.linalg import inverse_root
from polars_kde._core.points import Points
from polars_kde._core.polynomials import horner
from polars_kde._core.sums.kernels import Kernel
from polars_kde._core.sums.shapes import Shape
from polars_kde._core.sums.tiles import NEGLIGIBLE, Tiles
from polars_kde.exceptions import KdeError

Boundary = Literal["linear", "reflect"]


@dataclass(frozen=True)
class Factor:
    """g along one axis, in units of u. Reflection applies to every bounded factor but a plain linear one."""

    kernel: Kernel
    corrected: bool = False  # the next-order kernel
    derivative: int = 0  # -1 for the cumulative distribution
    low: float = -np.inf
    high: float = np.inf
    boundary: Boundary = "linear"

    @property
    def shape(self) -> Shape:
        """g away from the bounds."""
        shape = self.kernel.shape.times(*self.kernel.correction) if self.corrected else self.kernel.shape
        for _ in range(self.derivative):
            shape = shape.slope
        return shape.integral if self.derivative < 0 else shape

    @property
    def bounded(self) -> bool:
        return self.low > -np.inf or self.high < np.inf

    @property
    def linear(self) -> bool:
        return self.bounded and self.boundary == "linear" and self.derivative == 0

    @property
    def reflects(self) -> bool:
        return self.bounded and not self.linear

    @property
    def reach(self) -> float:
        return 1.0 if self.kernel.compact else float(np.sqrt(NEGLIGIBLE)) - 1

    def polynomial(self, x: Array, h: Array) -> Array:
        """The coefficients (2 or 3, points) of the polynomial in u that turns K into the boundary kernel."""
        size = 3 if self.corrected else 2
        ends = [np.clip((bound - x) / h, -self.reach, self.reach) for bound in (self.low, self.high)]
        near = (ends[1] - ends[0] < 2 * self.reach).nonzero()[0]
        # The last entry serves every point that is out of the bounds' reach.
        start, stop = np.append(ends[0][near], -self.reach), np.append(ends[1][near], self.reach)
        tails = [self.kernel.shape.times_power(k).integral for k in range(2 * size - 1)]
        moments = np.array([tail(start) - tail(stop) for tail in tails])
        root, _ = inverse_root(moments[np.add.outer(np.arange(size), np.arange(size))], 0)
        which = np.full(len(x), len(near))
        which[near] = np.arange(len(near))
        return np.asarray(np.einsum("in,ikn->kn", root[:, 0], root).take(which, axis=1))

    def images(self, x: Array, h: Array) -> list[tuple[float, Array]]:
        """(sign, x₀) such that g is the sum of sign·shape((x − x₀)/h): the point and its mirror images."""
        if not self.reflects:
            return [(1.0, x)]
        mirrored = (-1.0) ** self.derivative
        if self.low == -np.inf or self.high == np.inf:
            bound = self.low if self.low > -np.inf else self.high
            return [(1.0, x), (mirrored, 2 * bound - x)]
        period = 2 * (self.high - self.low)
        if h.max() > limits.REFLECTED_WIDTH * period / 2:
            raise KdeError(
                f"the bandwidth is over {limits.REFLECTED_WIDTH} times the distance between the `bounds`; lower it"
            )
        images = [(1.0, x)]
        for k in range(int(2 * self.reach * h.max() / period) + 1):
            if k % 2:
                images += [(1.0, x + side * (k + 1) // 2 * period) for side in (-1, 1)]
            else:
                images += [
                    (mirrored, 2 * bound - x + side * k // 2 * period)
                    for bound, side in ((self.low, -1), (self.high, 1))
                ]
        return images

    def offset(self, images: list[tuple[float, Array]]) -> float:
        """What a cumulative g needs added: an image beyond the upper bound, with its minus sign, counts every row."""
        if self.derivative >= 0 or not self.reflects:
            return 0.0
        if self.low == -np.inf:
            return 1.0
        return 0.0 if self.high == np.inf else -sum(sign for sign, _ in images[2::2])


class PointFactor:
    """A factor made ready for some points."""

    def __init__(self, factor: Factor, points: Points, column: int, h: Array) -> None:
        self.factor, self.column = factor, column
        x, h = points.x[column], points.spread(h[column])
        self.polynomial = factor.polynomial(x, h) if factor.linear else None
        self.images = factor.images(x, h)
        self.offset = factor.offset(self.images)

    def on(self, tiles: Tiles, shared: dict[tuple[int, int], tuple[Array, Array]]) -> Array:
        """`shared` keeps u and K(u) by column and image, for the next factor on the same tiles."""
        factor, terms = self.factor, []
        for number, (sign, x) in enumerate(self.images):
            if factor.derivative:
                terms.append(sign * factor.shape(tiles.u(self.column, x)))
                continue
            if (self.column, number) not in shared:
                u = tiles.u(self.column, x)
                shared[self.column, number] = u.clip(-60, 60, out=u), factor.kernel.shape(u)
            u, kernel = shared[self.column, number]
            if self.polynomial is not None:
                terms.append(kernel * horner(tiles.at(self.polynomial), u))
            else:
                terms.append(kernel * horner(factor.kernel.correction, u) if factor.corrected else kernel)
        return sum(terms[1:], start=terms[0] + self.offset if self.offset else terms[0])
