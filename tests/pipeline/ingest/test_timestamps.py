"""The forms of a timestamp. Each test parses all of its values in one Spark job."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from hvacf import HvacfError
from hvacf.config import load_settings
from hvacf.pipeline.ingest.timestamp_text import get_zone_abbreviations
from hvacf.pipeline.ingest.timestamps import parse_timestamps, resolve_day_order
from hvacf.pipeline.spark.session import get_spark_session

NOON_UTC = "2024-03-25 12:00:00"  # 21:00 in Tokyo
TOKYO_MIDNIGHT_UTC = "2024-03-24 15:00:00"
ABSOLUTE_TEXTS = [
    "1711368000",
    "1711368000.0",
    "1711368000000",
    "1711368000000000",
    "1711368000000000000",
    "2024-03-25T12:00:00Z",
    "2024-03-25T12:00Z",
    "2024-03-25 12:00:00.000 UTC",
    "2024-03-25 12:00:00 GMT",
    "2024-03-25 13:00:00+01:00",
    "2024-03-25 07:00:00-05",
    "2024-03-25 21:00:00 +0900",
    "2024-03-25 21:00:00 +0900 JST",
    "2024-03-25 21:00:00 JST",
    "2024-03-25 08:00:00 America/New_York",
    "2024-03-25T21:00:00+09:00[Asia/Tokyo]",
    "20240325T120000Z",
    "Mon, 25 Mar 2024 13:00:00 +0100",
    "Mon, 25 Mar 2024 12:00:00 GMT",
    "Mon Mar 25 12:00:00 UTC 2024",
    "Mon Mar 25 2024 21:00:00 GMT+0900 (Japan Standard Time)",
    "25/Mar/2024:12:00:00 +0000",
]
LOCAL_TEXTS = [
    "2024-03-25 21:00",
    "2024-03-25T21:00:00.000",
    "2024/3/25 21:00:00",
    "2024年3月25日 21:00",
    "2024年3月25日 21時00分",
    "2024032521",
    "202403252100",
    "20240325210000",
    "20240325210000000",
    "20240325 210000",
    "20240325T2100",
    "2024-03-25 9:00 pm",
    "2024-03-25 9:00PM",
    "3/25/24 21:00",
    "3/25/2024, 9:00:00\u202fPM",
    "March 25th, 2024 at 9 p.m.",
    "25-MAR-24 09.00.00.000000 PM",
]
DATE_TEXTS = [
    "2024-03-25",
    "20240325",
    "25-Mar-24",
    "25 Mar 2024",
    "25MAR2024",
    "Mar 25, 2024",
    "Monday, 25 March 2024",
    "2024-Mar-25",
    "2024-03-25 12:00 AM",
]
REJECTED_TEXTS = {
    "not a date": [
        *("2024", "2024-03", "45352", "1.70929E+09", "12:00", "now", "Mar 2024", "Mar 25 12:00", "2024-02-30"),
        *("202413011200", "240325210000", "250320242100", "0000-00-00", "0000-00-00 00:00:00", "2024-03-25 13:00 AM"),
        None,
    ],
    "placeholder": [
        *("0001-01-01T00:00:00", "1753-01-01", "1899-12-30", "12/30/1899", "1900-01-01", "19000101", "1/1/00"),
        *("1970-01-01", "1970-01-01T00:00:00Z", "1969-12-31 16:00:00-08:00", "1970-01-01 00:00:00-12:00"),
    ],
    "future": ["9999-12-31", "9999-12-31 23:59:59-12:00", "31/12/9999", "99991231235959"],
    "abbreviation": ["2024-07-01 12:00:00 BST", "2024-07-01 12:00:00 IST", "Mon, 25 Mar 2024 12:00:00 CST"],
    "two-digit year": ["24/03/01"],
}


@pytest.fixture
def parse_values(spark):
    """A function that returns the parsed row of each value, by value, with `utc_text` as its timestamp in UTC."""

    def parse(values, *overrides, data_type=None, is_day_first=None):
        settings = load_settings(overrides=["timezone=Asia/Tokyo", *overrides])
        table = pa.table({"timestamp": pa.array(values, data_type)})
        rows = get_spark_session(settings).createDataFrame(table).coalesce(1)
        if data_type == pa.timestamp("us"):
            rows = rows.withColumn("timestamp", F.col("timestamp").cast("timestamp_ntz"))
        utc_text = F.convert_timezone(None, F.lit("UTC"), "timestamp").cast("string")
        parsed_rows = parse_timestamps(rows, settings, is_day_first).withColumn("utc_text", utc_text)
        return dict(zip(values, parsed_rows.drop("timestamp").collect(), strict=True))

    return parse


def get_utc_texts(rows):
    return {value: row.utc_text for value, row in rows.items()}


def test_text_forms_give_instant_or_reject_reason(parse_values):
    rejected_texts = [text for texts in REJECTED_TEXTS.values() for text in texts]
    expected = (
        dict.fromkeys(ABSOLUTE_TEXTS + LOCAL_TEXTS, NOON_UTC)
        | dict.fromkeys(DATE_TEXTS, TOKYO_MIDNIGHT_UTC)
        | dict.fromkeys(rejected_texts)
        | {"1711368000.1234567": f"{NOON_UTC}.123457", "850000000000": "1996-12-07 23:06:40"}
        | {"25 September 2023 9:00:00,5": "2023-09-25 00:00:00.5"}
    )
    rows = parse_values(list(expected), is_day_first=False)

    assert get_utc_texts(rows) == expected
    assert [text for text in ABSOLUTE_TEXTS if not rows[text].has_offset] == []
    assert [text for text in LOCAL_TEXTS + DATE_TEXTS if rows[text].has_offset] == []
    assert [text for text in rejected_texts if rows[text].is_day_first is not None] == []
    for expected_reason, texts in REJECTED_TEXTS.items():
        assert [text for text in texts if expected_reason not in rows[text].timestamp_reason] == []


def test_abbreviation_of_configured_zone_means_its_offset(parse_values):
    expected = {"2024-07-01 12:00:00 BST": "2024-07-01 11:00:00", "2024-07-01 12:00:00 GMT": "2024-07-01 12:00:00"}
    expected["2024-07-01 12:00:00 IST"] = None
    assert get_utc_texts(parse_values(list(expected), "timezone=Europe/London")) == expected
    rows = parse_values(list(expected), "timezone=Europe/London", "input.time_format=yyyy-MM-dd HH:mm:ss z")
    assert get_utc_texts(rows) == expected


def test_abbreviation_with_changed_offset_means_the_zone():
    assert get_zone_abbreviations("America/Chicago") == {"CST": "-06:00", "CDT": "-05:00"}
    assert get_zone_abbreviations("Europe/Moscow")["MSK"] == "Europe/Moscow"


def test_date_that_ends_in_year_needs_day_order(parse_values):
    rows = parse_values(["04/03/2024", "25/03/2024", "3/25/24", "03/03/2024"])
    assert [row.is_day_first for row in rows.values()] == [None, True, False, None]
    assert [row.utc_text for row in rows.values()] == [None, None, None, "2024-03-02 15:00:00"]
    assert "either way round" in rows["04/03/2024"].timestamp_reason


def test_resolve_day_order_keeps_remembered_order():
    assert resolve_day_order({True: "a.csv"}, None) is True
    assert resolve_day_order({True: "a.csv", False: "b.csv"}, None) is None
    assert resolve_day_order({}, False) is False
    with pytest.raises(HvacfError, match=r"timestamp column of b\.csv has the month before.*input\.time_format"):
        resolve_day_order({True: "a.csv", False: "b.csv"}, True)


def test_time_format_rejects_placeholders(parse_values):
    expected = {"25.03.2024 21h": NOON_UTC} | dict.fromkeys(["01.01.0001 00h", "01.01.1970 00h", "2024-03-25"])
    assert get_utc_texts(parse_values(list(expected), "input.time_format=dd.MM.yyyy HH'h'")) == expected


@pytest.mark.parametrize(
    ("data_type", "value", "placeholder", "expected_text", "has_offset"),
    [
        (
            pa.timestamp("us", "UTC"),
            datetime(2024, 3, 25, 12, tzinfo=UTC),
            datetime(1, 1, 3, tzinfo=UTC),
            NOON_UTC,
            True,
        ),
        (pa.timestamp("us"), datetime(2024, 3, 25, 21), datetime(1900, 1, 1), NOON_UTC, False),
        (pa.date32(), date(2024, 3, 25), date(9999, 12, 31), TOKYO_MIDNIGHT_UTC, False),
        (pa.int64(), 202403252100, -(2**63), NOON_UTC, False),
        (pa.float64(), 1711368000.25, float("inf"), f"{NOON_UTC}.25", True),
        (pa.decimal128(20, 0), Decimal(1711368000000), Decimal(0), NOON_UTC, True),
    ],
    ids=["timestamp", "timestamp_ntz", "date", "long", "double", "decimal"],
)
def test_native_types_are_parsed(parse_values, data_type, value, placeholder, expected_text, has_offset):
    rows = parse_values([value, placeholder], data_type=data_type)
    assert get_utc_texts(rows) == {value: expected_text, placeholder: None}
    assert rows[value].has_offset is has_offset
    assert rows[placeholder].timestamp_reason
