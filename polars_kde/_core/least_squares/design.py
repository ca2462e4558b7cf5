"""The columns of a regression for each row: features of x, controls, and y."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from polars_kde._core.arrays import Array, sum_by
from polars_kde._core.data.moments import Moments
from polars_kde._core.data.profile import Profile
from polars_kde._core.data.rows import Block, Totals
from polars_kde._core.least_squares.bases import Features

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
    features: Features
    control_centre: Array
    levels: tuple[int, ...]
    y_centre: Array
    absorption: Absorption | None = None

    @property
    def size(self) -> int:
        return self.features.size + len(self.control_centre) + sum(self.levels)

    @property
    def block_rows(self) -> int:
        return int(np.clip(2**19 // self.size, 2**12, 2**15))

    def raw(self, block: Block) -> tuple[Array, list[Array]]:
        """Each row's cell; and its features, controls and y, with any fixed effects still in them."""
        cell, columns = self.features.of(block)
        if block.controls is not None:
            columns += list(block.controls - block.spread(self.control_centre))
        for codes, size in zip(() if block.categories is None else block.categories, self.levels, strict=True):
            columns += list(1.0 * (codes == np.arange(size)[:, None]))
        return cell, [*columns, block.outcome - block.spread(self.y_centre)]

    def of(self, block: Block) -> tuple[Array, list[Array]]:
        cell, columns = self.raw(block)
        return cell, columns if self.absorption is None else self.absorption.within(block, columns)
