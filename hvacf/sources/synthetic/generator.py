"""A small synthetic dataset in which each user prefers one style and one color."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from hvacf.sources.synthetic.garments import COLORS, OUTLINES, PATTERNS, draw_garment

# The kinds of garment that each style prefers, which together form an outfit.
STYLES = {
    "summer": ("tank top", "shorts"),
    "casual": ("jeans", "blouse"),
    "flowing": ("maxi dress", "wide trousers"),
    "office": ("jacket", "skirt"),
}
CATEGORY_BY_KIND = {"tank top": "tops", "blouse": "tops", "jacket": "outerwear", "maxi dress": "dresses"}
START_TIME = pd.Timestamp("2025-01-01")
DAY_COUNT = 120
# The factors by which matching a user's preference multiplies an item's sampling weight.
STYLE_WEIGHT = 20.0
COLOR_WEIGHT = 8.0
ACTIVE_USER_FRACTION = 0.97  # the other users have attributes but no interactions
MAX_HISTORY_LENGTH = 30


@dataclass(frozen=True)
class SyntheticDataset:
    """The input tables of a run."""

    interactions: pd.DataFrame
    items: pd.DataFrame
    users: pd.DataFrame  # style is an attribute; the preferred color is observable only through interactions

    def write_files(self, directory: Path, with_images: bool = True) -> dict[str, str]:
        """Write the tables, and the images if `with_images`, to `directory`. Return the paths by InputPaths field."""
        directory.mkdir(parents=True, exist_ok=True)
        tables = {"interactions": self.interactions, "items": self.items, "users": self.users}
        paths = {}
        for name, table in tables.items():
            paths[name] = str(directory / f"{name}.csv")
            table.to_csv(paths[name], index=False)
        if with_images:
            image_directory = directory / "images"
            self._write_images(image_directory)
            paths["images"] = str(image_directory)
        return paths

    def _write_images(self, directory: Path) -> None:
        """Draw the images that `directory` lacks. Existing files are not rewritten, so their features stay cached."""
        directory.mkdir(exist_ok=True)
        for item_index, item in enumerate(self.items.itertuples()):
            path = directory / f"{item.item_id}.jpg"
            if not path.exists():
                draw_garment(item.kind, item.colour, item.pattern, np.random.default_rng(item_index)).save(path)


def generate_dataset(user_count: int = 1500, seed: int = 0) -> SyntheticDataset:
    """Return a dataset of `user_count` users and one item per kind, color and pattern, determined by `seed`."""
    rng = np.random.default_rng(seed)
    items = _generate_items(rng)
    item_popularity = rng.lognormal(0, 0.5, len(items))
    users = _generate_users(user_count, rng)
    interactions = _generate_interactions(users, items, item_popularity, rng)
    return SyntheticDataset(interactions, items, users)


def _generate_items(rng: np.random.Generator) -> pd.DataFrame:
    items = pd.DataFrame(product(OUTLINES, COLORS, PATTERNS), columns=["kind", "colour", "pattern"])
    items.insert(0, "item_id", [f"{number:04}" for number in rng.permutation(len(items))])
    items["title"] = (items.colour + " " + items.pattern + " " + items.kind).str.capitalize()
    items["category"] = items.kind.map(CATEGORY_BY_KIND).fillna("bottoms")
    items["price"] = rng.integers(15, 120, len(items))
    return items


def _generate_users(user_count: int, rng: np.random.Generator) -> pd.DataFrame:
    users = pd.DataFrame({"user_id": [f"c{number:04}" for number in range(user_count)]})
    users["style"] = rng.choice(list(STYLES), user_count)
    users["age"] = rng.integers(18, 66, user_count)
    return users


def _generate_interactions(
    users: pd.DataFrame, items: pd.DataFrame, item_popularity: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Return each user's interactions with distinct items, at uniformly random times, sorted by time."""
    style_masks = {style: items.kind.isin(kinds).to_numpy() for style, kinds in STYLES.items()}
    color_masks = np.array([items.colour == color for color in COLORS])
    rows = []
    for user in users.itertuples():
        color_mask = rng.choice(color_masks)
        weights = item_popularity * STYLE_WEIGHT ** style_masks[user.style] * COLOR_WEIGHT**color_mask
        history_length = 0
        if rng.random() < ACTIVE_USER_FRACTION:
            history_length = min(rng.geometric(1 / 8) + 1, MAX_HISTORY_LENGTH)
        for item_index in rng.choice(len(items), history_length, replace=False, p=weights / weights.sum()):
            elapsed_seconds = rng.integers(DAY_COUNT * 86_400)
            rows.append((user.user_id, items.item_id[item_index], elapsed_seconds))
    interactions = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    interactions = interactions.sort_values("timestamp", ignore_index=True)
    interactions["timestamp"] = START_TIME + pd.to_timedelta(interactions.timestamp, unit="s")
    return interactions
