"""The purchase counts of a serving index, aggregated in Spark under a model's product column and k-core."""

import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hvacf.data.arrays import FloatArray, find_indices, sort_unique_ids
from hvacf.data.dataset import ImageFeatures, ItemFeatures
from hvacf.data.interactions import MICROS_PER_DAY, InteractionCounts
from hvacf.pipeline.purchases import read_first_purchases
from hvacf.pipeline.spark.tables import SparkTables
from hvacf.warehouse.catalogue import Catalogue

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PurchaseCounts:
    """The counts of one cutoff, by product as training has them, and by item."""

    catalogue: Catalogue  # with an item for everything that was purchased, in the k-core or not
    daily_rows: pa.Table  # (product_id, is_guest, age_days, count)
    item_counts: FloatArray  # for each item of `catalogue`, without the k-core
    population_size: int  # the number of products that training has: those with a catalogue row or a count

    @classmethod
    def from_tables(cls, inputs: SparkTables, cutoff_micros: int, catalogue: Catalogue, k_core: int) -> Self:
        """Return the counts in `inputs` before `cutoff_micros`, by the products of `catalogue`, within `k_core`.

        A model outlives its k-core if users are erased or events retracted. If that is empty, all users are counted.
        """
        daily_rows = _count_by_day(read_first_purchases(inputs, cutoff_micros, catalogue, k_core), cutoff_micros)
        if k_core > 1 and pc.all(daily_rows["is_guest"], min_count=0).as_py():
            logger.warning(f"the model's data.k_core={k_core} leaves no purchases, so popularity counts every user")
            return cls.from_tables(inputs, cutoff_micros, catalogue, k_core=1)

        item_rows = daily_rows
        if catalogue.product_column or k_core > 1:
            item_purchases = read_first_purchases(inputs, cutoff_micros)
            item_rows = item_purchases.groupBy("product_id").agg(F.sum("purchase_count").alias("count")).toArrow()
        population_size = len(sort_unique_ids(catalogue.product_ids, daily_rows["product_id"].unique()))
        catalogue = catalogue.add_missing_items(item_rows["product_id"].unique())
        item_indices = find_indices(item_rows["product_id"], catalogue.ids)
        item_counts = np.bincount(item_indices, np.asarray(item_rows["count"]), len(catalogue.ids))
        return cls(catalogue, daily_rows, item_counts, population_size)

    def build_item_features(self, images: ImageFeatures | None) -> ItemFeatures:
        """Return the products of the catalogue with their counts. `images` is by item."""
        product_ids = sort_unique_ids(self.catalogue.product_ids)
        user_counts = _build_counts(self.daily_rows.filter(~pc.field("is_guest")), product_ids)
        user_counts = replace(user_counts, population_size=self.population_size)
        guest_counts = _build_counts(self.daily_rows.filter(pc.field("is_guest")), product_ids)
        return replace(self.catalogue.build_item_features(product_ids, user_counts, images), guest_counts=guest_counts)


def _count_by_day(first_purchases: DataFrame, cutoff_micros: int) -> pa.Table:
    is_guest = F.col("user_id").isNull().alias("is_guest")
    age_days = F.floor((cutoff_micros - F.col("time")) / MICROS_PER_DAY).alias("age_days")
    return (
        first_purchases.groupBy("product_id", is_guest, age_days).agg(F.sum("purchase_count").alias("count")).toArrow()
    )


def _build_counts(rows: pa.Table, product_ids: pa.Array) -> InteractionCounts:
    product_indices = find_indices(rows["product_id"], product_ids)
    age_days = np.asarray(rows["age_days"])
    return InteractionCounts.from_rows(product_indices, age_days, np.asarray(rows["count"]), len(product_ids))
