"""The report's Bokeh charts. Titles and tags are passed only as data, which Bokeh renders as plain text."""

from collections.abc import Iterable
from datetime import date, datetime, time
from typing import Any

import numpy as np
from bokeh.models import ColumnDataSource, DatetimeTickFormatter, HoverTool, NumeralTickFormatter, WheelZoomTool
from bokeh.palettes import Category10_10
from bokeh.plotting import figure

from hvacf.data.arrays import FloatArray
from hvacf.report.coverage import COVERAGE_K, ITEM_FRACTIONS, CoverageStatistics
from hvacf.report.projection import COLORED_TAG_COUNT, PoincareProjection
from hvacf.report.summary import RANKER_NAMES
from hvacf.retrieval.validation_report import EpochScores, ValidationReport
from hvacf.warehouse.registry.stage_results import TrainResult

Chart = Any  # a Bokeh figure, whose stubs omit most of its properties
Series = tuple[Iterable[Any], Iterable[float]]  # x values and y values

LINE_COLORS = ("#b3264f", "#2b7a8c", "#a9a29a")
TEXT_COLOR = "#26211d"
TAG_COLORS = [*Category10_10[:7], *Category10_10[8:], "#cfc9c1"]  # grey is last, for all remaining tags
SELECTION_METRIC_LABELS = {"auc": "AUC", "ndcg": "NDCG@100"}
MAX_TOOLTIP_LENGTH = 80
MAX_TAG_LABEL_LENGTH = 30
TAG_LABEL_SIZE = (0.24, 0.06)  # width and height, in disc radii
MILLIS_PER_WEEK = 7 * 86_400_000


def plot_recall_history(validations: dict[date, ValidationReport]) -> Chart:
    """Return a chart of each ranker's recall in `validations`, by run date."""
    run_times = [datetime.combine(run_date, time()) for run_date in validations]
    series: dict[str, Series] = {}
    for ranker_name in RANKER_NAMES:
        recalls = [getattr(validation, ranker_name).recall for validation in validations.values()]
        series[ranker_name.replace("_", " ")] = (run_times, recalls)
    chart = _plot_lines("Validation Recall@20, night by night", "", series, "bottom_left", x_axis_type="datetime")
    chart.y_range.start = 0
    chart.xaxis.formatter = DatetimeTickFormatter(days="%d %b")
    chart.x_range.default_span = MILLIS_PER_WEEK
    return chart


def plot_training_losses(train_result: TrainResult) -> Chart:
    """Return a chart of the loss by epoch, for the final fit and the validation fit of `train_result`."""
    losses_by_fit = {"all history": train_result.losses}
    if train_result.validation:
        losses_by_fit["before the validation cut"] = train_result.validation.losses
    series: dict[str, Series] = {
        label: (range(1, len(losses) + 1), losses) for label, losses in losses_by_fit.items() if losses
    }
    return _plot_by_epoch("Training loss", series, "top_right")


def plot_validation_scores(scores: EpochScores) -> Chart:
    """Return a chart of the selection metric in `scores`, by epoch."""
    label = SELECTION_METRIC_LABELS[scores.criterion]
    series: dict[str, Series] = {label: (scores.by_epoch_count.keys(), scores.by_epoch_count.values())}
    return _plot_by_epoch("Validation, which picks the epochs", series, "bottom_right")


def plot_popularity_bias(statistics: CoverageStatistics) -> Chart:
    """Return a chart of the cumulative recommendation and sales curves in `statistics`."""
    series: dict[str, Series] = {
        f"places in the top {COVERAGE_K}": (ITEM_FRACTIONS, statistics.recommendation_curve),
        "recent sales": (ITEM_FRACTIONS, statistics.sales_curve),
    }
    x_label = "items on offer, best sellers first"
    chart = _plot_lines("Who gets the places", x_label, series, "bottom_right", show_markers=False)
    chart.axis.formatter = NumeralTickFormatter(format="0%")
    return chart


