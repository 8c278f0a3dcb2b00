"""The meaning of an interaction row, as Spark expressions: a purchase, a return, an ignored event or a reject."""

import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NumericType

from hvacf.config import Settings
from hvacf.config.inputs import EventTypes
from hvacf.pipeline.ingest.timestamps import parse_timestamps

EVENT_EXTRA_COLUMNS = ["event_type", "quantity", "status"]
MISSING_ITEM_REASON = "no item_id"
MAX_EVENT_TYPE_LENGTH = 30  # in a reject reason
TYPE_SEPARATORS = " _-"  # `add_to_cart`, `Add to cart` and `addToCart` are one event type

ZERO_PATTERN = r"^'?[-−(]?0*[.,]?0+\)?$"
# A spreadsheet may prefix an apostrophe. Accounting formats use parentheses, a triangle or a trailing minus.
NEGATIVE_PATTERN = r"^'?[-−–－(▲△]\h*[.,]?\d|^[\d.,]+-$"
WORD_START = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"  # also within camel case
# `partially_refunded`, `not returned` and `refund failed` describe an order that stands.
NEGATED_STATUS_PATTERN = rf"{WORD_START}(?i:part(?:ial|ly)|(?:not|non|no)[\W_]*(?:refund|return|cancel))|" + (
    r"(?i:(?:refund|return|cancel(?:lation)?)[\W_]*(?:failed|declined|denied|rejected|cancel))"
)


def parse_events(
    rows: DataFrame, settings: Settings, is_day_first: bool | None, parses_free_text: bool = True
) -> DataFrame:
    """Return the interaction `rows` with `timestamp` parsed, `reason` updated, and without EVENT_EXTRA_COLUMNS.

    `is_return` is added, which is null for an ignored event, and so are `has_offset` and `is_day_first`: see
    `parse_timestamps`, which takes `settings`, `is_day_first` and `parses_free_text`. Other columns pass through.
    """
    event_types = settings.input.event_types
    kinds = {
        "type_kind": _classify_event_type(_get_optional_text(rows, "event_type"), event_types),
        "status_kind": _classify_status(_get_optional_text(rows, "status"), event_types),
        "quantity_sign": _get_quantity_sign(rows),
    }
    type_kind = F.col("type_kind")
    status_kind = F.col("status_kind")
    quantity_sign = F.col("quantity_sign")
    is_return = (
        F.when(type_kind.isin("ignored", "unknown"), None)
        .when((type_kind == "return") | (status_kind == "return") | (quantity_sign < 0), True)
        .when((status_kind == "ignored") | (quantity_sign == 0), None)
        .otherwise(False)
    )

    is_unknown_type = type_kind == "unknown"
    type_name = F.substring(_get_optional_text(rows, "event_type"), 1, MAX_EVENT_TYPE_LENGTH)
    type_reason = F.concat(F.lit("the event type '"), type_name, F.lit("' is not in input.event_types"))
    needs_no_item = (F.col("reason") == MISSING_ITEM_REASON) & is_return.isNull()
    read_reason = F.when(needs_no_item, None).otherwise(F.col("reason"))
    reason = F.coalesce(read_reason, "timestamp_reason", F.when(is_unknown_type, type_reason))

    events = parse_timestamps(rows, settings, is_day_first, parses_free_text).withColumns(kinds)
    events = events.withColumns({"is_return": is_return, "reason": reason})
    return events.drop("timestamp_reason", *kinds, *EVENT_EXTRA_COLUMNS)


def _get_optional_text(rows: DataFrame, name: str) -> Column:
    column = F.col(name) if name in rows.columns else F.lit(None)
    return column.cast("string")


def _classify_event_type(event_type: Column, event_types: EventTypes) -> Column:
    """Return `purchase`, `return`, `ignored` or `unknown` for `event_type`."""
    key = F.lower(event_type)
    for separator in TYPE_SEPARATORS:
        key = F.replace(key, F.lit(separator))
    # A value in several lists has the kind that comes last here.
    values_by_kind = {"ignored": event_types.ignored, "purchase": event_types.purchases, "return": event_types.returns}
    kind_by_key = {
        re.sub(f"[{TYPE_SEPARATORS}]", "", value.lower()): kind
        for kind, values in values_by_kind.items()
        for value in values
    }
    kinds = F.str_to_map(F.lit(" ".join(f"{key}_{kind}" for key, kind in kind_by_key.items())), F.lit(" "), F.lit("_"))
    return F.when(event_type.isNull(), "purchase").otherwise(F.coalesce(F.try_element_at(kinds, key), F.lit("unknown")))


def _classify_status(status: Column, event_types: EventTypes) -> Column:
    """Return `return` or `ignored` for `status`, or null if it does not change the event."""

    def contains_any(phrases: list[str]) -> Column:
        if not phrases:
            return F.lit(False)
        alternatives = "|".join(re.escape(phrase.strip()) for phrase in phrases)
        return status.rlike(rf"{WORD_START}(?iu:{alternatives})(?![a-z])")

    is_return = contains_any(event_types.return_statuses) & ~status.rlike(NEGATED_STATUS_PATTERN)
    return F.when(is_return, "return").when(contains_any(event_types.ignored_statuses), "ignored")


def _get_quantity_sign(rows: DataFrame) -> Column:
    """Return the sign of the `quantity` of `rows`. A quantity that is absent or not a number is not negative or 0."""
    if "quantity" in rows.columns and isinstance(rows.schema["quantity"].dataType, NumericType):
        return F.signum("quantity")
    text = _get_optional_text(rows, "quantity")
    return F.when(text == "1", 1).when(text.rlike(ZERO_PATTERN), 0).when(text.rlike(NEGATIVE_PATTERN), -1)
