"""Integrated squared error at the default bandwidth, over that at KernSmooth's `dpik` and `dpill`.

Both curves come from this package, so only the bandwidths differ. Run: python benchmarks/bandwidths.py
"""

import warnings

import numpy as np
import r2py_kernsmooth as kernsmooth
from models import MARRON_WAND, REGRESSIONS, draw

import polars_kde  # noqa: F401

SIZES = {100: 200, 1_000: 100, 20_000: 20}  # rows: replications


def peer_bandwidth(rows):
    try:
        return (
            kernsmooth.dpill(*rows.select("x", "y").to_numpy().T)
            if "y" in rows
            else kernsmooth.dpik(rows["x"].to_numpy())
        )
    except (ValueError, ArithmeticError):
        return np.nan


def ratio(model, n, replications):
    """Replications in which the peer finds no bandwidth are left out on both sides."""
    regression = hasattr(model, "noise")
    at = model.x.ppf(np.linspace(0.02, 0.98, 200)) if regression else np.linspace(-4, 4, 801)
    truth, errors = model.mean(at) if regression else model.pdf(at), []
    for rows in draw(model, n, replications, seed=n).partition_by("replication"):
        if (h := peer_bandwidth(rows)) > 0:
            method, columns = (rows.kde.locpoly, ["x", "y"]) if regression else (rows.kde.density, ["x"])
            curves = [method(*columns, at=at, ci=None, bandwidth=each)["estimate"].to_numpy() for each in ("plugin", h)]
            errors.append(np.nanmean((curves - truth) ** 2, axis=1))
    ours, theirs = np.mean(errors, axis=0)
    return ours / theirs


def main():
    warnings.simplefilter("ignore")  # the peer warns of its coarse grid
    print("| model | " + " | ".join(f"n = {n:,}" for n in SIZES) + " |\n|---" + "|--:" * len(SIZES) + "|")
    for kind, models in (("density", MARRON_WAND), ("regression", REGRESSIONS)):
        for name, model in models.items():
            print(
                f"| {kind}, {name} | " + " | ".join(f"{ratio(model, *size):.2f}" for size in SIZES.items()) + " |",
                flush=True,
            )


if __name__ == "__main__":
    main()
