"""What densities and kernel regressions share: choose bandwidths, choose points, and estimate batch by batch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polars_kde._core import limits
from polars_kde._core.arrays import Array
from polars_kde._core.bandwidth.selection import Smoothing, matrix_notes, select, select_for_all, selection_cost
from polars_kde._core.caching import cached
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.whitening import invert, whiten_block, whitened
from polars_kde._core.grids import settle_shared
from polars_kde._core.inference import UNDERSMOOTHING_POWER, Inference
from polars_kde._core.points import Points, Where
from polars_kde._core.results import Estimates, group_notes, in_batches
from polars_kde._core.sums.routes import has_mesh
from polars_kde._core.sums.shapes import Shape


class Scaled:
    """Rows and points in coordinates where the bandwidth matrix is diagonal: h (columns, groups)."""

    def __init__(self, profile: Profile, matrix: Array) -> None:
        self.original, self.matrix, self.profile = profile, matrix, profile
        self.h = matrix.diagonal().T
        self.inverse = None
        if np.count_nonzero(matrix) > np.count_nonzero(self.h):
            self.inverse, self.h = invert(matrix), np.ones(self.h.shape)
            self.profile = profile.map(partial(whiten_block, self.inverse, profile.x_moments.mean))

    def points(self, points: Points) -> Points:
        if self.inverse is None:
            return points
        return replace(points, x=whitened(points.x, points.runs, self.inverse, self.original.x_moments.mean))

    @cached
    def volume(self) -> Array:
        """|H|."""
        return np.asarray(self.h.prod(axis=0) if self.inverse is None else np.abs(np.linalg.det(self.matrix.T)))

    @property
    def undersmoothing(self) -> Array:
        return np.asarray(self.profile.kish**UNDERSMOOTHING_POWER)


@dataclass(frozen=True)
class KernelMethod(ABC):
    smoothing: Smoothing
    adjust: tuple[float, ...]
    where: Where
    inference: Inference | None

    @abstractmethod
    def points(self, profile: Profile, narrowest: Array, widest: Array) -> Points:
        """The points for curves whose bandwidth matrices lie between these two."""

    @abstractmethod
    def estimate(self, profile: Profile, matrix: Array) -> Estimates: ...

    @property
    def fit_needs_spread(self) -> bool:
        return False

    def run(self, profile: Profile) -> Estimates:
        smoothing, where = self.smoothing, self.where
        limits.check_result_rows(where.sizes(profile.ids, len(profile.low)).sum(dtype=float) * len(self.adjust))
        notes = group_notes(profile, needs_spread=self.fit_needs_spread or smoothing.needs_spread)
        pooled = isinstance(smoothing.bandwidth, str) and smoothing.bandwidth == "pooled"
        if not (pooled or where.shared or len(self.adjust) > 1):
            # A batch's rows are still in the cache, and its table is still at hand, right after its rule has run.
            cost = self._cost(profile) + selection_cost(profile, smoothing)
            return in_batches(profile, notes, self._select_and_estimate, where, cost=cost)

        matrix, notes = select_for_all(profile, smoothing)
        notes = np.where(notes > 0, notes, group_notes(profile, needs_spread=self.fit_needs_spread))
        curves = []
        for adjust in self.adjust:
            matrices = smoothing.rounded(matrix * adjust)
            shared = settle_shared(where, profile, notes, partial(self._shared_points, matrices[..., notes == 0]))
            curve = replace(self, where=shared)._with_matrices(profile, matrices, notes)
            curves.append(curve.with_columns(adjust=np.full(len(curve.group), adjust)))
        return Estimates.concatenate(curves)

    def _shared_points(self, matrices: Array, pooled: Profile) -> Points:
        size = np.abs(matrices)
        return self.points(pooled, size.min(axis=2, keepdims=True), size.max(axis=2, keepdims=True))

    def _cost(self, profile: Profile) -> Array:
        return np.asarray(has_mesh(profile, self.smoothing.kernel.compact) * float(profile.rows.budget))

    def _select_and_estimate(self, profile: Profile) -> Estimates:
        matrix = self.smoothing.rounded(select(profile, self.smoothing) * self.adjust[0])
        notes = matrix_notes(matrix)
        return self._with_matrices(profile, matrix, notes) if notes.any() else self._labelled(profile, matrix)

    def _with_matrices(self, profile: Profile, matrix: Array, notes: Array) -> Estimates:
        def batch(groups: Profile) -> Estimates:
            return self._labelled(groups, matrix[..., profile.ids.searchsorted(groups.ids)])

        return in_batches(profile, notes, batch, self.where, cost=self._cost(profile))

    def _labelled(self, profile: Profile, matrix: Array) -> Estimates:
        if not self.where.sizes(profile.ids, len(matrix)).any():
            return Estimates(profile.ids[:0], profile.low[:, :0])
        return self.estimate(profile, matrix)


def neighbour_correlation(shape: Shape, points: Points, h: Array, edge: Array | None = None) -> Array:
    """The correlation of each point's error with the previous point's, for an estimator with this kernel.

    `edge` is each point's distance from the end of the rows, in bandwidths. A one-sided kernel is shorter, and its
    estimates part ways faster.
    """
    u = np.linspace(-8, 8, 2049) if not shape.compact else np.linspace(-2, 2, 2049)
    values = shape(u)
    overlap = np.correlate(values, values, "full")[len(u) - 1 :]
    angle = np.maximum.accumulate(np.arccos(np.clip(overlap / overlap[0], -1, 1)))
    lag = np.abs(np.diff(points.x, prepend=points.x[:, :1])) / points.spread(h)
    if edge is not None:
        lag = lag * (1 + 1.5 * np.exp(-edge.clip(0) * (2.2 if shape.compact else 1)))
    return np.asarray(np.cos(np.interp(lag, u - u[0], np.minimum(angle, np.pi / 2))).prod(axis=0))


def result_of(
    profile: Profile, points: Points, matrix: Array, columns: dict[str, Array], note: Array | None
) -> Estimates:
    runs = points.runs
    return Estimates(runs.repeat(profile.ids), points.x, columns | {"bandwidth": runs.repeat(matrix)}, note)
