"""The purchases that training and serving count. Both read them through this module, so their counts agree."""

import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from hvacf.pipeline.spark.tables import SparkTables
from hvacf.warehouse.catalogue import Catalogue


def read_first_purchases(
    inputs: SparkTables, cutoff_micros: int, catalogue: Catalogue | None = None, k_core: int = 1
) -> DataFrame:
    """Return (user_id, product_id, time, purchase_count) of the purchases in `inputs` before `cutoff_micros`.

    A user has one row with a count of 1 for each product in the `k_core`: their first purchase that no return had
    cancelled. Guests have a null user_id, and every purchase of theirs counts, whatever `k_core` is.
    The product column of `catalogue` groups items into products; without one, each item is a product.
    """
    purchases = _read_kept_purchases(inputs, cutoff_micros).withColumn("product_id", F.col("item_id"))
    if catalogue and catalogue.product_column:
        products = pa.table({"item_id": catalogue.ids, "catalogue_product_id": catalogue.product_ids})
        purchases = purchases.join(inputs.spark.createDataFrame(products), "item_id", "left")
        purchases = purchases.withColumn("product_id", F.coalesce("catalogue_product_id", "item_id"))
    is_guest = F.col("user_id").isNull()
    first_purchases = (
        purchases.groupBy("user_id", "product_id", F.when(is_guest, F.col("time")).alias("guest_time"))
        .agg(F.min("time").alias("time"), F.count("*").alias("row_count"))
        .select(
            "user_id", "product_id", "time", F.when(is_guest, F.col("row_count")).otherwise(1).alias("purchase_count")
        )
    )
    if k_core <= 1:
        return first_purchases
    first_purchases = first_purchases.localCheckpoint()
    return _filter_k_core(first_purchases.where(~is_guest), k_core).unionByName(first_purchases.where(is_guest))


def _read_kept_purchases(inputs: SparkTables, cutoff_micros: int) -> DataFrame:
    """Return (user_id, item_id, time) of the purchases before `cutoff_micros` that no return had cancelled.

    A return cancels its user's purchases of the item up to its time, as in `ServingIndex.build_users`. A guest's return
    cancels nothing, since a null user_id matches no row in the join.
    """
    events = inputs.read_events_before(cutoff_micros)
    returns = events.where("is_return").groupBy("user_id", "item_id").agg(F.max("time").alias("return_time"))
    purchases = events.where(~F.col("is_return")).join(returns, ["user_id", "item_id"], "left")
    is_kept = F.col("return_time").isNull() | (F.col("time") > F.col("return_time"))
    return purchases.where(is_kept).select("user_id", "item_id", "time")


def _filter_k_core(purchases: DataFrame, k: int) -> DataFrame:
    """Return the largest subset of `purchases` in which every user and every product has at least `k` rows."""
    user_degree = F.count("*").over(Window.partitionBy("user_id"))
    product_degree = F.count("*").over(Window.partitionBy("product_id"))
    # Dropping a product can take a user below k, and the reverse, so iterate to a fixed point.
    while True:
        with_degrees = purchases.withColumn("min_degree", F.least(user_degree, product_degree))
        remaining = with_degrees.where(F.col("min_degree") >= k).drop("min_degree").localCheckpoint()
        if remaining.count() == purchases.count():
            return purchases
        purchases = remaining
