"""Our speed against the fastest peer for each job, and against our own plain call where there is no peer.

A time is the best of several runs in which the two sides take turns, from a Polars frame to the finished result.
An error is the largest distance from the direct sum at that side's own bandwidth and points, relative to the
density's peak or to the spread of y. For groups the peer loops over `partition_by`.
"""

import timing

# isort: split
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import data
import numpy as np
import peers
import polars as pl
import scan
from cases import COMPACT_KERNELS, Case, measure
from timing import MB, best_of, figure, ms, verdict

CHECKED_GROUPS = 5
MILLION = 1_000_000


class Peer(NamedTuple):
    name: str
    call: Callable
    error: Callable | None  # of a Curve, ours or the peer's


class Race(NamedTuple):
    case: Case
    peer: Peer
    target: float


def race(method, rows, peer, target, /, groups=1, **options):
    return Race(Case(method, rows, groups=groups, options=options), peer, target)


def bkde(h):
    return Peer("`dpik` + `bkde`" if h == "plugin" else "`bkde`", partial(peers.bkde, h=h), peers.density_error)


def kdepy(h, call=peers.kdepy, name="KDEpy"):
    return Peer(name, partial(call, h=h), peers.density_error)


def binsreg(controls=(), bins=None):
    error = partial(peers.binscatter_error, controls=controls)
    return Peer("binsreg", partial(peers.binsreg, controls=controls, bins=bins), error)


DPILL = Peer("`dpill` + `locpoly`", peers.locpoly, peers.local_linear_error)
NPROBUST = Peer(
    "nprobust",
    partial(peers.nprobust, h=0.3, at=np.linspace(0.5, 8, 100)),
    partial(peers.local_linear_error, kernel=peers.epanechnikov),
)
BINSCATTER = Peer("`binscatter`", partial(peers.binscatter, bins=20), peers.binscatter_error)
SURFACE = kdepy(0.2, peers.kdepy_surface, "KDEpy, 1,024² grid")
HISTOGRAM = Peer("NumPy", partial(peers.histogram, bins=50), peers.histogram_error)
OLS = Peer("statsmodels OLS, HC1", partial(peers.ols, degree=6), partial(peers.polynomial_error, degree=6))

MAIN_JOB = [
    race("density", 8_000_000, bkde("plugin"), 4),
    race("density", 120_000, bkde("plugin"), 2),
    race("density", 300, bkde("plugin"), 0.5),
    race("density", 8_000_000, kdepy("silverman"), 4, bandwidth="silverman", ci=None),
    race("density", 8_000_000, kdepy(0.05), 2, bandwidth=0.05, ci=None),
    race("density", 8_000_000, bkde(0.05), 0.8, bandwidth=0.05, ci=None),
    race("density", 5000 * 200, bkde("plugin"), 5, groups=5000),
    race("density", 5000 * 200, bkde("silverman"), 5, groups=5000, bandwidth="silverman", ci=None),
    race("density", 80 * 50_000, bkde("plugin"), 2, groups=80),
    race("locpoly", 1_200_000, DPILL, 4),
    race("locpoly", 1000 * 400, DPILL, 4, groups=1000),
    race("locpoly", 100_000, NPROBUST, 30, kernel="epanechnikov", bandwidth=0.3, grid=100, grid_range=(0.5, 8)),
    race("binscatter", 1_200_000, BINSCATTER, 2, bins=20, ci=None),
    race("binscatter", 1_200_000, binsreg(data.CONTROLS, 20), 5, bins=20, controls=data.CONTROLS),
    race("binscatter", 1_200_000, binsreg(), 40),
]
EVERYTHING_ELSE = [
    race("density", 1_200_000, SURFACE, 2, x=["x", "x2"], bandwidth=0.2, grid=128, ci=None),
    race("density", 1_200_000, kdepy("ISJ"), 2, bandwidth="isj", ci=None),
    race("histogram", 1_200_000, HISTOGRAM, 1.5, bins=50),
    race("series", 1_200_000, OLS, 5, degree=6),
    race("bandwidth", 1000, Peer("statsmodels", peers.leave_one_out, None), 50, y="y", method="cv"),
]


def as_curve(result):
    x = result.select(pl.col("^x2?$")).to_numpy().squeeze()
    h = result["bandwidth"].to_numpy().flat[0] if "bandwidth" in result else None
    return peers.Curve(x, result["estimate"].to_numpy(), h)


