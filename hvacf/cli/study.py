"""`hvacf study`: compare or tune models on a warehouse's own events."""

from enum import StrEnum
from typing import Annotated

import typer
from typer import Option

from hvacf.cli import display, options
from hvacf.cli.context import open_context
from hvacf.errors import HvacfError

app = typer.Typer()


class SplitMode(StrEnum):
    """The values of `--split`."""

    GLOBAL = "global"
    PER_USER = "per-customer"


@app.command("study")
def study_command(
    warehouse: options.Warehouse,
    quick: Annotated[bool, Option("--quick", help="Use a smaller grid and one seed.")] = False,
    model_names: Annotated[list[str] | None, Option("--model", help="Study only this model. Repeatable.")] = None,
    tuned_model_name: Annotated[
        str | None, Option("--tune", metavar="MODEL", help="Tune one model, and write its settings file.")
    ] = None,
    split: Annotated[
        SplitMode, Option("--split", help="Split 7:1:2 by time over the whole log, or over each customer's history.")
    ] = SplitMode.GLOBAL,
    output: Annotated[
        str | None, Option("--output", help="A directory for the results. By default, under studies/.")
    ] = None,
    run_date: options.RunDate = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Reproduce the HVACF paper's tables and figures on the ingested events. Run it again to resume."""
    if tuned_model_name and model_names:
        raise HvacfError("give --tune or --model, not both")
    with open_context(warehouse, config, overrides, run_date) as context:
        from hvacf.pipeline.study import run_study, tune_model

        if tuned_model_name:
            file, markdown = tune_model(context, tuned_model_name, split.value, quick, output)
            closing_line = f"Use it with --config {file}"
        else:
            file, markdown = run_study(context, model_names or [], split.value, quick, output)
            closing_line = f"The study is {file}"
    display.show_markdown(markdown.partition("## Figure 2")[0])  # a terminal cannot show the figures
    display.console.print(closing_line, soft_wrap=True)
