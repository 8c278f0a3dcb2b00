"""The `hvacf` command."""

import os
import sys
from typing import Annotated

import typer

from hvacf import __version__
from hvacf.cli import config, corrections, fetch, models, operations, pipeline, privacy, search, study
from hvacf.errors import HvacfError, sanitize_text

app = typer.Typer(
    help="A nightly fashion recommender.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
app.add_typer(pipeline.app)
app.add_typer(search.app)
app.add_typer(study.app)
app.add_typer(operations.app)
app.add_typer(corrections.app)
app.add_typer(privacy.app)
app.add_typer(config.app, name="config")
app.add_typer(fetch.app, name="fetch")
app.add_typer(models.app, name="models")


@app.callback(invoke_without_command=True)
def _handle_global_options(
    show_version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    if show_version:
        print(f"hvacf {__version__}")
        raise typer.Exit


def main(*subcommand: str) -> None:
    """Run `subcommand`, which the scripts in `jobs/` give, with the arguments in `sys.argv`, and exit.

    An error that the user can correct is printed as one line, unless HVACF_TRACEBACK is set.
    """
    try:
        app([*subcommand, *sys.argv[1:]], prog_name="hvacf")
    except Exception as error:
        from deltalake.exceptions import DeltaError

        if os.getenv("HVACF_TRACEBACK") or not isinstance(error, HvacfError | OSError | DeltaError):
            raise
        sys.exit(f"error: {' '.join(sanitize_text(str(error)).split())}")
