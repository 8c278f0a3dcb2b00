"""The public datasets, and the cutoff date that separates the training and test events of each."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from hvacf.data.dataset import ATTRIBUTES_TYPE, Dataset, ItemFeatures, Triplets, UserFeatures
from hvacf.data.interactions import InteractionCounts, InteractionMatrix

CUTOFF_DATES = {"amazon-clothing": "2014-03-20", "amazon-beauty": "2014-03-07", "rent-the-runway": "2017-07-01"}


def find_input_files(data_directory: Path, dataset_name: str) -> dict[str, str]:
    """Return the files that `dataset_name` has under `data_directory`, by their `hvacf run` option names."""
    files = {kind: data_directory / dataset_name / f"{kind}.csv.gz" for kind in ("interactions", "items", "users")}
    return {kind: str(file) for kind, file in files.items() if file.exists()}


def read_events(data_directory: Path, dataset_name: str) -> pd.DataFrame:
    """Return all events of `dataset_name`, with a column `age_days` that is negative after the cutoff."""
    file = data_directory / dataset_name / "interactions.csv.gz"
    events = pd.read_csv(file, dtype={"user_id": str, "item_id": str}, na_filter=False)
    unit = "s" if pd.api.types.is_numeric_dtype(events.timestamp) else None
    ages = pd.Timestamp(CUTOFF_DATES[dataset_name]) - pd.to_datetime(events.timestamp, unit=unit)
    return events.assign(age_days=ages / pd.Timedelta(days=1))


def read_train_events(data_directory: Path, dataset_name: str) -> pd.DataFrame:
    """Return the events of `dataset_name` before its cutoff."""
    return read_events(data_directory, dataset_name).query("age_days > 0")


def read_dataset(data_directory: Path, dataset_name: str) -> Dataset:
    """Return `dataset_name` as of its cutoff, read without Spark. Users without an interaction are omitted."""
    events = read_train_events(data_directory, dataset_name)
    input_files = find_input_files(data_directory, dataset_name)
    user_ids, user_attributes = _read_attributes(input_files.get("users"), events, "user_id")
    item_ids, item_attributes = _read_attributes(input_files.get("items"), events, "item_id")
    interactions = InteractionMatrix.from_events(
        user_ids.get_indexer(events.user_id),
        item_ids.get_indexer(events.item_id),
        events.age_days.to_numpy(),
        len(user_ids),
    )
    users = UserFeatures(pa.array(user_ids), user_attributes, interactions)
    counts = InteractionCounts.from_interactions(interactions, len(item_ids))
    items = ItemFeatures(pa.array(item_ids), item_attributes, None, counts)
    return Dataset(users.take_users(np.flatnonzero(interactions.lengths)), items)


def hold_out_newest(dataset: Dataset, fraction: float) -> Triplets:
    """Return `dataset` with the newest `fraction` of its interactions marked for validation, and negatives of 0."""
    age_days = dataset.users.interactions.age_days
    return Triplets(dataset, np.zeros(len(age_days), int), age_days <= np.quantile(age_days, fraction))


def _read_attributes(file: str | None, events: pd.DataFrame, id_column: str) -> tuple[pd.Index, pa.MapArray]:
    """Return the sorted ids and non-empty attributes in `file`, or without it the ids in `events`."""
    table = pd.read_csv(file, dtype=str, na_filter=False) if file else events[[id_column]].drop_duplicates()
    table = table.set_index(id_column).sort_index()
    attributes = [
        [(column, value) for column, value in zip(table.columns, row, strict=True) if value] for row in table.to_numpy()
    ]
    return table.index, pa.array(attributes, ATTRIBUTES_TYPE)
