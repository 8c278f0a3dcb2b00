"""The score stage: ranks every user's top K and every item's most similar items in Spark tasks, and publishes them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from threadpoolctl import threadpool_limits

from hvacf.data.arrays import enumerate_segments
from hvacf.errors import HvacfError
from hvacf.pipeline.blocks import BlockMatches
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.dates import find_later_live_date, read_event_time_range, require_history, require_valid_date
from hvacf.pipeline.eligibility import describe_uncatalogued_items
from hvacf.pipeline.gate import get_serving_model_version
from hvacf.pipeline.publication_checks import find_failed_checks
from hvacf.pipeline.report import write_report
from hvacf.pipeline.serving_index import build_serving_index
from hvacf.pipeline.settings import remember_settings
from hvacf.pipeline.spark.session import translate_spark_errors
from hvacf.pipeline.spark.tables import RecordBatches, SparkTables
from hvacf.pipeline.stage import record_result
from hvacf.retrieval.top_k.search import should_use_gpu
from hvacf.serving.recommender import Recommender
from hvacf.serving.serving_index import delete_unused_indexes
from hvacf.storage import Location
from hvacf.warehouse import tables
from hvacf.warehouse.registry.model_log import GateDecision
from hvacf.warehouse.registry.models import SavedModel
from hvacf.warehouse.registry.runs import RunRecord, commit_run
from hvacf.warehouse.registry.score_settings import format_length_settings, select_score_settings
from hvacf.warehouse.registry.stage_results import ScoreResult
from hvacf.warehouse.warehouse import Warehouse

SNAPSHOT_TABLES = (tables.ITEMS, tables.USERS, tables.STOCK, tables.IMAGE_FEATURES)

RecommenderLoader = Callable[[], Recommender]


def run_score(context: RunContext) -> ScoreResult:
    """Write the lists for the run date of `context` with its approved model, and publish them if the checks pass."""
    require_valid_date(context)
    context = context.with_date(context.run_date)
    require_history(context, read_event_time_range(context.warehouse))
    # Locked before the model, the rules and the inputs are read, so that a concurrent correction is not undone.
    with context.warehouse.lock_tables(tables.RUNS):
        return score_model(context, get_serving_model_version(context))


@record_result(ScoreResult)
@translate_spark_errors()
def score_model(context: RunContext, model_version: str, decisions: Sequence[GateDecision] = ()) -> ScoreResult:
    """Score the run date of `context` with the model `model_version`, and record `decisions` if the lists go live.

    The caller holds the lock of `runs`, which also covers the list tables, their current copies and the serving
    indexes, and with `decisions` that of `model_log`.
    """
    warehouse = context.warehouse
    settings = context.settings
    run_date = context.run_date
    model = SavedModel.load(warehouse, model_version)
    block_matches = BlockMatches.from_context(context, model.product_column)
    if not context.is_correction:
        block_matches.require_match()
    input_versions = warehouse.get_versions(tables.EVENTS, *SNAPSHOT_TABLES)
    spark_tables = SparkTables.from_context(context)
    inputs = spark_tables.pin_versions(input_versions)
    serving_index = build_serving_index(context, inputs, model)
    index_name = serving_index.save(warehouse, run_date)
    load_recommender = partial(_load_task_recommender, warehouse, model_version, index_name, settings.score.device)

    query_item_count = len(serving_index.item_ids) if settings.score.similar_k else 0
    item_indices = spark_tables.spark.range(query_item_count, numPartitions=spark_tables.parallelism)
    rank_for_items = partial(_rank_for_items, load_recommender, settings.score.similar_k, model_version)
    similar_row_count = spark_tables.replace_date(tables.SIMILAR_ITEMS, run_date, item_indices, rank_for_items)

    users = _read_users(context, inputs)
    rank_for_users = partial(_rank_for_users, load_recommender, settings.score.k, model_version)
    row_count = spark_tables.replace_date(tables.RECOMMENDATIONS, run_date, users, rank_for_users)

    user_count, fallback_user_count = _count_scored_users(warehouse, run_date)
    run = RunRecord(
        run_date=run_date,
        model_version=model_version,
        serving_index_name=index_name,
        table_versions=input_versions | warehouse.get_versions(tables.RECOMMENDATIONS, tables.SIMILAR_ITEMS),
        user_count=user_count,
        mean_length=row_count / max(user_count, 1),
        fallback_fraction=fallback_user_count / max(user_count, 1),
        length_settings=format_length_settings(settings),
        score_settings=select_score_settings(settings.score),
    )
    later_live_date = find_later_live_date(context)
    failed_checks = [] if later_live_date else find_failed_checks(context, run)
    went_live = not (later_live_date or failed_checks)
    notes = block_matches.describe_unmatched()
    notes += describe_uncatalogued_items(context, inputs.warehouse, serving_index.item_ids)
    if later_live_date:
        notes.insert(0, f"the lists of {later_live_date} stay live, because {run_date} is an older date")
    notes += remember_settings(context)  # before the live model changes, from which format 1 derives them
    commit_run(warehouse, replace(run, went_live=went_live), decisions)
    delete_unused_indexes(warehouse)

    return ScoreResult(
        model_version=model_version,
        row_count=row_count,
        user_count=user_count,
        fallback_user_count=fallback_user_count,
        eligible_item_count=len(serving_index.eligible_items),
        similar_row_count=similar_row_count,
        went_live=went_live,
        failed_checks=failed_checks,
        later_snapshots=_find_later_snapshots(inputs.warehouse, run_date),
        notes=tuple(notes),
    )


def report_publication(context: RunContext, result: ScoreResult, is_date_explicit: bool = False) -> Location:
    """Write the report of the run of `context` and return its location, or raise HvacfError if `result` is not live.

    The report is written in either case. If `is_date_explicit`, a date before the live one is not an error.
    """
    report = write_report(context)
    if result.failed_checks or not (result.went_live or is_date_explicit):
        reasons = "; ".join(result.failed_checks) or "a later date went live meanwhile, so run the command again"
        raise HvacfError(f"the lists of {context.run_date} are stored but did not go live: {reasons}")
    return report


def _read_users(context: RunContext, inputs: SparkTables) -> DataFrame:
    """Return (user_id, attributes, history) of everyone with an event before the cutoff or a row in `users`."""
    histories = (
        inputs.read_events_before(context.cutoff_micros)
        .where(F.col("user_id").isNotNull())  # a guest gets no list
        .repartition(inputs.parallelism, "user_id")
        .groupBy("user_id")
        .agg(F.collect_list(F.struct("item_id", F.col("time").alias("timestamp"), "is_return")).alias("history"))
    )
    users = inputs.read_snapshot(tables.USERS, context.run_date).repartition(inputs.parallelism, "user_id")
    return histories.join(users, "user_id", "full").select("user_id", "attributes", "history")


def _count_scored_users(warehouse: Warehouse, run_date: date) -> tuple[int, int]:
    """Return how many users have a list on `run_date`, and how many of those lists are the trending fallback."""
    top_rows = warehouse.open_dataset(tables.RECOMMENDATIONS, run_date).to_table(["source"], pc.field("rank") == 1)
    return len(top_rows), len(top_rows.filter(pc.field("source") == "trending"))


def _find_later_snapshots(warehouse: Warehouse, run_date: date) -> dict[str, date]:
    """Return the date of each table's first snapshot, where `run_date` precedes it and so had to use it."""
    snapshot_dates = {table.name: warehouse.get_snapshot_date(table, run_date) for table in SNAPSHOT_TABLES}
    return {name: day for name, day in snapshot_dates.items() if day and day > run_date}


