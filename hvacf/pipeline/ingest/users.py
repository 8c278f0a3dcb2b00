"""The snapshots of the users and their attributes.

A date's snapshot is that date's file on top of the previous snapshot, so loading a date again replaces its file.
"""

from collections.abc import Sequence, Set
from datetime import date
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.ingest.snapshots import deduplicate_rows
from hvacf.pipeline.ingest.user_columns.fitting import fit_column_policy
from hvacf.pipeline.ingest.user_columns.policy import ColumnPolicy
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.warehouse.registry.kept_columns import read_kept_columns, record_kept_columns
from hvacf.warehouse.tables import USERS


class UsersSnapshot(NamedTuple):
    """The users of the run date with all their attributes, the policy to store them with, and notes for the summary."""

    rows: DataFrame
    policy: ColumnPolicy
    notes: Sequence[str]


def build_users_snapshot(context: RunContext, rows: DataFrame, column_names: Set[str]) -> UsersSnapshot:
    """Return the users in `rows`, whose files have `column_names`, and those of earlier dates. Nothing is written."""
    run_date = context.run_date
    user_columns = context.settings.input.user_columns
    attribute_columns = column_names - {"user_id"}
    if missing_columns := sorted(set(user_columns or ()) - column_names):
        raise HvacfError(
            f"{rows.agg(F.min('file')).collect()[0][0]} has no {' or '.join(missing_columns)} column "
            f"(see input.user_columns); it has: {', '.join(sorted(attribute_columns))}"
        )
    loaded_users = deduplicate_rows(rows, "user_id").withColumn("loaded_for", F.lit(run_date))
    users = _overlay_users(loaded_users, _read_earlier_users(context)).persist()
    kept_columns = read_kept_columns(context.warehouse)
    earlier_dates = [snapshot_date for snapshot_date in kept_columns if snapshot_date < run_date]
    established = kept_columns[max(earlier_dates)] if earlier_dates else {}
    policy = fit_column_policy(users, user_columns, established, attribute_columns)
    notes = policy.describe_columns()
    if set(context.warehouse.list_dates(USERS)) - {run_date, *kept_columns}:
        notes.append("customers that an earlier hvacf stored may hold personal data: run `hvacf purge`")
    return UsersSnapshot(users, policy, notes)


def store_users_snapshot(context: RunContext, snapshot: UsersSnapshot) -> list[str]:
    """Write `snapshot` for the run date of `context`, and return further notes. The caller holds the lock of `users`.

    If it replaces a snapshot, the later snapshots inherit from it again.
    """
    run_date = context.run_date
    spark_tables = SparkTables.from_context(context)
    is_reload = run_date in context.warehouse.list_dates(USERS)
    removed_count = 0
    if is_reload:
        removed_count = spark_tables.read_table(USERS, run_date).join(snapshot.rows, "user_id", "left_anti").count()
    write_users(spark_tables, run_date, snapshot.rows, snapshot.policy)
    if is_reload:
        _update_later_snapshots(context)
    if not removed_count:
        return []
    return [f"the customer file replaces the one loaded for {run_date}: {removed_count:,} customers were removed"]


def write_users(spark_tables: SparkTables, snapshot_date: date, users: DataFrame, policy: ColumnPolicy) -> None:
    """Replace the snapshot of `snapshot_date` with `users` under `policy`, and record the columns that it keeps."""
    spark_tables.replace_date(USERS, snapshot_date, users, policy.filter_batches)
    record_kept_columns(spark_tables.warehouse, snapshot_date, policy.bucket_widths)


def _update_later_snapshots(context: RunContext) -> None:
    """In each snapshot after the run date of `context`, replace the inherited users with those of the run date."""
    run_date = context.run_date
    spark_tables = SparkTables.from_context(context)
    kept_columns = read_kept_columns(context.warehouse)
    inherited_users = spark_tables.read_table(USERS, run_date)
    is_newer = F.col("loaded_for").isNull() | (F.col("loaded_for") > run_date)  # null: the origin is unknown
    for snapshot_date in context.warehouse.list_dates(USERS):
        if snapshot_date > run_date:
            users = _overlay_users(spark_tables.read_table(USERS, snapshot_date).where(is_newer), inherited_users)
            established = kept_columns.get(snapshot_date, {})
            policy = fit_column_policy(users, context.settings.input.user_columns, established)
            write_users(spark_tables, snapshot_date, users, policy)


def _read_earlier_users(context: RunContext) -> DataFrame | None:
    """Return the users that were loaded for dates before the run date of `context`, or None if there is no snapshot."""
    run_date = context.run_date
    spark_tables = SparkTables.from_context(context)
    snapshot_dates = context.warehouse.list_dates(USERS)
    previous_date = max((snapshot_date for snapshot_date in snapshot_dates if snapshot_date < run_date), default=None)
    users = None
    if previous_date:
        users = spark_tables.read_table(USERS, previous_date)
        users = users.withColumn("loaded_for", F.coalesce("loaded_for", F.lit(previous_date)))
    if run_date in snapshot_dates:
        # These users were inherited from snapshots that `maintain` has since pruned.
        is_inherited = F.col("loaded_for") < run_date
        if previous_date:
            is_inherited &= F.col("loaded_for") > previous_date
        users = _overlay_users(spark_tables.read_table(USERS, run_date).where(is_inherited), users)
    return users


def _overlay_users(users: DataFrame, earlier_users: DataFrame | None) -> DataFrame:
    """Return `users`, and those of `earlier_users` who are not among them."""
    if earlier_users is None:
        return users
    return users.unionByName(earlier_users.join(users, "user_id", "left_anti"))
