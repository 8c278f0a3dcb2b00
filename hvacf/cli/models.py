"""`hvacf models`: list models and choose the live one."""

from typing import Annotated

import typer

from hvacf.cli import display, options
from hvacf.cli.context import open_context
from hvacf.errors import sanitize_text

app = typer.Typer(help="List, promote and roll back models.", no_args_is_help=True)


@app.command("list")
def list_command(
    warehouse: options.Warehouse, config: options.Config = None, overrides: options.Overrides = None
) -> None:
    """List every model that the gate has evaluated, newest first."""
    with open_context(warehouse, config, overrides) as context:
        from hvacf.warehouse.registry.model_log import read_decisions
        from hvacf.warehouse.registry.runs import get_live_run

        decisions = read_decisions(context.warehouse)
        live_run = get_live_run(context.warehouse)
    display.show_models(decisions, live_run.model_version if live_run else None)


@app.command("promote")
def promote_command(
    version: Annotated[str, typer.Argument(help="A version from `hvacf models list`.")],
    warehouse: options.Warehouse,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Make a model live regardless of the gate's decision, and publish lists from it."""
    with open_context(warehouse, config, overrides) as context:
        from hvacf.pipeline.runner import promote_model

        outcome = promote_model(context, version)
    display.show_outcome(outcome)


@app.command("rollback")
def rollback_command(
    warehouse: options.Warehouse, config: options.Config = None, overrides: options.Overrides = None
) -> None:
    """Withdraw the live model, and restore the one that was live before it, with lists that obey the current rules."""
    with open_context(warehouse, config, overrides) as context:
        from hvacf.pipeline.rollback import roll_back_model

        result = roll_back_model(context)
    lists = "new lists" if result.is_rescored else "its lists"
    headline = f"{result.run.model_version} is live again, with {lists} of {result.run.run_date}"
    for line in (headline, *result.notes):
        display.console.print(sanitize_text(line), soft_wrap=True)
