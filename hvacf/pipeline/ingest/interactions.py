"""The interactions input: its rows parsed into events, and the batches that a load takes from it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from hvacf.config import Settings
from hvacf.pipeline.ingest.batch_state import BatchState
from hvacf.pipeline.ingest.batches import IngestBatch, build_batches, list_batch_aggregates
from hvacf.pipeline.ingest.events import EVENT_EXTRA_COLUMNS, parse_events
from hvacf.pipeline.ingest.parsing import CacheFunction, ParsedInput, format_reject_text, mark_erased_users
from hvacf.pipeline.ingest.reading import TabularInput
from hvacf.pipeline.ingest.timestamp_text import UNREADABLE_REASON
from hvacf.pipeline.ingest.timestamps import resolve_day_order
from hvacf.storage import Location
from hvacf.warehouse.registry.erasure_list import ErasureList
from hvacf.warehouse.tables import EVENT_KEY


def parse_interactions(
    frames: Sequence[DataFrame],
    file_names: Sequence[str],
    settings: Settings,
    erasure_list: ErasureList | None,
    remembered_order: bool | None,
    cache_rows: CacheFunction,
) -> tuple[ParsedInput, bool | None]:
    """Return the events in `frames`, and whether the day precedes the month in dates such as 04/03/2024.

    The input is read once. The parser of free text slows every row of a query that has it, so it runs afterwards on
    the rows that need it, and again if they prove an order other than `remembered_order`.
    """
    order_aggregates = [F.min("is_day_first").alias("min_order"), F.max("is_day_first").alias("max_order")]
    aggregates = [*list_batch_aggregates(), *order_aggregates, F.count("unparsed_cells").alias("unparsed_count")]
    marked_frames = [mark_erased_users(rows, erasure_list) for rows in _merge_frames(frames)]
    plain_events = [_select_events(rows, settings, None, parses_free_text=False) for rows in marked_frames]
    events = cache_rows(reduce(DataFrame.unionByName, plain_events))
    parsed_input = ParsedInput.from_rows("interactions", events, file_names, aggregates)
    if not any(summary.unparsed_count for summary in parsed_input.summaries):
        return parsed_input, remembered_order

    def parse_free_text(is_day_first: bool | None) -> ParsedInput:
        cells = {name: F.col("unparsed_cells")[index] for index, name in enumerate(_list_parsed_columns(frames[0]))}
        is_unparsed = F.col("unparsed_cells").isNotNull()
        rows = events.where(is_unparsed).withColumns({**cells, "reason": F.lit(None).cast("string")})
        rows = rows.drop("has_offset", "is_day_first", "is_return")
        other_events = cache_rows(_select_events(rows, settings, is_day_first, parses_free_text=True))
        all_events = events.where(~is_unparsed).unionByName(other_events)
        return ParsedInput.from_rows("interactions", all_events, file_names, aggregates)

    parsed_input = parse_free_text(remembered_order)
    files_by_order = {
        order: file_names[summary.file_index]
        for summary in parsed_input.summaries
        for order in (summary.min_order, summary.max_order)
        if order is not None
    }
    is_day_first = resolve_day_order(files_by_order, remembered_order)
    if is_day_first != remembered_order:
        parsed_input = parse_free_text(is_day_first)
    return parsed_input, is_day_first


def find_batches(parsed_input: ParsedInput, item_ids: DataFrame | None) -> list[IngestBatch]:
    """Return the batches of `parsed_input`, restricted to the events on `item_ids` unless that is None."""
    if item_ids is None:
        return build_batches(parsed_input.valid_summaries, parsed_input.file_names)
    rows = parsed_input.rows.where(F.col("reason").isNull()).join(item_ids, "item_id", "left_semi")
    return build_batches(rows.groupBy("file_index").agg(*list_batch_aggregates()).collect(), parsed_input.file_names)


def find_retracted_batches(
    batches: Sequence[IngestBatch], interactions: TabularInput, state: BatchState
) -> list[IngestBatch]:
    """Return the `batches` to skip: those that `state` has as retracted.

    A file that `interactions` names by its own path is loaded again on purpose, unless the run is scheduled.
    """
    is_scheduled = interactions.input_schema.settings.scheduled
    own_names = () if is_scheduled else (interactions.uri, str(Location.from_uri(interactions.uri)))
    return [batch for batch in batches if batch.batch_id in state.retracted_ids and batch.file not in own_names]


def _merge_frames(frames: Sequence[DataFrame]) -> list[DataFrame]:
    """Return the union of the `frames` for each type of `timestamp`, so that each type's parser is planned once."""
    frames_by_type = defaultdict(list)
    for rows in frames:
        frames_by_type[rows.schema["timestamp"].dataType].append(rows)
    return [reduce(DataFrame.unionByName, same_frames) for same_frames in frames_by_type.values()]


def _list_parsed_columns(rows: DataFrame) -> list[str]:
    """Return the columns of `rows` that `parse_events` consumes, in the order of `unparsed_cells`."""
    return [name for name in ("timestamp", *EVENT_EXTRA_COLUMNS) if name in rows.columns]


def _select_events(rows: DataFrame, settings: Settings, is_day_first: bool | None, parses_free_text: bool) -> DataFrame:
    """Return `rows` parsed, with few and narrow columns, since they are cached."""
    is_text = isinstance(rows.schema["timestamp"].dataType, StringType)
    raw_columns = {f"raw_{name}": F.col(name) for name in _list_parsed_columns(rows)}
    events = parse_events(rows.withColumns(raw_columns), settings, is_day_first, parses_free_text)
    is_rejected = F.col("reason").isNotNull()
    is_unparsed = F.lit(is_text) & (F.col("reason") == UNREADABLE_REASON)
    raw_cells = F.array(*(F.col(name).cast("string") for name in raw_columns))
    return events.select(
        *EVENT_KEY,
        "has_offset",
        "is_day_first",
        "is_unterminated",
        "is_erased",
        "file_index",
        "reason",
        F.when(is_rejected, F.col("line")).alias("line"),
        F.when(is_rejected, format_reject_text(["user_id", "item_id", "raw_timestamp"])).alias("text"),
        F.when(is_unparsed, raw_cells).alias("unparsed_cells"),
    )
