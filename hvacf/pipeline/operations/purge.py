"""Applies the column policy to all that a warehouse has stored. Running it again completes an interrupted purge."""

from dataclasses import dataclass, replace
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F

from hvacf.data.arrays import BoolArray
from hvacf.data.dataset import ATTRIBUTES_TYPE
from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.ingest.user_columns.fitting import fit_column_policy
from hvacf.pipeline.ingest.user_columns.policy import ColumnPolicy
from hvacf.pipeline.ingest.users import write_users
from hvacf.pipeline.operations.erasure import (
    collect_model_directories,
    delete_stale_copies,
    lock_warehouse,
    rewrite_live_report,
)
from hvacf.pipeline.settings import remember_settings
from hvacf.pipeline.spark.session import translate_spark_errors
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.retrieval.embedders.vocabulary import Vocabulary
from hvacf.storage import Location
from hvacf.warehouse.registry.artifact import read_manifest
from hvacf.warehouse.registry.erasure_list import move_inline_key
from hvacf.warehouse.registry.kept_columns import BucketWidths, read_kept_columns
from hvacf.warehouse.registry.models import filter_user_tokens
from hvacf.warehouse.tables import EVENTS, REJECTS, USERS
from hvacf.warehouse.warehouse import Warehouse


@dataclass(frozen=True)
class PurgeResult:
    """What `purge_warehouse` removed."""

    policies: dict[date, ColumnPolicy]  # by the date of each snapshot of `users`
    cleared_reject_count: int
    removed_token_counts: dict[str, int]  # by model version; models without a removed token are omitted
    deleted_file_count: int  # of earlier table versions
    is_key_moved: bool  # whether the key of the erasure list was moved out of the warehouse
    report: Location | None  # the live run's regenerated report


@translate_spark_errors()
def purge_warehouse(context: RunContext) -> PurgeResult:
    """Remove from the warehouse of `context` what a load with its `input.user_columns` would not store today."""
    warehouse = context.warehouse
    if not warehouse.get_versions(EVENTS, USERS, REJECTS):
        raise HvacfError(f"{warehouse.root} holds no customers: check --warehouse")
    with lock_warehouse(warehouse):
        policies = _fit_policies(context)
        is_key_moved = move_inline_key(warehouse)
        for snapshot_date, policy in policies.items():
            spark_tables = SparkTables.from_context(context)
            write_users(spark_tables, snapshot_date, spark_tables.read_table(USERS, snapshot_date), policy)
        cleared_reject_count = _clear_reject_text(warehouse)
        removed_token_counts = {
            directory.name: token_count
            for directory in collect_model_directories(warehouse)
            if (token_count := _purge_model(directory, policies))
        }
        deleted_file_count = delete_stale_copies(warehouse, (USERS, REJECTS))
    remember_settings(replace(context, stored_sections=("input",)))
    return PurgeResult(
        policies=policies,
        cleared_reject_count=cleared_reject_count,
        removed_token_counts=removed_token_counts,
        deleted_file_count=deleted_file_count,
        is_key_moved=is_key_moved,
        report=rewrite_live_report(context),
    )


def _fit_policies(context: RunContext) -> dict[date, ColumnPolicy]:
    """Return the policy of each snapshot of `users`, by date. Nothing is written."""
    snapshot_dates = context.warehouse.list_dates(USERS)
    if not snapshot_dates:
        return {}
    spark_tables = SparkTables.from_context(context)
    user_columns = context.settings.input.user_columns
    stored_columns: set[str] = set()
    if user_columns is not None:
        column_names = spark_tables.read_table(USERS).select(F.explode(F.map_keys("attributes"))).distinct()
        stored_columns = {row[0] for row in column_names.collect()}
        if missing_columns := sorted(set(user_columns) - stored_columns - {"user_id"}):
            raise HvacfError(
                f"{context.warehouse.root / USERS.name} has no {' or '.join(missing_columns)} column "
                f"(see input.user_columns); it has: {', '.join(sorted(stored_columns))}"
            )
    kept_columns = read_kept_columns(context.warehouse)
    established: BucketWidths = {}
    policies = {}
    for snapshot_date in snapshot_dates:
        users = spark_tables.read_table(USERS, snapshot_date)
        established = kept_columns.get(snapshot_date, established)
        policies[snapshot_date] = fit_column_policy(users, user_columns, established, stored_columns)
        established = policies[snapshot_date].bucket_widths
    return policies


def _clear_reject_text(warehouse: Warehouse) -> int:
    """Set `rejects.text` to null, and return the number of rows that had one. Format 1 stored whole input rows."""
    rejects = warehouse.open_dataset(REJECTS).to_table()
    cleared_count = len(rejects) - int(rejects["text"].null_count)
    if cleared_count:
        text_index = rejects.schema.get_field_index("text")
        warehouse.overwrite_rows(REJECTS, rejects.set_column(text_index, "text", pa.nulls(len(rejects), pa.string())))
    return cleared_count


def _purge_model(directory: Location, policies: dict[date, ColumnPolicy]) -> int:
    """Remove the user tokens that its date's policy forbids from the model in `directory`, and return their number."""
    run_date = date.fromisoformat(read_manifest(directory)["run_date"])
    policy = next(iter(policies.values()), ColumnPolicy({}))  # the first snapshot also serves earlier dates
    if earlier_dates := [snapshot_date for snapshot_date in policies if snapshot_date <= run_date]:
        policy = policies[earlier_dates[-1]]
    return filter_user_tokens(directory, lambda vocabulary: _find_allowed_tokens(vocabulary, policy))


def _find_allowed_tokens(vocabulary: Vocabulary, policy: ColumnPolicy) -> BoolArray:
    """Return a mask of the tokens in `vocabulary` that the attributes which `policy` allows can have."""
    tags = [[(column, value)] for column, rule in policy.rules.items() for value in rule.allowed_values or ()]
    is_allowed: BoolArray = vocabulary.compute_weights(pa.array([*tags, []], ATTRIBUTES_TYPE)).sum(axis=0) > 0
    for column, rule in policy.rules.items():
        if rule.allowed_values is None or rule.bucket_width:  # the model's buckets need not match the policy's
            is_allowed |= pc.starts_with(vocabulary.tokens["token"], f"{column}=").to_numpy()
    return is_allowed
