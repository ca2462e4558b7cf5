"""The kernels and their constants."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

from polars_kde._core.arrays import Array
from polars_kde._core.caching import cached
from polars_kde._core.sums.shapes import Shape

GAUSSIAN_REACH = 3.0  # how far past the data a density is drawn, in bandwidths


@dataclass(frozen=True)
class Kernel:
    name: str
    shape: Shape
    derivatives: int  # how many are functions, free of point masses
    # A compact kernel as a function of |u| ≤ 1, up to a constant, in a form that keeps its accuracy near the end.
    factored: Callable[[Array], Array] | None = None

    def __reduce__(self) -> tuple[Callable[[str], Kernel], tuple[str]]:
        return _named, (self.name,)

    @property
    def compact(self) -> bool:
        return self.shape.compact

    @property
    def reach(self) -> float:
        return 1.0 if self.compact else GAUSSIAN_REACH

    @cached
    def peak(self) -> float:
        return self.shape.right[0]

    @cached
    def roughness(self) -> float:
        """R(K) = ∫K²."""
        return self.shape.squared.area()

    def moment(self, order: int) -> float:
        return self.shape.times_power(order).area()

    @cached
    def per_gaussian(self) -> float:
        """The bandwidth that smooths as much as a Gaussian bandwidth of 1: the ratio of canonical bandwidths."""
        return 1.0 if self is GAUSSIAN else float((self.roughness / self.moment(2) ** 2 / GAUSSIAN.roughness) ** 0.2)

    @cached
    def correction(self) -> tuple[float, ...]:
        """The polynomial in u that turns K into the fourth-order kernel behind robust intervals."""
        second, fourth = self.moment(2), self.moment(4)
        return fourth / (fourth - second**2), 0.0, -second / (fourth - second**2)

    def relative_weight(self, u: list[Array], shift: Array) -> Array:
        """The product kernel over the columns u, up to a constant. A Gaussian is 1 where Σu² equals `shift`."""
        if self.factored is None:
            exponent = shift - u[0] * u[0]
            for column in u[1:]:
                exponent -= column * column
            exponent *= 0.5
            return np.asarray(np.exp(exponent.clip(-800, 0, out=exponent), out=exponent))
        distances = [np.abs(column) for column in u]
        return np.asarray(math.prod(self.factored(np.minimum(a, 1)) * (a <= 1) for a in distances))


def _compact(
    name: str, in_distance: list[float], power: int, derivatives: int, form: Callable[[Array], Array]
) -> Kernel:
    """The kernel proportional to (a polynomial in |u|)^power."""
    right = polynomial.polypow(in_distance, power)
    right = right / (2 * polynomial.polyint(right).sum())
    left = right * (-1.0) ** np.arange(len(right)) + 0.0
    return Kernel(name, Shape(tuple(left.tolist()), tuple(right.tolist())), derivatives, form)


def _cube(values: Array) -> Array:
    return np.asarray(values * values * values)


_PEAK = (1 / math.sqrt(2 * math.pi),)
GAUSSIAN = Kernel("gaussian", Shape(_PEAK, _PEAK, decay=1), derivatives=8)
# To degree 24 the series is exact in floating point wherever it is used.
_COSINE = [(k % 2 == 0) * (-1) ** (k // 2) * (math.pi / 2) ** k / math.factorial(k) for k in range(25)]

KERNELS = {
    kernel.name: kernel
    for kernel in (
        GAUSSIAN,
        _compact("uniform", [1], 1, 0, np.ones_like),
        _compact("triangular", [1, -1], 1, 1, lambda a: 1 - a),
        _compact("epanechnikov", [1, 0, -1], 1, 1, lambda a: 1 - a * a),
        _compact("biweight", [1, 0, -1], 2, 2, lambda a: (1 - a * a) ** 2),
        _compact("triweight", [1, 0, -1], 3, 3, lambda a: _cube(1 - a * a)),
        _compact("tricube", [1, 0, 0, -1], 3, 3, lambda a: _cube(1 - _cube(a))),
        _compact("cosine", _COSINE, 1, 1, lambda a: np.sin(np.pi / 2 * (1 - a))),
    )
}
KERNELS["rectangular"] = KERNELS["uniform"]


def _named(name: str) -> Kernel:
    return KERNELS[name]
