"""Straightforward Spark equivalents of our jobs: `python -m benchmarks.spark_reference JOB ARGUMENT...`."""

import io
import os
import sys
from collections.abc import Callable, Iterator

import pandas as pd
from pyspark.ml.recommendation import ALS, ALSModel
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from hvacf.pipeline.spark.session import DELTA_CONF, DELTA_PACKAGE, REQUIRED_CONF

K = 100
EXTRA_CANDIDATE_COUNT = 20  # ALS cannot exclude seen items, so it recommends this many more than K
CORE_COUNT = os.cpu_count() or 1


def create_spark_session() -> SparkSession:
    """Return a local session on all cores, with the Delta connector."""
    os.environ["PYSPARK_PYTHON"] = sys.executable
    conf = {
        "spark.jars.packages": DELTA_PACKAGE,
        **REQUIRED_CONF,
        **DELTA_CONF,
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": False,
        "spark.driver.memory": "6g",
        "spark.sql.shuffle.partitions": 2 * CORE_COUNT,
    }
    return SparkSession.builder.master("local[*]").config(map=conf).getOrCreate()


def write_delta_table(rows: DataFrame, path: str) -> DataFrame:
    """Write `rows` as a Delta table at `path`, and return the table read from there."""
    rows.write.format("delta").save(path)
    return rows.sparkSession.read.format("delta").load(path)


def recommend_for_all_users(model: ALSModel, k: int) -> DataFrame:
    """Return the `user`, `rank`, `item` and `score` of the top `k` items of each user of `model`."""
    rows = model.recommendForAllUsers(k).select("user", F.posexplode("recommendations"))
    return rows.select("user", (F.col("pos") + 1).alias("rank"), "col.item", F.col("col.rating").alias("score"))


def index_ids(events: DataFrame, id_column: str, index_column: str) -> DataFrame:
    """Return the distinct values of `id_column` in `events`, numbered in `index_column`."""
    row_number = F.row_number().over(Window.orderBy(id_column))
    return events.select(id_column).distinct().withColumn(index_column, row_number).cache()


def run_pipeline(events_file: str, cutoff_date: str, output_directory: str) -> None:
    """Fit ALS to `events_file` before `cutoff_date`, once for validation and once on all of it.

    The events and the recommendations are written as Delta tables under `output_directory`.
    """
    events = create_spark_session().read.csv(events_file, "user_id string, item_id string, timestamp long", header=True)
    events = write_delta_table(events, f"{output_directory}/events")
    events = events.where(F.col("timestamp") < pd.Timestamp(cutoff_date).timestamp())
    users = index_ids(events, "user_id", "user")
    items = index_ids(events, "item_id", "item")
    interactions = events.join(users, "user_id").join(items, "item_id")
    interactions = interactions.select("user", "item", "timestamp", F.lit(1.0).alias("rating")).cache()
    als = ALS(rank=64, regParam=1, alpha=40, implicitPrefs=True, seed=0).setNumBlocks(CORE_COUNT)

    is_validation = F.col("timestamp") >= interactions.approxQuantile("timestamp", [0.9], 0.001)[0]
    ground_truth = interactions.where(is_validation)
    validation_top_k = als.fit(interactions.where(~is_validation)).recommendForUserSubset(ground_truth, 20)
    hits = validation_top_k.select("user", F.inline("recommendations")).join(ground_truth, ["user", "item"])
    print(hits.count(), "hits")

    candidates = recommend_for_all_users(als.fit(interactions), K + EXTRA_CANDIDATE_COUNT)
    candidates = candidates.join(interactions, ["user", "item"], "left_anti")
    candidates = candidates.withColumn("rank", F.row_number().over(Window.partitionBy("user").orderBy("rank")))
    top_k = candidates.where(F.col("rank") <= K).join(users, "user").join(items, "item")
    write_delta_table(top_k.select("user_id", "rank", "item_id", "score"), f"{output_directory}/recommendations")


def run_score(user_factors_file: str, item_factors_file: str, output_directory: str) -> None:
    """Write each user's top K to `output_directory`, from Parquet files with the columns `id` and `features`.

    Seen items are not excluded, and indices are not mapped to ids.
    """
    spark = create_spark_session()
    user_factors = spark.read.parquet(user_factors_file).repartition(CORE_COUNT)
    item_factors = spark.read.parquet(item_factors_file).repartition(CORE_COUNT)
    dimension = len(user_factors.head(1)[0].features)
    assert spark._jvm
    java_class = spark._jvm.org.apache.spark.ml.recommendation.ALSModel
    java_model = java_class("precomputed", dimension, user_factors._jdf, item_factors._jdf)
    model = ALSModel(java_model.setUserCol("user").setItemCol("item"))
    write_delta_table(recommend_for_all_users(model, K), output_directory)


def run_features(image_directory: str, output_directory: str) -> None:
    """Encode the files in `image_directory` with float32 timm in a pandas UDF, and write to `output_directory`."""
    spark = create_spark_session()
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 16)

    @F.pandas_udf("array<float>")
    def encode_images(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        import timm
        import torch
        from PIL import Image

        torch.set_num_threads(1)
        network = timm.create_model("inception_v3.tv_in1k", pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(**timm.data.resolve_data_config(model=network))
        for contents in batches:
            with torch.inference_mode():
                images = [Image.open(io.BytesIO(content)).convert("RGB") for content in contents]
                pixels = torch.stack([transform(image) for image in images])
                yield pd.Series(list(network(pixels).numpy()))

    files = spark.read.format("binaryFile").load(image_directory).repartition(CORE_COUNT)
    write_delta_table(files.select("path", encode_images("content").alias("features")), output_directory)


JOBS: dict[str, Callable[..., None]] = {"pipeline": run_pipeline, "score": run_score, "features": run_features}

if __name__ == "__main__":
    JOBS[sys.argv[1]](*sys.argv[2:])
