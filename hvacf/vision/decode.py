"""Image decoding, and the preprocessing that Inception V3 was trained with."""

import io
import struct

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from hvacf.vision.bit_depth import reduce_bit_depth

CROP_SIZE = 299
RESIZED_SIZE = 341  # timm's center crop keeps 87.5%
THUMBNAIL_SIZE = 128
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")  # not EPS, for which Pillow runs a program
MAX_PIXEL_COUNT = 80_000_000
# Part of the encoder's name: change it together with anything that changes the pixels of an ordinary image.
PREPROCESSING = f"upright-on-white-bicubic{RESIZED_SIZE}-crop{CROP_SIZE}"

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_CHUNK_HEADER = struct.Struct(">I4s")  # the length of the data, and the type
PNG_CHECKSUM_SIZE = 4
PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT", b"IEND")
TRANSPOSITIONS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class InvalidImageError(Exception):
    """An image that cannot be decoded. The message is stored as `image_features.status`."""


def decode_image(content: bytes) -> Image.Image:
    """Return the 8-bit RGB image in `content`, with its EXIF orientation applied and any transparency made white."""
    if not content:
        raise InvalidImageError("empty")
    try:
        image = _load_image(content)
        transposition = _read_transposition(image)
        image = _composite_on_white(reduce_bit_depth(image))
    except Image.DecompressionBombError:
        raise InvalidImageError("too large") from None
    except UnidentifiedImageError:
        raise InvalidImageError("not an image") from None
    except Exception:  # Pillow's decoders raise many types, including TypeError and struct.error
        raise InvalidImageError("damaged") from None
    image.info.clear()  # the thumbnail's encoder would copy some metadata, and fail on oversized values
    return image if transposition is None else image.transpose(transposition)


def create_thumbnail(image: Image.Image) -> bytes:
    """Return `image` as a JPEG whose longer side is THUMBNAIL_SIZE pixels."""
    size = np.maximum(np.array(image.size) * THUMBNAIL_SIZE // max(image.size), 1)
    buffer = io.BytesIO()
    image.resize(tuple(size), reducing_gap=2).save(buffer, "JPEG")
    return buffer.getvalue()


def crop_center(image: Image.Image) -> NDArray[np.uint8]:
    """Return the central (CROP_SIZE, CROP_SIZE, 3) pixels of `image`, with its shorter side scaled to RESIZED_SIZE."""
    scaled_size = np.array(image.size) * RESIZED_SIZE // min(image.size)
    top_left = np.round((scaled_size - CROP_SIZE) / 2)
    source_box = np.concatenate([top_left, top_left + CROP_SIZE]) * np.tile(image.size / scaled_size, 2)
    return np.asarray(image.resize((CROP_SIZE, CROP_SIZE), Image.Resampling.BICUBIC, tuple(source_box)))


def _load_image(content: bytes) -> Image.Image:
    """Return the image in `content`. Pillow refuses a PNG whose metadata is oversized or damaged, so it is dropped."""
    try:
        return _load_pixels(content)
    except OSError, SyntaxError, ValueError:
        if not content.startswith(PNG_SIGNATURE):
            raise
        return _load_pixels(_strip_png_metadata(content))


def _load_pixels(content: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=IMAGE_FORMATS)
    if image.width * image.height > MAX_PIXEL_COUNT:
        raise Image.DecompressionBombError
    image.load()
    return image


def _strip_png_metadata(content: bytes) -> bytes:
    """Return the PNG file `content` with only its PNG_PIXEL_CHUNKS."""
    chunks = [PNG_SIGNATURE]
    start = len(PNG_SIGNATURE)
    while start + PNG_CHUNK_HEADER.size <= len(content):
        data_size, chunk_type = PNG_CHUNK_HEADER.unpack_from(content, start)
        end = start + PNG_CHUNK_HEADER.size + data_size + PNG_CHECKSUM_SIZE
        if chunk_type in PNG_PIXEL_CHUNKS:
            chunks.append(content[start:end])
        start = end
    return b"".join(chunks)


def _read_transposition(image: Image.Image) -> Image.Transpose | None:
    """Return the transposition that makes `image` upright, or None.

    `ImageOps.exif_transpose` also rewrites the EXIF data, which fails if any tag has an unexpected type.
    """
    try:
        return TRANSPOSITIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged EXIF data does not affect the pixels
        return None


def _composite_on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")
