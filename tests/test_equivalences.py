"""Each row of docs/migrating.md, against the other library, or against R's formula."""

from math import pi, sqrt

import numpy as np
import polars as pl
import pytest
import seaborn as sns
from binsreg import binsreg, binsregselect
from KDEpy import FFTKDE, NaiveKDE, bw_selection
from matplotlib.figure import Figure
from scipy import optimize, stats
from statsmodels.nonparametric.api import KDEMultivariate, KDEUnivariate, KernelReg
from statsmodels.nonparametric.bandwidths import bw_silverman

from polars_kde import kde

# statsmodels announces a change to its default generator, which nothing here draws from.
pytestmark = pytest.mark.filterwarnings("ignore:After 0.17:FutureWarning")

N, CLUSTERS = 400, 40
RNG = np.random.default_rng(0)
X = RNG.normal(size=N) + 3 * (RNG.random(N) < 0.4)  # two modes, so the sd is below IQR/1.349
W = RNG.random(N) + 0.5
Z = RNG.normal(size=N) + X / 2
Y = np.sin(X) + Z / 2 + 0.4 * RNG.normal(size=N)
G = RNG.integers(0, CLUSTERS, N)
SKEWED = RNG.lognormal(size=N)  # here the sd is above it
FRAME = pl.DataFrame({"x": X, "y": Y, "z": Z, "w": W, "g": G, "skewed": SKEWED, "side": G % 3 == 0})
OURS = kde(FRAME)
AT = np.linspace(-1, 4, 11)
PAIRS = np.column_stack([AT, AT / 2])

# Our name, KDEpy's, and h over the kernel's standard deviation.
KERNELS = [
    ("gaussian", "gaussian", 1),
    ("uniform", "box", sqrt(3)),
    ("triangular", "tri", sqrt(6)),
    ("epanechnikov", "epa", sqrt(5)),
    ("biweight", "biweight", sqrt(7)),
    ("triweight", "triweight", 3),
    ("tricube", "tricube", sqrt(243 / 35)),
    ("cosine", "cosine", 1 / sqrt(1 - 8 / pi**2)),
]


def assert_same(ours, theirs, tolerance=1e-6):
    ours, theirs = ours["estimate"] if isinstance(ours, pl.DataFrame) else ours, np.asarray(theirs, float)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


def rule(*columns, method="plugin"):
    return OURS.bandwidth(*columns, method=method)["bandwidth"].item()


class TestScipy:
    def test_factor_and_weights(self):
        ours = OURS.density("x", bandwidth=0.3, scale="covariance", weights="w", at=AT)
        assert_same(ours, stats.gaussian_kde(X, 0.3, weights=W)(AT))

    @pytest.mark.parametrize("d", [1, 2])
    def test_scott(self, d):
        at = AT if d == 1 else PAIRS
        ours = OURS.density(["x", "z"][:d], bandwidth=N ** (-1 / (d + 4)), scale="covariance", at=at)
        assert_same(ours, stats.gaussian_kde([X, Z][:d])(at.T))

    def test_silverman_is_our_normal(self):
        assert_same(OURS.density("x", bandwidth="normal", at=AT), stats.gaussian_kde(X, "silverman")(AT))

    def test_log_density(self):
        ours = FRAME.select(pl.col("x").kde.density(log=True, bandwidth="normal"))
        assert_same(ours["x"], stats.gaussian_kde(X, "silverman").logpdf(X))

    def test_integral(self):
        theirs = [stats.gaussian_kde(X, "silverman").integrate_box_1d(-np.inf, t) for t in AT]
        assert_same(OURS.density("x", bandwidth="normal", cumulative=True, at=AT), theirs)


class TestKdepy:
    @pytest.mark.parametrize(("kernel", "theirs", "c"), KERNELS)
    def test_bw_is_the_kernels_sd(self, kernel, theirs, c):
        ours = OURS.density("x", kernel=kernel, bandwidth=c * 0.4, weights="w", at=AT)
        assert_same(ours, NaiveKDE(theirs, bw=0.4).fit(X, W)(AT))

    def test_fft_approaches_us_as_its_grid_gets_finer(self):
        def gap(points):
            at, theirs = FFTKDE(bw=0.4).fit(X)(points)
            return np.abs(OURS.density("x", bandwidth=0.4, at=at)["estimate"].to_numpy() - theirs).max()

        assert gap(1024) < 1e-4 < gap(64)

    def test_silverman(self):
        assert_same(rule("x", method="normal"), bw_selection.silvermans_rule(X[:, None]))
        shrunk = rule("skewed", method="normal") * stats.iqr(SKEWED) / 1.349 / SKEWED.std(ddof=1)
        assert_same(shrunk, bw_selection.silvermans_rule(SKEWED[:, None]), 1e-4)

    def test_isj_differs_by_the_padding(self):
        padded = np.ptp(X) + 2 * max(np.ptp(X) / 2, 6)
        theirs = bw_selection.improved_sheather_jones(X[:, None])
        assert_same(rule("x", method="isj"), theirs * padded / np.ptp(X), 0.01)


