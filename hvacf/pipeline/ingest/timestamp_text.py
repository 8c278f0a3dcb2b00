"""Parsing of the timestamp strings that Spark's cast cannot read, or would misread."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from pyspark.sql import Column
from pyspark.sql import functions as F

UNREADABLE_REASON = "the timestamp is not a date or a Unix time: correct it, or set input.time_format"
AMBIGUOUS_DATE_REASON = "the timestamp's day and month could be either way round: set input.time_format"
AMBIGUOUS_YEAR_REASON = "the timestamp's day and two-digit year could be either way round: set input.time_format"
AMBIGUOUS_ZONE_REASON = (
    "the timestamp's zone abbreviation is ambiguous: export an offset, or set timezone to a zone that uses it"
)

MONTH_PREFIXES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
MONTH_NAME = rf"(?:{MONTH_PREFIXES})(?:r?uary|ch|il|e|y|ust|t|(?:t?em|o)ber)?"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\h+)?"
ORDINAL = r"(?:st|nd|rd|th)?"
TRAILING_YEAR = r"\d{4}(?!\d)|\d\d(?![\d:])"
DATE_PATTERNS = [
    rf"(?<year1>\d{{4}})[-/.年 ](?<month1>\d\d?|{MONTH_NAME})[-/.月 ](?<day1>\d\d?+)日?",
    r"(?<year2>(?:19|20)\d\d)(?<month2>\d\d)(?<day2>\d\d)(?:-(?=\d{6}))?",
    rf"(?<day3>\d\d?){ORDINAL}[-/. ]*(?<month3>{MONTH_NAME})[-/., ]*(?<year3>{TRAILING_YEAR})",
    rf"(?<month4>{MONTH_NAME})[-/. ]+(?<day4>\d\d?){ORDINAL}[-/., ]+(?<year4>{TRAILING_YEAR})",
    rf"(?<first>\d\d?)[-/.](?<second>\d\d?)[-/.](?<year5>{TRAILING_YEAR})",
]
TIME_PATTERN = (
    r"(?:[T_:,\h]*| at | - )(?<hour>\d\d?+)"
    r"(?:(?:[:時]|\.?(?=\d\d))(?<minute>\d\d?+)分?"
    r"(?:(?::|\.?(?=\d\d))(?<seconds>\d\d?+)(?:[.,](?<fraction>\d*))?秒?)?)?"
    r"\h*(?:(?<meridiem>[ap])\.?m\b\.?)?"
    # An offset may be followed by the zone's name: `+0900 JST`, `+0900 (JST)` or `+09:00[Asia/Tokyo]`.
    r"\h*(?:(?<zone>[a-z+-][\w/+:-]*)(?:(?<=\d)(?: [a-z]+| \(.*\)|\[.*\]))?)?"
)
TIMESTAMP_PATTERN = rf"(?i)^{WEEKDAY}(?:{'|'.join(DATE_PATTERNS)})(?:{TIME_PATTERN})?,?$"
# The groups of TIMESTAMP_PATTERN that hold each field. A group that does not match is empty.
FIELD_GROUPS = {
    "year": "${year1}${year2}${year3}${year4}${year5}",
    "month": "${month1}${month2}${month3}${month4}",
    "day": "${day1}${day2}${day3}${day4}",
} | {name: f"${{{name}}}" for name in ("first", "second", "hour", "minute", "seconds", "fraction", "meridiem", "zone")}
CTIME_PATTERN = r"^(\w{3} \w{3} +\d\d?) (\d\d:\d\d:\d\d(?: \S+)?) (\d{4})$"  # Fri Mar  1 12:00:00 UTC 2024

# Each exception names one zone, which Spark knows. It would also accept BST, CST or IST, as a zone of its choice.
ABBREVIATION_PATTERN = r"^(?!(?:UTC|UCT|GMT|JST|HST|WET|CET|MET|EET|PRC|ROK)$)[A-Z]{3,5}$"
EMBEDDED_ABBREVIATION_PATTERN = r"\b(?!SAT|OCT|SEPT)[A-Z]{2,4}T\b"
FIRST_ABBREVIATION_YEAR = 2000
MIN_AMBIGUOUS_YEAR_GAP = 10  # 24/03/01 is more likely in 2024 than in 2001


def build_result(timestamp: Column, has_offset: Column, reason: Column, is_day_first: Column | None = None) -> Column:
    """Return the struct that the parsers yield. `is_day_first` is the order that the text proves, if any."""
    order = F.lit(None).cast("boolean") if is_day_first is None else is_day_first
    return F.struct(
        timestamp.alias("timestamp"),
        has_offset.alias("has_offset"),
        reason.alias("reason"),
        order.alias("is_day_first"),
    )


def parse_free_text(text: Column, timezone: str, is_day_first: bool | None) -> Column:
    """Return the `build_result` struct of `text`, in any form of TIMESTAMP_PATTERN or CTIME_PATTERN.

    The abbreviations of `timezone` are accepted. `is_day_first` is the order of a numeric date that ends in the year.
    """
    year_before_time = F.regexp_replace(text, CTIME_PATTERN, "$1 $3 $2")
    values = F.split(F.regexp_replace(year_before_time, TIMESTAMP_PATTERN, "|".join(FIELD_GROUPS.values())), r"\|")

    def parse_values(values: Column) -> Column:
        fields = {name: F.get(values, index) for index, name in enumerate(FIELD_GROUPS)}
        return _parse_fields(fields, timezone, is_day_first)

    return _bind_value(values, parse_values)


def parse_with_format(text: Column, time_format: str, timezone: str) -> Column:
    """Return the `build_result` struct of `text` in the Spark datetime pattern `time_format`.

    The abbreviations of `timezone` are accepted where the pattern has a zone name.
    """
    pattern_letters = re.sub(r"'[^']*'", "", time_format)
    required_letters = re.sub(r"\[.*\]", "", pattern_letters)
    has_offset = F.lit(bool(re.search("[VzOXxZ]", required_letters)))
    is_ambiguous_zone = F.lit(False)
    if "z" in pattern_letters:
        for abbreviation, zone in get_zone_abbreviations(timezone).items():
            text = F.regexp_replace(text, rf"\b{abbreviation}\b", zone)
        is_ambiguous_zone = F.regexp_extract(text, EMBEDDED_ABBREVIATION_PATTERN, 0).rlike(ABBREVIATION_PATTERN)

    def build_checked_result(timestamp: Column) -> Column:
        reason = F.when(is_ambiguous_zone, AMBIGUOUS_ZONE_REASON).when(
            timestamp.isNull(), "the timestamp doesn't match input.time_format"
        )
        return build_result(timestamp, has_offset, reason)

    return _bind_value(F.try_to_timestamp(text, F.lit(time_format)), build_checked_result)


def get_zone_abbreviations(timezone: str) -> dict[str, str]:
    """Return the offset of each abbreviation that `timezone` uses, or `timezone` itself if that offset changed."""
    zones: dict[str, str] = {}
    for year in range(FIRST_ABBREVIATION_YEAR, datetime.now(UTC).year + 1):
        for month in (1, 7):
            local_time = datetime(year, month, 1, tzinfo=ZoneInfo(timezone))
            abbreviation = f"{local_time:%Z}"
            offset = f"{local_time:%:z}"
            if abbreviation.isalpha():
                zones[abbreviation] = offset if zones.get(abbreviation, offset) == offset else timezone
    return zones


def _parse_fields(fields: dict[str, Column], timezone: str, is_day_first: bool | None) -> Column:
    first = _convert_to_integer(fields["first"])
    second = _convert_to_integer(fields["second"])
    proven_order = F.when(first > 12, True).when(second > 12, False)
    order = F.coalesce(proven_order, F.lit(is_day_first is not False))
    day = F.coalesce(F.when(order, first).otherwise(second), _convert_to_integer(fields["day"]))
    month = F.coalesce(F.when(order, second).otherwise(first), _parse_month(fields["month"]))

    year = fields["year"]
    has_short_year = F.length(year) == 2
    full_year = F.when(year == "00", "1900").when(has_short_year, F.concat(F.lit("20"), year)).otherwise(year)
    is_year_plausible = first.between(_convert_to_integer(year) + MIN_AMBIGUOUS_YEAR_GAP, datetime.now(UTC).year % 100)
    could_start_with_year = has_short_year & (first > 12) & is_year_plausible

    zone = fields["zone"]
    for abbreviation, offset in get_zone_abbreviations(timezone).items():
        zone = F.when(F.upper(fields["zone"]) == abbreviation, offset).otherwise(zone)
    iso_text = F.concat(full_year, F.lit("-"), month, F.lit("-"), day, F.lit(" "), _format_time(fields), zone)

    def build_checked_result(timestamp: Column) -> Column:
        reason = (
            F.when(zone.rlike(ABBREVIATION_PATTERN), AMBIGUOUS_ZONE_REASON)
            .when(timestamp.isNull(), UNREADABLE_REASON)
            .when(could_start_with_year, AMBIGUOUS_YEAR_REASON)
            .when(F.lit(is_day_first is None) & (first != second), AMBIGUOUS_DATE_REASON)
        )
        is_proof = timestamp.isNotNull() & ~could_start_with_year
        has_offset = F.coalesce(fields["zone"] != "", F.lit(False))
        return build_result(timestamp, has_offset, reason, F.when(is_proof, proven_order))

    return _bind_value(iso_text.try_cast("timestamp"), build_checked_result)


def _parse_month(text: Column) -> Column:
    """Return the number of the month in `text`, which is a name or a number."""
    prefix_index = F.instr(F.lit(MONTH_PREFIXES), F.lower(F.substring(text, 1, 3)))
    return F.when(F.length(text) > 2, ((prefix_index + 3) / 4).cast("int")).otherwise(_convert_to_integer(text))


def _format_time(fields: dict[str, Column]) -> Column:
    """Return the time in `fields` as H:mm:ss.S, or null if a 12-hour time has an hour above 12."""
    hour = F.lpad(fields["hour"], 2, "0").try_cast("int")
    meridiem = F.lower(fields["meridiem"])
    afternoon_hours = F.when(meridiem == "p", 12).otherwise(0)
    hour_of_day = F.when(meridiem == "", hour).when(hour <= 12, hour % 12 + afternoon_hours)
    minute = F.lpad(fields["minute"], 2, "0")
    seconds = F.lpad(fields["seconds"], 2, "0")
    return F.concat(hour_of_day, F.lit(":"), minute, F.lit(":"), seconds, F.lit("."), fields["fraction"], F.lit("0"))


def _convert_to_integer(text: Column) -> Column:
    """Return `text` as an integer, or null. Empty text skips the cast, whose failure costs an exception."""
    return F.when(text != "", text.try_cast("int"))


def _bind_value(value: Column, function: Callable[[Column], Column]) -> Column:
    """Return `function(value)` with `value` evaluated once. Spark repeats an expression wherever a branch uses it.

    Spark interprets `zip_with`, whereas it inlines `transform` in generated code. That method would exceed the JIT
    compiler's size limit, and every row would be ten times slower, including those that never take this branch.
    """
    return F.zip_with(F.array(value), F.array(F.lit(0)), lambda bound_value, _: function(bound_value))[0]
