"""Plain Spark's equivalent of `hvacf ingest`: `python -m benchmarks.plain_ingest CSV_FILE OUTPUT_DIRECTORY`."""

import os
import sys

from pyspark.sql import SparkSession


def deduplicate_csv(csv_file: str, output_directory: str) -> None:
    """Read the events in `csv_file` with a schema, and write the distinct ones to `output_directory` as Parquet."""
    conf = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "3g",
        "spark.ui.enabled": False,
        "spark.sql.shuffle.partitions": 4 * (os.cpu_count() or 1),
    }
    spark = SparkSession.builder.master("local[*]").config(map=conf).getOrCreate()
    events = spark.read.csv(csv_file, "user_id string, item_id string, timestamp timestamp", header=True)
    events.dropDuplicates().write.parquet(output_directory)


if __name__ == "__main__":
    deduplicate_csv(*sys.argv[1:])
