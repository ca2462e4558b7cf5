"""Nonparametric density estimation and regression for Polars.

Importing this package adds `.kde` to DataFrame, LazyFrame and Expr. The engine is imported on first use.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

import polars as pl

from polars_kde.exceptions import KdeError, KdeWarning

if TYPE_CHECKING:
    from collections.abc import Sequence
    from concurrent.futures import Executor

    from polars_kde._api.expression import KdeExprNamespace
    from polars_kde._api.frame import KdeNamespace

__all__ = ["KdeError", "KdeExprNamespace", "KdeNamespace", "KdeWarning", "kde"]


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
    from polars_kde._api.namespaces import namespace_of

    return namespace_of(data, executor, progress)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from polars_kde._api import namespaces

    return getattr(namespaces, name)


# Polars's own registration stores the namespace on the frame. That cycle would keep a deleted frame's memory until the
# garbage collector runs, so this is a plain property.
for _class in (pl.DataFrame, pl.LazyFrame, pl.Expr):
    setattr(_class, "kde", property(kde))  # noqa: B010
