"""Binned scatter plots, after Cattaneo, Crump, Farrell and Feng, "On Binscatter" (2024)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from polars_kde._core import limits
from polars_kde._core.arrays import Array, Runs
from polars_kde._core.bins import Bins
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block, rows_within
from polars_kde._core.inference import Inference
from polars_kde._core.least_squares.bases import Pieces
from polars_kde._core.least_squares.curves import curve, held_controls, result_columns
from polars_kde._core.least_squares.design import Controls
from polars_kde._core.least_squares.fit import Fit
from polars_kde._core.least_squares.regression import add_errors, for_tuning, plain_products, regress
from polars_kde._core.linalg import inverse_root, solve
from polars_kde._core.points import Points
from polars_kde._core.results import Estimates, group_notes, in_batches

Spacing = Literal["quantile", "even"]
_FEWEST_ROWS_IN_AUTO_BIN = 5  # on average; with fewer, a bin's standard error means little


@dataclass(frozen=True)
class Binscatter:
    bins: int | Array | None  # how many, their edges, or None to choose
    spacing: Spacing
    resolution: float | None
    inference: Inference | None

    def run(self, profile: Profile) -> Estimates:
        if isinstance(self.bins, np.ndarray):
            low, high = (np.full((1, len(profile)), end) for end in self.bins[[0, -1]])
            profile = profile.map(partial(rows_within, low, high))
            most: Array | int = len(self.bins)
        else:
            most = np.minimum(profile.n, self.bins or np.minimum(4 * np.cbrt(profile.n), limits.AUTO_SCATTER_BINS))
        controls, notes = Controls.of(profile), group_notes(profile, needs_spread=False)
        cost = (most + len(controls)) ** 2 / 16 + most * len(controls) ** 2 / 16
        return in_batches(profile, notes, partial(self._batch, controls), result_rows=most, cost=cost)

    def _batch(self, controls: Controls, profile: Profile) -> Estimates:
        if isinstance(self.bins, np.ndarray):
            bins = Bins.for_each(self.bins, len(profile))
        elif self.bins is None:
            bins = self._bins(profile, self._best_number(profile, controls))
        else:
            bins = self._bins(profile.column(0), np.full(len(profile), self.bins))
        degrees = (0, 1) if self.inference and self.inference.ci == "robust" else (0,)
        pieces = Pieces(bins, 1, profile)
        bases = [pieces.splines(degree) for degree in degrees]
        fits = regress(profile, pieces, bases, controls, errors=self.inference is not None)
        spread = _Spread.of(profile, pieces, fits[0])
        count, mean = spread.count, spread.mean
        filled = (count > 0).nonzero()[0]
        points = Points(bins.runs, mean[None]).take(filled)
        held = held_controls(profile, fits[0], controls)
        curves = [curve(fit, pieces, basis, points, held) for fit, basis in zip(fits, bases, strict=True)]
        columns, note = result_columns(
            profile, points, curves, self.inference, count[filled] / points.spread(profile.n)
        )
        columns |= {name: values[filled] for name, values in (bins.columns() | {"count": count}).items()}
        return Estimates(
            points.runs.repeat(profile.ids), points.x, columns | {"n": points.runs.repeat(profile.n)}, note
        )

    def _bins(self, profile: Profile, number: Array) -> Bins:
        table = profile.distinct_up_to(number)
        few, runs = table.runs.sizes <= number, table.runs
        if few.any():
            edges = np.insert(np.append(table.x[:-1] / 2 + table.x[1:] / 2, 0), runs.first, table.x[runs.first])
            edge_runs = Runs.of_sizes(runs.sizes + 1)
            edges[edge_runs.last] = table.x[runs.last]
            # The midpoint of neighbouring floats is one of them, and must be the lower.
            right = np.delete(np.arange(len(edges)), edge_runs.first)[:-1]
            edges[right] = np.where(edges[right] == table.x[1:], table.x[:-1], edges[right])
            each_value = Bins(edges, edge_runs)
            if few.all():
                return each_value
        if self.spacing == "even":
            bins = Bins.even(profile.low[0], profile.high[0], number, self.resolution)
        else:
            bins = Bins.at_quantiles(profile, number)
        return bins.replace_groups(few, each_value) if few.any() else bins

    def _best_number(self, profile: Profile, controls: Controls) -> Array:
        """The direct plug-in: squared bias falls as 1/J² and variance grows as J, and a pilot fit measures both."""
        most = np.clip(profile.n / _FEWEST_ROWS_IN_AUTO_BIN, 1, limits.AUTO_SCATTER_BINS)
        if profile.census.effect_levels is not None:
            most = np.minimum(most, limits.AUTO_ABSORBED_BINS)
        profile, controls = for_tuning(profile.without_strays(), controls)
        pilot = np.ceil(np.fmin(np.fmax(self._rule_of_thumb(profile), np.cbrt(2 * profile.kish)), most) - 1e-6).astype(
            np.intp
        )
        bins = self._bins(profile, pilot)
        pieces = Pieces(bins, 1, profile)
        bases = [pieces.splines(0), pieces.splines(1)]
        means, line = regress(profile, pieces, bases, controls, errors=False)
        add_errors(profile, [means])
        spread = _Spread.of(profile, pieces, means)
        points, share = Points(bins.runs, spread.mean[None]), spread.count / bins.runs.spread(profile.n)
        # The level at the group's own controls, so that other groups do not change the choice.
        held = means.gram[:, : bases[0].width, bases[0].width :].sum(axis=1) / profile.weight[:, None]
        variance = bins.runs.sum(share * curve(means, pieces, bases[0], points, held).variance)
        slope = np.nan_to_num(curve(line, pieces, bases[1], points, held, 1).value)
        bias = bins.runs.sum(share * slope**2 * spread.variance)
        best = bins.runs.sizes * np.cbrt(2 * bias / variance)
        # Bins that hold one value each have no bias to measure, and nothing to gain from merging.
        keep = bins.runs.min(spread.variance <= 1e-12 * (bins.right - bins.left) ** 2) | np.isnan(best)
        best = np.where(keep, pilot, np.minimum(best * pilot / bins.runs.sizes, most))
        return np.asarray(np.ceil(best - 1e-6).clip(np.minimum(2, profile.n)).astype(np.intp))

    def _rule_of_thumb(self, profile: Profile) -> Array:
        """The same trade-off for a quadratic mean and, with quantile bins, normal x."""
        table, runs = profile.table, profile.table.runs
        assert table.y is not None and table.scatter is not None
        share = table.share
        z = table.x - runs.spread(runs.sum(share * table.x))
        z /= runs.spread(np.sqrt(runs.sum(share * z * z)))
        y, powers = table.y - runs.spread(profile.y_moments.mean[0]), np.cumprod([share, z, z, z, z], axis=0)
        with_y = runs.sum(powers[:3] * y)
        beta = solve(inverse_root(runs.sum(powers)[np.add.outer(np.arange(3), np.arange(3))], 1e-11)[0], with_y)
        noise = profile.y_moments.covariance[0, 0] - (beta * with_y).sum(axis=0)
        slope = runs.spread(beta[1]) + 2 * runs.spread(beta[2]) * z
        if self.spacing == "even":
            stretch = runs.spread(z[runs.last] - z[runs.first])
        else:
            stretch = np.sqrt(2 * np.pi) * np.exp(np.minimum(z * z, 1.96**2) / 2)
        return np.asarray(np.cbrt(runs.sum(share * (slope * stretch) ** 2) / 6 / np.maximum(noise, 0) * profile.kish))


@dataclass(frozen=True)
class _Spread:
    """The rows in each bin, and the plain mean and variance of their x."""

    count: Array
    mean: Array
    variance: Array

    @classmethod
    def of(cls, profile: Profile, pieces: Pieces, fit: Fit) -> _Spread:
        products = fit.products
        if profile.census.weight_unit is not None or fit.design.features is not pieces:
            products = plain_products(profile.rows.map(_unweighted), pieces)
        rest, both, t = products[:, 0, 0], products[:, 0, 1], products[:, 1, 1]  # of the features 1 − t and t
        count, width = rest + 2 * both + t, pieces.right - pieces.left
        place = np.nan_to_num((both + t) / count)
        # A mean stays within its bin, which is open on the left.
        mean = (pieces.left + width * place).clip(np.nextafter(pieces.left, np.inf), pieces.right)
        mean = np.where((place == 0) | (width == 0), pieces.left, mean)
        return cls(np.rint(count), mean, np.maximum(np.nan_to_num(t / count) - place**2, 0) * width**2)


def _unweighted(block: Block) -> Block:
    return replace(block, weight=block.count, square=block.count)
