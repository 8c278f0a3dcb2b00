"""The meaning of `event_type`, `quantity` and `status`."""

from datetime import date

import pyarrow as pa

from hvacf.config import load_settings
from hvacf.pipeline.ingest.events import parse_events

COLUMN_CASES = {
    "event_type": {
        False: [None, "purchase", "Order"],
        True: ["refund", "Canceled"],
        None: ["view_item", "begin_checkout", "add_to_wishlist", "page_view", "Add To Cart", "viewItemList"],
    },
    "quantity": {
        False: ["1", "2", "0.5", "1,000", "10", "-", "n/a"],
        True: ["-1", "-1.0", "-0,5", "(1)", "\u22122", "'-1", "1-"],
        None: ["0", "0.00", "-0", "0,0"],
    },
    "status": {
        False: ["paid", "Shipped", "pending", "on-hold", "partially_refunded", "Not returned", "refund failed"],
        True: ["cancelled", "CANCELED", "wc-refunded", "Returned", "voided", "PaymentFailed", "Cancelled by customer"],
        None: ["checkout-draft", "abandoned"],
    },
}


def parse_rows(spark, rows, *overrides):
    """Return the parsed `rows`, which are dictionaries. Every row gets a valid date and all columns of any row."""
    names = {"reason", *(name for row in rows for name in row)}
    columns = {name: pa.array([row.get(name) for row in rows]) for name in names}
    columns["reason"] = columns["reason"].cast(pa.string())
    table = pa.table(columns | {"timestamp": [date(2024, 3, 1)] * len(rows)})
    return parse_events(spark.createDataFrame(table).coalesce(1), load_settings(overrides=overrides), None).collect()


def test_each_column_marks_purchases_returns_and_ignored_events(spark):
    cases = [
        ({column: value}, is_return)
        for column, values_by_result in COLUMN_CASES.items()
        for is_return, values in values_by_result.items()
        for value in values
    ]
    cases += [
        ({"event_type": "return", "quantity": "-1"}, True),
        ({"event_type": "purchase", "status": "cancelled", "quantity": "0"}, True),
        ({"event_type": "remove_from_cart", "quantity": "-1"}, None),
    ]
    rows = [row for row, _ in cases]
    events = parse_rows(spark, rows)
    assert [(row, event.is_return) for row, event in zip(rows, events, strict=True)] == cases
    assert {event.reason for event in events} == {None}


def test_native_quantity_is_read_by_sign(spark):
    events = parse_rows(spark, [{"quantity": quantity} for quantity in (2.0, -1.0, 0.0, None, float("nan"))])
    assert [event.is_return for event in events] == [False, True, None, False, False]


def test_only_ignored_event_may_lack_item_id(spark):
    rows = [{"event_type": event_type, "reason": "no item_id"} for event_type in ("page_view", "purchase")]
    rows.append({"event_type": "RMA"})
    expected_reasons = [None, "no item_id", "the event type 'RMA' is not in input.event_types"]
    assert [event.reason for event in parse_rows(spark, rows)] == expected_reasons


def test_configured_statuses_replace_defaults(spark):
    rows = [{"status": status} for status in ("Storniert", "failed", "draft")]
    overrides = ["input.event_types.return_statuses=storniert", "input.event_types.ignored_statuses=[]"]
    assert [event.is_return for event in parse_rows(spark, rows, *overrides)] == [True, False, False]
