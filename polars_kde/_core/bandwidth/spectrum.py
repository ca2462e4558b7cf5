"""The roughness of a density's derivatives, for any pilot bandwidth, from the power spectrum of its table."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from polars_kde._core.arrays import Array, Runs, sum_by
from polars_kde._core.data.table import Table

_NARROWEST, _WIDEST = 0.3, 1.25  # the pilots that one spectrum serves, relative to the one it was made for
_BINS_PER_PILOT = 13
_FAR = 7  # Gaussians this many of the widest pilots apart do not meet, so longer gaps can be closed up


class _Spectrum:
    def __init__(self, table: Table, groups: Array, pilot: Array) -> None:
        self.groups, self.pilot = groups, pilot
        if len(groups) < len(table.runs):
            table = table.take(np.isin(table.runs.owner, groups).nonzero()[0])
        runs, far = table.runs, _FAR * _WIDEST * _BINS_PER_PILOT
        gap = np.zeros(len(table))
        np.subtract(table.x[1:], table.x[:-1], out=gap[1:])
        gap = np.minimum(gap * runs.spread(_BINS_PER_PILOT / pilot), far)
        gap[runs.first] = 0
        place = runs.cumsum(gap).clip(0)
        lengths = 2 ** np.ceil(np.log2(place[runs.last] + far + 2)).astype(np.intp)

        # Groups with transforms of one length are binned side by side.
        self.batches = []
        by_length = lengths.argsort(kind="stable")
        bins = Runs.of_sizes(lengths[by_length])
        start = np.empty_like(lengths)
        start[by_length] = bins.first
        whole = np.floor(place)
        share, index = table.share, whole.astype(np.intp) + runs.spread(start)
        upper = share * (place - whole)
        binned = sum_by(index, share - upper, int(bins.starts[-1]))
        binned[1:] += sum_by(index, upper, len(binned))[:-1]
        for first, stop in pairwise(Runs.of_equal(bins.sizes).starts.tolist()):
            length = int(bins.sizes[first])
            frequency, correction = _frequencies(length)
            transform = np.fft.rfft(binned[bins.starts[first] : bins.starts[stop]].reshape(-1, length))[
                :, : len(frequency)
            ]
            self.batches.append(
                (by_length[first:stop], frequency, (transform.real**2 + transform.imag**2) * correction)
            )

    def roughness(self, order: int, pilot: Array) -> Array:
        exponent, result = -0.5 * (pilot / self.pilot) ** 2, np.empty(len(pilot))
        for groups, frequency, power in self.batches:
            result[groups] = np.vecdot(np.exp(exponent[groups, None] * frequency) * power, frequency**order)
        return np.asarray(result / self.pilot ** (2 * order + 1))


@lru_cache(maxsize=16)
def _frequencies(length: int) -> tuple[Array, Array]:
    """The squared frequencies that matter, in units of the pilot; and their weights, which undo the linear binning."""
    cycles = np.arange(int(length * 0.35)) / length
    correction = 2 * _BINS_PER_PILOT / length / np.sinc(cycles) ** 4
    correction[0] /= 2
    return (2 * np.pi * _BINS_PER_PILOT * cycles) ** 2, correction


class Roughness:
    """∫(f⁽ʳ⁾)², estimated as the mean over all pairs of rows of a Gaussian's derivative of order 2r."""

    def __init__(self, table: Table, scale: Array) -> None:
        """Pilots and results are in units of `scale`, so that no power of them overflows."""
        runs = table.runs
        middle = table.x[(runs.first + runs.last) // 2]
        self.table = replace(table, x=(table.x - runs.spread(middle)) / runs.spread(scale))
        self.spectra: list[_Spectrum] = []

    def __call__(self, order: int, pilot: Array) -> Array:
        result, waiting = np.full(len(pilot), np.nan), np.ones(len(pilot), bool)
        pilot = np.where(np.isfinite(pilot) & (pilot > 0), pilot, 1.0)
        for spectrum in self.spectra:
            ratio = pilot[spectrum.groups] / spectrum.pilot
            if (served := waiting[spectrum.groups] & (ratio >= _NARROWEST) & (ratio <= _WIDEST)).any():
                groups = spectrum.groups[served]
                result[groups], waiting[groups] = spectrum.roughness(order, pilot[spectrum.groups])[served], False
        if len(groups := waiting.nonzero()[0]):
            self.spectra.append(_Spectrum(self.table, groups, pilot[groups]))
            result[groups] = self.spectra[-1].roughness(order, pilot[groups])
        return result
