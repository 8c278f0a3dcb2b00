"""Stage 1: load interactions, items, users and stock into Delta. All inputs are validated before any is written."""

from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hvacf.config.inputs import InputSettings
from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.dates import get_default_date, read_event_time_range, require_history
from hvacf.pipeline.ingest.batch_state import BatchState
from hvacf.pipeline.ingest.batches import BATCH_TABLES, IngestBatch
from hvacf.pipeline.ingest.checks import require_catalogue_match, require_recent_events
from hvacf.pipeline.ingest.events import EVENT_EXTRA_COLUMNS
from hvacf.pipeline.ingest.ids import require_unchanged_ids
from hvacf.pipeline.ingest.interactions import find_batches, find_retracted_batches, parse_interactions
from hvacf.pipeline.ingest.items import build_items_snapshot, filter_by_category
from hvacf.pipeline.ingest.loading import correct_unterminated_rows, store_batches
from hvacf.pipeline.ingest.parsing import ParsedInput, parse_attribute_rows
from hvacf.pipeline.ingest.reading import TabularInput
from hvacf.pipeline.ingest.stock import build_stock_snapshot
from hvacf.pipeline.ingest.users import build_users_snapshot, store_users_snapshot
from hvacf.pipeline.settings import require_stored_timezone
from hvacf.pipeline.spark.session import translate_spark_errors
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.pipeline.stage import record_result
from hvacf.sources.paths import InputPaths
from hvacf.sources.schema import InputSchema
from hvacf.warehouse.registry.erasure_list import ErasureList
from hvacf.warehouse.registry.stage_results import IngestResult, InputCounts
from hvacf.warehouse.registry.state import read_ingest_state, write_ingest_state
from hvacf.warehouse.tables import EVENTS, ITEMS, REJECTS, STOCK, USERS

SNAPSHOT_BUILDERS = {"items": (ITEMS, build_items_snapshot), "stock": (STOCK, build_stock_snapshot)}


@dataclass
class _Load:
    """What the steps of one ingest have found so far. Each dictionary is keyed by input name."""

    inputs: dict[str, TabularInput]
    erasure_list: ErasureList | None
    is_day_first: bool | None
    parsed_inputs: dict[str, ParsedInput] = field(default_factory=dict)
    column_names: dict[str, set[str]] = field(default_factory=dict)
    rows: dict[str, DataFrame] = field(default_factory=dict)  # those to store
    batches: list[IngestBatch] = field(default_factory=list)
    new_event_count: int = 0
    notes: list[str] = field(default_factory=list)
    cached_frames: list[DataFrame] = field(default_factory=list)

    def cache_rows(self, rows: DataFrame) -> DataFrame:
        """Return `rows`, cached until the load ends."""
        self.cached_frames.append(rows.persist())
        return rows


@record_result(IngestResult)
@translate_spark_errors()
def run_ingest(context: RunContext, paths: InputPaths) -> IngestResult:
    """Load the tabular inputs in `paths` into the warehouse of `context`, and return the row counts of each."""
    warehouse = context.warehouse
    settings = context.settings.input
    inputs = _open_inputs(paths, settings)
    load = _Load(inputs, ErasureList.load(warehouse), read_ingest_state(warehouse).is_day_first)
    input_bytes = sum(file.size for tabular_input in inputs.values() for file in tabular_input.files)
    use_delta = any(tabular_input.needs_delta_connector for tabular_input in inputs.values())
    spark_tables = SparkTables.from_context(context, input_bytes, use_delta)
    try:
        for name in inputs:
            _parse_input(context, spark_tables, load, name)
        _select_rows(spark_tables, load, settings)
        event_times = _collect_event_times(context, load.batches)
        context = context.with_date(context.requested_date or get_default_date(context, event_times))
        if "interactions" in inputs:
            require_history(context, event_times)
        _store_inputs(context, spark_tables, load)
    finally:
        # Not clearCache(), which would drop a calling application's DataFrames too.
        for rows in reversed(load.cached_frames):
            rows.unpersist()
    if settings.scheduled and "interactions" in inputs:
        require_recent_events(context)
    return _build_result(load)


