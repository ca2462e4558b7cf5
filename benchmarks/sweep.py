"""A search for slow corners: every method, interface, size, option and shape of data, one factor at a time.

Each case runs in a process of its own, under a cap on its time. The table ranks the cases by their ratio to the plain
call, which is the same method with its defaults on a DataFrame of as many ordinary rows, in one group.
"""

import timing

# isort: split
import multiprocessing
import sys

import data
from cases import COMPACT_KERNELS, Case, Cost, measure
from timing import MB, figure, ms, verdict
from tqdm import tqdm

ROWS = 1_000_000
SIZES = [300, 100_000, 10_000_000]
MAIN = ["density", "locpoly", "binscatter", "series"]
METHODS = [*MAIN, "nw", "histogram", "pmf", "ecdf", "bandwidth", "cv", "sample"]
EXPRESSIONS = ["density", "nw", "locpoly", "series", "bandwidth"]


def each(name, *values):
    return [{name: value} for value in values]


SHARED = [{"weights": "w"}, {"counts": "copies"}, {"cluster": "firm"}, {"band": "uniform"}, {"ci": None}]
KERNEL = [
    *each("kernel", *COMPACT_KERNELS),
    *each("bandwidth", 0.001, 0.1, "cv"),
    *each("x", ["x", "x2"], ["x", "x2", "x3"]),
    {"bandwidth": "cv", "folds": 5},
    {"bandwidth": "cv", "cluster": "firm"},
    {"adjust": [0.5, 1, 2]},
    {"ci": "undersmooth"},
    {"grid": 10_000},
    {"derivative": 1},
]
LEAST_SQUARES = [{"controls": data.CONTROLS}, *each("absorb", "firm", ["firm", "year"])]
OPTIONS = {
    "density": [
        *KERNEL,
        *each("bandwidth", "normal", "silverman", "sheather_jones", "isj", "likelihood_cv"),
        {"bounds": (0, None)},
        {"bounds": (0, None), "boundary": "reflect"},
        {"transform": "log"},
        {"cumulative": True},
    ],
    "locpoly": [*KERNEL, {"bandwidth": "rule_of_thumb"}, {"degree": 3}],
    "binscatter": [*LEAST_SQUARES, *each("bins", 20, 1000), {"spacing": "even"}],
    "series": [*LEAST_SQUARES, *each("degree", 6, 20, "cv"), {"knots": 20}, {"folds": 5}, {"x": ["x", "x2"]}],
    "histogram": each("bins", 50, 10_000, "fd"),
    "pmf": [{"x": ["level", "year"]}],
    "ecdf": [{"at": [1, 2, 4, 8]}],
}
GROUPED_OPTIONS = [*each("by", "name", ["tens", "units"]), {"bandwidth": "pooled"}, {"shared_grid": True}]


def all_cases():
    for method in METHODS:
        interfaces = ["eager", "lazy", "parts"] + ["expression"] * (method in EXPRESSIONS)
        yield from (Case(method, rows, interface) for rows in SIZES for interface in interfaces)
        plain = Case(method, ROWS)
        yield plain._replace(groups=100)
        if method in OPTIONS:
            yield from (plain.given(**options) for options in SHARED + OPTIONS[method])
            yield plain._replace(groups=100_000)
        if method in MAIN:
            yield plain._replace(groups=1000, lopsided=True)
            yield from (plain._replace(groups=100, interface=interface) for interface in interfaces[1:])
            yield from (plain._replace(shape=shape) for shape in data.SHAPES)
        if method in ("density", "locpoly"):
            yield from (plain._replace(groups=100).given(**options) for options in GROUPED_OPTIONS)
            yield plain._replace(interface="expression").given(leave_one_out=True)


def attempt(case, cap):
    """Its Cost, or else why there is none."""
    try:
        return timing.in_new_process(measure, case, cap, method="forkserver")
    except ChildProcessError as error:
        return str(error)


def ranked_row(case, cost, plain):
    if not isinstance(cost, Cost):
        return float("inf"), (case.name, f"**{cost}**", *["–"] * 4)
    ratio = cost.seconds / plain.seconds if isinstance(plain, Cost) else 0
    memory = figure(cost.memory / MB), verdict(cost.memory <= cost.allowed_memory)
    return ratio, (case.name, ms(cost.seconds), f"{figure(ratio)}x" if ratio else "–", f"{cost.result_rows:,}", *memory)


def main():
    parser = timing.command_line(__doc__)
    parser.add_argument("--cap", type=float, default=4, help="seconds after which a call is given up")
    options = parser.parse_args()
    multiprocessing.set_forkserver_preload(["numpy", "polars", "scipy.fft", "scipy.linalg", "scipy.special", "tqdm"])
    timing.print_machine(options.scale)
    chosen = [case.scaled(options.scale) for case in all_cases() if options.filter in case.name]
    if not chosen:
        sys.exit(f"No case has {options.filter!r} in its name.")
    pairs = [(case, Case(case.method, case.rows)) for case in chosen]
    distinct = {case.name: case for pair in pairs for case in pair}
    costs = {name: attempt(case, options.cap) for name, case in tqdm(distinct.items(), disable=None, leave=False)}
    rows = [ranked_row(case, costs[case.name], costs[plain.name]) for case, plain in pairs]
    timing.print_table(
        f"Slowest first, with a cap of {options.cap:g} s",
        ["case", "ms", "ratio to plain", "result rows", "extra memory, MB", "within columns + result + 100 MB"],
        (row for _, row in sorted(rows, reverse=True)),
    )


if __name__ == "__main__":
    main()
