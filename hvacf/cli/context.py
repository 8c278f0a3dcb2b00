"""Builds the run context from the shared options."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from hvacf.cli import display

if TYPE_CHECKING:
    from hvacf.pipeline.context import RunContext


@contextmanager
def open_context(
    warehouse_uri: str,
    config: Path | None,
    overrides: list[str] | None,
    run_date: datetime | None = None,
    input_format: str | None = None,
) -> Iterator[RunContext]:
    """Yield the context for `warehouse_uri` and `run_date`, configured by `config`, `overrides` and `input_format`.

    Without `config`, the settings that the warehouse remembers apply.

    Progress goes to standard error: as bars if that is a terminal, and otherwise as log lines.
    """
    from hvacf.config import load_settings

    all_overrides = list(overrides or ())
    if input_format:
        all_overrides.append(f"input.format={input_format}")
    settings = load_settings(config, all_overrides)

    from hvacf.pipeline.context import RunContext
    from hvacf.pipeline.logs import configure_logging
    from hvacf.warehouse.warehouse import Warehouse

    with display.create_progress() as progress:
        if progress.disable:
            configure_logging()
        warehouse = Warehouse.from_uri(warehouse_uri, settings.lease_wait_seconds)
        yield RunContext(warehouse, settings, run_date and run_date.date(), progress, is_complete=config is not None)
