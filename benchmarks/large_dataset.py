"""Synthetic input files of the size of H&M's dataset, with long-tailed user and item frequencies.

Each item has a latent style, which its tags, title and image features correlate with, and sells for one season.
Most of a user's purchases are in two styles, so a model has preferences to learn.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from hvacf.data.arrays import IndexArray

EVENT_COUNT = 31_000_000
USER_COUNT = 1_400_000
ITEM_COUNT = 105_000
FEATURE_DIMENSION = 2048
DAY_COUNT = 730
LAST_DATE = np.datetime64("2024-12-31")
SEASON_DAYS = 90
STYLE_COUNT = 200
PREFERRED_STYLE_PROBABILITY = 0.7
VOCABULARY_SIZE = 5000
TITLE_WORD_COUNT = 8


def write_input_files(directory: Path, fraction: float) -> dict[str, Path]:
    """Write `fraction` of the events, users and items to `directory`, and return the files by option name."""
    rng = np.random.default_rng(0)
    event_count = round(EVENT_COUNT * fraction)
    user_count = round(USER_COUNT * fraction)
    item_count = round(ITEM_COUNT * fraction)
    user_ids = pa.array([f"{number:016x}" for number in rng.integers(2**63, size=user_count)])
    item_ids = pa.array([f"{number:010}" for number in rng.choice(10**9, item_count, replace=False)])
    item_styles = np.sort(rng.integers(STYLE_COUNT, size=item_count))
    user_indices, item_indices, age_days = _generate_events(rng, event_count, user_count, item_styles)
    tables: dict[str, dict[str, Any]] = {
        "interactions": {
            "timestamp": LAST_DATE - age_days,
            "user_id": user_ids.take(user_indices),
            "item_id": item_ids.take(item_indices),
        },
        "users": {
            "user_id": user_ids,
            "age": rng.integers(16, 80, user_count),
            "club": rng.choice(["active", "left", "new"], user_count),
        },
        "items": {"item_id": item_ids, **_generate_item_attributes(rng, item_styles)},
    }
    files = {name: directory / f"{name}.csv" for name in tables}
    for name, columns in tables.items():
        csv.write_csv(pa.table(columns), files[name], csv.WriteOptions(quoting_style="none"))

    files["image-features"] = directory / "features.parquet"
    features = pa.table({"item_id": item_ids, "features": _generate_image_features(rng, item_styles)})
    pq.write_table(features, files["image-features"], row_group_size=8192)
    return files


def _generate_events(
    rng: np.random.Generator, event_count: int, user_count: int, item_styles: IndexArray
) -> tuple[IndexArray, IndexArray, IndexArray]:
    """Return each event's user index, item index and age in days, oldest first. `item_styles` must be sorted."""
    item_count = len(item_styles)
    user_activity = rng.lognormal(0, 1.3, user_count)
    events_per_user = 1 + rng.multinomial(event_count - user_count, user_activity / user_activity.sum())
    user_indices = np.repeat(np.arange(user_count), events_per_user)

    user_styles = rng.integers(STYLE_COUNT, size=(user_count, 2))
    preferred_styles = user_styles[user_indices, rng.integers(2, size=event_count)]
    is_preferred = rng.random(event_count) < PREFERRED_STYLE_PROBABILITY
    event_styles = np.where(is_preferred, preferred_styles, rng.integers(STYLE_COUNT, size=event_count))

    # Inverse transform sampling by popularity, within the contiguous items of each event's style.
    cumulative_popularity = np.append(0, np.cumsum(rng.lognormal(0, 1.4, item_count)))
    style_bounds = cumulative_popularity[np.searchsorted(item_styles, np.arange(STYLE_COUNT + 1))]
    draws = rng.uniform(style_bounds[event_styles], style_bounds[event_styles + 1])
    item_indices = np.searchsorted(cumulative_popularity[1:-1], draws)

    launch_age_days = rng.uniform(0, DAY_COUNT, item_count)
    days_since_launch = rng.exponential(SEASON_DAYS, event_count)
    age_days = ((launch_age_days[item_indices] - days_since_launch) % DAY_COUNT).astype(np.int16)
    order = np.argsort(-age_days, kind="stable")
    return user_indices[order], item_indices[order], age_days[order]


def _generate_item_attributes(rng: np.random.Generator, item_styles: IndexArray) -> dict[str, Any]:
    """Return the catalogue columns. The department and a title's first two words depend on `item_styles`."""
    item_count = len(item_styles)
    word_indices = rng.zipf(1.3, (item_count, TITLE_WORD_COUNT))
    word_indices[:, :2] += item_styles[:, None] * (VOCABULARY_SIZE // STYLE_COUNT)
    return {
        "title": [" ".join(f"word{index}" for index in row) for row in word_indices % VOCABULARY_SIZE],
        "department": np.char.add("department ", (item_styles // 4).astype(str)),
        "type": np.char.add("type ", rng.integers(130, size=item_count).astype(str)),
        "colour": np.char.add("colour ", rng.integers(50, size=item_count).astype(str)),
    }


def _generate_image_features(rng: np.random.Generator, item_styles: IndexArray) -> pa.FixedSizeListArray:
    """Return for each of `item_styles` that style's centroid plus noise, clipped at 0."""
    features = rng.standard_normal((STYLE_COUNT, FEATURE_DIMENSION), np.float32)[item_styles]
    features += 2 * rng.standard_normal(features.shape, np.float32)
    return pa.FixedSizeListArray.from_arrays(features.clip(min=0).ravel(), FEATURE_DIMENSION)
