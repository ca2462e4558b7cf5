"""Polynomials on arrays."""

from __future__ import annotations

import math
from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from polars_kde._core.arrays import Array


def horner(coefficients: tuple[float, ...] | Array, u: Array) -> Array:
    """The polynomial with these coefficients, lowest first. They may be arrays that broadcast against u."""
    if len(coefficients) == 1:
        return coefficients[0] + np.zeros(u.shape)
    value: Array = coefficients[-1] * u
    for coefficient in coefficients[-2:0:-1]:
        if np.ndim(coefficient) or coefficient:
            value += coefficient
        value *= u
    value += coefficients[0]
    return value


@cache
def exponents(n_columns: int, degree: int) -> tuple[tuple[int, ...], ...]:
    """The monomials up to a total degree, lower degrees first."""
    return tuple(
        tuple(columns.count(column) for column in range(n_columns))
        for total in range(degree + 1)
        for columns in combinations_with_replacement(range(n_columns), total)
    )


def newton_derivatives(factors: Array, slopes: Array, derivative: int) -> list[Array]:
    """That derivative of 1, f₀, f₀·f₁, ..., for linear factors with these values (factors, points) and slopes."""
    # The Taylor coefficients of the product so far, times ν!; those past its degree are 0 and are left out.
    taylor = [np.full(factors.shape[1], float(math.factorial(derivative)))]
    values = [taylor[0] if derivative == 0 else np.zeros(factors.shape[1])]
    for factor, slope in zip(factors, slopes, strict=True):
        raised = [term * slope for term in taylor[:derivative]]
        taylor = [term * factor for term in taylor]
        for order, term in enumerate(raised, 1):
            taylor[order : order + 1] = [term + taylor[order] if order < len(taylor) else term]
        values.append(taylor[derivative] if derivative < len(taylor) else values[0])
    return values
