"""Roots and minima in log h, for all groups at once. Each group takes the steps that it would take alone."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from polars_kde._core.arrays import Array

Function = Callable[[Array], Array]
RUNG = 2 ** (1 / 3)  # local minima of a cross-validation score are farther apart than this


def fixed_point(function: Function, start: Array, floor: Array, ceiling: Array) -> Array:
    """The h = function(h) nearest to `start` in the direction that it points, or NaN if none is within the limits."""

    def excess(log_h: Array) -> Array:
        return np.asarray(np.log(function(np.exp(log_h))) - log_h)

    a = b = np.log(start)
    at_a = at_b = excess(a)
    direction, limits = np.sign(at_a), (np.log(floor), np.log(ceiling))
    while (
        moving := (np.sign(at_b) == direction) & (at_b != 0) & np.where(direction < 0, b > limits[0], b < limits[1])
    ).any():
        a, at_a = np.where(moving, b, a), np.where(moving, at_b, at_a)
        b = np.where(moving, np.clip(b + direction * np.maximum(np.abs(at_b), 0.2), *limits), b)
        at_b = np.where(moving, excess(b), at_b)
    found = at_a * at_b <= 0
    for _ in range(12):  # regula falsi, with the Anderson–Björck correction
        if not (moving := found & (np.abs(at_b) > 1e-9)).any():
            break
        c = np.where(moving, b - at_b * (b - a) / (at_b - at_a), b)
        at_c = np.where(moving, excess(c), at_b)
        crossed, damping = at_c * at_b < 0, 1 - at_c / at_b
        a, at_a = np.where(crossed, b, a), np.where(crossed, at_b, at_a * np.where(damping > 0, damping, 0.5))
        b, at_b = c, at_c
    return np.where(found, np.exp(b), np.nan)


def minimum(score: Function, start: Array, floor: Array, ceiling: Array, *, may_collapse: bool) -> Array:
    """The h with the lowest score, on a ladder that grows while its best rung is at an end.

    Tied rows send a density's score to −∞ as h shrinks. With `may_collapse` only a true local minimum counts, and NaN
    says that there is none.
    """

    def at(rung: Array | int, wanted: Array) -> Array:
        h = start * RUNG**rung
        wanted = wanted & (h >= floor / RUNG) & (h <= ceiling * RUNG)
        if not wanted.any():
            return np.full(len(start), np.nan)
        return np.where(wanted, np.nan_to_num(score(np.where(wanted, h, start)), nan=np.inf, posinf=np.inf), np.nan)

    everyone = np.ones(len(start), bool)
    lowest, ladder = -9, [at(rung, everyone) for rung in range(-9, 7)]
    while (falling := ladder[0] < np.fmin.reduce(ladder[1:], initial=np.inf)).any():
        lowest -= 1
        ladder.insert(0, at(lowest, falling))
    while (falling := ladder[-1] < np.fmin.reduce(ladder[:-1], initial=np.inf)).any():
        ladder.append(at(lowest + len(ladder), falling))

    scores = np.array([np.full(len(start), np.nan), *ladder, np.full(len(start), np.nan)])
    below, middle, above = scores[:-2], scores[1:-1], scores[2:]
    dips = (middle <= below if may_collapse else ~(middle > below)) & ~(middle > above) & np.isfinite(middle)
    step, depth = _vertex(below, middle, above)
    # Among scores that differ by rounding only, as on an exact line, the smoothest wins.
    depth = np.where(dips, depth, np.inf)
    least = depth.min(axis=0)
    best = len(depth) - 1 - (depth <= least + 1e-12 * np.abs(least))[::-1].argmax(axis=0)
    rung, found = lowest + best + step[best, np.arange(len(start))], dips.any(axis=0)
    rung = rung + _vertex(*(at(rung + shift / 4, found) for shift in (-1, 0, 1)))[0] / 4
    return np.where(found, np.clip(start * RUNG**rung, floor, ceiling), np.nan)


def _vertex(below: Array, middle: Array, above: Array) -> tuple[Array, Array]:
    """Where the parabola through three evenly spaced scores is lowest, in steps from the middle, and its value."""
    bend = below - 2 * middle + above
    convex = np.isfinite(bend) & (bend > 0)
    step = np.where(convex, np.clip((below - above) / (2 * bend), -1, 1), 0)
    return step, np.where(convex, middle - bend * step**2 / 2, middle)
