"""`hvacf config`: inspect the settings."""

import typer

from hvacf.cli import display, options
from hvacf.cli.context import open_context

app = typer.Typer(help="Inspect the settings.", no_args_is_help=True)


@app.command("show")
def show_command(
    warehouse: options.Warehouse, config: options.Config = None, overrides: options.Overrides = None
) -> None:
    """Print the settings that a command with these options would use, and where each comes from."""
    with open_context(warehouse, config, overrides) as context:
        from hvacf.pipeline.settings import list_effective_settings

        settings = list_effective_settings(context, config, overrides or [])
    display.show_settings(settings)