def _open_inputs(paths: InputPaths, settings: InputSettings) -> dict[str, TabularInput]:
    """Return each tabular input that is set in `paths`, by input name."""
    if not paths.has_tables:
        raise HvacfError("nothing to ingest: give --interactions, --items, --users or --stock")
    item_schema = InputSchema(["item_id"], extra_columns=None, settings=settings)
    input_schemas = {
        "interactions": InputSchema(["user_id", "item_id", "timestamp"], EVENT_EXTRA_COLUMNS, settings),
        "items": item_schema,
        "users": InputSchema(["user_id"], extra_columns=None, settings=settings),
        "stock": item_schema,
    }
    uris = {name: getattr(paths, name) for name in input_schemas}
    return {name: TabularInput.from_uri(uri, input_schemas[name]) for name, uri in uris.items() if uri}


def _parse_input(context: RunContext, spark_tables: SparkTables, load: _Load, name: str) -> None:
    """Add the parsed rows of the input `name` to `load`, unless too many are rejected."""
    file_names = load.inputs[name].file_names
    frames, load.column_names[name], notes = load.inputs[name].read_rows(spark_tables)
    if name == "interactions":
        parsed_input, load.is_day_first = parse_interactions(
            frames, file_names, context.settings, load.erasure_list, load.is_day_first, load.cache_rows
        )
    else:
        parsed_input = parse_attribute_rows(name, frames, file_names, load.erasure_list, load.cache_rows)
    parsed_input.check_reject_fraction(context.settings.input.max_rejected_share)
    load.parsed_inputs[name] = parsed_input
    load.notes.extend(notes)


def _select_rows(spark_tables: SparkTables, load: _Load, settings: InputSettings) -> None:
    """Set and check the rows and batches of `load`.

    Ignored event types, retracted batches and items outside `settings.category` are left out.
    """
    warehouse = spark_tables.warehouse
    rows = {name: parsed_input.valid_rows for name, parsed_input in load.parsed_inputs.items()}
    load.rows = dict(rows)
    has_stored_items = bool(warehouse.list_dates(ITEMS))
    category_ids = None
    if settings.category:
        if "items" in rows:
            load.rows["items"] = filter_by_category(rows["items"], settings.category)
        elif not has_stored_items:
            raise HvacfError("input.category needs a catalogue: give --items")
        category_ids = _read_known_item_ids(spark_tables, load.rows.get("items"))

    if "interactions" in rows:
        rows["interactions"] = _select_batches(spark_tables, load, category_ids)
        load.rows["interactions"] = rows["interactions"]
        if category_ids is not None:
            load.rows["interactions"] = rows["interactions"].join(category_ids, "item_id", "left_semi")

    for name, input_rows in rows.items():
        require_unchanged_ids(warehouse, settings, input_rows, load.inputs[name].file_names)
    if "items" in rows and ("interactions" in rows or not has_stored_items):
        events = rows["interactions"] if "interactions" in rows else spark_tables.read_table(EVENTS)
        require_catalogue_match(events, _read_known_item_ids(spark_tables, rows["items"]), settings)


def _select_batches(spark_tables: SparkTables, load: _Load, category_ids: DataFrame | None) -> DataFrame:
    """Set the batches of `load`, and return its valid events outside the retracted batches, of any category."""
    parsed_input = load.parsed_inputs["interactions"]
    batches = find_batches(parsed_input, category_ids)
    retracted = find_retracted_batches(batches, load.inputs["interactions"], BatchState.load(spark_tables.warehouse))
    load.batches = [batch for batch in batches if batch not in retracted]
    load.notes.extend(
        f"skipped {batch.file}, which was retracted: to load it, give its own path" for batch in retracted
    )
    is_retracted = F.col("file_index").isin([batch.file_index for batch in retracted])
    return parsed_input.valid_rows.where(F.col("is_return").isNotNull() & ~is_retracted)