class TestStatsmodels:
    def test_univariate(self):
        theirs = KDEUnivariate(X).fit(kernel="epa", bw=0.8, fft=False)
        assert_same(OURS.density("x", kernel="epanechnikov", bandwidth=0.8, at=theirs.support), theirs.density)

    def test_silverman(self):
        assert_same(rule("x", method="silverman"), bw_silverman(X))
        assert_same(rule("skewed", method="silverman"), bw_silverman(SKEWED) * 1.349 / 1.34)

    def test_multivariate(self):
        theirs = KDEMultivariate([X, Z], "cc", bw=[0.4, 0.6]).pdf(PAIRS)
        assert_same(OURS.density(["x", "z"], bandwidth=[0.4, 0.6], at=PAIRS), theirs)

    @pytest.mark.parametrize(("method", "theirs"), [("cv", "cv_ls"), ("likelihood_cv", "cv_ml")])
    def test_cross_validation(self, method, theirs):
        ours = kde(FRAME.head(150)).bandwidth("x", method=method)
        assert_same(ours["bandwidth"], KDEMultivariate(X[:150], "c", bw=theirs).bw, 0.02)

    def test_regressions(self):
        assert_same(OURS.nw("x", "y", bandwidth=0.4, at=AT), KernelReg(Y, X, "c", reg_type="lc", bw=[0.4]).fit(AT)[0])
        level, slope = KernelReg(Y, X, "c", reg_type="ll", bw=[0.4]).fit(AT)
        assert_same(OURS.locpoly("x", "y", bandwidth=0.4, at=AT), level)
        assert_same(OURS.locpoly("x", "y", degree=1, derivative=1, bandwidth=0.4, at=AT), slope[:, 0])


class TestSeaborn:
    @staticmethod
    def lines(**options):
        return [line.get_data() for line in sns.kdeplot(ax=Figure().subplots(), **options).lines]

    def test_bw_adjust(self):
        ((at, theirs),) = self.lines(x=X, bw_adjust=0.5)
        assert_same(OURS.density("x", bandwidth=N**-0.2, scale="std", adjust=0.5, at=at), theirs)

    @pytest.mark.parametrize("common_norm", [False, True])
    def test_hue(self, common_norm):
        lines = self.lines(x=X, hue=FRAME["side"].to_numpy(), bw_method=0.3, common_norm=common_norm)
        for side, (at, theirs) in zip([True, False], lines, strict=True):  # seaborn draws the last level first
            ours = OURS.density("x", by="side", bandwidth=0.3, scale="std", at=at).filter(side=side)
            assert_same(ours["estimate"] * (ours["n"] / N if common_norm else 1), theirs)

    def test_clip_only_cuts(self):
        ((at, theirs),) = self.lines(x=SKEWED, clip=(0, None))
        assert_same(OURS.density("skewed", bandwidth=N**-0.2, scale="std", grid_range=(0, at[-1])), theirs)

    def test_histogram(self):
        bars = sns.histplot(x=X, bins=12, stat="density", ax=Figure().subplots()).patches
        assert_same(OURS.histogram("x", bins=12), [bar.get_height() for bar in bars])


