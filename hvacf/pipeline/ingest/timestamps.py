"""Timestamp parsing in Spark. An ambiguous value is rejected, never guessed.

A native value, an ISO string and a number each take one branch of generated code. Only other text reaches
`timestamp_text`, which is several times slower.
"""

import time
from collections.abc import Mapping
from datetime import UTC, datetime

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, IntegralType, NumericType, TimestampNTZType, TimestampType

from hvacf.config import Settings
from hvacf.errors import HvacfError
from hvacf.pipeline.ingest.timestamp_text import UNREADABLE_REASON, build_result, parse_free_text, parse_with_format

LOCAL_ISO_PATTERN = r"^\d{4}-\d\d-\d\d(?:[ T][\d:.]+)?$"
# No abbreviation but UTC: Spark's cast would read BST as Bangladesh time.
OFFSET_ISO_PATTERN = r"^\d{4}-\d\d-\d\d[ T].*(?:Z| UTC|[+-][\d:]+)$"
NUMBER_PATTERN = r"^[1-9]\d{7,18}(\.\d*)?$"
# Databases and spreadsheets write year 1, 1753, 1899, 1900, 1904, 1960 or 1970-01-01 for a missing date.
MIN_TIMESTAMP = datetime(1970, 1, 2, 12, tzinfo=UTC)  # the end of 1970-01-01 in the last time zone
DAY_ORDER_NAMES = {True: "day before the month", False: "month before the day"}


def parse_timestamps(
    rows: DataFrame, settings: Settings, is_day_first: bool | None, parses_free_text: bool = True
) -> DataFrame:
    """Return `rows` with `timestamp` parsed, and with `has_offset`, `is_day_first` and `timestamp_reason` added.

    A time without an offset is in the session's time zone. A date that ends in the year needs the parameter
    `is_day_first`, and the column of that name is set where such a date proves its order. If `timestamp_reason` is set,
    `timestamp` is null. Unless `parses_free_text`, text that is neither ISO nor a number gets UNREADABLE_REASON.
    """
    value = F.col("timestamp")
    data_type = rows.schema["timestamp"].dataType
    time_format = settings.input.time_format
    fallback = build_result(F.lit(None).cast("timestamp"), F.lit(False), F.lit(UNREADABLE_REASON))
    if isinstance(data_type, TimestampType | TimestampNTZType | DateType):
        has_offset = F.lit(isinstance(data_type, TimestampType))
        candidates = rows.withColumns({"instant": value.try_cast("timestamp"), "has_offset": has_offset})
    elif time_format:
        candidates = rows.withColumns({"instant": F.lit(None).cast("timestamp"), "has_offset": F.lit(False)})
        fallback = parse_with_format(value.cast("string"), time_format, settings.timezone)
    elif isinstance(data_type, NumericType):
        candidates = _parse_native_numbers(rows, isinstance(data_type, IntegralType))
    else:
        candidates = _parse_plain_text(rows.withColumn("timestamp", value.cast("string")))
        if parses_free_text:
            fallback = parse_free_text(value, settings.timezone, is_day_first)

    timestamp = F.coalesce("instant", "fallback.timestamp")
    range_reason = F.when(timestamp < MIN_TIMESTAMP, "the timestamp is a placeholder: 1970-01-01 or earlier").when(
        timestamp > F.current_timestamp(), "the timestamp is in the future"
    )
    reason = F.coalesce(range_reason, "fallback.reason")
    parsed_columns = {
        "timestamp": F.when(reason.isNull(), timestamp),
        "has_offset": F.coalesce("fallback.has_offset", "has_offset"),
        "is_day_first": F.when(range_reason.isNull(), F.col("fallback.is_day_first")),
        "timestamp_reason": reason,
    }
    candidates = candidates.withColumn("fallback", F.when(F.col("instant").isNull(), fallback))
    return candidates.withColumns(parsed_columns).drop("instant", "fallback")


def resolve_day_order(files_by_order: Mapping[bool, str], remembered: bool | None) -> bool | None:
    """Return whether the day precedes the month, or None if that is not settled.

    `files_by_order` maps each value of the column `is_day_first` to a file that has it. Raises HvacfError if one
    contradicts the `remembered` order.
    """
    if remembered is None:
        return next(iter(files_by_order)) if len(files_by_order) == 1 else None
    if file := files_by_order.get(not remembered):
        raise HvacfError(
            f"the timestamp column of {file} has the {DAY_ORDER_NAMES[not remembered]}, but earlier files had the "
            f"{DAY_ORDER_NAMES[remembered]}: correct the export, or set input.time_format"
        )
    return remembered


