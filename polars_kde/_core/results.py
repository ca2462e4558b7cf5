"""What estimators return, and the loop that runs one over batches of groups."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto

import numpy as np

from polars_kde._core import limits
from polars_kde._core.arrays import Array, batches
from polars_kde._core.data.profile import SMALL_GROUP, Profile
from polars_kde._core.points import Points, Where

_DISSIMILAR = 6


class Note(IntEnum):
    """Why an estimate or an interval is null."""

    NONE = 0
    NO_ROWS = auto()
    NO_SPREAD = auto()
    COLLINEAR = auto()
    UNIDENTIFIED = auto()
    THIN = auto()
    FEW_ROWS = auto()
    FEW_CLUSTERS = auto()
    NO_INTERVAL = auto()
    NO_SCORE = auto()
    OVERFLOW = auto()


NOTE_TEXTS = {
    Note.NO_ROWS: "the group has no usable row",
    Note.NO_SPREAD: "x has no spread in the group",
    Note.COLLINEAR: "the columns of x are collinear in the group",
    Note.UNIDENTIFIED: "the rows do not identify the fit at this point",
    Note.THIN: "too few rows near this point",
    Note.FEW_ROWS: "too few rows for a standard error",
    Note.FEW_CLUSTERS: "too few clusters for a standard error",
    Note.NO_INTERVAL: "too few rows, distinct x or clusters for this interval; try ci='conventional'",
    Note.NO_SCORE: "some rows that are left out cannot be predicted at this bandwidth",
    Note.OVERFLOW: "the values are too large or too small for floating point; rescale them",
}
GROUP_NOTES = (Note.NO_ROWS, Note.NO_SPREAD, Note.COLLINEAR, Note.OVERFLOW)  # these earn a warning


@dataclass(frozen=True)
class Estimates:
    """Result rows, sorted by group. Every array has them on its last axis, and NaN stands for null."""

    group: Array  # the number in the whole frame
    x: Array  # (columns, rows)
    columns: dict[str, Array] = field(default_factory=dict)  # by result name; a missing one is null
    note: Array | None = None  # int8

    @classmethod
    def failed(cls, ids: Array, notes: Array, where: Where | None, n_columns: int) -> Estimates:
        """The rows that stand for groups that cannot be estimated."""
        points = where.given(ids) if where else None
        if points is None:
            points = Points.for_each(np.full((n_columns, 1), np.nan), len(ids))
        return cls(points.runs.repeat(ids), points.x, {}, points.runs.repeat(notes.astype(np.int8)))

    @classmethod
    def concatenate(cls, parts: Sequence[Estimates]) -> Estimates:
        """All rows, by group and then in the order of `parts`, which are emptied to save memory."""
        if len(parts) == 1:
            return parts[0]
        shapes = {name: values.shape[:-1] for part in parts for name, values in part.columns.items()}
        group = np.concatenate([part.group for part in parts])
        order = slice(None) if (group[1:] >= group[:-1]).all() else group.argsort(kind="stable")

        def join(pieces: list[Array | None], shape: tuple[int, ...], missing: float | np.int8) -> Array:
            filled = [
                np.full((*shape, len(part.group)), missing) if piece is None else piece
                for part, piece in zip(parts, pieces, strict=True)
            ]
            return np.asarray(np.concatenate(filled, axis=-1)[..., order])

        columns = {
            name: join([p.columns.pop(name, None) for p in parts], shape, np.nan) for name, shape in shapes.items()
        }
        x, note = join([part.x for part in parts], (), np.nan), join([part.note for part in parts], (), np.int8(0))
        return cls(group[order], x, columns, note)

    def with_columns(self, **columns: Array) -> Estimates:
        return replace(self, columns=self.columns | columns)


def first_note(*causes: tuple[Array, Note]) -> Array:
    """For each row, the note of the first cause that holds."""
    notes = np.zeros(len(causes[0][0]), np.int8)
    for holds, note in reversed(causes):
        notes[holds] = note
    return notes


def group_notes(profile: Profile, *, needs_spread: bool) -> Array:
    """Which groups cannot be estimated, as far as their size and range tell."""
    if not needs_spread:
        return first_note((profile.n == 0, Note.NO_ROWS))
    underflows = (profile.high - profile.low).min(axis=0) < limits.LEAST_SPREAD
    return first_note(
        (profile.n == 0, Note.NO_ROWS), (~profile.has_spread, Note.NO_SPREAD), (underflows, Note.OVERFLOW)
    )


def in_batches(
    profile: Profile,
    notes: Array,
    estimate: Callable[[Profile], Estimates],
    where: Where | None = None,
    *,
    result_rows: Array | int = 1,
    cost: Array | float = 0,
) -> Estimates:
    """Estimate the groups that have no note, in batches that bound the memory, and add null rows for the others.

    `result_rows` is about how many rows each group returns, where `where` does not tell; `cost` is any further memory
    that it needs, in units of one result row's work.
    """
    n_columns = profile.census.n_columns
    sizes = where.sizes(profile.ids, n_columns) if where else np.broadcast_to(result_rows, len(profile))
    limits.check_result_rows(sizes.sum(dtype=float))
    good, parts = (notes == 0).nonzero()[0], []
    if len(good):
        work = (np.minimum(profile.n, 2 * SMALL_GROUP) + sizes + cost + 32)[good]
        # A batch is padded to its largest group in places, so groups far above the usual size go apart.
        huge = work > _DISSIMILAR * np.median(work) if len(good) > 2 else np.zeros(len(good), bool)
        kinds = [(good[kind], work[kind]) for kind in (~huge, huge) if kind.any()]
        sets = [groups[piece] for groups, costs in kinds for piece in batches(costs, profile.rows.budget)]
        parts = profile.rows.each(lambda groups: estimate(profile.select(groups)), sets)
    if len(good) < len(profile):
        bad = notes.nonzero()[0]
        parts.append(Estimates.failed(profile.ids[bad], notes[bad], where, n_columns))
    return Estimates.concatenate(parts)
