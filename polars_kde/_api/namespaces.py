"""Which namespace `kde` gives for what."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import Executor
from typing import Any
from weakref import WeakValueDictionary

import polars as pl

from polars_kde._api import checks
from polars_kde._api.expression import KdeExprNamespace
from polars_kde._api.frame import KdeNamespace
from polars_kde._io.sources import Source
from polars_kde.exceptions import KdeError

# A namespace keeps its frame alive, so the id stays that frame's for as long as the entry lasts.
_namespaces: WeakValueDictionary[int, KdeNamespace[Any]] = WeakValueDictionary()


def namespace_of(data: Any, executor: Executor | None, progress: bool | None) -> KdeNamespace[Any] | KdeExprNamespace:
    if isinstance(data, pl.Expr):
        return KdeExprNamespace(data)
    single = isinstance(data, pl.DataFrame | pl.LazyFrame)
    if single and executor is None and progress is None:
        return _namespaces.setdefault(id(data), KdeNamespace(Source((data,))))
    parts = (data,) if single or not isinstance(data, Iterable) else tuple(data)
    if not parts or not all(isinstance(part, pl.DataFrame | pl.LazyFrame) for part in parts):
        hint = ", so call `to_frame()` first" if isinstance(data, pl.Series) else ""
        raise KdeError(
            f"`kde` takes a Polars DataFrame or LazyFrame, or a list of one or more; got {type(data).__name__}{hint}"
        )
    if executor is not None and not isinstance(executor, Executor):
        raise KdeError(
            f"`executor` must be a concurrent.futures.Executor, such as Dask's `client.get_executor()`; "
            f"got {type(executor).__name__}"
        )
    return KdeNamespace(Source(parts, executor, None if progress is None else checks.flag(progress, "progress")))
