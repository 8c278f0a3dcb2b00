"""The commands that remove personal data from a warehouse."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hvacf.cli import display, options
from hvacf.cli.context import open_context
from hvacf.errors import sanitize_text

app = typer.Typer()


@app.command("forget")
def forget_command(
    warehouse: options.Warehouse,
    users: Annotated[list[str] | None, Argument(help="Customer ids.")] = None,
    file: Annotated[str | None, Option("--file", help="More ids: one per line, or a table with user_id.")] = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Erase customers from every table and model, and exclude them from later loads."""
    with open_context(warehouse, config, overrides) as context:
        from hvacf.pipeline.operations.forget import forget_users
        from hvacf.sources.id_lists import read_ids
        from hvacf.warehouse.registry.erasure_list import find_key_file

        user_ids = set(users or ())
        if file:
            user_ids.update(read_ids(file, "user_id", context.settings.input))
        result = forget_users(context, list(user_ids))
    display.console.print(
        f"{result.found_user_count:,} of {len(user_ids):,} customers were found; none of them will be loaded again.",
        *(f"{row_count:,} rows removed from {table}." for table, row_count in result.removed_row_counts.items()),
    )
    _show_key_location(find_key_file(context.warehouse))
    if result.report:
        display.show_report_location(result.report)


@app.command("purge")
def purge_command(
    warehouse: options.Warehouse, config: options.Config = None, overrides: options.Overrides = None
) -> None:
    """Remove the stored customer columns that could identify a person, and the text of rejected rows."""
    with open_context(warehouse, config, overrides) as context:
        from hvacf.pipeline.operations.purge import purge_warehouse
        from hvacf.warehouse.registry.erasure_list import find_key_file

        result = purge_warehouse(context)
    lines = [f"{day}: {line}" for day, policy in result.policies.items() for line in policy.describe_columns()]
    lines.append(f"The text of {result.cleared_reject_count:,} rows was removed from rejects.")
    for version, token_count in result.removed_token_counts.items():
        lines.append(f"{token_count:,} customer tags were removed from the model {version}.")
    lines.append(
        f"Deleted {result.deleted_file_count:,} old table files, the checkpoints, the reports, "
        "and the warm starts of models that read customer tags."
    )
    for line in lines:
        display.console.print(sanitize_text(line), soft_wrap=True)
    if result.is_key_moved:
        _show_key_location(find_key_file(context.warehouse))
    if result.report:
        display.show_report_location(result.report)


def _show_key_location(key_file: Path | None) -> None:
    """Print where the key of the erasure list is: in `key_file`, or in the environment if that is None."""
    from hvacf.warehouse.registry.erasure_list import KEY_VARIABLE

    if key_file:
        message = (
            f"The key that recognises forgotten customers is {key_file}. Back it up: every other host or account that "
            f"loads data needs a copy, or its content in {KEY_VARIABLE}."
        )
    else:
        message = f"The key that recognises forgotten customers is {KEY_VARIABLE}: every host that loads data needs it."
    display.console.print(message, soft_wrap=True)