def race_row(race, scale):
    case, peer = race.case.scaled(scale), race.peer
    frame = case.frame()

    def parts():
        return frame.partition_by("g") if case.groups > 1 else [frame]

    (ours, theirs), (result, curves) = best_of(case.call(frame), lambda: [peer.call(part) for part in parts()])
    errors = ["–", "–"]
    if peer.error:
        checked = parts()[:CHECKED_GROUPS]
        own = [as_curve(result.filter(g=part["g"][0]) if case.groups > 1 else result) for part in checked]
        errors = [f"{np.max(list(map(peer.error, checked, side))):.0e}" for side in (own, curves)]
    ratio = theirs / ours
    outcome = f"{figure(ratio)}x", f"{race.target:g}x", verdict(ratio >= race.target)
    return case.name, ms(ours), errors[0], peer.name, ms(theirs), errors[1], *outcome


def comparisons():
    """Each is a case, the case that it is measured against, and the most that it may cost in relation."""
    for method in scan.METHODS:
        plain, smooth = Case(method, MILLION), method != "binscatter"
        cheap = [{"weights": "w"}, {"band": "uniform"}]
        cheap += [{"kernel": kernel} for kernel in COMPACT_KERNELS] if smooth else []
        cheap += [{"bounds": (0, None)}] if method == "density" else []
        yield from ((plain.given(**options), plain, 3) for options in cheap)
        grouped = plain._replace(groups=100)
        yield from ((grouped.given(by=by), grouped, 3) for by in ("name", ["tens", "units"]))
        clustered = plain.given(cluster="firm")
        yield clustered, plain, 10
        yield plain._replace(rows=10 * MILLION), plain, 12
        yield plain._replace(groups=1000), plain._replace(rows=MILLION // 10, groups=100), 12
        yield clustered._replace(firms=100_000), clustered, 12
        if smooth:
            yield plain.given(grid=2000), plain, 12
            yield plain.given(bandwidth="cv"), plain, 10
            yield plain._replace(interface="expression"), plain, 10


def comparison_row(case, plain, most, scale):
    case, plain = case.scaled(scale), plain.scaled(scale)
    (cost, base), _ = best_of(case.call(case.frame()), plain.call(plain.frame()), seconds=0.3)
    outcome = f"{figure(cost / base)}x", f"{most}x", verdict(cost <= most * base)
    return case.name, ms(cost), plain.name, ms(base), *outcome


def limit_row(name, value, limit, unit):
    return name, f"{figure(value)} {unit}", f"{figure(limit)} {unit}", verdict(value <= limit)


def import_seconds():
    code = "import time, numpy, polars; t = time.perf_counter(); import polars_kde; print(time.perf_counter() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))


def limit_rows(wanted, scale):
    for method in scan.METHODS:
        case = Case(method, 8 * MILLION).scaled(scale)
        if wanted in (name := f"extra memory, {case.name}"):
            cost = timing.in_new_process(measure, case)
            yield limit_row(name, cost.memory / MB, cost.allowed_memory / MB, "MB")
    rows = data.scaled(scan.ROWS, scale)
    names = {method: f"Parquet scan, `{method}`, {rows:,} rows" for method in scan.METHODS}
    if names := {method: name for method, name in names.items() if wanted in name}:
        with scan.parquet_files(rows) as files:
            for method, name in names.items():
                cost = scan.measure(method, files, rows)
                yield limit_row(f"{name}: time", cost.seconds, cost.allowed, "s")
                yield limit_row(f"{name}: peak memory", cost.peak / MB, scan.MEMORY_LIMIT / MB, "MB")
    if wanted in (name := "`import polars_kde`"):
        yield limit_row(name, 1000 * import_seconds(), 50, "ms")


def main():
    options = timing.command_line(__doc__).parse_args()
    wanted, scale = options.filter, options.scale
    timing.print_machine(scale)
    for title, races in (("The main job", MAIN_JOB), ("Everything else", EVERYTHING_ELSE)):
        timing.print_table(
            title,
            ["work", "ours, ms", "our error", "peer", "peer, ms", "peer's error", "ratio", "target", "met"],
            (race_row(race, scale) for race in races if wanted in f"{title} {race.case.name} {race.peer.name}"),
        )
    title = "Against our own plain call"
    timing.print_table(
        title,
        ["work", "ms", "against", "ms", "ratio", "at most", "met"],
        (comparison_row(*pair, scale) for pair in comparisons() if wanted in f"{title} {pair[0].name}"),
    )
    timing.print_table("Memory, scans and import", ["work", "measured", "at most", "met"], limit_rows(wanted, scale))


if __name__ == "__main__":
    main()
