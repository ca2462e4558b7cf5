"""Seeded data: a skewed, bimodal x in random order, in groups that differ in size, place and scale."""

import numpy as np
import polars as pl

CONTROLS = ["c1", "c2", "c3"]


def scaled(size, scale):
    """Sizes of up to 1,000 are small already, and stay as they are."""
    return max(round(size * scale), min(size, 1000))


def table(rows, groups=1, *, lopsided=False, seed=0):
    """Columns x, y and the key g. `lopsided` puts nine rows in ten into one group."""
    rng = np.random.default_rng(seed)
    x = rng.standard_gamma(4, rows) / 2 + 4 * (rng.random(rows) < 0.3)
    y = np.sin(x) + x / 4 + rng.standard_normal(rows) * (0.3 + x / 20)
    if groups == 1:
        return pl.DataFrame({"x": x, "y": y, "g": np.zeros(rows, int)})
    sizes = rng.uniform(0.5, 1.5, groups)
    if lopsided:
        sizes[0] = 9 * sizes[1:].sum()
    g = rng.permutation(np.repeat(np.arange(groups), rng.multinomial(rows, sizes / sizes.sum())))
    return pl.DataFrame({"x": rng.uniform(0, 10, groups)[g] + rng.uniform(0.5, 2, groups)[g] * x, "y": y, "g": g})


def with_extras(frame, names, firms):
    """Add those of the optional columns that are among `names`."""
    rng, rows, x, g = np.random.default_rng(1), len(frame), pl.col("x"), pl.col("g")

    def related():
        return x / 4 + pl.Series(rng.standard_normal(rows))

    makers = dict.fromkeys(["x2", "x3", *CONTROLS], related) | {
        "w": lambda: pl.Series(rng.uniform(0.2, 3, rows)),
        "copies": lambda: pl.Series(rng.integers(1, 5, rows)),
        "firm": lambda: pl.Series(rng.integers(firms, size=rows)),
        "year": lambda: pl.Series(rng.integers(30, size=rows)),
        "level": lambda: (10 * x).cast(pl.Int64),
        "name": lambda: pl.format("group number {}", g),
        "tens": lambda: g // 10,
        "units": lambda: g % 10,
    }
    return frame.with_columns(**{name: make() for name, make in makers.items() if name in names})


def split(frame, parts):
    return list(frame.iter_slices(-(-len(frame) // parts)))


def _x(values):
    return lambda frame: frame.with_columns(x=values)


SHAPES = {
    "heavy tails": _x(((pl.col("x").rank() / (pl.len() + 1) - 0.5) * np.pi).tan()),
    "long tail": _x(pl.col("x").exp()),
    "outlier": _x(pl.when(pl.row_index() == 7).then(1e9).otherwise("x")),
    "rounded": _x(pl.col("x").round(1)),
    "many zeros": _x((pl.col("x") - 2).clip(lower_bound=0)),
    "huge offset": _x(pl.col("x") + 1e9),
    "nulls": _x(pl.when(pl.row_index() % 10 > 0).then("x")),
    "integers": _x((100 * pl.col("x")).cast(pl.Int32)),
    "datetimes": _x((1.7e15 + 1e12 * pl.col("x")).cast(pl.Int64).cast(pl.Datetime("us"))),
    "Float32": lambda frame: frame.cast({pl.Float64: pl.Float32}),
    "sorted": lambda frame: frame.sort("x"),
    "many chunks": lambda frame: pl.concat(split(frame, 1000), rechunk=False),
}
