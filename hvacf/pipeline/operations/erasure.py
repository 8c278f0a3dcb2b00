"""The steps that `forget` and `purge` share, so that what they remove survives in no file of the warehouse."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from hvacf.pipeline.context import RunContext
from hvacf.pipeline.report import write_report
from hvacf.pipeline.train import get_training_lock_name
from hvacf.storage import Location
from hvacf.warehouse import tables
from hvacf.warehouse.registry.artifact import MANIFEST_FILE_NAME
from hvacf.warehouse.registry.models import MODELS_DIRECTORY_NAME, get_model_directory
from hvacf.warehouse.registry.runs import get_live_run
from hvacf.warehouse.warehouse import Warehouse

DERIVED_DIRECTORY_NAMES = ("checkpoints", "reports")


def lock_warehouse(warehouse: Warehouse) -> AbstractContextManager[None]:
    """Return a context that excludes every other writer of `warehouse`, including the training of any date."""
    training_locks = [get_training_lock_name(run_date) for run_date in warehouse.list_dates(tables.TRIPLETS)]
    return warehouse.lock_tables(*tables.ALL_TABLES, *training_locks)


def collect_model_directories(warehouse: Warehouse) -> list[Location]:
    """Delete the models of `warehouse` whose save was interrupted, and return the directories of the others."""
    directories = []
    for entry in (warehouse.root / MODELS_DIRECTORY_NAME).list_entries():
        directory = get_model_directory(warehouse, entry.base_name)
        if (directory / MANIFEST_FILE_NAME).exists():
            directories.append(directory)
        else:
            directory.delete()
    return directories


def delete_stale_copies(warehouse: Warehouse, changed_tables: Sequence[tables.Table]) -> int:
    """Delete the checkpoints and reports of `warehouse`, and the files of all earlier versions of `changed_tables`.

    Return the number of table files deleted. The models must have been rewritten before: a process that serves one
    loads it again when it sees the purged versions change.
    """
    for directory_name in DERIVED_DIRECTORY_NAMES:
        (warehouse.root / directory_name).delete()
    warehouse.mark_purged(*changed_tables)
    return sum(warehouse.vacuum_table(table, retention_hours=0) for table in changed_tables)


def rewrite_live_report(context: RunContext) -> Location | None:
    """Write the report of the live run of `context` again, and return its location, or None if no run is live."""
    live_run = get_live_run(context.warehouse)
    return write_report(context.with_date(live_run.run_date)) if live_run else None
