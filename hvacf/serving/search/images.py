"""Image features for a `photo:` reference. Importing this module loads torch."""

from functools import cache
from pathlib import Path

import numpy as np

from hvacf.data.dataset import ImageFeatures
from hvacf.errors import HvacfError
from hvacf.storage import Location
from hvacf.vision.decode import InvalidImageError, crop_center, decode_image
from hvacf.vision.encoder import ImageEncoder
from hvacf.vision.weights import find_weights, get_encoder_name


def encode_query_image(uri: str, encoder_name: str, weights_path: str | None) -> ImageFeatures:
    """Return the features of the image at `uri`, as those of one item.

    The weights at `weights_path`, or the default weights if it is None, must be those of the encoder `encoder_name`.
    """
    location = Location.from_uri(uri)
    if not location.get_info().is_file:
        raise HvacfError(f"{uri}: no such file")
    try:
        pixels = crop_center(decode_image(location.read_bytes()))
    except InvalidImageError as error:
        raise HvacfError(f"cannot use the photo {uri}: {error}") from None
    features = _load_encoder(encoder_name, weights_path).encode_images([pixels])
    return ImageFeatures(encoder_name, features, row_indices=np.zeros(1, int))


@cache
def _load_encoder(encoder_name: str, weights_path: str | None) -> ImageEncoder:
    weights_file = find_weights(Path(weights_path) if weights_path else None)
    available_name = get_encoder_name(weights_file)
    if available_name != encoder_name:
        raise HvacfError(
            f"the model was trained on features of {encoder_name}, "
            f"which are not comparable with a photo's features from {available_name}"
        )
    return ImageEncoder(str(weights_file))
