"""Progress bars and tables for the terminal."""

import json
from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from hvacf.errors import sanitize_text

if TYPE_CHECKING:
    from hvacf.pipeline.context import RunContext
    from hvacf.pipeline.ingest.batches import BatchRecord
    from hvacf.pipeline.runner import RunOutcome
    from hvacf.pipeline.settings import EffectiveSetting
    from hvacf.retrieval.validation_report import ValidationReport
    from hvacf.serving.api import LiveModel
    from hvacf.serving.search.explain import Explanation, Term
    from hvacf.sources.synthetic.generator import SyntheticDataset
    from hvacf.storage import Location
    from hvacf.warehouse.registry.model_log import GateDecision
    from hvacf.warehouse.registry.stage_results import RunSummary, StageResult

MAX_EXPLANATION_TERMS = 8

# Without markup, a title or a path in square brackets stays text.
console = Console(markup=False, highlight=False, emoji=False)


def create_progress() -> Progress:
    """Return progress bars on standard error, disabled unless that is a terminal."""
    error_console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        TimeElapsedColumn(),
        console=error_console,
        redirect_stdout=console.is_terminal,
        transient=True,
        disable=not error_console.is_terminal,
    )


def show_outcome(outcome: RunOutcome) -> None:
    """Print the stage results and the report's location from `outcome`."""
    show_summary(outcome.summary)
    show_report_location(outcome.report)


def show_summary(summary: RunSummary) -> None:
    """Print the stage results in `summary`."""
    _show_results(summary.run_date, summary.results)


def show_stage(context: RunContext, result: StageResult) -> None:
    """Print the `result` of one stage that ran in `context`."""
    _show_results(context.run_date, [result])


def show_report_location(report: Location) -> None:
    """Print where the HTML `report` was written."""
    console.print(f"The report is {report}", soft_wrap=True)


def _show_results(run_date: date, results: Sequence[StageResult]) -> None:
    from hvacf.report.summary import describe_result
    from hvacf.warehouse.registry.stage_results import GateResult, TrainResult

    table = _create_table(f"Run of {run_date}", "Stage", "Seconds", "Result")
    for result in results:
        table.add_row(result.stage_name, f"{result.duration_seconds:.1f}", "\n".join(describe_result(result)))
    console.print(table)
    for result in results:
        if isinstance(result, TrainResult) and result.validation:
            _show_validation(result.validation)
        if isinstance(result, GateResult) and not result.is_approved:
            warning = f"the gate refused {result.candidate_version} ({result.reason}), so an earlier model serves"
            console.print(f"WARNING: {warning}.", style="bold red", soft_wrap=True)


def _show_validation(report: ValidationReport) -> None:
    from hvacf.report.summary import METRIC_LABELS, RANKER_NAMES, SEGMENT_LABELS

    rankers = {name.replace("_", " "): getattr(report, name) for name in RANKER_NAMES}
    title = f"Validation at {report.k}: {report.user_count:,} returning customers"
    overall_table = _create_table(title, "", *METRIC_LABELS.values())
    for label, metrics in rankers.items():
        overall_table.add_row(label, *(f"{getattr(metrics, name):.4f}" for name in METRIC_LABELS))

    segment_table = _create_table(f"Recall@{report.k} by", "", "Purchases", *rankers)
    for field_name, label in SEGMENT_LABELS.items():
        for segment, model_metrics in getattr(report.model, field_name).items():
            recalls = (f"{getattr(metrics, field_name)[segment].recall:.4f}" for metrics in rankers.values())
            segment_table.add_row(f"{label}: {segment}", f"{model_metrics.interaction_count:,}", *recalls)
    console.print(overall_table, segment_table)


def show_settings(settings: list[EffectiveSetting]) -> None:
    """Print each of `settings` as a TOML assignment, with its source in a comment."""
    for key, value, source in settings:
        text = "unset" if value is None else json.dumps(value, ensure_ascii=False)
        console.print(sanitize_text(f"{key} = {text}  # {source}"), soft_wrap=True)


