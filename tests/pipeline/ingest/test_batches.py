"""What later loads and retractions do with a file's batch."""

import hashlib

import pytest
from pyspark.sql import functions as F

from hvacf.pipeline.ingest.batch_state import BatchState
from hvacf.pipeline.ingest.batches import read_batches
from hvacf.pipeline.ingest.merge import read_overlapping_events
from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.pipeline.operations.forget import forget_users
from hvacf.pipeline.operations.retract import retract_batch
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.sources.paths import InputPaths
from hvacf.warehouse.data_files import remove_files
from hvacf.warehouse.parquet_files import TimeRange
from hvacf.warehouse.tables import EVENT_KEY, EVENTS
from tests.support import create_context, read_table, write_file

pytestmark = pytest.mark.usefixtures("spark")
HEADER = "user_id,item_id,timestamp\n"


@pytest.fixture
def context(tmp_path):
    return create_context(tmp_path / "w")


def ingest_rows(context, file, rows):
    return run_ingest(context, InputPaths(write_file(file, HEADER + rows)))


def read_days(context):
    return [timestamp.day for timestamp in read_table(context.warehouse.root, "events", "timestamp").timestamp]


def test_batch_id_is_that_of_format_1_and_survives_an_erasure(context, tmp_path):
    rows = "kept,a,2024-03-01\nerased,a,2024-03-02\nkept,b,2024-03-03\n"
    ingest_rows(context, tmp_path / "1.csv", rows)
    events = SparkTables.from_context(context).read_table(EVENTS)
    (checksum,) = events.agg(F.sum(F.xxhash64(*EVENT_KEY).cast("decimal(38)"))).first()
    forget_users(context, ["erased"])

    result = ingest_rows(context, tmp_path / "1.csv", rows)

    expected_id = hashlib.sha256(str(checksum).encode()).hexdigest()[:12]
    assert [batch.batch_id for batch in read_batches(context.warehouse)] == [expected_id]
    assert result.interactions.new_count == 0
    assert retract_batch(context, "1.csv") == 2
    ingest_rows(context, tmp_path / "1.csv", rows)
    assert read_days(context) == [1, 3]


def test_guests_keep_their_multiplicity_through_overlaps_and_retraction(context, tmp_path):
    guest_row = ",a,2024-03-01\n"
    exports = tmp_path / "exports"
    assert ingest_rows(context, exports / "1.csv", guest_row * 3 + ",a,2024-03-02\n").interactions.new_count == 4
    assert ingest_rows(context, exports / "2.csv", guest_row * 2).interactions.new_count == 0
    assert read_table(tmp_path / "w", "events").user_id.isna().all()

    assert retract_batch(context, "1.csv") == 2
    assert read_days(context) == [1, 1]

    result = run_ingest(context, InputPaths(str(exports)))
    assert read_days(context) == [1, 1]
    assert f"skipped {exports / '1.csv'}, which was retracted" in result.notes[0]
    last_day = read_table(context.warehouse.root, "events").timestamp.max()
    scheduled_context = create_context(tmp_path / "w", f"{last_day:%Y-%m}-02", "input.scheduled=true")
    run_ingest(scheduled_context, InputPaths(str(exports / "1.csv")))
    assert read_days(context) == [1, 1]
    run_ingest(context, InputPaths(str(exports / "1.csv")))
    assert read_days(context) == [1, 1, 1, 2]
    assert BatchState.load(context.warehouse) == BatchState()


def test_event_of_an_incomplete_row_is_removed_once_the_file_is_complete(context, tmp_path):
    file = tmp_path / "today.csv"
    ingest_rows(context, file, "u,b,2025-03-01\nu,a,2025-03-1")
    result = ingest_rows(context, file, "u,b,2025-03-01\nu,a,2025-03-14\nu,c,2025-03-15")
    assert read_days(context) == [1, 14, 15]
    assert "incomplete" in result.notes[0]

    # A longer file that replaces it says nothing about its last row.
    ingest_rows(context, file, "".join(f"u,d,2025-03-{day}\n" for day in range(16, 20)))
    assert read_days(context) == [1, 14, 15, 16, 17, 18, 19]


def test_user_id_in_a_partition_directory_is_stored_only_in_events(context, tmp_path):
    write_file(tmp_path / "in" / "user_id=secret%201" / "part.csv", "item_id,timestamp\na,2025-03-01")
    run_ingest(context, InputPaths(str(tmp_path / "in")))
    assert read_table(context.warehouse.root, "events").user_id.tolist() == ["secret 1"]
    assert [batch.file for batch in read_batches(context.warehouse)] == [f"{tmp_path}/in/user_id=*/part.csv"]
    assert list(BatchState.load(context.warehouse).unterminated_rows) == [f"{tmp_path}/in/user_id=*/part.csv"]


def test_only_files_that_can_overlap_are_read(context, tmp_path):
    ingest_rows(context, tmp_path / "1.csv", "u,a,2024-03-10\n")
    (stored_file,) = context.warehouse.list_files(EVENTS)
    spark_tables = SparkTables.from_context(context)
    distant_ranges = [TimeRange(0, 1), TimeRange(2 * 10**15, 2 * 10**15)]
    assert read_overlapping_events(spark_tables, EVENTS, distant_ranges).rows.inputFiles() == []
    (input_file,) = read_overlapping_events(spark_tables, EVENTS, [TimeRange(0, 2 * 10**15)]).rows.inputFiles()
    assert input_file.endswith(stored_file.name)


def test_damaged_batch_is_loaded_again(context, tmp_path):
    warehouse = context.warehouse
    ingest_rows(context, tmp_path / "1.csv", "u,a,2024-03-01\n")
    remove_files(warehouse, EVENTS, warehouse.read_log_entries(EVENTS))
    BatchState(damaged_ids={batch.batch_id for batch in read_batches(warehouse)}).save(warehouse)

    ingest_rows(context, tmp_path / "1.csv", "u,a,2024-03-01\n")

    assert read_days(context) == [1]
    assert len(read_batches(warehouse)) == 1
    assert BatchState.load(warehouse).damaged_ids == set()