def _read_known_item_ids(spark_tables: SparkTables, new_items: DataFrame | None) -> DataFrame:
    """Return the `item_id` column of `new_items`, if any, and of every stored snapshot."""
    stored_ids = spark_tables.read_table(ITEMS).select("item_id")
    return stored_ids if new_items is None else new_items.select("item_id").union(stored_ids)


def _collect_event_times(context: RunContext, batches: list[IngestBatch]) -> list[int]:
    """Return the oldest and newest timestamps, in microseconds, of the stored events and of each of `batches`."""
    event_times = read_event_time_range(context.warehouse)
    for batch in batches:
        event_times.extend((batch.min_timestamp_micros, batch.max_timestamp_micros))
    return event_times


def _store_inputs(context: RunContext, spark_tables: SparkTables, load: _Load) -> None:
    """Write the rejects and the selected rows of `load`, unless another command has since changed how to read them."""
    warehouse = context.warehouse
    with warehouse.lock_tables(*BATCH_TABLES, REJECTS, ITEMS, USERS, STOCK):
        if ErasureList.load(warehouse) != load.erasure_list:
            raise HvacfError("customers were forgotten while these files were being read: run again")
        require_stored_timezone(context)
        # Building a snapshot validates its input, so it precedes every write.
        snapshots = {
            table: build_snapshot(context, load.rows[name], load.column_names[name])
            for name, (table, build_snapshot) in SNAPSHOT_BUILDERS.items()
            if name in load.rows
        }
        users = None
        if "users" in load.rows:
            users = build_users_snapshot(context, load.rows["users"], load.column_names["users"])
            load.cached_frames.append(users.rows)

        _update_ingest_state(context, load)
        warehouse.create_table(REJECTS)
        for parsed_input in load.parsed_inputs.values():
            parsed_input.store_rejects(spark_tables)
        if "interactions" in load.rows:
            _store_events(context, spark_tables, load)
        for table, snapshot in snapshots.items():
            spark_tables.replace_date(table, context.run_date, snapshot.rows)
            load.notes.extend(snapshot.notes)
        if users:
            load.notes.extend([*users.notes, *store_users_snapshot(context, users)])


def _update_ingest_state(context: RunContext, load: _Load) -> None:
    """Store what `load` establishes. This precedes its commits, so no stored row lacks the facts that it depends on."""
    state = read_ingest_state(context.warehouse)
    if any(batch.has_local_times for batch in load.batches):
        state = replace(state, timezone=context.settings.timezone)
    if load.is_day_first is not None:
        state = replace(state, is_day_first=load.is_day_first)
    if "items" in load.rows and context.settings.input.catalogue == "full":
        state = replace(state, has_full_catalogue=True)
    write_ingest_state(context.warehouse, state)


def _store_events(context: RunContext, spark_tables: SparkTables, load: _Load) -> None:
    events = load.rows["interactions"]
    files = load.inputs["interactions"].files
    state = BatchState.load(context.warehouse)
    load.notes.extend(correct_unterminated_rows(spark_tables, events, load.batches, files, state))
    state.save(context.warehouse)  # before the events, so that an unterminated row is never stored without its record
    load.new_event_count = store_batches(spark_tables, context.run_date, events, load.batches, state)
    state.save(context.warehouse)


def _build_result(load: _Load) -> IngestResult:
    counts = {
        name: InputCounts(row_count=parsed_input.row_count, reject_count=parsed_input.reject_count)
        for name, parsed_input in load.parsed_inputs.items()
    }
    events = load.parsed_inputs.get("interactions")
    if events is not None:
        skipped_count = events.row_count - events.reject_count - sum(batch.row_count for batch in load.batches)
        counts["interactions"] = InputCounts(
            row_count=events.row_count,
            reject_count=events.reject_count,
            skipped_count=skipped_count or None,
            new_count=load.new_event_count,
        )
    return IngestResult(
        interactions=counts.get("interactions"),
        items=counts.get("items"),
        users=counts.get("users"),
        stock=counts.get("stock"),
        notes=tuple(dict.fromkeys(load.notes)),
    )
