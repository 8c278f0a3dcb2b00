"""The last step of a run: writes its summary as JSON and its report as HTML. It does not need Spark."""

import json

from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.report.page import find_retained_run, render_report
from hvacf.storage import Location
from hvacf.warehouse.registry.stage_log import read_run_summary
from hvacf.warehouse.registry.stage_results import RunSummary


def write_report(context: RunContext) -> Location:
    """Write the summary and the report for the run date of `context`, and return the report's location."""
    summary = _write_summary(context)
    report_file = _get_report_file(context, summary)
    report_file.write_bytes(render_report(context.warehouse, summary))
    return report_file


def rewrite_report(context: RunContext, output: str | None, show_ids: bool) -> Location:
    """Write the summary again, and the report to the URI `output`; return the report's location.

    The default output is in the warehouse, or in the working directory with `show_ids`, since a stored report never
    shows user ids. If the run is no longer retained, the stored report is copied: a new one would lack its samples.
    """
    summary = _write_summary(context)
    stored_file = _get_report_file(context, summary)
    default_output = f"hvacf-report-{summary.run_date}.html" if show_ids else str(stored_file)
    output_file = Location.from_uri(output or default_output)
    if show_ids or not stored_file.exists() or find_retained_run(context.warehouse, summary.run_date):
        output_file.write_bytes(render_report(context.warehouse, summary, show_ids))
    else:
        output_file.write_bytes(stored_file.read_bytes())
    return output_file


def _get_report_file(context: RunContext, summary: RunSummary) -> Location:
    return context.warehouse.root / "reports" / f"{summary.run_date}.html"


def _write_summary(context: RunContext) -> RunSummary:
    """Write each stage's latest result for the run date to `summaries/<date>.json`, and return them."""
    summary = read_run_summary(context.warehouse, context.run_date)
    if not summary.results:
        raise HvacfError(f"nothing has run for {summary.run_date}")
    content = json.dumps(summary.model_dump(mode="json", by_alias=True), indent=2)
    (context.warehouse.root / "summaries" / f"{summary.run_date}.json").write_bytes(content.encode())
    return summary
