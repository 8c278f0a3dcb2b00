"""The schemas of the warehouse's Delta tables.

A `*_id` column holds an identifier from the input. A `*_index` column holds a row number, which is never published.
"""

from dataclasses import dataclass, replace

import pyarrow as pa

from hvacf.data.dataset import ATTRIBUTES_TYPE

DATE_TYPE = pa.date32()
TIMESTAMP_TYPE = pa.timestamp("us", "UTC")

TABLE_PROPERTIES = {
    "delta.dataSkippingNumIndexedCols": "0",  # ids in the log's statistics would remain after their rows are erased
    "delta.enableExpiredLogCleanup": "false",  # a run pins table versions for as long as it can be restored
}


@dataclass(frozen=True)
class Table:
    """The definition of a Delta table."""

    name: str
    schema: pa.Schema
    partition_column: str | None  # of DATE_TYPE
    time_column: str | None = None  # the only column whose range in each data file is recorded in the Delta log

    @property
    def properties(self) -> dict[str, str]:
        """The table's Delta properties."""
        if self.time_column:
            return TABLE_PROPERTIES | {"delta.dataSkippingStatsColumns": self.time_column}
        return TABLE_PROPERTIES

    @property
    def file_schema(self) -> pa.Schema:
        """The schema of a data file: all columns but the partition column, whose value is in the file's path."""
        return pa.schema(field for field in self.schema if field.name != self.partition_column)


def _define_table(
    name: str, partition_column: str | None = None, /, time_column: str | None = None, **column_types: pa.DataType
) -> Table:
    if partition_column:
        column_types = {partition_column: DATE_TYPE, **column_types}
    return Table(name, pa.schema(column_types), partition_column, time_column)


# A batch is the events of one input file. Each event is stored under one batch. Every other batch that contains it has
# a row in `repeated_events`, so that retracting the first batch does not lose the event.
EVENTS = _define_table(
    "events",
    time_column="timestamp",
    user_id=pa.string(),
    item_id=pa.string(),
    timestamp=TIMESTAMP_TYPE,
    is_return=pa.bool_(),
    batch=pa.string(),
)
EVENT_KEY = ["user_id", "item_id", "timestamp", "is_return"]
REPEATED_EVENTS = Table(
    "repeated_events", EVENTS.schema.insert(0, pa.field("loaded_on", DATE_TYPE)), "loaded_on", EVENTS.time_column
)
BATCHES = _define_table(
    "batches",
    batch=pa.string(),
    file=pa.string(),
    rows=pa.int64(),
    loaded_at=TIMESTAMP_TYPE,
    run_date=DATE_TYPE,
    can_retract=pa.bool_(),
)
REJECTS = _define_table(
    "rejects", source=pa.string(), file=pa.string(), line=pa.int64(), text=pa.string(), reason=pa.string()
)

# Snapshots: each partition holds the full state as of its date, so a run reads one partition.
ITEMS = _define_table("items", "valid_from", item_id=pa.string(), attributes=ATTRIBUTES_TYPE, listed=pa.bool_())
# loaded_for is the run date of the file that last listed the user, or null in a row of format 1.
USERS = _define_table("users", "valid_from", user_id=pa.string(), attributes=ATTRIBUTES_TYPE, loaded_for=DATE_TYPE)
STOCK = _define_table("stock", "valid_from", item_id=pa.string(), available=pa.bool_())

# Changes only: an item's state on a date is its newest row up to that date.
IMAGE_FEATURES = _define_table(
    "image_features",
    "valid_from",
    item_id=pa.string(),
    encoder=pa.string(),
    cache_key=pa.string(),
    encoded_at=TIMESTAMP_TYPE,
    status=pa.string(),
    features=pa.list_(pa.float32()),
    thumbnail=pa.binary(),
)

USER_INDEX = _define_table("user_index", "run_date", user_index=pa.int32(), user_id=pa.string())
ITEM_INDEX = _define_table("item_index", "run_date", item_index=pa.int32(), product_id=pa.string())
TRIPLETS = _define_table(
    "triplets",
    "run_date",
    user_index=pa.int32(),
    positive=pa.int32(),
    negative=pa.int32(),
    timestamp=TIMESTAMP_TYPE,
    held_out=pa.bool_(),
)
# The purchases without a user, which count only toward popularity. A warehouse without any has no such table.
GUEST_PURCHASES = _define_table(
    "guest_purchases", "run_date", product_id=pa.string(), timestamp=TIMESTAMP_TYPE, purchase_count=pa.int64()
)

RECOMMENDATIONS = _define_table(
    "recommendations",
    "run_date",
    user_id=pa.string(),
    rank=pa.int32(),
    item_id=pa.string(),
    score=pa.float32(),
    source=pa.string(),
    model_version=pa.string(),
)
SIMILAR_ITEMS = _define_table(
    "similar_items",
    "run_date",
    item_id=pa.string(),
    rank=pa.int32(),
    similar_item_id=pa.string(),
    score=pa.float32(),
    model_version=pa.string(),
)
RECOMMENDATIONS_CURRENT = replace(RECOMMENDATIONS, name="recommendations_current")
SIMILAR_ITEMS_CURRENT = replace(SIMILAR_ITEMS, name="similar_items_current")

STAGE_LOG = _define_table(
    "stage_log", run_date=DATE_TYPE, stage=pa.string(), finished_at=TIMESTAMP_TYPE, details=pa.string()
)
MODEL_LOG = _define_table(
    "model_log",
    number=pa.int64(),
    model_version=pa.string(),
    run_date=DATE_TYPE,
    status=pa.string(),
    reason=pa.string(),
    lift=pa.float64(),
    lift_error=pa.float64(),
)
RUNS = _define_table(
    "runs",
    number=pa.int64(),
    published_at=TIMESTAMP_TYPE,
    run_date=DATE_TYPE,
    model_version=pa.string(),
    shelf=pa.string(),
    table_versions=pa.string(),
    customers=pa.int64(),
    mean_length=pa.float64(),
    fallback_share=pa.float64(),
    length_settings=pa.string(),
    went_live=pa.bool_(),
    score_settings=pa.string(),  # JSON; null in a row of format 1
)

ALL_TABLES = [value for value in list(globals().values()) if isinstance(value, Table)]
