"""One of our calls with its data, described by values that can be named, varied and sent to another process."""

from typing import NamedTuple

import data
import polars as pl
import timing

from polars_kde import kde

COMPACT_KERNELS = ["uniform", "triangular", "epanechnikov", "biweight", "triweight", "tricube", "cosine"]
REGRESSIONS = ["nw", "locpoly", "series", "binscatter"]
FIRMS = 10_000
_REQUIRED = {method: {"y": "y"} for method in REGRESSIONS} | {"pmf": {"x": "level"}, "sample": {"size": 100}}


class Case(NamedTuple):
    method: str
    rows: int
    interface: str = "eager"  # or lazy, parts or expression
    groups: int = 1
    lopsided: bool = False
    firms: int = FIRMS  # the levels of the column for `cluster` and `absorb`
    shape: str | None = None
    options: dict | None = None

    @property
    def name(self):
        words = [f"`{self.method}`", f"{self.rows:,} rows"]
        words += [self.interface] * (self.interface != "eager")
        words += [f"{self.groups:,} groups"] * (self.groups > 1) + ["one of them huge"] * self.lopsided
        words += [f"{self.firms:,} firms"] * (self.firms != FIRMS) + [self.shape] * bool(self.shape)
        return ", ".join(words + [f"`{name}={value!r}`" for name, value in (self.options or {}).items()])

    @property
    def arguments(self):
        keys = {"by": "g"} if self.groups > 1 else {}
        return {"x": "x"} | _REQUIRED.get(self.method, {}) | keys | (self.options or {})

    def given(self, **options):
        return self._replace(options=(self.options or {}) | options)

    def scaled(self, scale):
        """The groups keep their size, as far as they can."""
        groups = max(round(self.groups * scale), min(self.groups, 2))
        return self._replace(rows=data.scaled(self.rows, scale), groups=groups)

    def frame(self):
        """Only the columns that the call names."""
        values = self.arguments.values()
        names = [name for value in values for name in (value if isinstance(value, list) else [value])]
        frame = data.with_extras(data.table(self.rows, self.groups, lopsided=self.lopsided), names, self.firms)
        frame = data.SHAPES[self.shape](frame) if self.shape else frame
        return frame.select(name for name in frame.columns if name in names)

    def call(self, frame):
        """A function that makes the call and returns its finished result."""
        arguments = self.arguments
        if self.interface == "expression":
            column = pl.col(arguments.pop("y" if self.method in REGRESSIONS else "x"))
            return lambda: frame.select(getattr(kde(column), self.method)(**arguments))
        if self.interface == "lazy":
            return lambda: getattr(kde(frame.lazy(), progress=False), self.method)(**arguments).collect()
        source = data.split(frame, 8) if self.interface == "parts" else frame
        return lambda: getattr(kde(source, progress=False), self.method)(**arguments)


class Cost(NamedTuple):
    seconds: float
    memory: int  # at the peak, beyond what the process held before
    allowed_memory: float
    result_rows: int


def measure(case, cap=0):
    """For a new process, which has no freed memory to hide the call's in, and ends if that takes `cap` seconds."""
    call = case.call(frame := case.frame())
    case._replace(options=None, groups=1).call(data.with_extras(data.table(300), ["level"], FIRMS))()  # loads the code
    timing.end_process_after(cap)
    (seconds, result), memory = timing.with_extra_memory(lambda: timing.timed(call))
    timing.end_process_after(0)
    if seconds < 0.5:
        (again,), _ = timing.best_of(call, seconds=0.05, least=1)
        seconds = min(seconds, again)
    return Cost(seconds, memory, frame.estimated_size() + result.estimated_size() + 100 * timing.MB, len(result))
