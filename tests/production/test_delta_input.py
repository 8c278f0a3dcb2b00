"""A Delta input that only Delta's Spark connector can read in parallel. Each command needs a JVM of its own."""

import sys

from hvacf.pipeline.ingest.reading import TabularInput
from hvacf.sources.schema import InputSchema
from tests.support import BIN_DIRECTORY, read_table, run_command

WRITER_SCRIPT = """
import sys

from hvacf.config import load_settings
from hvacf.pipeline.spark.session import get_spark_session

spark = get_spark_session(load_settings(overrides=["spark.master=local[1]"]), use_delta=True)
table = f"delta.`{sys.argv[1]}`"
spark.sql(f'''
    CREATE TABLE {table} USING delta PARTITIONED BY (event_type)
    TBLPROPERTIES ('delta.enableDeletionVectors' = true, 'delta.columnMapping.mode' = 'name')
    AS SELECT user_id AS `User ID`, '007' AS item_id, timestamp '2025-03-01 12:00:00' AS timestamp, event_type
    FROM VALUES ('a', 'purchase'), ('b', 'purchase'), ('c', 'return'), ('d', 'view') AS rows(user_id, event_type)
''')
spark.sql(f"DELETE FROM {table} WHERE `User ID` = 'b'")
"""


def test_table_with_deletion_vectors_and_column_mapping_loads(tmp_path):
    table = tmp_path / "orders"
    run_command(sys.executable, "-c", WRITER_SCRIPT, table, cwd=tmp_path)
    assert list(table.rglob("deletion_vector*.bin"))
    assert TabularInput.from_uri(str(table), InputSchema(["user_id", "item_id", "timestamp"])).needs_delta_connector

    run_command(BIN_DIRECTORY / "hvacf", "ingest", "--interactions", table, "--warehouse", tmp_path / "w", cwd=tmp_path)
    events = read_table(tmp_path / "w", "events", "user_id")
    assert events.user_id.tolist() == ["a", "c"]
    assert events.item_id.tolist() == ["007", "007"]
    assert events.is_return.tolist() == [False, True]
