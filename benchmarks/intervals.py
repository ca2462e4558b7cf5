"""How often 95% intervals hold the truth: on average over the points, at the worst point, and at all points at once.

Run: python benchmarks/intervals.py [a word of the rows to run] [--no-peers]
"""

import argparse
import contextlib
import io
import warnings

import numpy as np
import polars as pl
from models import MARRON_WAND, REGRESSIONS, draw
from scipy import stats

import polars_kde  # noqa: F401

SIZES = {200: 1_000, 2_000: 1_000, 20_000: 400}  # rows: replications
COMPARED_SIZE, PEER_REPLICATIONS = 2_000, 50
PLAIN, WEIGHTS, CLUSTERS = {}, {"weights": "w"}, {"cluster": "firm"}
UNEVEN = REGRESSIONS["heteroskedastic, uneven x"]
STUDIES = [
    ("density", "normal", MARRON_WAND["normal"], PLAIN),
    ("density", "skewed (gamma)", stats.gamma(4), PLAIN),
    ("density", "lognormal", stats.lognorm(1), PLAIN),
    ("density", "strongly skewed", MARRON_WAND["strongly skewed"], PLAIN),
    ("density", 'strongly skewed, `"isj"`', MARRON_WAND["strongly skewed"], {"bandwidth": "isj"}),
    ("density", "bimodal", MARRON_WAND["bimodal"], PLAIN),
    ("density", "separated modes", MARRON_WAND["separated"], PLAIN),
    ("density", "exponential, bounded", stats.expon(), {"bounds": (0, None)}),
    ("density", "two bounds", UNEVEN.x, {"bounds": (0, 1)}),
    ("density", "lognormal, log scale", stats.lognorm(1), {"transform": "log"}),
    ("density", "bimodal, weights", MARRON_WAND["bimodal"], WEIGHTS),
    ("density", "bimodal, clusters", MARRON_WAND["bimodal"], CLUSTERS),
    ("locpoly", "sine", REGRESSIONS["sine"], PLAIN),
    ("locpoly", "bump", REGRESSIONS["bump"], PLAIN),
    ("locpoly", "lognormal x", REGRESSIONS["lognormal x"], PLAIN),
    *(
        (method, name, UNEVEN, options)
        for method in ("locpoly", "nw", "series", "binscatter")
        for name, options in (("uneven", PLAIN), ("uneven, weights", WEIGHTS), ("uneven, clusters", CLUSTERS))
    ),
    ("series", "bump", REGRESSIONS["bump"], PLAIN),
    ("binscatter", "bump", REGRESSIONS["bump"], PLAIN),
]


def points_for(model):
    """25 even points from the 1% to the 99% quantile, or out to the very edge where x has one above density 0."""
    x = getattr(model, "x", model)
    ends = x.ppf(np.array([0.01, 0.99]))
    if hasattr(x, "support"):
        edges = np.where(np.isfinite(x.support()), x.support(), ends)
        ends = np.where(x.pdf(edges) > 0, edges, ends)
    return np.linspace(*ends, 25)


def coverage(model, result):
    """The share held on average, at the worst point and at all of a replication's points; and the share of nulls."""
    truth = (model.mean if hasattr(model, "noise") else model.pdf)(result["x"].to_numpy())
    held = result.select(
        "replication",
        # Bins differ between replications, so they are compared by tenths of their order.
        point=(pl.int_range(pl.len()) * 10 // pl.len()).over("replication") if "bin" in result else "x",
        held=(pl.col("ci_lower") <= truth) & (pl.col("ci_upper") >= truth),
    )
    worst = held.group_by("point").agg(pl.col("held").mean())["held"].min()
    everywhere = held.group_by("replication").agg(pl.col("held").all())["held"].mean()
    return held["held"].mean(), worst, everywhere, held["held"].is_null().mean()


def peer_intervals(method, rows, at):
    from binsreg import binsreg
    from nprobust import kdrobust, lprobust

    x = rows["x"].to_numpy()
    if method == "binscatter":
        found = binsreg(rows["y"].to_numpy(), x, ci=True, noplot=True).data_plot[0].ci
        return {
            "x": found["x"].to_numpy(),
            "bin": 0,
            "ci_lower": found["ci_l"].to_numpy(),
            "ci_upper": found["ci_r"].to_numpy(),
        }
    found = (kdrobust(x, eval=at) if method == "density" else lprobust(rows["y"].to_numpy(), x, eval=at)).Estimate
    centre, margin = np.asarray(found["tau.bc"]), stats.norm.ppf(0.975) * np.asarray(found["se.rb"])
    return {"x": at, "ci_lower": centre - margin, "ci_upper": centre + margin}


def peer_coverage(method, model, data, at):
    results = []
    for rows in data.filter(pl.col("replication") < PEER_REPLICATIONS).partition_by("replication"):
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            results.append(pl.DataFrame(peer_intervals(method, rows, at) | {"replication": rows["replication"][0]}))
    return coverage(model, pl.concat(results).fill_nan(None))


def percentages(*shares):
    return " / ".join(f"{100 * share:.0f}" for share in shares)


def study(method, model, options, *, peers):
    """A cell for the default at each size, then one each for the conventional interval and the peer."""
    at, columns = points_for(model), ["x"] if method == "density" else ["x", "y"]
    arguments = options | ({} if method == "binscatter" else {"at": at})
    has_peer = peers and not options and method in ("density", "locpoly", "binscatter")

    def run(data, **more):
        return coverage(model, getattr(data.kde, method)(*columns, by="replication", **arguments, **more))

    cells, compared = [], []
    for n, replications in SIZES.items():
        data = draw(model, n, replications, seed=n, clustered="cluster" in options)
        average, worst, _, nulls = run(data)
        band = run(data, band="uniform")[2]
        cells.append(percentages(average, worst, band) + f" ({nulls:.0%} null)" * (nulls > 0.005))
        if n == COMPARED_SIZE:
            compared.append(percentages(*run(data, ci="conventional")[:2]))
            compared.append(percentages(*peer_coverage(method, model, data, at)[:2]) if has_peer else "")
    return cells + compared


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    print("| method | data | " + " | ".join(f"n = {n:,}" for n in SIZES) + " | conventional | peer |")
    print("|---|---" + "|--:" * (len(SIZES) + 2) + "|")
    for method, name, model, options in STUDIES:
        if arguments.only in f"{method} {name}":
            cells = study(method, model, options, peers=not arguments.no_peers)
            print(f"| `{method}` | {name} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
