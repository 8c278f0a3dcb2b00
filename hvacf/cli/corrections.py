"""The commands that remove data from a warehouse."""

from typing import Annotated

import typer
from typer import Argument

from hvacf.cli import display, options
from hvacf.cli.context import open_context

app = typer.Typer()


@app.command("retract")
def retract_command(
    warehouse: options.Warehouse,
    batch: Annotated[str | None, Argument(help="A batch's id or file. Without it, the batches are listed.")] = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Remove the events that were loaded from one file, and publish lists without them."""
    with open_context(warehouse, config, overrides) as context:
        from hvacf.pipeline.corrections import retract_and_republish
        from hvacf.pipeline.ingest.batches import read_batches

        if batch is None:
            display.show_batches(read_batches(context.warehouse))
            return
        result = retract_and_republish(context, batch)
    display.console.print(f"{result.removed_count:,} events removed. Run `hvacf run` to train without them.")
    if result.outcome:
        display.show_outcome(result.outcome)
    else:
        display.console.print("No lists are published.")
