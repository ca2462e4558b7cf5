"""From what the caller asked for to a bandwidth matrix for each group."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from polars_kde._core.arrays import Array
from polars_kde._core.bandwidth.cross_validation import HeldOut
from polars_kde._core.bandwidth.density_rules import DataDriven, normal_reference, silverman
from polars_kde._core.bandwidth.folds import with_folds
from polars_kde._core.bandwidth.multivariate import Scale, Standardised, spread_matrix
from polars_kde._core.bandwidth.regression_rules import RegressionRules
from polars_kde._core.bandwidth.search import minimum
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.quantiles import typical_gap
from polars_kde._core.data.rows import Block
from polars_kde._core.results import Estimates, Note, first_note, group_notes, in_batches
from polars_kde._core.sums.kernels import GAUSSIAN, Kernel

_SAMPLE_ROWS = {"plugin": 2048, "cv": 1024}  # of each group, for rules in several columns


@dataclass(frozen=True)
class Smoothing:
    kernel: Kernel
    bandwidth: str | Array  # a rule, or a matrix (columns, columns)
    scale: Scale | None = None
    folds: int | None = None
    degree: int | None = None  # of a regression
    derivative: int = 0
    resolution: float | None = None  # a bandwidth is reported as a whole multiple of this, so it is used as one

    @property
    def needs_spread(self) -> bool:
        return isinstance(self.bandwidth, str) or self.scale is not None

    def rounded(self, matrix: Array) -> Array:
        if self.resolution is None:
            return matrix
        return np.asarray(np.maximum(np.rint(matrix / self.resolution), 1) * self.resolution)


def _density_cv(profile: Profile, smoothing: Smoothing) -> Array:
    rules, held = DataDriven(profile.table), HeldOut.of_profile(profile, smoothing.folds, exact=False)
    score = _density_score(held, smoothing, rules.scale[None])
    return rules.or_plugin(
        minimum(score, rules.plugin, rules.floor, np.maximum(rules.range, rules.plugin), may_collapse=True)
    )


def _density_score(held: HeldOut, smoothing: Smoothing, scale: Array) -> Callable[[Array], Array]:
    d = len(scale)
    if smoothing.bandwidth == "cv":
        return lambda h: held.least_squares(GAUSSIAN, np.tile(h, (d, 1)))
    # One stray row would otherwise stretch h until it is reached. No row counts as less likely than this.
    worst = -np.log(scale).sum(axis=0) - 50
    return lambda h: held.negative_likelihood(GAUSSIAN, np.tile(h, (d, 1)), worst)


def _regression_cv(profile: Profile, smoothing: Smoothing) -> Array:
    degree = smoothing.degree or 0
    rules, held = (
        RegressionRules(profile, degree, 0, trim=True),
        HeldOut.of_profile(profile, smoothing.folds, exact=False),
    )
    start = rules.plugin()
    floor = np.minimum(np.maximum(rules.half_step, typical_gap(profile.table) / 2), start)
    noise = 1e-10 * profile.y_moments.covariance[0, 0]  # smaller errors are rounding, and say nothing about h

    def score(h: Array) -> Array:
        return np.asarray(np.maximum(held.prediction_error(GAUSSIAN, degree, h[None], tame=True), noise))

    h = minimum(score, start, floor, np.maximum(10 * rules.range, start), may_collapse=False)
    return np.where(np.isfinite(h), h, start)


def _regression_rules(profile: Profile, smoothing: Smoothing, *, trim: bool) -> RegressionRules:
    return RegressionRules(profile, smoothing.degree or 0, smoothing.derivative, trim=trim)


Rule = Callable[[Profile, Smoothing], Array]
DENSITY_RULES: dict[str, Rule] = {
    "plugin": lambda profile, _: DataDriven(profile.table).plugin,
    "normal": lambda profile, _: normal_reference(profile.kish, 1) * profile.sd[0],
    "silverman": lambda profile, _: silverman(profile),
    "rule_of_thumb": lambda profile, _: silverman(profile),
    "sheather_jones": lambda profile, _: DataDriven(profile.table).sheather_jones(),
    "isj": lambda profile, _: DataDriven(profile.table).improved_sheather_jones(),
    "cv": _density_cv,
    "likelihood_cv": _density_cv,
}
REGRESSION_RULES: dict[str, Rule] = {
    "plugin": lambda profile, smoothing: _regression_rules(profile, smoothing, trim=True).plugin(),
    "rule_of_thumb": lambda profile, smoothing: _regression_rules(profile, smoothing, trim=False).rule_of_thumb(),
    "cv": _regression_cv,
}
ONE_COLUMN_RULES = ("sheather_jones", "isj")


def _several_columns(profile: Profile, smoothing: Smoothing) -> Array:
    rule, d, degree = smoothing.bandwidth, profile.census.n_columns, smoothing.degree
    scale = smoothing.scale or ("covariance" if degree is None else "std")
    if degree is None and rule in ("normal", "silverman", "rule_of_thumb"):
        return np.asarray(spread_matrix(profile, scale) * normal_reference(profile.kish, d))
    validated = rule in ("cv", "likelihood_cv")
    folded = with_folds(profile, smoothing.folds) if validated else None
    rows = folded or replace(profile, rows=profile.rows.map(_without_clusters))
    sample = Standardised(rows, scale, _SAMPLE_ROWS["cv" if validated else "plugin"])
    h = sample.density_plugin() if degree is None else sample.regression_plugin(degree, local=rule != "rule_of_thumb")
    if validated:
        held = HeldOut.of_lines(sample.block)

        def error(h: Array) -> Array:
            return held.prediction_error(GAUSSIAN, degree or 0, np.tile(h, (d, 1)), tame=True)

        score = _density_score(held, smoothing, np.ones((d, len(h)))) if degree is None else error
        best = minimum(score, h, h / 20, np.full(len(h), 30.0), may_collapse=degree is None)
        h = np.where(np.isfinite(best), best, h)
    return sample.matrix(h)


def _without_clusters(block: Block) -> Block:
    return replace(block, cluster=None)


def select(profile: Profile, smoothing: Smoothing) -> Array:
    """The bandwidth matrices (columns, columns, groups) of a batch of usable groups."""
    if not isinstance(smoothing.bandwidth, str):
        if smoothing.scale is None:
            return np.repeat(smoothing.bandwidth[..., None], len(profile), axis=2)
        return np.asarray(smoothing.bandwidth[0, 0] * spread_matrix(profile, smoothing.scale))
    if profile.census.n_columns > 1:
        return _several_columns(profile, smoothing) * smoothing.kernel.per_gaussian
    rules = DENSITY_RULES if smoothing.degree is None else REGRESSION_RULES
    return rules[smoothing.bandwidth](profile, smoothing)[None, None] * smoothing.kernel.per_gaussian


def matrix_notes(matrix: Array) -> Array:
    """Why a group's bandwidth is of no use."""
    unusable = ~(np.isfinite(matrix).all(axis=(0, 1)) & (np.abs(matrix).sum(axis=0) > 0).all(axis=0))
    return first_note((unusable, Note.COLLINEAR if len(matrix) > 1 else Note.OVERFLOW))


