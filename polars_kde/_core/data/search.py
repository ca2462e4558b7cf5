"""Finding the interval that holds each value, when every group has its own edges."""

from __future__ import annotations

from typing import Literal

import numpy as np

from polars_kde._core.arrays import Array, Runs, offsets, sum_by
from polars_kde._core.caching import cached
from polars_kde._core.data.rows import Block


class Edges:
    """`np.searchsorted` within groups, and several times faster: a lookup table settles most rows at once."""

    def __init__(self, values: Array, runs: Runs, side: Literal["left", "right"], rows: float) -> None:
        """`values` ascend within each of `runs`, which may be empty; `rows` is about how many will be located."""
        self.values, self.runs, self.side = np.append(values, np.inf), runs, side
        # The table spans the inner edges only, so that an outlier does not squeeze the others into one slot.
        margin = np.where(runs.sizes > 3, 1 + runs.sizes // 32, 0)
        low, high = self.values[runs.first + margin], self.values[runs.last - margin]
        self.low = np.where(np.isfinite(low), low, 0.0)
        span = np.where(np.isfinite(high - low), high - low, 0.0)
        self.low -= span / 2
        self.slots = int(min(max(min(128 * len(values), rows / 4) / len(runs), 2), 2**20))
        self.scale = np.where(span > 1e-290, self.slots / 2 / span, 1.0)

    def __getstate__(self) -> dict[str, object]:
        """The table is quicker to build again than to send."""
        return {name: value for name, value in vars(self).items() if name != "_table"}

    @cached
    def _table(self) -> tuple[Array, Array]:
        """For each slot, the edges before it; and the same where it holds no edge, else -1."""
        runs = self.runs
        slot = self._slot(self.values[:-1], runs.repeat(self.low), runs.repeat(self.scale))
        held = sum_by(slot + runs.owner * (self.slots + 1), None, len(runs) * (self.slots + 1)).astype(np.intp)
        before = offsets(held)
        return before, np.where(held > 0, -1, before[:-1])

    def _slot(self, x: Array, low: Array, scale: Array) -> Array:
        position = x - low
        position *= scale
        slot: Array = position.clip(0, self.slots, out=position).astype(np.intp)
        return slot

    def locate(self, block: Block) -> Array:
        """For each row's first x, where it would be inserted among all the groups' edges."""
        x = block.x[0]
        slot = self._slot(x, block.spread(self.low), block.spread(self.scale))
        if block.groups[-1]:
            slot += block.runs.spread(block.groups * (self.slots + 1))
        before, settled = self._table
        found = settled.take(slot)
        if len(unsure := (found < 0).nonzero()[0]):
            slot = slot.take(unsure)
            found[unsure] = self._bisect(x.take(unsure), before.take(slot), before.take(slot + 1))
        return found

    def _bisect(self, x: Array, low: Array, high: Array) -> Array:
        passes = np.less if self.side == "left" else np.less_equal
        for power in reversed(range(int((high - low).max()).bit_length())):
            probe = np.minimum(low + (1 << power), high)
            low = np.where(passes(self.values.take(probe - 1), x), probe, low)
        return low
