"""Readers of the `image_features` table as of a run date."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvacf.data.arrays import MISSING_INDEX, FloatArray, find_indices
from hvacf.data.dataset import ImageFeatures
from hvacf.warehouse.tables import IMAGE_FEATURES
from hvacf.warehouse.warehouse import Warehouse

STATUS_OK = "ok"


def get_effective_date(warehouse: Warehouse, run_date: date) -> date:
    """Return `run_date`, or the table's first date if that is later: the first images also apply to earlier dates."""
    first_date = min(warehouse.list_dates(IMAGE_FEATURES), default=run_date)
    return max(run_date, first_date)


def read_current_rows(warehouse: Warehouse, run_date: date, encoder_name: str | None = None) -> pa.Table:
    """Return each item's newest row as of `run_date`, sorted by item id, without features and thumbnails.

    Only the rows of `encoder_name` count, by default those of the encoder that was used last.
    """
    columns = [name for name in IMAGE_FEATURES.schema.names if name not in ("features", "thumbnail")]
    is_effective = pc.field("valid_from") <= get_effective_date(warehouse, run_date)
    rows = warehouse.open_dataset(IMAGE_FEATURES).to_table(columns=columns, filter=is_effective)
    rows = rows.sort_by([("valid_from", "descending"), ("encoded_at", "descending")])
    if len(rows):
        encoder_name = encoder_name or rows["encoder"][0].as_py()
        rows = rows.filter(pc.field("encoder") == encoder_name)
    item_ids = rows["item_id"].combine_chunks()
    newest_row_indices = find_indices(item_ids.unique().sort(), item_ids)
    return rows.take(newest_row_indices)


def read_thumbnails(warehouse: Warehouse, run_date: date, item_ids: list[str]) -> dict[str, bytes]:
    """Return the newest thumbnail as of `run_date` of each of `item_ids` that has one, by item id."""
    is_requested = pc.field("item_id").isin(pa.array(item_ids, pa.string())) & pc.field("thumbnail").is_valid()
    is_effective = pc.field("valid_from") <= get_effective_date(warehouse, run_date)
    columns = ["item_id", "thumbnail", "encoded_at"]
    rows = warehouse.open_dataset(IMAGE_FEATURES).to_table(columns, is_requested & is_effective)
    return {row["item_id"]: row["thumbnail"] for row in rows.sort_by("encoded_at").to_pylist()}


def read_image_features(
    warehouse: Warehouse, run_date: date, item_ids: pa.Array, encoder_name: str | None = None
) -> ImageFeatures | None:
    """Return the features of `item_ids` as of `run_date`, or None if none of them has an image.

    `encoder_name` is as in `read_current_rows`.
    """
    current_rows = read_current_rows(warehouse, run_date, encoder_name)
    current_rows = current_rows.filter((pc.field("status") == STATUS_OK) & pc.field("item_id").isin(item_ids))
    if not len(current_rows):
        return None
    features = _read_feature_matrix(warehouse, current_rows)
    row_indices = find_indices(item_ids, current_rows["item_id"].combine_chunks())
    return ImageFeatures(current_rows["encoder"][0].as_py(), features, row_indices)


def _read_feature_matrix(warehouse: Warehouse, current_rows: pa.Table) -> FloatArray:
    """Return the feature vector of each of `current_rows`. Reading a whole table at once would double the memory."""
    item_ids = current_rows["item_id"].combine_chunks()
    encoded_at = current_rows["encoded_at"].to_numpy()
    is_candidate = pc.field("encoded_at").isin(current_rows["encoded_at"].unique()) & (pc.field("status") == STATUS_OK)
    batches = warehouse.open_dataset(IMAGE_FEATURES).to_batches(
        ["item_id", "encoded_at", "features"], is_candidate, batch_size=16_384, batch_readahead=1, fragment_readahead=1
    )
    features = None
    for batch in batches:
        if not len(batch):
            continue
        vectors = batch["features"].flatten().to_numpy().reshape(len(batch), -1)
        if features is None:
            features = np.zeros((len(item_ids), vectors.shape[1]), np.float32)
        row_indices = find_indices(batch["item_id"], item_ids)
        is_current = (row_indices != MISSING_INDEX) & (encoded_at[row_indices] == batch["encoded_at"].to_numpy())
        features[row_indices[is_current]] = vectors[is_current]
    assert features is not None
    return features
