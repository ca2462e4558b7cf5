"""A fitted regression at points."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_kde._core.arrays import Array, chunks
from polars_kde._core.data.profile import Profile
from polars_kde._core.inference import Inference, interval_columns
from polars_kde._core.least_squares.bases import Basis, Features, live_columns
from polars_kde._core.least_squares.design import Controls
from polars_kde._core.least_squares.fit import Fit
from polars_kde._core.points import Points
from polars_kde._core.results import Note, first_note


@dataclass(frozen=True)
class Curve:
    value: Array  # NaN where the rows do not identify it
    variance: Array
    correlation: Array | None  # with the previous point


def curve(
    fit: Fit,
    features: Features,
    basis: Basis,
    points: Points,
    held: Array,
    derivative: int = 0,
    *,
    correlation: bool = False,
) -> Curve:
    """A fit at points, with the controls held at `held` (groups, controls)."""
    width, size = basis.width, fit.layout.size
    # The controls are the same at every point, so they fold into one more column, whose value is 1.
    held = held * (derivative == 0)

    def folded(matrices: Array) -> Array:
        return np.concatenate([matrices[..., :width], matrices[..., width:] @ held[..., None]], axis=2)

    coefficients = folded(fit.coefficients[:, None])
    covariance = None if fit.covariance is None else folded(folded(fit.covariance).swapaxes(1, 2))
    unexplained = None
    # A value is identified if the kept columns account for the dropped ones' part in it.
    if not fit.full_rank.all():
        gap = folded(np.eye(width, size) - fit.gram[:, :width] @ fit.inverse) * ~fit.kept[:, :width, None]
        unexplained = gap.swapaxes(1, 2) @ gap

    value, variance, with_previous = np.zeros((3, len(points)))
    block = points.as_block()
    for piece in chunks(len(points), max(2**8, 2**18 // basis.map.shape[1] ** 2)):
        piece = slice(max(piece.start - 1, 0), piece.stop)  # overlapping by one, for the correlation
        some = block.slice(piece.start, piece.stop)
        cell, values = live_columns(features, basis, some, derivative)
        values = np.vstack([values, np.ones(len(cell))]).T
        columns = np.column_stack([basis.columns[cell], np.full(len(cell), width)])
        rows = some.group[:, None] * (width + 1) + columns
        value[piece] = np.vecdot(coefficients.take(rows), values)
        if unexplained is not None:
            value[piece][
                _form(unexplained, rows, values, columns, values) > 1e-9 * np.vecdot(values[:, :-1], values[:, :-1])
            ] = np.nan
        if covariance is not None:
            variance[piece] = np.maximum(_form(covariance, rows, values, columns, values), 0)
            if correlation:
                with_previous[piece][1:] = _form(covariance, rows[1:], values[1:], columns[:-1], values[:-1])
    value += 0 if derivative else points.spread(fit.design.y_centre)
    return Curve(value, variance, with_previous / np.sqrt(variance * np.roll(variance, 1)) if correlation else None)


def _form(matrices: Array, rows: Array, left: Array, columns: Array, right: Array) -> Array:
    entries = matrices.take(rows[:, :, None] * matrices.shape[2] + columns[:, None, :])
    return np.asarray(np.einsum("ni,ni->n", np.einsum("nij,nj->ni", entries, right), left))


def held_controls(profile: Profile, fit: Fit, controls: Controls) -> Array:
    absorption, width = fit.design.absorption, fit.layout.basis.width
    squares = absorption.square[:-1].T if absorption else fit.gram.diagonal(axis1=1, axis2=2)
    return controls.held_in(profile.ids, squares[:, width:] > 0)


def result_columns(
    profile: Profile, points: Points, curves: list[Curve], inference: Inference | None, share: Array
) -> tuple[dict[str, Array], Array]:
    """The first curve's estimates with the last curve's intervals, and the notes.

    `share` is about how much of its group's rows the standard error at each point rests on.
    """
    estimate, last = curves[0].value, curves[-1]
    causes = [(np.isnan(estimate), Note.UNIDENTIFIED)]
    if inference is None:
        return {"estimate": estimate}, first_note(*causes)
    clusters = profile.census.clusters
    df = None if clusters is None else points.runs.repeat(clusters - 1.0)
    freedom = df
    if inference.uniform:  # far out in the tails, the noise in a standard error matters
        freedom = np.fmin(np.maximum(share * points.runs.repeat(profile.kish) - 1, 1), np.nan if df is None else df)
    margin = inference.critical(points.runs, freedom, last.correlation) * np.sqrt(last.variance)
    std_error = np.where(np.isnan(estimate), np.nan, np.sqrt(curves[0].variance))
    columns = interval_columns(estimate, std_error, last.value - margin, last.value + margin)
    if df is not None:
        causes.append((df < 1, Note.FEW_CLUSTERS))
    return columns, first_note(
        *causes, (np.isnan(std_error), Note.FEW_ROWS), (np.isnan(columns["ci_lower"]), Note.NO_INTERVAL)
    )
