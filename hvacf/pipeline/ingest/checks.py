"""Checks that an event log is the intended one: it matches the catalogue, and it is recent."""

import numpy as np
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hvacf.config.inputs import InputSettings
from hvacf.data.arrays import IndexArray
from hvacf.data.interactions import MICROS_PER_DAY
from hvacf.errors import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.dates import read_event_time_range
from hvacf.pipeline.ingest.ids import EXAMPLE_COUNT, describe_changed_ids, find_changed_ids, group_by_number
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.warehouse.tables import EVENTS

RECENT_DAY_COUNT = 7  # the last days of a log, whose items a current catalogue should have
BASELINE_DAY_COUNT = 7  # the days with which the last day's event count is compared
MIN_BASELINE_EVENT_COUNT = 20  # with fewer events per day, a low count is within random variation


def require_catalogue_match(events: DataFrame, items: DataFrame, settings: InputSettings) -> None:
    """Raise HvacfError if the item ids of `events` are not those of the catalogue `items`.

    Most items of a long history have left the catalogue. So `settings.max_unmatched_event_share` must be exceeded by
    each of: all events, the items of the newest events, and the catalogue's items that have no event.
    """
    aggregates = [F.count("*").alias("event_count"), F.max(F.unix_micros("timestamp")).alias("last_micros")]
    event_items = events.groupBy("item_id").agg(*aggregates).toArrow()
    if not event_items.num_rows:
        return
    catalogue_ids = items.select("item_id").distinct().toArrow()["item_id"]
    is_unmatched = ~np.asarray(pc.is_in(event_items["item_id"], catalogue_ids))
    event_counts = np.asarray(event_items["event_count"])
    last_micros = np.asarray(event_items["last_micros"])
    is_recent = last_micros > last_micros.max() - RECENT_DAY_COUNT * MICROS_PER_DAY
    unmatched_count = event_counts[is_unmatched].sum()
    unmatched_fractions = [
        unmatched_count / event_counts.sum(),
        is_unmatched[is_recent].mean(),
        1 - np.count_nonzero(~is_unmatched) / max(len(catalogue_ids), 1),
    ]
    if min(unmatched_fractions) > settings.max_unmatched_event_share:
        unmatched_ids = event_items["item_id"].filter(is_unmatched & is_recent)
        raise HvacfError(
            f"{unmatched_count:,} of {event_counts.sum():,} events match no catalogue row (the limit is "
            f"input.max_unmatched_event_share): events have item_id values like "
            f"{_format_examples(unmatched_ids.to_pylist())}, and the catalogue "
            f"{_format_examples(catalogue_ids.to_pylist())}"
        )
    if unmatched_count:
        known_ids = group_by_number(catalogue_ids.to_pylist())
        event_ids = set(event_items["item_id"].to_pylist())
        if changed_ids := find_changed_ids(event_ids, known_ids, settings.max_changed_id_share):
            raise HvacfError(
                f"an export changed the item_id column of --interactions or --items: the events have "
                f"{describe_changed_ids(changed_ids)}. Export it as text; if these are different items, set "
                "input.max_changed_id_share=1"
            )


def require_recent_events(context: RunContext) -> None:
    """Raise HvacfError if the events before the run date of `context` are stale, or the last day has too few.

    The stored events are counted, so an export may hold one day or the whole history.
    """
    settings = context.settings.input
    start_micros = context.cutoff_micros - max(BASELINE_DAY_COUNT + 1, settings.max_stale_days) * MICROS_PER_DAY
    daily_counts = _count_daily_events(context, start_micros)
    if not daily_counts[: settings.max_stale_days].any():
        raise HvacfError(
            f"the export is stale: no event in {settings.max_stale_days} days before {context.run_date} "
            "(input.max_stale_days)"
        )
    last_day_count = daily_counts[0]
    baseline_counts = daily_counts[1 : BASELINE_DAY_COUNT + 1]
    oldest_event_micros, _ = read_event_time_range(context.warehouse)
    if oldest_event_micros > start_micros:
        baseline_counts = np.trim_zeros(baseline_counts, "b")  # drops the days before the first event
    expected_count = np.median(baseline_counts) if len(baseline_counts) else 0
    if len(baseline_counts) == BASELINE_DAY_COUNT:
        # The same weekday a week earlier is an upper bound, since a shop may be closed on Sundays.
        expected_count = min(expected_count, baseline_counts[-1])
    if expected_count >= MIN_BASELINE_EVENT_COUNT and last_day_count < settings.min_export_share * expected_count:
        raise HvacfError(
            f"the export is far smaller than recent ones: {last_day_count:,} events on the day before "
            f"{context.run_date}, where {expected_count:,.0f} is usual (input.min_export_share)"
        )


def _format_examples(ids: list[str]) -> str:
    return ", ".join(map(repr, sorted(ids)[:EXAMPLE_COUNT]))


def _count_daily_events(context: RunContext, start_micros: int) -> IndexArray:
    """Return the number of stored events on each day from `start_micros` to the cutoff, newest day first."""
    cutoff_micros = context.cutoff_micros
    timestamp = F.col("timestamp")
    is_in_range = (timestamp >= F.timestamp_micros(F.lit(start_micros))) & (
        timestamp < F.timestamp_micros(F.lit(cutoff_micros))
    )
    age_days = F.floor((cutoff_micros - 1 - F.unix_micros(timestamp)) / MICROS_PER_DAY)
    events = SparkTables.from_context(context).read_table(EVENTS).where(is_in_range)
    daily_counts = np.zeros((cutoff_micros - start_micros) // MICROS_PER_DAY, np.int64)
    for day_index, event_count in events.groupBy(age_days).count().collect():
        daily_counts[day_index] = event_count
    return daily_counts
