"""The columns of a regression for each row: features of x, controls, and y."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from polars_kde._core.arrays import Array, sum_by
from polars_kde._core.data.moments import Moments
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block, Totals
from polars_kde._core.least_squares.bases import Dense, Features, Polynomials
from polars_kde._core.least_squares.products import Columns

if TYPE_CHECKING:
    from polars_kde._core.least_squares.absorb import Absorption


@dataclass(frozen=True)
class Controls:
    """The controls' means in each group, and the values over all groups at which they are held."""

    centre: Array  # (numeric controls, groups of the whole frame)
    held: Array  # numeric controls, then the share of each level of each categorical one
    levels: tuple[int, ...]

    @classmethod
    def of(cls, profile: Profile) -> Controls:
        census = profile.census
        unit = np.ones(len(profile)) if census.weight_unit is None else census.weight_unit / census.weight_unit.max()
        centre, total = np.zeros((0, len(profile))), profile.weight @ unit
        if census.n_controls:
            centre = profile.rows.fold(Moments(len(profile), census.n_controls, "controls")).mean
        held = [centre @ (profile.weight * unit / total)]
        if census.category_levels:
            held.append(profile.rows.fold(_LevelWeights(census.category_levels, unit)).sums / total)
        return cls(centre, np.concatenate(held), census.category_levels)

    def __len__(self) -> int:
        return len(self.held)

    def held_in(self, ids: Array, present: Array) -> Array:
        """(groups, controls) as the design has them; `present` says which columns a group has rows in."""
        held, start = np.tile(self.held, (len(ids), 1)), len(self.centre)
        held[:, :start] -= self.centre[:, ids].T
        for size in self.levels:
            shares = held[:, start : start + size]
            shares *= present[:, start : start + size]
            shares /= shares.sum(axis=1, keepdims=True)
            start += size
        return held


class _LevelWeights(Totals):
    def __init__(self, levels: tuple[int, ...], unit: Array) -> None:
        self.levels, self.unit, self.sums = levels, unit, np.zeros(sum(levels))

    def add(self, block: Block) -> None:
        assert block.categories is not None
        weight = block.weighted(block.runs.repeat(self.unit[block.groups]))
        self.sums += np.concatenate(
            [sum_by(codes, weight, n) for codes, n in zip(block.categories, self.levels, strict=True)]
        )


@dataclass(frozen=True)
class Design:
    features: Features | Dense
    control_centre: Array
    levels: tuple[int, ...]
    y_centre: Array
    absorption: Absorption | None = None

    @property
    def size(self) -> int:
        return self.features.size + len(self.control_centre) + sum(self.levels)

    @property
    def block_rows(self) -> int:
        return int(np.clip(2**19 // self.size, 2**12, 2**17))

    def of(self, block: Block) -> tuple[Array, Columns]:
        """Each row's cell; and its features, controls and y, without any fixed effects."""
        if isinstance(self.features, Dense):
            shape = len(block), self.size + 1
            rows = np.zeros(shape) if self.absorption is None else self.absorption.offsets(block)
            start = np.arange(0, rows.size, self.size + 1)
            for column, values in self.entries(block):
                rows.reshape(-1)[start + column] += values
            return block.group, rows.T
        cell, columns = self.features.of(block)
        columns += self._numeric_controls(block)
        for codes, size in zip(() if block.categories is None else block.categories, self.levels, strict=True):
            columns += list(1.0 * (codes == np.arange(size)[:, None]))
        columns.append(block.outcome - block.spread(self.y_centre))
        return cell, np.array(columns) if isinstance(self.features, Polynomials) else columns

    def entries(self, block: Block) -> list[tuple[Array | int, Array]]:
        """A dense design as columns and values, without those that must be 0, and with the fixed effects still in."""
        assert isinstance(self.features, Dense)
        entries = [*self.features.entries(block), *enumerate(self._numeric_controls(block), self.features.size)]
        start = self.size - sum(self.levels)
        for codes, size in zip(() if block.categories is None else block.categories, self.levels, strict=True):
            entries.append((start + codes, np.ones(len(block))))
            start += size
        return [*entries, (self.size, block.outcome - block.spread(self.y_centre))]

    def _numeric_controls(self, block: Block) -> list[Array]:
        return [] if block.controls is None else list(block.controls - block.spread(self.control_centre))