def _parse_plain_text(rows: DataFrame) -> DataFrame:
    """Return `rows` with `instant` and `has_offset`, for a `timestamp` that is a plain ISO string or a number."""
    text = F.col("timestamp")
    is_local_iso = F.col("is_local_iso")
    number = F.when(~is_local_iso & text.rlike(NUMBER_PATTERN), F.substring_index(text, ".", 1).try_cast("long"))
    fraction = F.concat(F.lit("0."), F.substring_index(text, ".", -1)).try_cast("decimal(7, 6)")
    fraction_micros = F.when(text.contains("."), (fraction * 10**6).cast("long")).otherwise(0)

    numbers = _parse_numbers(rows.withColumn("is_local_iso", text.rlike(LOCAL_ISO_PATTERN)), number, fraction_micros)
    is_number = F.col("instant").isNotNull()
    iso_instant = F.when(is_local_iso | text.rlike(OFFSET_ISO_PATTERN), text.try_cast("timestamp"))
    return numbers.withColumns(
        {
            "instant": F.coalesce("instant", iso_instant),
            "has_offset": F.when(is_number, F.col("has_offset")).otherwise(~is_local_iso),
        }
    ).drop("is_local_iso")


def _parse_native_numbers(rows: DataFrame, is_integral: bool) -> DataFrame:
    if is_integral:
        return _parse_numbers(rows, F.col("timestamp").cast("long"), F.lit(0))
    number = F.col("timestamp").try_cast("decimal(25, 6)")
    return _parse_numbers(rows, number.try_cast("long"), (number % 1 * 10**6).cast("long"))


def _parse_numbers(rows: DataFrame, integer_part: Column, fraction_micros: Column) -> DataFrame:
    """Return `rows` with `instant` and `has_offset`, for a number that is a compact date or a Unix time.

    `fraction_micros` is the number's fractional part, in millionths.
    """
    number = F.col("number")
    digits = F.col("compact_digits")
    is_unix_time = digits.isNull()
    instant = F.when(is_unix_time, _parse_unix_time(number, fraction_micros)).otherwise(
        _parse_compact_digits(digits, fraction_micros)
    )
    numbers = rows.withColumn("number", integer_part).withColumn("compact_digits", _pad_compact_date(number))
    return numbers.withColumns({"instant": instant, "has_offset": is_unix_time}).drop("number", "compact_digits")


def _pad_compact_date(number: Column) -> Column:
    """Return a `number` that starts with yyyyMMdd as yyyyMMddHHmmssSSS, or null if it is not such a number.

    As Unix times, these numbers are in 1976 or in the future.
    """

    def has_year_prefix(digit_count: int) -> Column:
        return number.between(19 * 10 ** (digit_count - 2), 21 * 10 ** (digit_count - 2) - 1)

    digits = F.when(has_year_prefix(10) & (number > int(time.time())), number * 10**7)
    for digit_count in (8, 12, 14, 17):
        digits = digits.when(has_year_prefix(digit_count), number * 10 ** (17 - digit_count))
    return digits


def _parse_compact_digits(digits: Column, fraction_micros: Column) -> Column:
    year = _divide_integers(digits, 10**13)
    month, day, hour, minute = (_divide_integers(digits, 10**exponent) % 100 for exponent in (11, 9, 7, 5))
    seconds = (digits % 10**5 * 1000 + fraction_micros) / 10**6
    return F.try_make_timestamp(year, month, day, hour, minute, seconds)


def _parse_unix_time(number: Column, fraction_micros: Column) -> Column:
    """Parse seconds, milliseconds, microseconds or nanoseconds, whose ranges are disjoint from 1973 to 5138."""
    is_serial_number = number < 10**8  # a row number, or a spreadsheet's serial date
    # yyMMddHHmmss and ddMMyyyyHHmm would be read as milliseconds in the 1970s.
    is_other_compact_form = (number < 32 * 10**10) & (_divide_integers(number, 10**8) % 100).between(1, 31)
    micros = (
        F.when(is_serial_number, None)
        .when(number < 10**11, number * 10**6 + fraction_micros)
        .when(is_other_compact_form, None)
        .when(number < 10**14, number * 1000 + _divide_integers(fraction_micros, 1000))
        .when(number < 10**17, number)
        .otherwise(_divide_integers(number, 1000))
    )
    return F.timestamp_micros(micros)


def _divide_integers(dividend: Column, divisor: int) -> Column:
    """Return the integer quotient. The `/` operator would round through a double."""
    return F.call_function("div", dividend, F.lit(divisor))
