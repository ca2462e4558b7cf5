"""Local polynomials from kernel sums, with a bound on the error that sends doubtful points to direct sums."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from polars_kde._core.arrays import Array
from polars_kde._core.data.profile import Profile
from polars_kde._core.linalg import inverse_root, solve
from polars_kde._core.local.direct import Anchors, cluster_variance, effective_rows, fit_directly
from polars_kde._core.local.model import Fits, LocalModel
from polars_kde._core.points import Points
from polars_kde._core.polynomials import exponents
from polars_kde._core.sums.routes import by_pieces, summarise
from polars_kde._core.sums.terms import ACCURACY, Request, Term, Value

_TOLERANCE = 2e-12  # solving for the coefficients amplifies the error of the sums


class LocalFit:
    def __init__(
        self, profile: Profile, h: Array, model: LocalModel, accuracy: float = ACCURACY, tolerance: float = _TOLERANCE
    ) -> None:
        self.profile, self.h, self.model = profile, h, model
        self.clustered = model.errors and profile.census.clusters is not None
        # Several columns promise 1e-4. With clusters the errors are summed directly, and cannot flag a doubtful fit.
        self.accuracy = accuracy if len(h) == 1 else max(accuracy, 5e-6 if self.clustered else 5e-5)
        self.sandwich = model.errors and not self.clustered
        self.centre, self.sd = profile.y_moments.mean[0], np.sqrt(profile.y_moments.covariance[0, 0])
        request, self.parts = _request(model, self.sandwich, profile.weighted, tolerance)
        self.sums = summarise(profile, h, request, self.centre)

    def at(self, points: Points) -> tuple[Fits, Array | None]:
        """The fits; and with clusters, their effective number at each point."""
        model = self.model
        fits, coefficients, unsure = self.rough(points)
        anchors = Anchors.at_points(model, points, self.h) if self.clustered else None
        if len(index := unsure.nonzero()[0]):
            some = points.take(index)
            groups = some.runs.sizes.nonzero()[0]
            profile, some = self.profile.select(groups), some.select(groups)
            nearest = Anchors.at_nearest_rows(model, profile, some, self.h[:, groups])
            if model.skip_thin and model.n_columns > 1:  # much of a grid lies outside the cloud of rows
                fits.packed[:, index] = np.nan
                fits.effective_rows[index] = rows = effective_rows(profile, nearest)
                worth_a_fit = model.may_have_spare_row(rows).nonzero()[0]
                index, nearest = index[worth_a_fit], nearest.take(worth_a_fit)
        if len(index):
            direct, polynomials = fit_directly(profile, nearest, variance=self.sandwich)
            fits.packed[:, index] = direct.packed
            if anchors:
                anchors.put(index, nearest)
                coefficients[..., index] = polynomials
        if anchors is None or not len(points):
            return fits, None
        fits.variance[:], clusters = cluster_variance(self.profile, anchors, np.nan_to_num(coefficients))
        return fits, clusters

    def rough(self, points: Points) -> tuple[Fits, Array, Array]:
        """The fits from the sums alone, their coefficients if clusters need them, and which are in doubt."""
        model, rows = self.model, 2 + 2 * len(self.model.degrees)
        shape = (2, len(model.sizes), model.sizes[-1] * self.clustered, len(points))
        if self.sums is None:
            return Fits.empty(model, len(points)), np.zeros(shape), np.ones(len(points), bool)
        packed = by_pieces(self.profile.rows, self.sums, points, self._solve)
        return Fits(model, packed[:rows]), packed[rows:-1].reshape(shape), packed[-1] > 0

    def _solve(self, points: Points) -> Array:
        assert self.sums is not None
        model, d = self.model, self.model.n_columns
        values, slack = self.sums.at(points)
        powers, with_y, *squares = (values[part] for part in self.parts)
        peak, sd = model.kernel.peak**d, points.spread(self.sd)
        if points.own is not None:
            powers[0] -= peak * points.own[0]
            with_y[0] -= peak * points.own[0] * (points.own[1] - points.spread(self.centre))
        root, pivots = inverse_root(powers[_sums_of_exponents(d, model.degree, model.degree)], 1e-13)
        inflation = np.einsum("ikn,ikn->in", root, root).cumsum(axis=0) * slack[0]

        fits, kept = Fits.empty(model, len(points)), []
        rows = fits.effective_rows
        rows[:] = powers[0] ** 2 / squares[0][0]
        doubt_in_rows = np.maximum(slack[0] / np.abs(powers[0]), slack[1] / np.abs(squares[0][0]))
        unsure = np.zeros(len(points), bool)
        for fit, (degree, q) in enumerate(zip(model.degrees, model.sizes, strict=True)):
            scale = math.factorial(model.derivative)
            beta, ell = (
                solve(root, with_y[:q]),
                scale * np.einsum("in,ikn->kn", root[:q, model.derivative], root[:q, :q]),
            )
            fits.value[fit] = scale * beta[model.derivative]
            allowed = self.accuracy * np.maximum(np.abs(fits.value[fit]), sd * (0.01 if model.derivative else 1))
            gain = np.abs(ell).sum(axis=0) * (sd + np.abs(beta).sum(axis=0))
            sure = (pivots[:q] > 0).all(axis=0) & (inflation[q - 1] < 1e-3) & (slack[0] * gain <= allowed)
            has_errors = ~((rows < q + 0.99) & (doubt_in_rows < 1e-4))
            if self.sandwich:
                fits.variance[fit] = variance = _sandwich(d, degree, beta, ell, squares)
                sure &= ~has_errors | (slack[1] * gain**2 <= allowed * (allowed + np.sqrt(variance)) / 2)
            if model.errors or model.skip_thin:
                sure &= ~has_errors | (doubt_in_rows < self.accuracy / 20 * np.maximum(rows - q, 1))
            if fit == 0:
                fits.influence[:] = peak * ell[0]
            unsure |= ~sure & has_errors if fit or model.skip_thin else ~sure
            if self.clustered:
                kept.append(np.pad([beta, ell * peak], ((0, 0), (0, model.sizes[-1] - q), (0, 0))))
        if model.kernel.compact:
            empty = (slack[0] == 0) & (powers[0] == 0)
            fits.value[:, empty], rows[empty], unsure[empty] = np.nan, 0, False
        coefficients = np.array(kept).swapaxes(0, 1).reshape(-1, len(points)) if kept else np.zeros((0, len(points)))
        return np.concatenate([fits.packed, coefficients, unsure[None]])


@cache
def _request(model: LocalModel, sandwich: bool, weighted: bool, tolerance: float) -> tuple[Request, list[slice]]:
    """The sums of K·u^k times w and wy, and of K²·u^k times w², w²y and w²y²; and where each kind is."""
    degree, shape = model.degree, model.kernel.shape
    kinds = [(Value(), 2 * degree), (Value(False, 1), degree)]
    kinds += [(Value(True, k), (4 - k) * degree) for k in range(3)] if sandwich else [(Value(True), 0)]
    terms: list[Term] = []
    parts = []
    for value, highest in kinds:
        base, start = shape.squared if value.squared else shape, len(terms)
        terms += [Term(value, tuple(map(base.times_power, powers))) for powers in exponents(model.n_columns, highest)]
        parts.append(slice(start, len(terms)))
    return Request(tuple(terms), tolerance, weighted, looser_squares=4), parts


@cache
def _sums_of_exponents(n_columns: int, first: int, second: int) -> Array:
    """Where the product of two monomials, up to these degrees, is among all monomials."""
    place = {powers: i for i, powers in enumerate(exponents(n_columns, first + second))}
    return np.array(
        [
            [place[tuple(map(sum, zip(a, b, strict=True)))] for b in exponents(n_columns, second)]
            for a in exponents(n_columns, first)
        ]
    )


def _sandwich(n_columns: int, degree: int, beta: Array, ell: Array, squares: list[Array]) -> Array:
    """Σ(Kw)²·ℓ(u)²·(y − m(u))², for the polynomials ℓ and m."""

    def times(sums: Array, polynomial: Array, highest: int) -> Array:
        """From sums of v·u^k, those of v·u^k·polynomial(u) for k up to `highest`."""
        places = _sums_of_exponents(n_columns, degree, highest)
        total: Array = polynomial[0] * sums[: places.shape[1]]
        for coefficient, place in zip(polynomial[1:], places[1:], strict=True):
            total += coefficient * sums[slice(place[0], place[-1] + 1) if n_columns == 1 else place]
        return total

    inner = times(squares[0], beta, 3 * degree)
    inner -= 2 * squares[1][: len(inner)]
    residuals = times(inner, beta, 2 * degree)
    residuals += squares[2][: len(residuals)]
    return np.asarray(np.maximum((times(residuals, ell, degree) * ell).sum(axis=0), 0))
