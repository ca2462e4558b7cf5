"""Nonparametric density estimation and regression for Polars.

Importing this package adds `.kde` to DataFrame, LazyFrame and Expr.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import Any, overload
from weakref import WeakValueDictionary

import polars as pl

from polars_kde._api import checks
from polars_kde._api.expression import KdeExprNamespace
from polars_kde._api.frame import KdeNamespace
from polars_kde._io.sources import Source
from polars_kde.exceptions import KdeError, KdeWarning

__all__ = ["KdeError", "KdeExprNamespace", "KdeNamespace", "KdeWarning", "kde"]

# A namespace keeps its frame alive, so the id stays that frame's for as long as the entry lasts.
_namespaces: WeakValueDictionary[int, KdeNamespace[Any]] = WeakValueDictionary()


@overload
def kde(  # type: ignore[overload-overlap]  # a list of DataFrames fits the next one too, and the first match wins
    data: pl.DataFrame | Sequence[pl.DataFrame], executor: Executor | None = None, *, progress: bool | None = None
) -> KdeNamespace[pl.DataFrame]: ...
@overload
def kde(
    data: pl.LazyFrame | Sequence[pl.DataFrame | pl.LazyFrame],
    executor: Executor | None = None,
    *,
    progress: bool | None = None,
) -> KdeNamespace[pl.LazyFrame]: ...
@overload
def kde(data: pl.Expr) -> KdeExprNamespace: ...
def kde(data: Any, executor: Executor | None = None, *, progress: bool | None = None) -> Any:
    """`data.kde`, in a form that type checkers can see; or the same for several frames that count as one.

    Parameters
    ----------
    data
        A frame, an expression, or a list of frames. The result of a list is lazy if any of its frames is.
    executor
        Where to summarise each frame, such as Dask's `client.get_executor()`. Only the summaries come back.
    progress
        Whether to show a progress bar. By default one appears after two seconds, in a terminal or a notebook.

    Examples
    --------
    >>> parts = [pl.DataFrame({"x": [1, 2]}), pl.DataFrame({"x": [2, 2]})]
    >>> kde(parts).pmf("x")["estimate"].to_list()
    [0.25, 0.75]
    """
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


# Polars's own registration stores the namespace on the frame. That cycle would keep a deleted frame's memory until the
# garbage collector runs, so frames get a plain property.
for _frame_class in (pl.DataFrame, pl.LazyFrame):
    setattr(_frame_class, "kde", property(kde))  # noqa: B010
pl.api.register_expr_namespace("kde")(KdeExprNamespace)
