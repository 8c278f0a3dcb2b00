"""Scaling of 16-bit, 32-bit and floating-point greyscale images to 8 bits, where `Image.convert` would clip them."""

import numpy as np
from PIL import ExifTags, Image

MAX_8_BIT_LEVEL = 255
MAX_FLOAT_OVERSHOOT = 1.5  # resampling and sharpening leave levels above white
TIFF_UNSIGNED_FORMAT = (1,)
TIFF_WHITE_IS_ZERO = 0


def reduce_bit_depth(image: Image.Image) -> Image.Image:
    """Return `image` in the mode L or LA if it is greyscale of more than 8 bits, and otherwise unchanged."""
    if not image.mode.startswith(("I", "F")):
        return image
    tiff_tags = getattr(image, "tag_v2", {})
    levels = np.asarray(image)
    if image.mode == "I" and tiff_tags.get(ExifTags.Base.SampleFormat, TIFF_UNSIGNED_FORMAT) == TIFF_UNSIGNED_FORMAT:
        levels = levels.view(np.uint32)  # Pillow reads them as signed
    bit_count = tiff_tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    fractions = np.nan_to_num(levels.astype(np.float32) / _find_white_level(levels, bit_count)).clip(0, 1)
    if tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == TIFF_WHITE_IS_ZERO:
        fractions = 1 - fractions
    result = Image.fromarray(np.rint(fractions * MAX_8_BIT_LEVEL).astype(np.uint8))
    if "transparency" in image.info:
        result.putalpha(Image.fromarray(levels != image.info["transparency"]))
    return result


def _find_white_level(levels: np.ndarray, bit_count: int) -> float:
    """Return the smallest usual range that holds `levels`: programs often store 8 or 16 bits in a wider type."""
    max_level = float(levels.max(initial=0, where=np.isfinite(levels)))
    if levels.dtype.kind == "f":
        white_levels = [1, MAX_8_BIT_LEVEL, 2**16 - 1]
        min_white_level = max_level / MAX_FLOAT_OVERSHOOT
    else:
        value_bit_count = bit_count - 1 if levels.dtype.kind == "i" else bit_count
        white_levels = [MAX_8_BIT_LEVEL, 2 ** min(value_bit_count, 16) - 1, 2**value_bit_count - 1]
        min_white_level = max_level
    return next((level for level in white_levels if level >= min_white_level), max_level)
