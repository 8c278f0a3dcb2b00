"""`hvacf ingest` against plain Spark, on other layouts of its rows, and on a long history, start-up included."""

import os
import shutil
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import write_deltalake
from pyarrow import csv, dataset

from benchmarks.commands import HVACF_COMMAND, time_command
from hvacf.warehouse.data_files import commit_files, write_data_file
from hvacf.warehouse.tables import EVENTS, TIMESTAMP_TYPE
from hvacf.warehouse.warehouse import Warehouse

ROW_COUNT = 8_000_000
HISTORY_ROW_COUNT = 30_000_000
HISTORY_FILE_COUNT = 30
REPEAT_COUNT = 3
DAY_COUNT = 500
USER_COUNT = 1_000_000
ITEM_COUNT = 100_000
DUPLICATE_FRACTION = 0.01
SECONDS_PER_DAY = 86_400
START_SECONDS = int(datetime(2023, 1, 1, tzinfo=UTC).timestamp())
END_SECONDS = START_SECONDS + DAY_COUNT * SECONDS_PER_DAY


def generate_events(row_count: int, start_seconds: int, end_seconds: int) -> pa.Table:
    """Return `row_count` events between `start_seconds` and `end_seconds` in order of time, with some duplicates."""
    rng = np.random.default_rng(start_seconds)
    user_numbers = pa.array(rng.integers(USER_COUNT, size=row_count)).cast(pa.string())
    item_numbers = pa.array((ITEM_COUNT * rng.random(row_count) ** 3).astype(int)).cast(pa.string())
    seconds = np.sort(rng.integers(start_seconds, end_seconds, row_count))
    events = pa.table(
        {
            "user_id": pc.binary_join_element_wise("c", pc.ascii_lpad(user_numbers, 8, "0"), ""),
            "item_id": pc.ascii_lpad(item_numbers, 10, "0"),
            "timestamp": pa.array(seconds, pa.timestamp("s")).cast(TIMESTAMP_TYPE),
        }
    )
    is_duplicate = rng.random(row_count) < DUPLICATE_FRACTION
    return events.take(np.maximum(np.arange(row_count) - is_duplicate, 0))


def write_csv(events: pa.Table, file: Path) -> None:
    """Write `events` to `file`, with timestamps such as 2023-01-01 12:00:00."""
    rows = events.set_column(2, "timestamp", events["timestamp"].cast(pa.timestamp("s")))
    csv.write_csv(rows, file, csv.WriteOptions(quoting_style="none", quoting_header="none"))


def write_layouts(directory: Path, row_count: int) -> dict[str, Path]:
    """Write the same `row_count` events to `directory` in each layout, and return the paths by description."""
    events = generate_events(row_count, START_SECONDS, END_SECONDS)
    write_csv(events, directory / "events.csv")

    months = pc.add(pc.multiply(pc.year(events["timestamp"]), 100), pc.month(events["timestamp"]))
    monthly_events = events.append_column("month", months)
    dataset.write_dataset(
        monthly_events, directory / "parquet", format="parquet", partitioning=["month"], partitioning_flavor="hive"
    )
    write_deltalake(directory / "delta", monthly_events, partition_by=["month"])

    (directory / "daily").mkdir()
    seconds = np.asarray(events["timestamp"].cast(pa.int64())) // 1_000_000
    offsets = np.searchsorted(seconds, START_SECONDS + SECONDS_PER_DAY * np.arange(DAY_COUNT + 1))
    for day in range(DAY_COUNT):
        write_csv(events[offsets[day] : offsets[day + 1]], directory / "daily" / f"{day:03}.csv")
    return {
        "one CSV": directory / "events.csv",
        "partitioned Parquet": directory / "parquet",
        "Delta": directory / "delta",
        f"{DAY_COUNT} daily CSV files": directory / "daily",
    }


def write_history(warehouse_directory: Path) -> None:
    """Store HISTORY_ROW_COUNT events in a warehouse, in files of consecutive periods as a load writes them."""
    warehouse = Warehouse.from_uri(str(warehouse_directory))
    period_seconds = (END_SECONDS - START_SECONDS) // HISTORY_FILE_COUNT
    files = []
    with warehouse.lock_tables(EVENTS):
        for start_seconds in range(START_SECONDS, END_SECONDS, period_seconds):
            row_count = HISTORY_ROW_COUNT // HISTORY_FILE_COUNT
            events = generate_events(row_count, start_seconds, start_seconds + period_seconds)
            events = events.append_column("is_return", pa.repeat(False, row_count))
            events = events.append_column("batch", pa.repeat("history", row_count))
            files.extend(write_data_file(warehouse.root, EVENTS, None, events.to_batches()))
        commit_files(warehouse, EVENTS, None, files, "append")


def time_ingest(interactions: Path, warehouse_directory: Path) -> float:
    """Return the seconds that `hvacf ingest` takes on `interactions`, and delete `warehouse_directory`."""
    seconds = time_command(
        *HVACF_COMMAND, "ingest", f"--interactions={interactions}", f"--warehouse={warehouse_directory}"
    )
    shutil.rmtree(warehouse_directory)
    return seconds


def compare_layouts(directory: Path) -> None:
    """Print the time of plain Spark on one CSV, and that of hvacf on each layout, working in `directory`."""
    paths = write_layouts(directory, ROW_COUNT)
    os.sync()  # so that no timed command shares the disk with these files
    csv_file = paths.pop("one CSV")
    reference_times = []
    csv_times = []
    for index in range(REPEAT_COUNT):
        output_directory = directory / f"reference-{index}"
        reference_times.append(
            time_command(sys.executable, "-m", "benchmarks.plain_ingest", csv_file, output_directory)
        )
        csv_times.append(time_ingest(csv_file, directory / "warehouse"))
    reference_seconds = median(reference_times)
    print(f"{ROW_COUNT:,} rows in one CSV: plain Spark {np.round(reference_times, 1)}, hvacf {np.round(csv_times, 1)}")
    print(f"  plain Spark's median: {reference_seconds:.1f} s")
    layout_seconds = {"one CSV (median)": median(csv_times)}
    layout_seconds |= {description: time_ingest(path, directory / "warehouse") for description, path in paths.items()}
    for description, seconds in layout_seconds.items():
        print(f"  hvacf on {description}: {seconds:.1f} s, {reference_seconds / seconds:.2f}× plain Spark's speed")


def compare_histories(directory: Path) -> None:
    """Print the time to add one day to an empty warehouse and to a long history, working in `directory`."""
    # The export overlaps the history by an hour, as real ones do.
    day_events = generate_events(HISTORY_ROW_COUNT // DAY_COUNT, END_SECONDS - 3600, END_SECONDS + SECONDS_PER_DAY)
    write_csv(day_events, directory / "day.csv")
    write_history(directory / "history")
    empty_seconds = time_ingest(directory / "day.csv", directory / "empty")
    history_seconds = time_ingest(directory / "day.csv", directory / "history")
    print(
        f"One day of {len(day_events):,} rows: {empty_seconds:.1f} s into an empty warehouse, {history_seconds:.1f} s "
        f"into {HISTORY_ROW_COUNT:,} events ({history_seconds / empty_seconds:.2f}× as long)"
    )


def run_benchmark() -> None:
    """Print both comparisons. They need 2 GB of disk."""
    for run_comparison in (compare_layouts, compare_histories):
        with tempfile.TemporaryDirectory() as temp_directory:
            run_comparison(Path(temp_directory))
