"""Series regression: a polynomial or a B-spline, with its size given or cross-validated."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from polars_kde._core import limits
from polars_kde._core.arrays import Array, Runs, sum_by
from polars_kde._core.bins import Bins
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.quantiles import weighted_quantiles
from polars_kde._core.grids import points_over_rows, settle_shared
from polars_kde._core.inference import Inference
from polars_kde._core.least_squares.bases import Basis, Features, Pieces, decorrelation
from polars_kde._core.least_squares.curves import curve, held_controls, result_columns
from polars_kde._core.least_squares.design import Controls
from polars_kde._core.least_squares.regression import polynomials_for, regress
from polars_kde._core.least_squares.validation import MOST_SINGLE_CLUSTERS, Validation
from polars_kde._core.points import Where
from polars_kde._core.results import Estimates, Note, first_note, group_notes, in_batches

CV_DEGREES = range(11)
CV_KNOTS = (0, 1, 2, 3, 4, 5, 6, 8, 10, 13, 17, 22, 29, 38, 50, 70, 100)
_MOST_CV_COEFFICIENTS = 130  # in several columns, higher degrees are not tried
_MORE_KNOTS = 1.25  # cuts a cubic spline's bias to 40%
_VALUES_PER_PIECE = 2
_ROWS_PER_KNOT = 12  # at least, for a number of knots to be tried


@dataclass(frozen=True)
class Series:
    degree: int | None  # None is cross-validated
    spline: bool
    knots: int | Array | None  # how many, where, or None to cross-validate
    derivative: int
    folds: int | None
    where: Where
    inference: Inference | None

    def run(self, profile: Profile) -> Estimates:
        controls, notes = Controls.of(profile), group_notes(profile, needs_spread=self.degree != 0 or self.spline)
        d = profile.census.n_columns
        if d > 1:
            notes[(notes == 0) & decorrelation(profile)[1]] = Note.COLLINEAR
        where = settle_shared(self.where, profile, notes, partial(points_over_rows, self.where))
        if self.spline:
            size = (
                (self.degree or 0)
                + 2
                + (20 if self.knots is None else np.size(self.knots) if np.ndim(self.knots) else self.knots)
            )
        else:
            size = min(math.comb(d + (self.degree or 10) + 1, d), 2**12)
        folds = self.folds or (1 if profile.census.clusters is None else MOST_SINGLE_CLUSTERS)
        cost = (size + len(controls)) ** 2 / 8 * folds
        return in_batches(profile, notes, partial(replace(self, where=where)._batch, controls), where, cost=cost)

    def _batch(self, controls: Controls, profile: Profile) -> Estimates:
        several = profile.census.n_columns > 1
        if self.spline or several or (profile.high - profile.low).max() > 1e300:
            most = limits.SURFACE_SPAN if several else limits.SPLINE_SPAN
            too_wide = profile.high - profile.low > most * (profile.fences[1] - profile.fences[0])
            if (notes := first_note((too_wide.any(axis=0), Note.OVERFLOW))).any():
                return in_batches(profile, notes, partial(self._batch, controls), self.where)
        extra = range(2 if self.inference and self.inference.ci == "robust" else 1)
        features: Features
        if self.spline:
            assert self.degree is not None
            bins = self._knots(profile, controls)
            features = pieces = Pieces(bins, self.degree + extra[-1], profile)
            bases = [pieces.splines(self.degree + more) for more in extra]
            degrees, knots = np.full(len(profile), self.degree), bins.runs.sizes - 1
        else:
            degrees = (
                self._best_degree(profile, controls) if self.degree is None else np.full(len(profile), self.degree)
            )
            features = polynomials = polynomials_for(profile, int(degrees.max()) + extra[-1])
            bases, knots = [polynomials.up_to(degrees + more) for more in extra], np.zeros(len(profile), np.intp)
        fits = regress(profile, features, bases, controls, errors=self.inference is not None)

        points, held = points_over_rows(self.where, profile), held_controls(profile, fits[0], controls)
        band = bool(self.inference and self.inference.uniform)
        curves = [
            curve(fit, features, basis, points, held, self.derivative, correlation=band)
            for fit, basis in zip(fits, bases, strict=True)
        ]
        columns, note = result_columns(
            profile, points, curves, self.inference, points.spread(1 / (2 * bases[-1].sizes))
        )
        tuning = {"degree": points.runs.repeat(degrees), "knots": points.runs.repeat(knots)}
        return Estimates(points.runs.repeat(profile.ids), points.x, columns | tuning, note)

    def _best_degree(self, profile: Profile, controls: Controls) -> Array:
        d = profile.census.n_columns
        validation, lowest = Validation(profile, controls, self.folds), min(self.derivative, CV_DEGREES[-1])
        tried = [p for p in CV_DEGREES if p == lowest or (p > lowest and math.comb(d + p, d) <= _MOST_CV_COEFFICIENTS)]
        features = polynomials_for(profile, tried[-1])

        def candidate(degree: int) -> tuple[Features, Basis]:
            lower = features.truncated(degree)
            return lower, lower.up_to(np.full(len(profile), degree))

        return np.array(tried)[validation.best([validation.score(*candidate(degree)) for degree in tried])]

    def _knots(self, profile: Profile, controls: Controls) -> Bins:
        if isinstance(self.knots, np.ndarray):
            return _with_knots(profile, np.tile(self.knots, (len(profile), 1)))
        number = np.full(len(profile), self.knots) if self.knots is not None else self._best_knots(profile, controls)
        return _with_knots(
            profile, profile.quantiles(_probabilities(number)) if number.any() else np.zeros((len(profile), 0)), number
        )

    def _best_knots(self, profile: Profile, controls: Controls) -> Array:
        """Of the numbers a little above the one that predicts best, the best for the fit and its interval together.

        At the very best number, a spline of the next degree on the same knots is often as biased as the fit itself,
        and the robust interval misses.
        """
        assert self.degree is not None
        profile = profile.without_strays()
        degree, validation, numbers = self.degree, Validation(profile, controls, self.folds), np.array(CV_KNOTS)

        @cache
        def score(number: int, degree: int) -> Array:
            knots = np.zeros((len(profile), 0))
            if number:
                knots = weighted_quantiles(profile.table, _probabilities(np.array([number])), profile.kish)
            pieces = Pieces(_with_knots(profile, knots), degree, profile)
            # The score sees a spline at the rows only. With a knot at every value, it can swing freely between them.
            values = sum_by(pieces.finder.locate(profile.table.rows.block), None, len(pieces.left))
            allowed = (number * _ROWS_PER_KNOT <= profile.n) & (pieces.cells.min(values) >= _VALUES_PER_PIECE)
            return np.where(allowed, validation.score(pieces, pieces.splines(degree)), np.inf)

        scores, trying = [score(0, degree)], np.ones(len(profile), bool)
        for number in CV_KNOTS[1:]:
            trying &= number * _ROWS_PER_KNOT <= profile.n
            if len(scores) > 8:  # far past the best so far, more knots only add noise
                trying &= validation.best(scores) >= len(scores) - 4
            if not trying.any():
                break
            scores.append(np.where(trying, score(number, degree), np.inf))
        best = numbers[validation.best(scores)]

        first, joint = numbers.searchsorted(_MORE_KNOTS * best + 1), np.full((len(numbers), len(profile)), np.inf)
        for rung, number in enumerate(CV_KNOTS):
            if (wanted := (first <= rung) & (rung < first + 3) & (number * _ROWS_PER_KNOT <= profile.n)).any():
                joint[rung, wanted] = (score(number, degree) + score(number, degree + 1))[wanted]
        return np.where(np.isfinite(joint).any(axis=0), numbers[validation.best(list(joint))], best)


def _probabilities(number: Array) -> Array:
    return np.asarray(np.minimum(np.arange(1, number.max() + 1), number[:, None]) / (number[:, None] + 1))


def _with_knots(profile: Profile, knots: Array, number: Array | None = None) -> Bins:
    """Bins between those of the first `number` knots (groups, knots) that are distinct and inside the rows."""
    low, high = profile.low.T, profile.high.T
    # Quantiles of tied rows can differ from the tie by rounding error.
    slack = 1e-13 * np.abs(knots)
    inside = (knots - np.hstack([low, knots])[:, :-1] > slack) & (knots - low > slack) & (high - knots > slack)
    if number is not None:
        inside &= np.arange(knots.shape[1]) < number[:, None]
    keep = np.pad(inside, ((0, 0), (1, 1)), constant_values=True)
    return Bins(np.hstack([low, knots, high])[keep], Runs.of_sizes(keep.sum(axis=1)))
