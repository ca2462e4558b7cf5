"""The stated limits. Each is well above what an analysis needs."""

from polars_kde.exceptions import KdeError

# A request past these is refused.
GRID_POINTS = 2_000_000  # in one group's grid, over all its axes
RESULT_ROWS = 200_000_000
HISTOGRAM_BINS = 1_000_000
SCATTER_BINS = 2_000
COLUMNS = 20  # of x
DEFAULT_GRID_COLUMNS = 5  # with more, 10,000 points leave under five on each axis
LOCAL_DEGREE = 8
LOCAL_COEFFICIENTS = 100  # of one local fit in several columns
SERIES_DEGREE = 30
SPLINE_DEGREE = 10
KNOTS = 1_000
CONTROL_LEVELS = 1_000  # of all categorical controls together
SERIES_COEFFICIENTS = 2_000
SCORED_BANDWIDTHS = 10_000
FOLDS = 500
REFLECTED_WIDTH = 100  # a bandwidth, in distances between two reflecting bounds

# The engine keeps within these by itself.
AUTO_SCATTER_BINS = 1_000
AUTO_ABSORBED_BINS = 60  # fixed effects are taken out of every bin's column, over all the rows
RULE_BINS = 10_000  # chosen by a histogram rule
LEAST_SPREAD = 1e-140  # of x, so that its variance is still a float
LIGHTEST_WEIGHT = 1e-150  # relative to the heaviest in its group, so that its square is still a float
SPLINE_SPAN = 1e25  # of x, over that of its bulk; past this the powers of the bulk underflow
SURFACE_SPAN = 10**12  # the same for a polynomial in several columns, past which rounding hides the bulk


def check_result_rows(rows: float) -> None:
    if rows > RESULT_ROWS:
        raise KdeError(
            f"the result would have {rows:,.0f} rows, and the limit is {RESULT_ROWS:,}; "
            "ask for fewer points, bins or draws, or for fewer groups at a time"
        )