@lru_cache(maxsize=1)
def _load_task_recommender(warehouse: Warehouse, model_version: str, index_name: str, device: str) -> Recommender:
    """Return the Python worker's cached recommender. It uses one thread, since Spark runs a worker per core."""
    threadpool_limits(1)
    recommender = Recommender.load(warehouse, model_version, index_name)
    use_gpu = should_use_gpu(recommender.serving_index.embeddings.keys) if device == "auto" else device == "cuda"
    return replace(recommender, threads=1, device="cuda" if use_gpu else "cpu")


def _rank_for_users(
    load_recommender: RecommenderLoader, k: int, model_version: str, batches: RecordBatches
) -> RecordBatches:
    for batch in batches:
        recommender = load_recommender()
        events = pa.Table.from_struct_array(batch["history"].flatten())
        user_indices = np.asarray(batch["history"].value_parent_indices())
        users = recommender.serving_index.build_users(batch["user_id"], batch["attributes"], user_indices, events)
        for ranked_lists in recommender.recommend_items(users, k):
            yield _explode_lists(ranked_lists, "user_id", "item_id", model_version)


def _rank_for_items(
    load_recommender: RecommenderLoader, k: int, model_version: str, batches: RecordBatches
) -> RecordBatches:
    for batch in batches:
        ranked_lists = load_recommender().find_similar_items(np.asarray(batch["id"]), k)
        yield _explode_lists(ranked_lists, "item_id", "similar_item_id", model_version)


def _explode_lists(
    ranked_lists: pa.RecordBatch, query_column: str, item_column: str, model_version: str
) -> pa.RecordBatch:
    """Return one row for each item of `ranked_lists`, with its list's id in `query_column`."""
    list_indices, indices_in_list = enumerate_segments(np.asarray(ranked_lists["item_ids"].value_lengths()))
    columns = {
        query_column: ranked_lists["id"].take(list_indices),
        "rank": indices_in_list + 1,
        item_column: ranked_lists["item_ids"].flatten(),
        "score": ranked_lists["scores"].flatten(),
        "source": ranked_lists["source"].take(list_indices),
        "model_version": pa.repeat(model_version, len(list_indices)),
    }
    return pa.record_batch(columns)
