"""Rendering of the HTML report."""

from datetime import date

from bokeh.embed import components
from bokeh.resources import Resources
from jinja2 import Environment, PackageLoader, StrictUndefined

from hvacf.report import charts
from hvacf.report.coverage import COVERAGE_K, CoverageStatistics
from hvacf.report.projection import PoincareProjection
from hvacf.report.samples import RecommendationSamples
from hvacf.report.summary import METRIC_LABELS, RANKER_NAMES, SEGMENT_LABELS, describe_result
from hvacf.serving.published_run import PublishedRun
from hvacf.serving.serving_index import get_index_directory
from hvacf.warehouse.registry.runs import read_runs
from hvacf.warehouse.registry.stage_log import read_stage_results
from hvacf.warehouse.registry.stage_results import RunSummary, TrainResult
from hvacf.warehouse.warehouse import Warehouse

MAX_HISTORY_RUN_COUNT = 120

TEMPLATE_ENVIRONMENT = Environment(
    loader=PackageLoader("hvacf.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATE_ENVIRONMENT.globals.update(
    COVERAGE_K=COVERAGE_K,
    METRIC_LABELS=METRIC_LABELS,
    RANKER_NAMES=RANKER_NAMES,
    SEGMENT_LABELS=SEGMENT_LABELS,
    describe_result=describe_result,
)


def find_retained_run(warehouse: Warehouse, run_date: date) -> PublishedRun | None:
    """Return the last run of `run_date` in `warehouse`, or None if there is none or its serving index is deleted."""
    records = [record for record in read_runs(warehouse) if record.run_date == run_date]
    if not records or not get_index_directory(warehouse, records[-1].serving_index_name).exists():
        return None
    return PublishedRun.from_record(warehouse, records[-1])


def render_report(warehouse: Warehouse, summary: RunSummary, show_ids: bool = False) -> bytes:
    """Return the HTML report of `summary` and its run in `warehouse`. It contains user ids only if `show_ids`.

    Every section limits its rows and characters, so the size does not grow with the dataset.
    """
    all_train_results = sorted(read_stage_results(warehouse, TrainResult).items())
    train_history = {run_date: result for run_date, result in all_train_results if run_date <= summary.run_date}
    train_result = _find_train_result(summary, train_history)
    charts_by_name = _plot_accuracy_charts(train_result, train_history) if train_result else {}

    samples = None
    coverage_statistics = None
    if run := find_retained_run(warehouse, summary.run_date):
        samples = RecommendationSamples.from_run(run, show_ids)
        coverage_statistics = CoverageStatistics.from_run(run)
        charts_by_name["popularity_bias"] = charts.plot_popularity_bias(coverage_statistics)
        charts_by_name["projection"] = charts.plot_projection(PoincareProjection.from_run(run))

    chart_script, chart_divs = components(charts_by_name) if charts_by_name else ("", {})
    html = TEMPLATE_ENVIRONMENT.get_template("report.html").render(
        summary=summary,
        validation=train_result.validation if train_result else None,
        samples=samples,
        coverage_statistics=coverage_statistics,
        chart_divs=chart_divs,
        chart_script=chart_script,
        bokeh_script=Resources("inline", components=["bokeh"], log_level="warn").render_js(),
    )
    return html.encode()


def _find_train_result(summary: RunSummary, train_history: dict[date, TrainResult]) -> TrainResult | None:
    """Return the train result of `summary`, or else the one in `train_history` of the model that it scored with."""
    if summary.train or not summary.score:
        return summary.train
    model_version = summary.score.model_version
    return next((result for result in train_history.values() if result.model_version == model_version), None)


def _plot_accuracy_charts(train_result: TrainResult, train_history: dict[date, TrainResult]) -> dict[str, charts.Chart]:
    charts_by_name = {"training_losses": charts.plot_training_losses(train_result)}
    if train_result.validation:
        validations = [(run_date, result.validation) for run_date, result in train_history.items() if result.validation]
        charts_by_name["recall_history"] = charts.plot_recall_history(dict(validations[-MAX_HISTORY_RUN_COUNT:]))
        charts_by_name["validation_scores"] = charts.plot_validation_scores(train_result.validation.scores)
    return charts_by_name
