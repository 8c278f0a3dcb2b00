"""Which rows of `image_features` are still valid, so that their images need not be opened."""

import hashlib
import io
import json
from datetime import date

import numpy as np
import pyarrow.compute as pc
from PIL import Image
from pyarrow.fs import FileInfo

from hvacf.warehouse.image_features import STATUS_OK, read_current_rows
from hvacf.warehouse.tables import IMAGE_FEATURES
from hvacf.warehouse.warehouse import Warehouse

STATUS_UNREADABLE = "unreadable"  # an I/O error, which may be transient
# A warehouse without this file has rows of decoder 1, which clipped greyscale images of more than 8 bits
# and refused some metadata.
DECODER_FILE_NAME = "image_decoder.json"
DECODER_VERSION = 2


def compute_cache_key(encoder_name: str, file: FileInfo) -> str:
    """Return the key of the features of `file` under `encoder_name`. Size and modification time identify content."""
    identity = f"{encoder_name} {file.base_name} {file.size} {file.mtime_ns}"
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


def read_cached_statuses(warehouse: Warehouse, run_date: date) -> dict[str, str]:
    """Return, by cache key, the status of each image of `warehouse` that needs no encoding on `run_date`."""
    rows = read_current_rows(warehouse, run_date).filter(pc.field("status") != STATUS_UNREADABLE)
    statuses = dict(zip(rows["cache_key"].to_pylist(), rows["status"].to_pylist(), strict=True))
    if (warehouse.root / DECODER_FILE_NAME).exists():
        return statuses
    greyscale_keys = _find_greyscale_keys(warehouse)
    return {key: status for key, status in statuses.items() if status == STATUS_OK and key not in greyscale_keys}


def mark_cache_current(warehouse: Warehouse) -> None:
    """Record that the rows of `warehouse` that decoder 1 may have got wrong have been recomputed."""
    file = warehouse.root / DECODER_FILE_NAME
    if not file.exists():
        file.write_bytes(json.dumps({"version": DECODER_VERSION}).encode())


def _find_greyscale_keys(warehouse: Warehouse) -> set[str]:
    """Return the cache keys of the stored images whose thumbnails have no colour."""
    keys = set()
    dataset = warehouse.open_dataset(IMAGE_FEATURES)
    for batch in dataset.to_batches(["cache_key", "thumbnail"], pc.field("thumbnail").is_valid()):
        for row in batch.to_pylist():
            pixels = np.asarray(Image.open(io.BytesIO(row["thumbnail"])))
            if (pixels == pixels[..., :1]).all():
                keys.add(row["cache_key"])
    return keys
