"""One function for each kind of result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import altair as alt
import polars as pl

from polars_kde._plot.reading import Kind, Result
from polars_kde._plot.scales import Scale, labels

GAP_STEPS = 5  # a step is a gap when it is this many times its neighbours,
GAP_BANDWIDTHS = 4  # and this many bandwidths

_BLUE = "#4c78a8"  # most marks' default, but a rule's is black
_INTERVAL = ("ci_lower", "ci_upper")
_Spec = dict[str, Any]


class _Canvas:
    """A result's rows in drawing order, and the parts of a chart that all kinds share."""

    def __init__(self, result: Result) -> None:
        self.result = result
        columns = [f"x{i}" for i in range(len(result.x))]
        rows = result.rows.drop_nulls(columns)
        self.scales = [Scale.of(rows[column], name) for column, name in zip(columns, result.x, strict=True)]
        self.groups: list[str] = []
        if keys := [f"key{i}" for i in range(len(result.keys))]:
            distinct = rows.select(keys).unique(maintain_order=True)
            self.groups = labels(distinct)
            named = distinct.with_columns(group=pl.Series(self.groups, dtype=pl.String)).with_row_index("index")
            rows = rows.join(named, on=keys, nulls_equal=True)
        else:
            rows = rows.with_columns(index=pl.lit(0), group=pl.lit(""))
        placed = {field: scale.place(column) for field, scale, column in zip("xy", self.scales, columns, strict=False)}
        self.rows = rows.sort("index", *columns).with_columns(**placed)
        self.interval = [name for name in _INTERVAL if name in rows]

    def data(self, rows: pl.DataFrame, *fields: str) -> alt.InlineData:
        """As one JSON string, which Altair neither holds to its limit on rows nor validates row by row."""
        kept = rows.drop_nulls("estimate").select("index", "group", "x", "estimate", *self.interval, *fields)
        return alt.InlineData(values=kept.write_json(), format=alt.JsonDataFormat(type="json"))

    def layer(self, mark: _Spec, **channels: _Spec) -> alt.Chart:
        if self.groups:
            scale = {"domain": self.groups, "scheme": "tableau10" if len(self.groups) <= 10 else "tableau20"}
            legend = {"title": ", ".join(self.result.keys), "symbolOpacity": 1}
            channels["color"] = {"field": "group", "type": "nominal", "scale": scale, "legend": legend}
        tips = [_number(name) for name in ("estimate", *self.interval)]
        return alt.Chart(mark=alt.MarkDef(color=_BLUE, **mark)).encode(tooltip=tips, **channels)

    def y(self, field: str, **scale: Any) -> _Spec:
        return _number(field) | {"axis": {"title": self.result.value}, "scale": scale, "stack": None}

    def uncertainty(self, mark: _Spec, scale: _Spec, **channels: _Spec) -> list[alt.Chart]:
        if not self.interval:
            return []
        return [self.layer(mark | {"clip": True}, y=self.y("ci_lower", **scale), y2={"field": "ci_upper"}, **channels)]

    def fitted_scale(self) -> _Spec:
        """An interval that rests on a row or two can be vast. It runs off the chart, so as not to flatten the rest."""
        if not self.interval or self.rows["ci_lower"].is_null().all():
            return {"zero": False}
        estimate, lower, upper = pl.col("estimate"), pl.col("ci_lower"), pl.col("ci_upper")
        room = pl.max_horizontal((estimate.max() - estimate.min()) / 2, 2 * (upper - lower).median())
        ends = self.rows.select(
            low=pl.min_horizontal(estimate, lower).min().clip(lower_bound=estimate.min() - room),
            high=pl.max_horizontal(estimate, upper).max().clip(upper_bound=estimate.max() + room),
        )
        return {"zero": False, "nice": True, "domain": list(ends.row(0))}

    def chart(self, layers: list[alt.Chart], rows: pl.DataFrame, *fields: str) -> alt.LayerChart:
        return alt.LayerChart(data=self.data(rows, *fields), layer=layers, width=480, height=300)


