"""The triplets stage: turns the events before the run date into indexed (user, positive, negative) rows."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from hvacf.data.arrays import MISSING_INDEX, IndexArray, compute_offsets
from hvacf.data.interactions import InteractionMatrix
from hvacf.data.negative_sampling import sample_negatives
from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.dates import read_event_time_range, require_history
from hvacf.pipeline.purchases import read_first_purchases
from hvacf.pipeline.spark.session import translate_spark_errors
from hvacf.pipeline.spark.tables import RecordBatches, SparkTables
from hvacf.pipeline.stage import record_result
from hvacf.warehouse import tables
from hvacf.warehouse.catalogue import Catalogue
from hvacf.warehouse.registry.stage_results import TripletsResult

INPUT_TABLES = (tables.EVENTS, tables.ITEMS, tables.USERS)
OUTPUT_TABLES = (tables.USER_INDEX, tables.ITEM_INDEX, tables.TRIPLETS, tables.GUEST_PURCHASES)


@record_result(TripletsResult)
@translate_spark_errors()
def run_triplets(context: RunContext) -> TripletsResult:
    """Replace the run date's partition of OUTPUT_TABLES, and return the counts and the table versions to train on."""
    require_history(context, read_event_time_range(context.warehouse))
    # Locked before the first read, so that a user who is forgotten meanwhile is not written back.
    with context.warehouse.lock_tables(*OUTPUT_TABLES):
        return _write_triplets(context)


def _write_triplets(context: RunContext) -> TripletsResult:
    run_date = context.run_date
    data_settings = context.settings.data
    input_versions = context.warehouse.get_versions(*INPUT_TABLES)
    spark_tables = SparkTables.from_context(context)

    inputs = spark_tables.pin_versions(input_versions)
    catalogue = None
    if data_settings.product_column:
        catalogue = Catalogue.from_warehouse(inputs.warehouse, run_date, data_settings.product_column)
    all_purchases = read_first_purchases(
        inputs, context.cutoff_micros, catalogue, data_settings.k_core
    ).localCheckpoint()
    is_guest = F.col("user_id").isNull()
    purchases = all_purchases.where(~is_guest)

    # A guest's time is null here, so that one job also finds whether there are guests.
    user_times = all_purchases.select(F.when(~is_guest, F.col("time")).alias("time")).toArrow()["time"]
    times = np.asarray(user_times.drop_null())
    if not len(times):
        cause = f"data.k_core={data_settings.k_core}" if data_settings.k_core > 1 else "removing returned items"
        message = f"{cause} leaves no purchases before {run_date}"
        if user_times.null_count:
            message += " except those with a blank user_id, and guest purchases alone cannot train a model"
        raise HvacfError(message)
    if user_times.null_count or context.warehouse.list_files(tables.GUEST_PURCHASES, run_date):
        guest_purchases = all_purchases.where(is_guest).select(
            "product_id", F.col("time").alias("timestamp"), "purchase_count"
        )
        spark_tables.replace_date(tables.GUEST_PURCHASES, run_date, guest_purchases)
    validation_start = _find_validation_start(times, math.ceil(len(times) * data_settings.validation_share))

    user_index = _assign_indices(purchases, "user_id", "user_index").localCheckpoint()
    item_index = _assign_indices(purchases, "product_id", "item_index").localCheckpoint()
    user_count = spark_tables.replace_date(tables.USER_INDEX, run_date, user_index)
    item_count = spark_tables.replace_date(tables.ITEM_INDEX, run_date, item_index)

    # Each partition becomes one file, so a file holds whole users, and every worker gets the same number of files.
    worker_count = context.settings.train.workers
    file_count = worker_count * math.ceil(spark_tables.parallelism / worker_count)
    histories = (
        purchases.join(user_index, "user_id", "inner")
        .join(item_index, "product_id", "inner")
        .repartition(file_count, "user_index")
        .groupBy("user_index")
        .agg(F.sort_array(F.collect_list(F.struct("item_index", "time"))).alias("history"))
    )
    build_triplets = partial(_build_triplets, item_count, context.settings.seed, validation_start)
    spark_tables.replace_date(tables.TRIPLETS, run_date, histories, build_triplets)
    return TripletsResult(
        row_count=len(times),
        user_count=user_count,
        item_count=item_count,
        cutoff_micros=context.cutoff_micros,
        data_settings=data_settings,
        table_versions=input_versions | context.warehouse.get_versions(*OUTPUT_TABLES),
    )


def _find_validation_start(times: IndexArray, validation_count: int) -> int | None:
    """Return the oldest of the `validation_count` newest `times`, or None if all times are equal.

    The split is by time, so that equal times fall on the same side, and the oldest time always stays in training.
    """
    newest_times = np.sort(times[times > times.min()])[-validation_count:]
    return int(newest_times[0]) if len(newest_times) else None


def _assign_indices(purchases: DataFrame, id_column: str, index_column: str) -> DataFrame:
    """Return the distinct values of `id_column`, numbered from 0 in sorted order as `index_column`."""
    index = F.row_number().over(Window.orderBy(id_column)) - 1
    return purchases.select(id_column).distinct().select(index.alias(index_column), id_column)


def _build_triplets(
    item_count: int, seed: int, validation_start: int | None, batches: RecordBatches
) -> Iterator[pa.RecordBatch]:
    """Yield rows of `triplets` for `batches` of (user_index, history)."""
    for batch in batches:
        user_indices = np.asarray(batch["user_index"])
        purchases = batch["history"].flatten()
        offsets = compute_offsets(np.asarray(batch["history"].value_lengths()))
        interactions = InteractionMatrix(offsets, np.asarray(purchases.field("item_index")), np.zeros(len(purchases)))
        negatives = sample_negatives(interactions, user_indices, item_count, seed, epoch=0).astype(np.int32)
        times = np.asarray(purchases.field("time"))
        columns = {
            "user_index": user_indices[interactions.user_indices],
            "positive": interactions.item_indices,
            "negative": pa.array(negatives, mask=negatives == MISSING_INDEX),
            "timestamp": times,
            "held_out": times >= (np.inf if validation_start is None else validation_start),
        }
        yield pa.record_batch(columns)