def selection_cost(profile: Profile, smoothing: Smoothing) -> Array:
    """The memory that folds take, in the units of `in_batches`."""
    if not isinstance(smoothing.bandwidth, str) or smoothing.bandwidth not in ("cv", "likelihood_cv"):
        return np.zeros(len(profile))
    clusters = profile.census.clusters
    return np.asarray(np.minimum(profile.n, 2**14) * (smoothing.folds or (1 if clusters is None else clusters)))


def select_for_all(profile: Profile, smoothing: Smoothing) -> tuple[Array, Array]:
    """The matrices of all groups, with NaN and a note for those that have none."""
    pooled = isinstance(smoothing.bandwidth, str) and smoothing.bandwidth == "pooled"
    own = replace(smoothing, bandwidth="plugin") if pooled else smoothing

    def batch(groups: Profile) -> Estimates:
        matrix = select(groups, own)
        return Estimates(groups.ids, groups.low, {"bandwidth": matrix}, matrix_notes(matrix))

    notes = group_notes(profile, needs_spread=smoothing.needs_spread)
    found = in_batches(profile, notes, batch, cost=selection_cost(profile, own))
    assert found.note is not None
    d, good = profile.census.n_columns, found.note == 0
    matrix = np.where(good, found.columns.get("bandwidth", np.full((d, d, len(profile)), np.nan)), np.nan)
    if not pooled or not good.any():
        return matrix, found.note
    # An entry-wise median need not be positive definite; that of the diagonal, with the mean correlations, is.
    size = np.sqrt(matrix[..., good].diagonal().T)
    middle = np.sqrt(np.median(size**2, axis=1))
    common = (matrix[..., good] / (size[:, None] * size)).mean(axis=2) * np.outer(middle, middle)
    notes = group_notes(profile, needs_spread=False)
    return np.where(notes == 0, common[..., None], np.nan), notes
