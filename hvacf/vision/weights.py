"""Inception V3's pretrained weights, and the encoder name under which their features are cached."""

import hashlib
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from hvacf.errors import HvacfError
from hvacf.vision.decode import PREPROCESSING

HUB_REPOSITORY = "timm/inception_v3.tv_in1k"
WEIGHTS_FILE_NAME = "model.safetensors"


def find_weights(configured_path: Path | None) -> Path:
    """Return `configured_path` if it is set, or else the weights in the Hugging Face cache, downloading them once."""
    if configured_path:
        if not configured_path.is_file():
            raise HvacfError(f"features.weights: {configured_path}: no such file")
        return configured_path
    # hf_hub_download would request the newest revision, whose different hash would invalidate all cached features.
    cached_path = try_to_load_from_cache(HUB_REPOSITORY, WEIGHTS_FILE_NAME)
    if isinstance(cached_path, str):
        return Path(cached_path)
    try:
        return Path(hf_hub_download(HUB_REPOSITORY, WEIGHTS_FILE_NAME))
    except OSError as error:
        raise HvacfError(
            f"cannot download {HUB_REPOSITORY}: set features.weights to a copy of its {WEIGHTS_FILE_NAME}"
        ) from error


def get_encoder_name(weights_path: Path) -> str:
    """Return a name that identifies the architecture, the content of `weights_path` and the preprocessing."""
    with weights_path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"inception_v3/{digest[:16]}/{PREPROCESSING}"
