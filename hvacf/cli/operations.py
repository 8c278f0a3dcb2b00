"""The commands that inspect and maintain a warehouse."""

from typing import Annotated

import typer
from typer import Option

from hvacf.cli import display, options
from hvacf.cli.context import open_context
from hvacf.errors import HvacfError, sanitize_text

app = typer.Typer()


@app.command("report")
def report_command(
    warehouse: options.Warehouse,
    run_date: options.RunDate = None,
    output: Annotated[str | None, Option("--output", help="By default, reports/<date>.html in the warehouse.")] = None,
    show_ids: Annotated[
        bool, Option("--show-ids", help="Show the sample customers' ids, in a file outside the warehouse.")
    ] = False,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Show a run's summary and write its HTML report. By default, the live run's."""
    with open_context(warehouse, config, overrides, run_date) as context:
        from hvacf.pipeline.report import rewrite_report
        from hvacf.warehouse.registry.runs import get_live_run
        from hvacf.warehouse.registry.stage_log import read_run_summary

        live_run = get_live_run(context.warehouse)
        if live_run and not run_date:
            context = context.with_date(live_run.run_date)
        report = rewrite_report(context, output, show_ids)
    display.show_summary(read_run_summary(context.warehouse, context.run_date))
    display.show_report_location(report)


@app.command("maintain")
def maintain_command(
    warehouse: options.Warehouse, config: options.Config = None, overrides: options.Overrides = None
) -> None:
    """Prune old models, triplets and snapshots, compact small files and vacuum."""
    with open_context(warehouse, config, overrides) as context:
        from hvacf.pipeline.operations.maintain import maintain_warehouse

        result = maintain_warehouse(context.warehouse, context.settings.maintenance)
    counts = {
        "models pruned": result.pruned_model_count,
        "dates of triplets pruned": result.pruned_triplet_date_count,
        "snapshots pruned": result.pruned_snapshot_count,
        "dates of lists pruned": result.pruned_list_date_count,
        "files compacted": result.compacted_file_count,
        "files vacuumed": result.vacuumed_file_count,
    }
    display.console.print(", ".join(f"{count:,} {label}" for label, count in counts.items() if count is not None))


@app.command("repair")
def repair_command(
    warehouse_uri: options.Warehouse, config: options.Config = None, overrides: options.Overrides = None
) -> None:
    """Restore damaged files from their copies, and remove what is lost so that it can be loaded again."""
    from hvacf.config import load_settings
    from hvacf.pipeline.operations.repair import repair_warehouse
    from hvacf.storage import Location
    from hvacf.warehouse.warehouse import Warehouse

    settings = load_settings(config, overrides or ())
    # Not `from_uri`, which refuses a damaged warehouse.json.
    warehouse = Warehouse(Location.from_uri(warehouse_uri), lease_wait_seconds=settings.lease_wait_seconds)
    notes = repair_warehouse(warehouse)
    conclusion = "Repaired: load any lost inputs again, then run `hvacf run`" if notes else "No damage found"
    for line in (*notes, conclusion):
        display.console.print(sanitize_text(line), markup=False, soft_wrap=True)


@app.command("doctor")
def doctor_command(
    warehouse_uri: Annotated[str | None, Option("--warehouse", help="Also check this warehouse's storage.")] = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Check Java, Spark, the Inception weights, Horovod, the GPU and storage."""
    from hvacf.config import load_settings
    from hvacf.pipeline.operations.doctor import run_checks
    from hvacf.warehouse.warehouse import Warehouse

    settings = load_settings(config, overrides or ())
    warehouse = Warehouse.from_uri(warehouse_uri) if warehouse_uri else None
    failed_names = []
    for check in run_checks(settings, warehouse):
        style = None
        if check.status == "failed":
            failed_names.append(check.name)
            style = "red"
        display.console.print(f"{check.status:8}{check.name:19}{check.detail}", style=style, soft_wrap=True)
    if failed_names:
        raise HvacfError(f"these checks failed: {', '.join(failed_names)}")
