"""The methods that report on the bandwidth itself."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from polars_kde._core.arrays import Array
from polars_kde._core.bandwidth.cross_validation import EXACT_SCORE_ROWS, HeldOut
from polars_kde._core.bandwidth.selection import Smoothing, select, select_for_all, selection_cost
from polars_kde._core.data.profile import Profile
from polars_kde._core.results import Estimates, Note, first_note, group_notes, in_batches

DEFAULT_MULTIPLES = 2 ** (np.arange(-12, 9) / 4)  # of the plug-in bandwidth: from an eighth to four times


@dataclass(frozen=True)
class Bandwidth:
    smoothing: Smoothing

    def run(self, profile: Profile) -> Estimates:
        matrix, notes = select_for_all(profile, self.smoothing)
        return Estimates(profile.ids, profile.low, {"bandwidth": self.smoothing.rounded(matrix)}, notes)


@dataclass(frozen=True)
class ScoreCurve:
    smoothing: Smoothing
    bandwidths: Array | None

    def run(self, profile: Profile) -> Estimates:
        notes = group_notes(profile, needs_spread=self.bandwidths is None or bool(self.smoothing.degree))
        cost = selection_cost(profile, self.smoothing) + np.minimum(profile.n, EXACT_SCORE_ROWS)
        tried = len(DEFAULT_MULTIPLES if self.bandwidths is None else self.bandwidths)
        return in_batches(profile, notes, self._batch, result_rows=tried, cost=cost)

    def _batch(self, profile: Profile) -> Estimates:
        smoothing, kernel, degree = self.smoothing, self.smoothing.kernel, self.smoothing.degree
        if self.bandwidths is None:
            tried = DEFAULT_MULTIPLES[:, None] * select(profile, replace(smoothing, bandwidth="plugin"))[0]
        else:
            tried = self.bandwidths[:, None].repeat(len(profile), axis=1)
        tried, held = smoothing.rounded(tried), HeldOut.of_profile(profile, smoothing.folds, exact=True)
        scores = np.array(
            [
                held.least_squares(kernel, h[None])
                if degree is None
                else held.prediction_error(kernel, degree, h[None], tame=False)
                for h in tried
            ]
        ).T.ravel()
        scores[~np.isfinite(scores)] = np.nan
        columns = {"bandwidth": tried.T.reshape(1, 1, -1), "score": scores}
        note = first_note((np.isnan(scores), Note.NO_SCORE))
        return Estimates(profile.ids.repeat(len(tried)), profile.low.repeat(len(tried), axis=1), columns, note)
