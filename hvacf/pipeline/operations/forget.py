"""Erases users from every table and file of a warehouse. Running it again completes an interrupted erasure."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.operations.erasure import (
    collect_model_directories,
    delete_stale_copies,
    lock_warehouse,
    rewrite_live_report,
)
from hvacf.pipeline.spark.session import translate_spark_errors
from hvacf.pipeline.spark.tables import RecordBatches, SparkTables
from hvacf.storage import Location
from hvacf.warehouse import tables
from hvacf.warehouse.registry.erasure_list import ErasureList
from hvacf.warehouse.registry.models import purge_users
from hvacf.warehouse.warehouse import Warehouse

# In order of erasure: the tables that consumers read come first.
USER_ID_TABLES = (
    tables.RECOMMENDATIONS_CURRENT,
    tables.RECOMMENDATIONS,
    tables.EVENTS,
    tables.REPEATED_EVENTS,
    tables.USERS,
)
USER_INDEX_TABLES = (tables.USER_INDEX, tables.TRIPLETS)  # emptied, since user indices must be contiguous
PURGED_TABLES = (*USER_ID_TABLES, *USER_INDEX_TABLES, tables.REJECTS)


@dataclass(frozen=True)
class ForgetResult:
    """What `forget_users` removed."""

    found_user_count: int  # of the given ids, those with a row in any table
    removed_row_counts: dict[str, int]  # by table name; tables without a removed row are omitted
    report: Location | None  # the live run's regenerated report


@dataclass(frozen=True)
class _TableMatches:
    """The rows of one table that belong to the users being erased."""

    table: tables.Table
    files: list[Location]
    user_ids: list[str]
    row_count: int


@translate_spark_errors()
def forget_users(context: RunContext, user_ids: list[str]) -> ForgetResult:
    """Erase `user_ids` from the warehouse of `context`, and add them to the erasure list, which later loads obey."""
    warehouse = context.warehouse
    distinct_ids = sorted({user_id.strip() for user_id in user_ids} - {""})
    if not distinct_ids:
        raise HvacfError("name the customers to forget, or give --file")
    if not warehouse.get_versions(*USER_ID_TABLES):
        raise HvacfError(f"{warehouse.root} holds no customers: check --warehouse")

    erased_ids = pa.array(distinct_ids, pa.string())
    with lock_warehouse(warehouse):
        erasure_list = ErasureList.add_users(warehouse, distinct_ids)
        table_matches = list(_find_user_rows(warehouse, erased_ids))
        if table_matches:
            spark_tables = SparkTables.from_context(context)
            for matches in table_matches:
                spark_tables.rewrite_files(matches.table, matches.files, partial(_drop_user_rows, erased_ids))
        _purge_rejects(warehouse, erasure_list)
        _purge_derived_data(warehouse, erased_ids)
        delete_stale_copies(warehouse, PURGED_TABLES)

    return ForgetResult(
        found_user_count=len({user_id for matches in table_matches for user_id in matches.user_ids}),
        removed_row_counts={matches.table.name: matches.row_count for matches in table_matches},
        report=rewrite_live_report(context),
    )


def _find_user_rows(warehouse: Warehouse, user_ids: pa.Array) -> Iterator[_TableMatches]:
    """Yield the matches in each of USER_ID_TABLES that has a row of `user_ids`."""
    for table in USER_ID_TABLES:
        rows = warehouse.open_dataset(table).to_table(["user_id", "__filename"], pc.field("user_id").isin(user_ids))
        if len(rows):
            files = [warehouse.root.with_path(path) for path in rows["__filename"].unique().to_pylist()]
            yield _TableMatches(table, files, rows["user_id"].unique().to_pylist(), len(rows))


def _drop_user_rows(user_ids: pa.Array, batches: RecordBatches) -> RecordBatches:
    for batch in batches:
        yield batch.filter(pc.invert(pc.is_in(batch["user_id"], user_ids)))


def _purge_rejects(warehouse: Warehouse, erasure_list: ErasureList) -> None:
    rejects = warehouse.open_dataset(tables.REJECTS).to_table()
    if len(rejects):
        is_kept = [text is None or not erasure_list.matches_text(text) for text in rejects["text"].to_pylist()]
        warehouse.overwrite_rows(tables.REJECTS, rejects.filter(is_kept))


def _purge_derived_data(warehouse: Warehouse, user_ids: pa.Array) -> None:
    """Remove `user_ids` from the saved models, and empty the training tables."""
    for table in USER_INDEX_TABLES:
        warehouse.delete_partitions(table, warehouse.list_dates(table))
    for directory in collect_model_directories(warehouse):
        purge_users(directory, user_ids)