@pytest.mark.filterwarnings("ignore::UserWarning:binsreg")  # advice on the number of bins
class TestBinsreg:
    @staticmethod
    def run(**options):
        result = binsreg(Y, X, noplot=True, **{"nbins": 8, "ci": (1, 1)} | options).data_plot[0]
        return result.dots, result.ci

    @pytest.mark.parametrize(
        ("options", "theirs"),
        [
            ({}, {}),
            ({"controls": "z"}, {"w": Z}),
            ({"weights": "w"}, {"weights": W}),
            ({"spacing": "even"}, {"binspos": "es"}),
            ({"ci": "conventional"}, {"ci": (0, 0)}),
        ],
    )
    def test_dots_and_intervals(self, options, theirs):
        ours, (dots, ci) = OURS.binscatter("x", "y", bins=8, **options), self.run(**theirs)
        assert_same(ours["x"], dots.x)
        assert_same(ours, dots.fit)
        assert_same(ours["ci_lower"], np.minimum(ci.ci_l, dots.fit))
        assert_same(ours["ci_upper"], np.maximum(ci.ci_r, dots.fit))

    def test_clusters_use_t(self):
        ours, (_, ci) = OURS.binscatter("x", "y", bins=8, cluster="g"), self.run(cluster=G)
        wider = stats.t.ppf(0.975, CLUSTERS - 1) / stats.norm.ppf(0.975)
        assert_same(ours["ci_upper"] - ours["ci_lower"], (ci.ci_r - ci.ci_l) * wider)

    def test_number_of_bins_is_close(self):
        assert_same(OURS.binscatter("x", "y").height, binsregselect(Y, X).nbinsdpi, 0.25)


class TestBaseR:
    @pytest.mark.parametrize("column", ["x", "skewed"])
    def test_default_density(self, column):
        x = FRAME[column].to_numpy()
        nrd0 = 0.9 * min(x.std(ddof=1), stats.iqr(x) / 1.34) * N**-0.2
        assert_same(OURS.density(column, bandwidth="silverman", at=AT), stats.norm.pdf(AT[:, None], x, nrd0).mean(1))

    @pytest.mark.parametrize(("kernel", "c"), [(kernel, c) for kernel, _, c in KERNELS])
    def test_bw_is_the_kernels_sd(self, kernel, c):
        at = np.linspace(-4, 4, 8001)
        curve = kde(pl.DataFrame({"x": [0.0]})).density("x", kernel=kernel, bandwidth=c * 0.5, at=at, ci=None)
        assert_same(sqrt(np.trapezoid(at**2 * curve["estimate"].to_numpy(), at)), 0.5, 2e-3)

    def test_sheather_jones(self):
        scale, distances = min(X.std(ddof=1), stats.iqr(X) / 1.349), (X[:, None] - X).ravel()

        def functional(order, pilot):
            u = distances / pilot
            terms = np.polynomial.HermiteE.basis(order)(u) * stats.norm.pdf(u)
            return abs(terms.sum()) / (N * (N - 1) * pilot ** (order + 1))

        ratio = functional(4, 1.24 * scale * N ** (-1 / 7)) / functional(6, 1.23 * scale * N ** (-1 / 9))

        def excess(h):
            return (2 * sqrt(pi) * N * functional(4, 1.357 * ratio ** (1 / 7) * h ** (5 / 7))) ** -0.2 - h

        assert_same(rule("x", method="sheather_jones"), optimize.brentq(excess, 0.1, 1, xtol=1e-5), 2e-3)

    @pytest.mark.parametrize(
        ("kernel", "c", "shape"),
        [("uniform", 0.5, stats.uniform(-0.5, 1)), ("gaussian", 0.3707, stats.norm(0, 0.25 / stats.norm.ppf(0.75)))],
    )
    def test_ksmooth_has_quartiles_at_a_quarter_of_its_bandwidth(self, kernel, c, shape):
        weights = shape.pdf((AT[:, None] - X) / 1.2)
        assert_same(OURS.nw("x", "y", kernel=kernel, bandwidth=c * 1.2, at=AT), weights @ Y / weights.sum(1), 1e-4)


class TestKernSmooth:
    @pytest.fixture
    def port(self):
        return pytest.importorskip("r2py_kernsmooth")  # in the benchmark group

    def test_bandwidths(self, port):
        assert_same(rule("x"), port.dpik(X), 0.005)
        assert_same(rule("x", "y"), port.dpill(X, Y), 0.2)

    def test_bkde(self, port):
        theirs = port.bkde(X, bandwidth=0.4)
        assert_same(OURS.density("x", bandwidth=0.4, at=theirs["x"]), theirs["y"], 2e-3)

    def test_locpoly(self, port):
        theirs, inner = port.locpoly(X, Y, bandwidth=0.4), slice(80, -80)  # its binning drops the largest row
        assert_same(OURS.locpoly("x", "y", bandwidth=0.4, at=theirs["x"][inner]), theirs["y"][inner], 2e-3)
