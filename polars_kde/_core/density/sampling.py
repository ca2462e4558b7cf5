"""Draws from a kernel density estimate: a row, by weight, plus the kernel's noise."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Self

import numpy as np

from polars_kde._core.arrays import Array, scramble
from polars_kde._core.bandwidth.selection import Smoothing, select_for_all
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.quantiles import lines_at
from polars_kde._core.data.rows import Block, Summary, Totals
from polars_kde._core.data.table import Table
from polars_kde._core.density.estimator import Support
from polars_kde._core.results import Estimates, in_batches
from polars_kde._core.sums.kernels import Kernel


@dataclass(frozen=True)
class Sample:
    smoothing: Smoothing
    adjust: tuple[float, ...]
    support: Support
    size: int
    seed: int

    def run(self, profile: Profile) -> Estimates:
        profile = self.support.prepare(profile)
        matrix, notes = select_for_all(profile, self.smoothing)
        cost = profile.n * (len(matrix) > 1)
        parts = []
        for adjust in self.adjust:
            draw = partial(self._draw, matrix * adjust)
            draws = in_batches(profile, notes, draw, result_rows=self.size * len(self.adjust), cost=cost)
            parts.append(draws.with_columns(adjust=np.full(len(draws.group), adjust)))
        return Estimates.concatenate(parts)

    def _draw(self, matrices: Array, profile: Profile) -> Estimates:
        matrix, d = matrices[..., profile.ids], len(matrices)
        # Each group has its own stream, which depends on the seed and on its own rows only.
        stream = scramble(profile.rows.fold(_Digest(len(profile))).sums, self.seed)
        counters = scramble(np.arange((d + 1) * self.size)).reshape(d + 1, 1, self.size)
        uniform = ((scramble(counters, stream[:, None]) >> np.uint64(12)) + 0.5) / 2**52
        rows = profile.inverse_ecdf(uniform[0])[None] if d == 1 else profile.rows.fold(_AllRows()).draw(uniform[0])
        x = rows + np.einsum("ijg,jgs->igs", matrix, _noise(self.smoothing.kernel, uniform[1:]))
        x = np.array(
            [_reflected(column.ravel(), *bounds) for column, bounds in zip(x, self.support.bounds.T, strict=True)]
        )
        return Estimates(profile.ids.repeat(self.size), x)


def _noise(kernel: Kernel, uniform: Array) -> Array:
    if kernel.compact:
        return np.asarray(np.interp(uniform, *_quantile_table(kernel)))
    from scipy.special import ndtri

    return np.asarray(ndtri(uniform))


@cache
def _quantile_table(kernel: Kernel) -> tuple[Array, Array]:
    u = np.linspace(-1, 1, 2**13 + 1)
    return np.maximum.accumulate(1 - kernel.shape.integral(u)), u


def _reflected(x: Array, low: float, high: float) -> Array:
    if np.isfinite(high - low):
        x = np.where((x < low) | (x > high), low + (x - low) % (2 * (high - low)), x)
    return np.where(x < low, 2 * low - x, np.where(x > high, 2 * high - x, x)).clip(low, high)


class _Digest(Totals):
    """A hash of each group's x that is the same in any order."""

    def __init__(self, n_groups: int) -> None:
        self.sums = np.zeros(n_groups, np.uint64)

    def add(self, block: Block) -> None:
        bits = scramble(block.x[0] + 0.0)
        self.sums[block.groups] += block.runs.sum(bits if block.count is None else bits * block.count.astype(np.uint64))


class _AllRows(Summary):
    """Rows of several columns, in an order that does not depend on how they came."""

    block_rows = 2**24

    def __init__(self) -> None:
        self.blocks: list[Block] = []

    def add(self, block: Block) -> None:
        self.blocks.append(replace(block, cluster=None))

    def merge(self, other: Self) -> None:
        self.blocks += other.blocks

    def draw(self, uniform: Array) -> Array:
        block = Block.join(self.blocks)
        block = block.take(np.lexsort([*block.x, block.group]))
        lines = Table.of_block(block)
        return np.asarray(block.x[:, lines_at(lines, lines.weight, uniform)])