def plot_projection(projection: PoincareProjection) -> Chart:
    """Return a zoomable scatter plot of the items and tags of `projection`, with tooltips."""
    chart = _create_disc_chart()
    item_colors = [TAG_COLORS[color_index] for color_index in projection.item_color_indices]
    tag_colors = [TAG_COLORS[min(tag_index, COLORED_TAG_COUNT)] for tag_index in range(len(projection.tags))]
    item_source = _create_point_source(projection.item_points, projection.item_titles, item_colors)
    tag_source = _create_point_source(projection.tag_points, projection.tags, tag_colors)
    renderers = [
        chart.scatter("x", "y", source=item_source, color="color", size=6, alpha=0.65, line_width=0, name="items"),
        chart.scatter(
            "x", "y", source=tag_source, marker="diamond", fill_color="color", line_color=TEXT_COLOR, size=15
        ),
    ]
    _add_tag_labels(chart, projection)
    chart.add_tools(HoverTool(renderers=renderers, tooltips="@name", limit=5, visible=False))
    return chart


def _plot_lines(
    title: str, x_label: str, series: dict[str, Series], legend_location: str, show_markers: bool = True, **options: Any
) -> Chart:
    chart: Chart = figure(
        title=title, x_axis_label=x_label, height=270, sizing_mode="stretch_width", tools="", **options
    )
    for (label, (x_values, y_values)), color in zip(series.items(), LINE_COLORS, strict=False):
        line = chart.line(list(x_values), list(y_values), legend_label=label, color=color, line_width=2)
        chart.add_tools(HoverTool(renderers=[line], tooltips=[(label, "@y{0.0000}")]))
        if show_markers:
            chart.scatter(list(x_values), list(y_values), color=color, size=6)
    chart.toolbar_location = None
    chart.outline_line_color = None
    chart.xgrid.visible = False
    chart.axis.axis_label_text_font_style = "normal"
    chart.axis.minor_tick_line_color = None
    chart.legend.update(location=legend_location, border_line_color=None, background_fill_alpha=0.6)
    return chart


def _plot_by_epoch(title: str, series: dict[str, Series], legend_location: str) -> Chart:
    chart = _plot_lines(title, "epoch", series, legend_location)
    chart.xaxis.ticker.min_interval = 1
    return chart


def _create_disc_chart() -> Chart:
    """Return a chart of the empty unit disc, with rings at equal hyperbolic distances."""
    zoom_tool = WheelZoomTool(zoom_on_axis=False)
    options: dict[str, Any] = {
        "tools": ["pan", zoom_tool, "box_zoom", "reset"],
        "toolbar_location": "above",
        "x_range": (-1.05, 1.05),
        "y_range": (-1.05, 1.05),
        "sizing_mode": "scale_width",
        "aspect_ratio": 1,
        "max_width": 860,
        "align": "center",
    }
    chart: Chart = figure(**options)
    chart.toolbar.logo = None
    chart.toolbar.active_scroll = zoom_tool
    chart.axis.visible = False
    chart.grid.visible = False
    chart.outline_line_color = None
    ring_radii = np.tanh(np.arange(5, 0, -1) / 2)
    chart.circle(0, 0, radius=[1, *ring_radii], fill_color="#faf8f5", line_color="#e4dfd8")
    return chart


def _create_point_source(points: FloatArray, names: list[str], colors: list[str]) -> ColumnDataSource:
    x, y = points.T.astype(np.float32)
    return ColumnDataSource({"x": x, "y": y, "name": [name[:MAX_TOOLTIP_LENGTH] for name in names], "color": colors})


def _add_tag_labels(chart: Chart, projection: PoincareProjection) -> None:
    tag_indices = _select_non_overlapping_labels(projection.tag_points)
    x, y = projection.tag_points[tag_indices].T
    tag_values = [projection.tags[index].partition("=")[2] for index in tag_indices]
    chart.text(
        x,
        y,
        [value[:MAX_TAG_LABEL_LENGTH] for value in tag_values],
        y_offset=-10,
        text_align="center",
        text_font_size="12px",
        text_color=TEXT_COLOR,
        background_fill_color="white",
        background_fill_alpha=0.75,
        padding=2,
        border_radius=3,
    )


def _select_non_overlapping_labels(points: FloatArray) -> list[int]:
    """Return the indices of the `points` whose label overlaps no label selected before it."""
    selected_indices: list[int] = []
    for index, point in enumerate(points):
        if all((np.abs(point - points[other]) > TAG_LABEL_SIZE).any() for other in selected_indices):
            selected_indices.append(index)
    return selected_indices
