"""Functions of u = (x − x₀)/h whose sums over the rows make up every kernel estimator."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from polars_kde._core.arrays import Array
from polars_kde._core.caching import cached
from polars_kde._core.polynomials import horner

Coefficients = tuple[float, ...]
_FAR = 26.0  # a Gaussian is 1e-147 there; any farther and its square is subnormal, which is slow


def _tidy(coefficients: Array) -> Coefficients:
    return tuple(polynomial.polytrim(coefficients).tolist())


@dataclass(frozen=True)
class Shape:
    """(P(u)·exp(−decay·u²/2) + step·Φ(−u))^power; or, where decay is 0, P(u)^power on [−1, 1].

    A compact shape has one polynomial on each side of 0. It is 0 to the right of 1 and step^power to the left of −1.
    """

    left: Coefficients
    right: Coefficients
    decay: float = 0
    step: float = 0
    power: int = 1

    @property
    def compact(self) -> bool:
        return self.decay == 0

    @property
    def far_left(self) -> float:
        return self.step**self.power

    def __hash__(self) -> int:
        return self._hash

    @cached
    def _hash(self) -> int:
        return hash((self.left, self.right, self.decay, self.step, self.power))

    def branch(self, u: Array, *, left: bool) -> Array:
        """The smooth formula of one side, wherever u is."""
        coefficients = self.left if left else self.right
        if self.compact:
            value = horner(coefficients, u)
        else:
            value = u * u
            value *= -0.5 * self.decay
            np.exp(value, out=value)
            value *= coefficients[0] if len(coefficients) == 1 else horner(coefficients, u)
            if self.step:
                from scipy.special import ndtr

                value += self.step * ndtr(-u)
        return value if self.power == 1 else value**self.power

    def __call__(self, u: Array) -> Array:
        if not self.compact:
            return self.branch(u.clip(-_FAR, _FAR), left=False)
        inside = u.clip(-1, 1)
        value = self.branch(inside, left=False)
        if self.left != self.right:
            value = np.where(u < 0, self.branch(inside, left=True), value)
        # Rounding must not leave a trace of a kernel that ends at 0.
        value *= np.abs(u) <= 1 if self._jumps else np.abs(u) < 1
        return np.where(u <= -1, self.far_left, value) if self.step else value

    @cached
    def _jumps(self) -> bool:
        return abs(sum(self.right)) > 1e-11

    @cache  # noqa: B019  (shapes are few and live as long as the process)
    def times(self, *factor: float) -> Shape:
        """This shape times the polynomial with these coefficients."""
        left, right = (_tidy(polynomial.polymul(side, factor)) for side in (self.left, self.right))
        return replace(self, left=left, right=right)

    def times_power(self, exponent: int) -> Shape:
        return self.times(*[0.0] * exponent, 1.0)

    @cached
    def squared(self) -> Shape:
        if self.step:
            return replace(self, power=2)
        left, right = (_tidy(polynomial.polymul(side, side)) for side in (self.left, self.right))
        return Shape(left, right, 2 * self.decay)

    @cached
    def slope(self) -> Shape:
        """The derivative with respect to x₀, which is minus that with respect to u."""
        left, right = (
            _tidy(polynomial.polysub(self.decay * polynomial.polymulx(side), polynomial.polyder(side)))
            for side in (self.left, self.right)
        )
        return Shape(left, right, self.decay)

    @cached
    def integral(self) -> Shape:
        """The integral from u to infinity, which is the integral over x₀ from the far left."""
        if self.compact:
            right = -polynomial.polyint(self.right, lbnd=1)
            left = -polynomial.polyint(self.left, k=-right[0])
            return Shape(_tidy(left), _tidy(right), step=float(polynomial.polyval(-1.0, left)))
        assert self.decay == 1
        rest, outer = list(self.right), np.zeros(len(self.right))
        for k in range(len(rest) - 1, 0, -1):  # by parts: ∫u^k·φ = u^(k−1)·φ + (k−1)·∫u^(k−2)·φ
            outer[k - 1] = rest[k]
            rest[k - 2] += (k - 1) * rest[k]
        return Shape(_tidy(outer), _tidy(outer), 1, rest[0] * math.sqrt(2 * math.pi))

    def area(self) -> float:
        if self.compact:
            return self.integral.step
        even = [c * math.prod(range(k - 1, 0, -2)) / self.decay ** (k / 2) for k, c in enumerate(self.right)][::2]
        return math.sqrt(2 * math.pi / self.decay) * sum(even)