def _number(field: str) -> _Spec:
    return {"field": field, "type": "quantitative"}


def _usual(step: pl.Expr) -> pl.Expr:
    """The size of the steps around each one, which a few gaps in a row do not sway."""
    return step.rolling_quantile(0.5, "lower", window_size=7, min_samples=1, center=True)


def _after_gap(rows: pl.DataFrame) -> pl.Expr:
    """Whether a point follows a stretch of x that the grid skipped."""
    step = pl.col("x0").diff()
    width = pl.col("bandwidth") if "bandwidth" in rows else pl.lit(0)
    if rows.schema["x0"].is_temporal():
        step = step.dt.total_seconds(fractional=True)
        width = width.dt.total_seconds(fractional=True) if "bandwidth" in rows else width
    return (step > GAP_STEPS * _usual(step)) & (step > GAP_BANDWIDTHS * width)


def _line(canvas: _Canvas, x: _Spec, gap: pl.Expr, style: _Spec, *, dots: bool = False) -> alt.LayerChart:
    """Lines that break at each null and gap, with a dot for a point that has no neighbour to be joined to."""
    starts = (gap | pl.col("estimate").is_null()).fill_null(False) | pl.col("index").is_first_distinct()
    rows = canvas.rows.with_columns(piece=starts.over("index").cum_sum())
    rows = rows.with_columns(alone=pl.col("estimate").count().over("piece") == 1)
    scale, piece = canvas.fitted_scale(), {"field": "piece", "type": "nominal"}
    y = canvas.y("estimate", **scale)
    layers = [
        *canvas.uncertainty({"type": "area", "opacity": 0.2} | style, scale, x=x, detail=piece),
        canvas.layer({"type": "line", "strokeJoin": "round"} | style, x=x, y=y, detail=piece),
    ]
    if dots or rows["alone"].any():
        bars = [] if dots else canvas.uncertainty({"type": "rule", "opacity": 0.4}, scale, x=x)
        points = [*bars, canvas.layer({"type": "circle", "opacity": 1}, x=x, y=y)]
        layers += points if dots else [layer.transform_filter("datum.alone") for layer in points]
    return canvas.chart(layers, rows, "piece", "alone")


def curve(result: Result) -> alt.LayerChart:
    canvas = _Canvas(result)
    clocks_go_back = pl.col("x").diff() < 0
    return _line(canvas, canvas.scales[0].channel("x"), _after_gap(canvas.rows) | clocks_go_back, {})


def score(result: Result) -> alt.LayerChart:
    canvas = _Canvas(result)
    return _line(canvas, canvas.scales[0].channel("x", type="log"), pl.lit(False), {}, dots=True)


def ecdf(result: Result) -> alt.LayerChart:
    canvas = _Canvas(result)
    return _line(canvas, canvas.scales[0].channel("x", padding=8), pl.lit(False), {"interpolate": "step-after"})


def binscatter(result: Result) -> alt.LayerChart:
    canvas = _Canvas(result)
    x, scale = canvas.scales[0].channel("x", padding=12), canvas.fitted_scale()
    dots = canvas.layer({"type": "circle", "opacity": 1, "size": 40}, x=x, y=canvas.y("estimate", **scale))
    return canvas.chart([*canvas.uncertainty({"type": "rule"}, scale, x=x), dots], canvas.rows)


def _bars(canvas: _Canvas, left: pl.Expr, right: pl.Expr, opacity: float) -> alt.LayerChart:
    rows = canvas.rows.with_columns(left=left, right=right, middle=(left + right) / 2)
    channel = canvas.scales[0].channel
    mark = {"type": "rect", "opacity": opacity}
    bars = canvas.layer(
        mark, x=channel("left", padding=8), x2={"field": "right"}, y=canvas.y("estimate"), y2={"datum": 0}
    )
    whiskers = canvas.uncertainty({"type": "rule"}, {}, x=channel("middle", padding=8))
    # A stem keeps a bar in sight when it is narrower than a pixel.
    stem = {"type": "rule", "opacity": opacity, "strokeWidth": 0.5}
    stems = canvas.layer(stem, x=channel("left", padding=8), y=canvas.y("estimate"), y2={"datum": 0})
    return canvas.chart([bars, stems, *whiskers], rows, "left", "right", "middle")


