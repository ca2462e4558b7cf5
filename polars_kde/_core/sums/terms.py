"""The kernel sums that an estimator asks for, and what it gets back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_kde._core.arrays import Array
from polars_kde._core.caching import cached
from polars_kde._core.data.rows import Block
from polars_kde._core.points import Points
from polars_kde._core.sums.shapes import Shape

ACCURACY = 5e-7  # that estimators hold their sums to: half of what is promised


class Value(NamedTuple):
    """What each row contributes: w or w², times a power of its centred y."""

    squared: bool = False
    y_power: int = 0

    def of(self, block: Block, y: Array | None) -> Array | None:
        """None is 1 for every row."""
        values = block.square if self.squared else block.weight
        for _ in range(self.y_power):
            values = y if values is None else values * y
        return values


class Term(NamedTuple):
    """Σ value·Π shape(u) over the rows, with a shape for each column of x."""

    value: Value
    shapes: tuple[Shape, ...]


@dataclass(frozen=True)
class Request:
    terms: tuple[Term, ...]
    tolerance: float  # on each shape, relative to its largest value
    weighted: bool  # if not, w and w² are the same
    # Squared shapes feed only standard errors, which are a small share of the estimate wherever many rows are near.
    looser_squares: float = 16

    def source(self, value: Value) -> Value:
        return value if self.weighted else Value(False, value.y_power)

    @property
    def squares(self) -> Array:
        """Which terms have a squared shape. A term in w² of an unsquared one errs less than its twin in w."""
        plain = {term.shapes for term in self.terms if not term.value.squared}
        return np.array([term.shapes not in plain for term in self.terms])

    def __hash__(self) -> int:
        return self._hash

    @cached
    def _hash(self) -> int:
        return hash((self.terms, self.tolerance, self.weighted, self.looser_squares))

    def by_source(self) -> dict[Value, list[int]]:
        """The distinct values to be summed, each with the positions of its terms."""
        sources: dict[Value, list[int]] = {}
        for position, term in enumerate(self.terms):
            sources.setdefault(self.source(term.value), []).append(position)
        return sources


class Sums(NamedTuple):
    values: Array  # (terms, points)
    # (2, points): bounds on the error of the terms in K and in K², for each unit of |y|^power. Where they are too
    # large for its purpose, the estimator sums over the rows directly.
    slack: Array


class KernelSums(ABC):
    """The rows, summarised for one request and one bandwidth."""

    points_at_once = 2**15

    @abstractmethod
    def at(self, points: Points) -> Sums: ...


def centred_y(block: Block, centre: Array | None) -> Array | None:
    return None if centre is None else block.outcome - block.spread(centre)
