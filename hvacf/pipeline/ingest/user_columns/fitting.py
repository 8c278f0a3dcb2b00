"""Fits the column policy to a snapshot of users. The rows stay in Spark, and the driver sees only aggregates."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from hvacf.pipeline.ingest.snapshots import SEPARATOR_PATTERN
from hvacf.pipeline.ingest.user_columns.headers import classify_header
from hvacf.pipeline.ingest.user_columns.policy import ColumnPolicy, ColumnRule
from hvacf.pipeline.ingest.user_columns.profile import (
    ESTABLISHED_LIMIT_FACTOR,
    MIN_USERS_PER_VALUE,
    ColumnProfile,
    compute_entropy,
    is_personal_shape,
)
from hvacf.pipeline.ingest.user_columns.shapes import SHAPE_PATTERNS, classify_values, count_digits
from hvacf.pipeline.spark.tables import RecordBatches
from hvacf.retrieval.embedders.vocabulary import parse_numbers
from hvacf.warehouse.registry.kept_columns import BucketWidths

MAX_UNIQUE_FRACTION = 0.1  # of the users, those whose combination of stored values nobody else has
MAX_COLLECTED_VALUE_COUNT = 500  # of one column; above the number of values that any kept column has
DESCRIBED_VALUE_SCHEMA = "column string, value string, count long, number double, digit_count int, shape string"


def fit_column_policy(
    users: DataFrame, user_columns: list[str] | None, established: BucketWidths, known_columns: Collection[str] = ()
) -> ColumnPolicy:
    """Return the policy for the `attributes` of `users`: exactly `user_columns` if set, or else the harmless columns.

    `established` is the previous snapshot's `ColumnPolicy.bucket_widths`. `known_columns` are columns of `users` that
    are known in advance, so that those with a personal header need not be scanned.
    """
    if user_columns is not None:
        drop_reasons = dict.fromkeys(set(known_columns) - set(user_columns), "not in input.user_columns")
        return ColumnPolicy(dict.fromkeys(user_columns, ColumnRule()), drop_reasons)

    users = users.select("attributes")
    profiles = _profile_columns(users, [column for column in known_columns if classify_header(column)])
    drop_reasons = {}
    rules = {}
    for column in {*known_columns, *profiles}:
        if kind := classify_header(column):
            drop_reasons[column] = f"the header suggests {kind}"
        elif column not in profiles:
            drop_reasons[column] = "no values"
        elif reason := profiles[column].find_drop_reason(column in established):
            drop_reasons[column] = reason
        else:
            rules[column] = ColumnRule(profiles[column].choose_bucket_width(established.get(column)))

    common_counts = _count_common_values(users, ColumnPolicy(rules)) if rules else {}
    for column in list(rules):
        value_counts = common_counts.get(column, {})
        if reason := profiles[column].check_common_values(list(value_counts.values()), column in established):
            drop_reasons[column] = reason
            del rules[column]
        else:
            rules[column] = replace(rules[column], allowed_values=frozenset(value_counts))

    # The last column is the first to be dropped: a new one before an established one, and then the most informative.
    user_count = max((profiles[column].occurrence_count for column in rules), default=0)
    entropies = {column: compute_entropy(list(common_counts[column].values()), user_count) for column in rules}
    columns = sorted(rules, key=lambda column: (column not in established, entropies[column], column))
    for column in _find_identifying_columns(users, ColumnPolicy(rules), columns, established):
        drop_reasons[column] = "with the other columns, it makes many customers unique"
        del rules[column]
    return ColumnPolicy(rules, drop_reasons)


def _count_values(users: DataFrame) -> DataFrame:
    """Return each column and non-blank value in the attributes of `users`, with the `count` of users who have it."""
    cells = users.select(F.explode("attributes").alias("column", "cell"))
    cell_values = F.transform(F.split("cell", SEPARATOR_PATTERN), lambda value: F.trim(value))
    values = cells.select("column", F.explode(F.array_distinct(cell_values)).alias("value"))
    return values.where(F.col("value") != "").groupBy("column", "value").count()


def _describe_values(batches: RecordBatches) -> Iterator[pa.RecordBatch]:
    """Yield the `batches` of `_count_values` with the further columns of DESCRIBED_VALUE_SCHEMA."""
    for batch in batches:
        values = batch["value"]
        yield (
            batch.append_column("number", parse_numbers(pc.utf8_normalize(values, "NFKC")))
            .append_column("digit_count", count_digits(values).cast(pa.int32()))
            .append_column("shape", classify_values(values))
        )


def _profile_columns(users: DataFrame, skipped_columns: list[str]) -> dict[str, ColumnProfile]:
    """Return the profile of each column of `users` that has a value, except for `skipped_columns`."""

    def count_where(condition: Column) -> Column:
        return F.sum(F.when(condition, F.col("count")).otherwise(0))

    values = _count_values(users).where(~F.col("column").isin(skipped_columns))
    aggregates = (
        values.mapInArrow(_describe_values, DESCRIBED_VALUE_SCHEMA)
        .groupBy("column")
        .agg(
            F.sum("count").alias("occurrence_count"),
            F.count("*").alias("distinct_count"),
            count_where(F.col("number").isNotNull()).alias("number_count"),
            F.struct(*[count_where(F.col("shape") == kind).alias(kind) for kind in SHAPE_PATTERNS]).alias(
                "shape_counts"
            ),
            F.percentile("digit_count", [0.15, 0.85], F.col("count")).alias("digit_range"),
            F.percentile("number", [0.0, 0.05, 0.95, 1.0], F.col("count")).alias("number_quantiles"),
            (count_where(F.col("number") % 1 != 0) > 0).alias("has_fractions"),
        )
    )
    return {row["column"]: ColumnProfile(**row.asDict(recursive=True)) for row in aggregates.collect()}


def _count_common_values(users: DataFrame, policy: ColumnPolicy) -> dict[str, dict[str, int]]:
    """Return, by column and value, the number of users who have each value of `policy` that may be stored."""
    values = _count_values(users.mapInArrow(policy.filter_batches, users.schema))
    entries = F.sort_array(F.collect_list(F.struct("count", "value")), asc=False)
    rows = (
        values.where(F.col("count") >= MIN_USERS_PER_VALUE)
        .groupBy("column")
        .agg(F.slice(entries, 1, MAX_COLLECTED_VALUE_COUNT))
        .collect()
    )
    common_counts = {}
    for column, column_entries in rows:
        shapes = classify_values(pa.array([value for _, value in column_entries])).to_pylist()
        common_counts[column] = {
            value: count
            for (count, value), shape in zip(column_entries, shapes, strict=True)
            if not is_personal_shape(column, shape)
        }
    return common_counts


def _find_identifying_columns(
    users: DataFrame, policy: ColumnPolicy, columns: list[str], established: BucketWidths
) -> list[str]:
    """Return the shortest suffix of `columns` without which few of `users` are unique under `policy`.

    One job measures every prefix of `columns`. A new column must also leave few of the users who have it unique, or a
    small update file could add a column that identifies all of its users.
    """
    if not columns:
        return []
    cells = F.array(*[F.coalesce(F.try_element_at("attributes", F.lit(column)), F.lit("")) for column in columns])
    prefixes = F.transform(
        "cells",
        lambda cell, index: F.struct(
            index.alias("index"),
            F.xxhash64(F.slice("cells", 1, index + 1)).alias("combination"),
            (cell != "").alias("has_value"),
        ),
    )
    is_unique = (F.col("count") == 1).cast("long")
    has_value = F.col("has_value").cast("long")
    fractions = (
        users.mapInArrow(policy.filter_batches, users.schema)
        .select(cells.alias("cells"))
        .select(F.inline(prefixes))
        .groupBy("index", "combination", "has_value")
        .count()
        .groupBy("index")
        .agg(
            (F.sum(is_unique) / F.sum("count")).alias("of_all_users"),
            F.try_divide(F.sum(is_unique * has_value), F.sum(F.col("count") * has_value)).alias("of_users_with_value"),
        )
        .collect()
    )
    kept_count = 0
    for index, of_all_users, of_users_with_value in fractions:
        if columns[index] in established:
            is_acceptable = of_all_users <= MAX_UNIQUE_FRACTION * ESTABLISHED_LIMIT_FACTOR
        else:
            is_acceptable = max(of_all_users, of_users_with_value or 0) <= MAX_UNIQUE_FRACTION
        if is_acceptable:
            kept_count = max(kept_count, index + 1)
    return columns[kept_count:]