def show_models(decisions: list[GateDecision], live_version: str | None) -> None:
    """Print the gate's `decisions`, newest first, with `live_version` marked."""
    table = _create_table("Models", "Version", "Status", "Lift", "Reason")
    table.columns[0].no_wrap = True
    for decision in reversed(decisions):
        status = "live" if decision.model_version == live_version else decision.status
        lift = "" if decision.lift is None else f"{decision.lift:.2f} ± {decision.lift_error:.2f}"
        table.add_row(decision.model_version, status, lift, decision.reason)
    console.print(table)


def show_batches(batches: list[BatchRecord]) -> None:
    """Print those of `batches` that can be retracted."""
    table = _create_table("Loaded batches", "Batch", "Run date", "Rows", "File")
    table.columns[0].no_wrap = True
    table.columns[3].overflow = "fold"
    for batch in batches:
        if batch.can_retract:
            table.add_row(batch.batch_id, str(batch.run_date), f"{batch.row_count:,}", _format_cell(batch.file))
    console.print(table)


def show_sample_recommendations(dataset: SyntheticDataset, model: LiveModel, user_count: int = 3, k: int = 5) -> None:
    """Print the last `k` purchases and the top `k` items from `model` for `user_count` users of `dataset`."""
    titles = dict(zip(dataset.items.item_id, dataset.items.title, strict=True))
    events = dataset.interactions
    table = _create_table("Sample lists", "Customer", "Last bought", "Recommended")
    for user_id in events.user_id.unique()[:user_count]:
        purchased_titles = [titles[item_id] for item_id in events.item_id[events.user_id == user_id].unique()[-k:]]
        recommended_titles = [titles[recommendation.item_id] for recommendation in model.recommend(user_id, k)]
        table.add_row(user_id, "\n".join(purchased_titles), "\n".join(recommended_titles), end_section=True)
    console.print(table)


def show_search_results(rows: list[dict[str, Any]]) -> None:
    """Print `rows` as a table, without the columns that are null in every row."""
    if not rows:
        console.print("Nothing matches.")
        return
    column_names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    table = _create_table("", *(name.capitalize() for name in column_names))
    for column in table.columns:
        column.overflow = "fold"  # a truncated id is useless
    for row in rows:
        table.add_row(*(f"{row[name]:.3f}" if name == "score" else _format_cell(row[name]) for name in column_names))
    console.print(table)


def show_explanation(explanation: Explanation) -> None:
    """Print the score in `explanation` and its largest terms."""
    console.print(f"Score {explanation.score:.3f}")
    _show_terms("From the customer's side", explanation.customer, show_remainder=True)
    _show_terms("From the item's side", explanation.item, show_remainder=True)
    similarity_title = "Past purchases by similarity to the item (not terms of this model's score)"
    _show_terms(similarity_title, explanation.alike, show_remainder=False)


def _show_terms(title: str, terms: list[Term], show_remainder: bool) -> None:
    if not terms:
        return
    largest_terms = sorted(terms, key=lambda term: -abs(term.amount))[:MAX_EXPLANATION_TERMS]
    table = _create_table(title, "Amount", "Kind", "")
    remaining_amounts = []
    for term in terms:
        if term in largest_terms:
            table.add_row(f"{term.amount:+.3f}", term.kind, _format_cell(f"{term.name}  {term.title or ''}"))
        else:
            remaining_amounts.append(term.amount)
    if remaining_amounts and show_remainder:
        table.add_row(f"{sum(remaining_amounts):+.3f}", "", f"{len(remaining_amounts)} smaller terms")
    console.print(table)


def show_markdown(text: str) -> None:
    """Print the Markdown `text`, formatted."""
    from rich.markdown import Markdown  # slow to import

    console.print(Markdown(text))


def _format_cell(value: object) -> str:
    return "" if value is None else sanitize_text(str(value))


def _create_table(title: str, *columns: str) -> Table:
    return Table(
        *columns, title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, min_width=len(title)
    )