def histogram(result: Result) -> alt.LayerChart:
    canvas = _Canvas(result)
    place = canvas.scales[0].place
    return _bars(canvas, place("bin_left"), place("bin_right"), 0.4 if len(canvas.groups) > 1 else 0.6)


def pmf(result: Result) -> alt.LayerChart:
    """The groups' bars stand side by side at each value."""
    canvas = _Canvas(result)
    if canvas.scales[0].labels is None:
        room = 0.8 * pl.col("x").unique().sort().diff().min().fill_null(1)
        width = room / max(len(canvas.groups), 1)
        left = pl.col("x") - room / 2 + width * pl.col("index")
        return _bars(canvas, left, left + width, 0.6)
    place = {"x": canvas.scales[0].channel("x"), "xOffset": {"field": "index", "type": "ordinal"}}
    bars = canvas.layer({"type": "bar", "opacity": 0.6}, y=canvas.y("estimate"), **place)
    return canvas.chart([bars, *canvas.uncertainty({"type": "rule"}, {}, **place)], canvas.rows)


def _with_cells(rows: pl.DataFrame, field: str) -> pl.DataFrame:
    """Each cell reaches halfway to the next point on its axis, but not across a gap."""
    point = pl.col(field)
    step = point.diff()
    half = pl.when(step > GAP_STEPS * _usual(step)).then(_usual(step)).otherwise(step) / 2
    before, after = pl.coalesce(half, half.shift(-1), 0.5), pl.coalesce(half.shift(-1), half, 0.5)
    edges = {f"{field}_from": (point - before).over("index"), f"{field}_to": (point + after).over("index")}
    return rows.join(rows.select("index", field).unique().sort("index", field).with_columns(**edges), ["index", field])


def surface(result: Result) -> alt.Chart | alt.FacetChart:
    """A heat map with a panel for each group. Points that form no grid are coloured dots."""
    canvas = _Canvas(result)
    rows, fields = canvas.rows, ["y"]
    filled = (pl.len() / pl.col("x").n_unique() / pl.col("y").n_unique()).over("index")
    numeric = all(scale.labels is None for scale in canvas.scales)
    scattered = numeric and rows.select((filled < 0.2).any()).item()
    colour = _number("estimate") | {"scale": {"scheme": "viridis"}, "legend": {"type": "gradient"}}
    channels: _Spec = {"color": colour, "tooltip": [_number("estimate")]}
    for field, scale in zip("xy", canvas.scales, strict=True):
        if scattered or scale.labels is not None:
            channels[field] = scale.channel(field)
        else:
            rows, fields = _with_cells(rows, field), [*fields, f"{field}_from", f"{field}_to"]
            channels |= {field: scale.channel(f"{field}_from"), f"{field}2": {"field": f"{field}_to"}}
    if not scattered:
        channels["stroke"] = colour  # or the seams between cells show
    size = 220 if canvas.groups else 360
    panel = alt.Chart(canvas.data(rows, *fields), width=size, height=size)
    drawn: alt.Chart = (panel.mark_circle(opacity=1) if scattered else panel.mark_rect(strokeWidth=0.7)).encode(
        **channels
    )
    if not canvas.groups:
        return drawn
    header = alt.Header(title=", ".join(result.keys))
    return drawn.facet(alt.Facet("group:N", header=header, sort=alt.EncodingSortField("index", "min")), columns=3)


DRAW: dict[Kind, Callable[[Result], alt.TopLevelMixin]] = {
    "curve": curve,
    "score": score,
    "histogram": histogram,
    "pmf": pmf,
    "ecdf": ecdf,
    "binscatter": binscatter,
    "surface": surface,
}
