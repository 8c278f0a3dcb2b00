"""The triplets of a run date, joined with that date's catalogue, users and image features."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from hvacf.data.arrays import MISSING_INDEX, compute_offsets, find_indices, sort_unique_ids, take_or_null
from hvacf.data.dataset import Dataset, Triplets, UserFeatures
from hvacf.data.interactions import GuestPurchases, InteractionCounts, InteractionMatrix, compute_age_days
from hvacf.distributed import Communicator
from hvacf.training.petastorm_reader import read_with_petastorm
from hvacf.warehouse import tables
from hvacf.warehouse.catalogue import Catalogue
from hvacf.warehouse.image_features import read_image_features
from hvacf.warehouse.warehouse import Warehouse

SHARD_SCHEMA = tables.TRIPLETS.file_schema


def read_shard(warehouse: Warehouse, run_date: date, reader: str, communicator: Communicator) -> pa.Table:
    """Return the triplet rows of `run_date` for the rank of `communicator`. `reader` is "arrow" or "petastorm".

    Files are assigned round-robin, and all rows of a user are in one file. The result is sorted, so the stored row
    order does not affect training.
    """
    files = warehouse.list_files(tables.TRIPLETS, run_date)[communicator.rank :: communicator.world_size]
    if reader == "petastorm":
        rows = read_with_petastorm(files, SHARD_SCHEMA)
    else:
        rows = ds.dataset([file.path for file in files], SHARD_SCHEMA, "parquet", warehouse.root.filesystem).to_table()
        negatives = rows["negative"].fill_null(MISSING_INDEX)
        rows = rows.set_column(SHARD_SCHEMA.get_field_index("negative"), "negative", negatives)
    return rows.sort_by([("user_index", "ascending"), ("positive", "ascending")])


def read_triplets(
    warehouse: Warehouse,
    run_date: date,
    cutoff_micros: int,
    product_column: str | None,
    reader: str,
    communicator: Communicator,
) -> Triplets:
    """Return the shard that `read_shard` reads as triplets, with all users and items of `run_date`.

    Ages are measured to `cutoff_micros`, and `product_column` groups variants into one item. The items are those of the
    catalogue, of the triplets and of the guest purchases. Their counts are summed over all workers of `communicator`.
    """
    user_index = warehouse.open_dataset(tables.USER_INDEX, run_date).sort_by("user_index").to_table()
    user_ids = user_index["user_id"].combine_chunks()
    item_index = warehouse.open_dataset(tables.ITEM_INDEX, run_date).sort_by("item_index").to_table()
    indexed_product_ids = item_index["product_id"].combine_chunks()
    rows = read_shard(warehouse, run_date, reader, communicator)
    guest_rows = warehouse.open_dataset(tables.GUEST_PURCHASES, run_date).to_table()

    catalogue = Catalogue.from_warehouse(warehouse, run_date, product_column)
    purchased_ids = sort_unique_ids(indexed_product_ids, guest_rows["product_id"].unique())
    is_uncatalogued = find_indices(purchased_ids, catalogue.product_ids) == MISSING_INDEX
    catalogue = catalogue.add_missing_items(purchased_ids.filter(is_uncatalogued))
    product_ids = sort_unique_ids(catalogue.product_ids)
    # Maps a stored item index to an index into `product_ids`. The last entry maps MISSING_INDEX to itself.
    product_indices = np.append(find_indices(indexed_product_ids, product_ids), MISSING_INDEX).astype(np.int64)

    interactions = InteractionMatrix(
        compute_offsets(np.bincount(np.asarray(rows["user_index"]), minlength=len(user_ids))),
        product_indices[np.asarray(rows["positive"])],
        compute_age_days(np.asarray(rows["timestamp"].cast(pa.int64())), cutoff_micros),
    )
    user_snapshot = warehouse.read_snapshot(tables.USERS, run_date)
    snapshot_rows = find_indices(user_ids, user_snapshot["user_id"])
    user_attributes = take_or_null(user_snapshot["attributes"].combine_chunks(), snapshot_rows)
    users = UserFeatures(user_ids, user_attributes, interactions)

    images = read_image_features(warehouse, run_date, catalogue.ids)
    counts = InteractionCounts.from_interactions(interactions, len(product_ids), communicator)
    items = catalogue.build_item_features(product_ids, counts, images)
    dataset = Dataset(users, items)
    if len(guest_rows):
        guest_purchases = GuestPurchases(
            find_indices(guest_rows["product_id"], product_ids),
            compute_age_days(np.asarray(guest_rows["timestamp"].cast(pa.int64())), cutoff_micros),
            np.asarray(guest_rows["purchase_count"]),
        )
        dataset = dataset.replace_guest_purchases(guest_purchases)

    negatives = product_indices[np.asarray(rows["negative"])]
    return Triplets(dataset, negatives, np.asarray(rows["held_out"]))
