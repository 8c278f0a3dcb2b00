"""Consumers read the tables with Delta's Spark connector, which hvacf itself does not load."""

import json
import shutil
import sys

import pytest

from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.sources.paths import InputPaths
from tests.support import create_context, invoke_cli, read_table, run_command, write_file

# Collects the rows, since the connector would answer count() from the log without opening a data file.
READER_SCRIPT = """
import json, sys
from pathlib import Path

from hvacf.config import load_settings
from hvacf.pipeline.spark.session import DELTA_CONF, DELTA_PACKAGE, get_spark_session

settings = load_settings(overrides=["spark.master=local[1]"])
settings.spark.conf.update({"spark.jars.packages": DELTA_PACKAGE, **DELTA_CONF})
spark = get_spark_session(settings)
output_file, *table_paths = sys.argv[1:]
results = {}
for path in table_paths:
    rows = spark.read.format("delta").load(path)
    results[path] = {"schema": rows.schema.simpleString(), "row_count": rows.toArrow().num_rows}
Path(output_file).write_text(json.dumps(results))
"""
RECOMMENDATIONS_SCHEMA = (
    "struct<run_date:date,user_id:string,rank:int,item_id:string,score:float,source:string,model_version:string>"
)


@pytest.mark.slow
def test_connector_reads_tables_after_each_operation(nightly_warehouse, synthetic_dataset, tmp_path):
    warehouse = shutil.copytree(nightly_warehouse, tmp_path / "w")
    expected_row_counts = {}

    def copy_table(operation, table_name):
        """Copy the table in its current state for the reader, and return its row count."""
        table_copy = shutil.copytree(warehouse / table_name, tmp_path / operation / table_name)
        expected_row_counts[str(table_copy)] = len(read_table(warehouse, table_name))
        return expected_row_counts[str(table_copy)]

    copy_table("run", "recommendations")

    retention = "maintenance={keep_models=2, keep_triplet_days=0, keep_list_days=0, vacuum_hours=0}"
    invoke_cli("maintain", "--warehouse", warehouse, "--set", retention)
    assert copy_table("maintain", "events") == len(read_table(nightly_warehouse, "events"))

    invoke_cli("models", "rollback", "--warehouse", warehouse)
    copy_table("rollback", "recommendations_current")

    events = synthetic_dataset.interactions
    events_file = write_file(tmp_path / "all.csv", events)
    users_file = write_file(tmp_path / "users.csv", synthetic_dataset.users)
    run_ingest(create_context(warehouse), InputPaths(events_file, users=users_file))
    erased_tables = ("recommendations", "recommendations_current", "events", "repeated_events", "users")
    row_counts_before = {table_name: len(read_table(warehouse, table_name)) for table_name in erased_tables}
    invoke_cli("forget", events.user_id[events.timestamp.idxmin()], "--warehouse", warehouse)
    for table_name in erased_tables:
        assert copy_table("forget", table_name) < row_counts_before[table_name]

    event_count_before = len(read_table(warehouse, "events"))
    invoke_cli("retract", events_file, "--warehouse", warehouse)
    assert copy_table("retract", "events") < event_count_before

    run_command(sys.executable, "-c", READER_SCRIPT, tmp_path / "results.json", *expected_row_counts)
    results = json.loads((tmp_path / "results.json").read_text())
    assert results[str(tmp_path / "run" / "recommendations")]["schema"] == RECOMMENDATIONS_SCHEMA
    assert min(expected_row_counts.values()) > 0
    assert {path: result["row_count"] for path, result in results.items()} == expected_row_counts
