"""The textbook formulas, summed over every row, and the data that the accuracy tests hold the package to them on.

Nothing here is fast or shares code with the package. Each function treats one group, and an estimator returns an
array with a row for each of `COLUMNS`, in which NaN stands for null.
"""

import decimal
import itertools
import math
from functools import cache

import numpy as np
import polars as pl
from scipy import interpolate, special

COLUMNS = ["estimate", "std_error", "ci_lower", "ci_upper"]

# Data

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "rounded": lambda rng, n: np.round(rng.normal(size=n) * 8) / 8,
    "offset": lambda rng, n: 1.7e9 + rng.normal(size=n),
    "outlier": lambda rng, n: np.append(rng.normal(size=n - 1), 1e9),
    "gaps": lambda rng, n: rng.normal(size=n) / 2 + rng.choice([0, 6, 500], n),
    "heavy_tails": lambda rng, n: rng.standard_cauchy(n),
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "mass_point": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.7),
    "uniform": lambda rng, n: rng.random(n),
}


def make_frame(n, shape="normal", seed=0):
    """x of that shape; y, a wave with uneven noise and a firm effect; weights w; counts k; and the firm."""
    rng = np.random.default_rng(seed)
    x = SHAPES[shape](rng, n)
    firm = rng.integers(max(n // 25, 4), size=n)
    centred = x - np.median(x)
    y = np.sin(2 * centred) + np.sin(firm) / 3 + rng.normal(size=n) * (0.4 + 0.2 * np.cos(centred))
    return pl.DataFrame({"x": x, "y": y, "w": rng.lognormal(size=n) * 40, "k": rng.integers(1, 5, n), "firm": firm})


def make_groups(sizes, shape="normal", seed=0):
    """Groups g of these sizes, each with its own location, shuffled together."""
    parts = [
        make_frame(n, shape, seed + g).with_columns(pl.col("x") + g % 3 / 4, g=pl.lit(g)) for g, n in enumerate(sizes)
    ]
    frame = pl.concat(parts)
    return frame[np.random.default_rng(seed).permutation(len(frame))]


def columns(frame, x="x", y=None, weights=None, counts=None, cluster=None):
    """The keyword arguments of the functions below, with a row repeated as often as its count says."""
    if counts is not None:
        frame = frame[np.repeat(np.arange(len(frame)), frame[counts].to_numpy())]
    arrays = {"x": frame[x].to_numpy(), "w": np.ones(len(frame)) if weights is None else frame[weights].to_numpy()}
    names = {"y": y, "cluster": cluster}
    return arrays | {role: frame[name].to_numpy() for role, name in names.items() if name is not None}


def split(options):
    """The options that name columns, and the rest."""
    names = {key: value for key, value in options.items() if key in ("weights", "counts", "cluster")}
    return names, {key: value for key, value in options.items() if key not in names}


def label(options):
    return ",".join(f"{key}={value}" for key, value in options.items()) or "plain"


def assert_close(result, expected, scale, tolerance=1e-6):
    """The same nulls, and each number within the tolerance of `scale` or, if that is larger, of the number itself."""
    for name, wanted in zip(COLUMNS, expected, strict=False):
        assert not result[name].is_nan().any(), name
        got = result[name].to_numpy()
        np.testing.assert_array_equal(np.isnan(got), np.isnan(wanted), err_msg=f"nulls of {name}")
        error = np.nan_to_num(np.abs(got - wanted) / np.maximum(scale, np.abs(wanted)))
        worst = error.argmax()
        assert error[worst] <= tolerance, f"{name}[{worst}] is {got[worst]}, not {wanted[worst]}: {error[worst]:.1e}"


# Kernels

_PROFILES = {
    "uniform": lambda a: 0 * a + 1 / 2,
    "triangular": lambda a: 1 - a,
    "epanechnikov": lambda a: 3 / 4 * (1 - a**2),
    "biweight": lambda a: 15 / 16 * (1 - a**2) ** 2,
    "triweight": lambda a: 35 / 32 * (1 - a**2) ** 3,
    "tricube": lambda a: 70 / 81 * (1 - a**3) ** 3,
    "cosine": lambda a: np.pi / 4 * np.sin(np.pi / 2 * (1 - a)),  # exactly 0 at the ends, as cos(π/2) is not
}
KERNELS = ["gaussian", *_PROFILES]
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(48)


def reach(kernel):
    return 12 if kernel == "gaussian" else 1


def kernel_at(kernel, u):
    if kernel == "gaussian":
        return np.exp(-u * u / 2) / math.sqrt(2 * math.pi)
    a = np.abs(u)
    return np.where(a <= 1, _PROFILES[kernel](a), 0)


def integrate(function, low, high):
    """∫function over [low, high], for one that is smooth on each side of 0."""
    middle = min(max(0, low), high)
    halves = [(low, middle), (middle, high)]
    return sum((b - a) / 2 * _NODE_WEIGHTS @ function((a + b) / 2 + (b - a) / 2 * _NODES) for a, b in halves)


@cache
def moment(kernel, order, low=-np.inf, high=np.inf):
    return integrate(lambda u: u**order * kernel_at(kernel, u), max(low, -reach(kernel)), min(high, reach(kernel)))


def roughness(kernel):
    return integrate(lambda u: kernel_at(kernel, u) ** 2, -reach(kernel), reach(kernel))


def per_gaussian(kernel):
    return (roughness(kernel) / moment(kernel, 2) ** 2 / roughness("gaussian")) ** 0.2


@cache
def _right_half(kernel, corrected):
    """A compact kernel on [0, 1], as a polynomial that can be differentiated and integrated."""
    return np.polynomial.Chebyshev.interpolate(lambda u: shape_at(kernel, u, 0, corrected), 15, [0, 1]).trim(1e-13)


def shape_at(kernel, u, derivative=0, corrected=False):
    """A derivative of K, or of its fourth-order version. Derivative -1 is the integral up to u."""
    if derivative == 0:
        second, fourth = moment(kernel, 2), moment(kernel, 4)
        return kernel_at(kernel, u) * ((fourth - second * u * u) / (fourth - second**2) if corrected else 1)
    if kernel == "gaussian":
        if corrected:  # (3 − u²)/2·φ = φ − φ″/2
            return shape_at(kernel, u, derivative) - shape_at(kernel, u, derivative + 2) / 2
        if derivative < 0:
            return special.ndtr(u)
        return (-1) ** derivative * special.eval_hermitenorm(derivative, u.clip(-50, 50)) * kernel_at(kernel, u)
    half, a = _right_half(kernel, corrected), np.minimum(np.abs(u), 1)
    if derivative < 0:
        return 1 / 2 + np.sign(u) * half.integ(lbnd=0)(a)
    return np.where(np.abs(u) <= 1, np.sign(u) ** (derivative % 2) * half.deriv(derivative)(a), 0)


# Weighted summaries


def kish(w):
    return w.sum() ** 2 / (w @ w)


def sd(x, w):
    n = kish(w)
    return math.sqrt(np.average((x - np.average(x, weights=w)) ** 2, weights=w) * n / (n - 1))


def covariance(x, w):
    return np.cov(x.T, aweights=w)


def symmetric_root(matrix):
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(values) @ vectors.T


def quantile(x, w, p):
    """The mean of the weighted inverse ECDF over a window one effective row wide."""
    order, n = np.argsort(x), kish(w)
    steps = np.append(0, np.cumsum(w[order].astype(np.longdouble)))
    overlap = np.diff((steps / steps[-1]).clip((n - 1) * p / n, ((n - 1) * p + 1) / n))
    return float(overlap @ x[order] / overlap.sum())


def _by_cluster(values, cluster):
    return values if cluster is None else np.bincount(cluster, values)


def critical_value(level, df=None):
    return special.ndtri((1 + level) / 2) if df is None else special.stdtrit(df, (1 + level) / 2)


def _cluster_df(cluster):
    return None if cluster is None else np.count_nonzero(np.bincount(cluster)) - 1


def mean_and_error(g, w, cluster=None):
    mean = w @ g / w.sum()
    scores = _by_cluster(w * (g - mean), cluster)
    factor = 1 if cluster is None else 1 + 1 / _cluster_df(cluster)
    return mean, math.sqrt(factor * scores @ scores) / w.sum()


def _with_interval(estimate, error, lower, upper):
    return np.array([estimate, error, np.minimum(lower, estimate), np.maximum(upper, estimate)])


# Densities


def _mirrored(x, low, high, distance):
    """The rows and their mirror images, out to that distance from the bounds."""
    if math.isinf(high - low):
        return [x, *(2 * bound - x for bound in (low, high) if math.isfinite(bound))]
    period = 2 * (high - low)
    laps = math.ceil(distance / period) + 1
    return [image + lap * period for lap in range(-laps, laps + 1) for image in (x, 2 * low - x)]


def _along_axis(x, point, h, kernel, corrected, derivative, low, high, boundary):
    """What each row adds to the estimate at a point, along one axis."""
    if boundary == "linear" and derivative == 0 and (low > -np.inf or high < np.inf):
        size, u = 3 if corrected else 2, (x - point) / h
        moments = [moment(kernel, k, (low - point) / h, (high - point) / h) for k in range(2 * size - 1)]
        gram = np.array(moments)[np.add.outer(range(size), range(size))]
        return np.polynomial.polynomial.polyval(u, np.linalg.inv(gram)[0]) * kernel_at(kernel, u) / h
    images = _mirrored(x, low, high, reach(kernel) * h)
    g = sum(shape_at(kernel, (point - image) / h, derivative, corrected) for image in images) / h ** (derivative + 1)
    if derivative < 0 and low > -np.inf:
        g = g - sum(shape_at(kernel, (low - image) / h, -1, corrected) for image in images)
    return g


def density(
    x,
    w,
    at,
    bandwidth,
    *,
    cluster=None,
    kernel="gaussian",
    bounds=None,
    boundary="linear",
    transform=None,
    derivative=0,
    cumulative=False,
    ci="robust",
    level=0.95,
):
    """x and `at` have a column for each axis if there are several; `bandwidth` is then the matrix H."""
    x, at, matrix = x.reshape(len(x), -1), np.asarray(at, float).reshape(len(at), -1), np.atleast_2d(bandwidth)
    d, derivative = len(matrix), -1 if cumulative else derivative
    low, high = np.array([(None, None)] * d if bounds is None else bounds, float).reshape(d, 2).T
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    inside, above, stretch = ((at >= low) & (at <= high)).all(axis=1), at[:, 0] > high[0], np.ones(len(at))
    if transform == "log":
        stretch = stretch if cumulative else 1 / at[:, 0]
        with np.errstate(divide="ignore"):
            x, at, low, high = np.log(x), np.log(at), np.log(np.maximum(low, 0)), np.log(high)
    h, volume = np.diag(matrix), abs(np.linalg.det(matrix))
    if np.any(matrix != np.diag(h)):  # a change of variables makes H a multiple of the identity
        h = np.full(d, volume ** (1 / d))
        x, at = (np.linalg.solve(matrix, (rows - x[0]).T).T * h for rows in (x, at))

    def means(h, corrected):
        def g(point):
            options = (kernel, corrected, derivative)
            return math.prod(
                _along_axis(x[:, j], point[j], h[j], *options, low[j], high[j], boundary) for j in range(d)
            )

        found = np.zeros((2, len(at)))
        found[:, inside] = np.array([mean_and_error(g(point), w, cluster) for point in at[inside]]).T
        found[0, above] = cumulative
        return found * stretch

    def limited(values):
        return values if derivative > 0 else values.clip(0, 1 if cumulative else None)

    estimate, error = means(h, False)
    estimate = limited(estimate)
    if ci is None:
        return estimate[None]
    if ci == "undersmooth":
        h = h * kish(w) ** (-2 / 15)
    centre, spread = (estimate, error) if ci == "conventional" else means(h, ci == "robust")
    centre, z = centre if ci == "robust" else limited(centre), critical_value(level, _cluster_df(cluster))
    lower, upper = limited(centre - z * spread), limited(centre + z * spread)
    if derivative == 0:
        upper = np.maximum(upper, estimate + inside * stretch * z**2 * roughness(kernel) ** d / (kish(w) * h.prod()))
    return _with_interval(estimate, error, lower, upper)


def shares(indicators, w, cluster=None, level=0.95):
    """Weighted proportions with Wilson's interval."""
    f, error = np.array([mean_and_error(g.astype(float), w, cluster) for g in indicators]).T
    certain = np.array([g.all() or not g.any() for g in indicators])
    n = np.where(certain, kish(w), f * (1 - f) / np.where(certain, 1, error**2))
    z = critical_value(level, _cluster_df(cluster))
    centre, margin = f + z * z / (2 * n), z * np.sqrt(f * (1 - f) / n + z * z / (4 * n * n))
    return _with_interval(f, error, *((centre + side * margin) / (1 + z * z / n) for side in (-1, 1)))


# Local polynomials


def monomials(u, degree):
    """The products of powers of the columns of u, by total degree."""
    chosen = (c for p in range(degree + 1) for c in itertools.combinations_with_replacement(range(u.shape[1]), p))
    return np.column_stack([u[:, list(c)].prod(axis=1) for c in chosen])


def _local_fit(x, y, w, cluster, point, matrix, kernel, degree, derivative):
    """The estimate, its standard error, the degrees of freedom, and ν − q."""
    u = (x - point) @ np.linalg.inv(matrix).T if len(matrix) > 1 else (x - point) / matrix
    distance = (u * u).sum(axis=1)
    k = w * (np.exp((distance.min() - distance) / 2) if kernel == "gaussian" else kernel_at(kernel, u).prod(axis=1))
    rows = np.flatnonzero(k > 0)
    rows = rows[np.argsort(-k[rows])]  # heaviest first keeps QR accurate, however fast the weights fall
    u, y, k, cluster = u[rows], y[rows], k[rows], None if cluster is None else cluster[rows]
    size = math.comb(u.shape[1] + degree, degree)
    if (len(np.unique(u)) if u.shape[1] == 1 else len(u)) < size:
        return np.nan, np.nan, np.nan, -np.inf

    centre, root = k @ u / k.sum(), np.sqrt(k)
    design, target = monomials(u - centre, degree), monomials(-centre[None], degree)[0]
    if derivative:
        slopes = [math.perm(p, derivative) * (-centre[0]) ** max(p - derivative, 0) for p in range(size)]
        target = np.array(slopes) / matrix[0, 0] ** derivative
    q, r = np.linalg.qr(design * root[:, None])
    level = k @ y / k.sum()
    coefficients = np.linalg.solve(r, q.T @ (root * (y - level)))
    estimate = target @ coefficients + level * (derivative == 0)
    scores = _by_cluster(q @ np.linalg.solve(r.T, target) * root * (y - level - design @ coefficients), cluster)
    n, clusters = kish(k), kish(_by_cluster(k, cluster))
    if n - size < 1 - 1e-9 or clusters < 2 - 1e-9:
        return estimate, np.nan, np.nan, n - size
    factor = n / (n - size) if cluster is None else clusters / (clusters - 1) * (n - 1) / (n - size)
    return estimate, math.sqrt(factor * scores @ scores), n - size if cluster is None else clusters - 1, n - size


def locpoly(
    x,
    y,
    w,
    at,
    bandwidth,
    *,
    cluster=None,
    kernel="gaussian",
    degree=None,
    derivative=0,
    ci="robust",
    level=0.95,
    on_grid=False,
):
    x, at, matrix = x.reshape(len(x), -1), np.asarray(at, float).reshape(len(at), -1), np.atleast_2d(bandwidth)
    degree = derivative + 1 if degree is None else degree

    def fits(matrix, degree):
        return np.array([_local_fit(x, y, w, cluster, point, matrix, kernel, degree, derivative) for point in at]).T

    estimate, error, _, spare = found = fits(matrix, degree)
    if on_grid and degree:
        estimate = np.where(spare < 1 - 1e-9, np.nan, estimate)
    if ci is None:
        return estimate[None]
    if ci == "robust":
        found = fits(matrix, degree + (1 if (degree - derivative) % 2 else 2))
    elif ci == "undersmooth":
        found = fits(matrix * kish(w) ** (-2 / 15), degree)
    margin = np.where(np.isnan(error), np.nan, critical_value(level, found[2]) * found[1])
    return _with_interval(estimate, error, found[0] - margin, found[0] + margin)


# Least squares


def indicators(values):
    return (values[:, None] == np.unique(values)).astype(float)


def polynomial_basis(x, degree):
    """A function of (points, derivative). Legendre polynomials keep a high degree well conditioned."""
    if x.ndim > 1:
        return lambda at, _: monomials((at - x.mean(axis=0)) / x.std(axis=0), degree)
    terms = [np.polynomial.Legendre.basis(p, [0, np.ptp(x)]) for p in range(degree + 1)]
    return lambda at, derivative: np.column_stack([term.deriv(derivative)(at - x.min()) for term in terms])


def spline_basis(edges, degree):
    knots = np.concatenate([[edges[0]] * degree, edges, [edges[-1]] * degree])
    splines = interpolate.BSpline(knots, np.eye(len(knots) - degree - 1), degree)
    return lambda at, derivative: splines(at, derivative)


def bin_of(x, edges):
    """Bins are (left, right], and the first is closed."""
    return np.maximum(np.searchsorted(edges, x) - 1, 0)


def least_squares(design, y, w, targets, cluster=None):
    """Linear combinations of the coefficients and their HC1 or CR1 errors. Redundant columns are allowed."""
    root = np.sqrt(w)
    size = np.linalg.norm(design * root[:, None], axis=0)
    size[size == 0] = 1
    left, values, right = np.linalg.svd(design * root[:, None] / size, full_matrices=False)
    rank, n = np.count_nonzero(values > 1e-12 * values[0]), len(y)
    left = left[:, :rank]
    influence = targets / size @ right[:rank].T / values[:rank] @ left.T
    residuals = root * y - left @ (left.T @ (root * y))
    squares = np.array([np.sum(_by_cluster(row * residuals, cluster) ** 2) for row in influence])
    factor = n / (n - rank) if cluster is None else (1 + 1 / _cluster_df(cluster)) * (n - 1) / (n - rank)
    return influence @ (root * y), np.sqrt(factor * squares)


def curve(bases, x, y, w, at, *, cluster=None, controls=None, held=None, derivative=0, level=0.95):
    """The fit on the first basis with the interval of the last. `controls` is a matrix, held at its weighted mean."""
    controls = np.zeros((len(x), 0)) if controls is None else controls
    controls = controls - (w @ controls / w.sum() if held is None else held)
    fits = []
    for basis in bases:
        targets = np.pad(basis(at, derivative), ((0, 0), (0, controls.shape[1])))
        value, error = least_squares(np.hstack([basis(x, 0), controls]), y - y.mean(), w, targets, cluster)
        fits.append((value + y.mean() * (derivative == 0), error))
    margin = critical_value(level, _cluster_df(cluster)) * fits[-1][1]
    return _with_interval(*fits[0], fits[-1][0] - margin, fits[-1][0] + margin)


def series(x, y, w, at, *, degree=3, knots=None, ci="robust", **options):
    degrees = [degree, degree + 1] if ci == "robust" else [degree]
    if knots is None:
        return curve([polynomial_basis(x, p) for p in degrees], x, y, w, at, **options)
    if np.isscalar(knots):
        knots = [quantile(x, w, j / (knots + 1)) for j in range(1, knots + 1)]
    edges = np.unique([x.min(), *knots, x.max()])
    return curve([spline_basis(edges, p) for p in degrees], x, y, w, at, **options)


def polynomial_in_decimals(x, y, point, degree):
    """A polynomial's value at one point and its HC1 error, from the normal equations with 200 digits."""
    with decimal.localcontext(prec=200):
        u = np.array([decimal.Decimal(value) - decimal.Decimal(point) for value in x])
        y, size = np.array([decimal.Decimal(value) for value in y]), degree + 1
        powers = np.cumprod([0 * u + 1] + [u] * (2 * degree), axis=0)
        gram = powers.sum(axis=1)[np.add.outer(range(size), range(size))]
        system = np.column_stack([gram, powers[:size] @ y, [1] + [0] * degree])
        for i in range(size):  # Gauss–Jordan elimination
            pivot = system[i] / system[i, i]
            system -= np.outer(system[:, i], pivot)
            system[i] = pivot
        fitted, influence = system[:, size:].T @ powers[:size]
        variance = np.sum((influence * (y - fitted)) ** 2) * len(y) / (len(y) - size)
        return np.array([[float(system[0, size])], [float(variance.sqrt())]])


def quantile_edges(x, bins):
    """The averaged inverse of the ECDF. A mass point at the lowest x that holds a quantile is a bin of its own."""
    x, (rank, rest) = np.sort(x), np.divmod(np.arange(1, bins) * len(x), bins)
    return np.append(x[0], np.unique([*np.where(rest == 0, (x[rank - 1] + x[rank]) / 2, x[rank]), x[-1]]))


def binscatter(x, y, w, edges, *, ci="robust", **options):
    """The mean x of each bin that has rows, and the fit there."""
    number = bin_of(x, edges)
    filled = np.unique(number)
    at = np.array([edges[b + 1] + np.mean(x[number == b] - edges[b + 1]) for b in filled])
    bases = [lambda points, _: ((number if points is x else filled)[:, None] == filled).astype(float)]
    return at, curve(bases + [spline_basis(np.unique(edges), 1)] * (ci == "robust"), x, y, w, at, **options)
