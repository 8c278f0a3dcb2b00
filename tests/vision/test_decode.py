import io
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from hvacf.sources.synthetic.garments import draw_garment
from hvacf.vision.decode import InvalidImageError, create_thumbnail, crop_center, decode_image

IMAGE = draw_garment("skirt", "black", "plain", np.random.default_rng(0)).crop((0, 0, 200, 160))


def encode_image(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def encode_rotated_image():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encode_image(IMAGE.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)


def encode_transparent_image():
    image = Image.new("RGBA", IMAGE.size, (30, 30, 30))
    image.putalpha(IMAGE.convert("L").point(lambda level: 255 if level < 128 else 11))
    return encode_image(image)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(encode_image(IMAGE.convert("L")), id="grayscale"),
        pytest.param(encode_image(IMAGE.convert("CMYK"), "JPEG"), id="CMYK"),
        pytest.param(encode_image(IMAGE, "WEBP"), id="WebP"),
        pytest.param(encode_rotated_image(), id="EXIF-rotated"),
        pytest.param(encode_transparent_image(), id="transparent"),
    ],
)
def test_decode_image_gives_same_pixels_for_each_format(content):
    pixels = crop_center(decode_image(content)).astype(int)
    assert np.abs(pixels - crop_center(IMAGE)).mean() < 2


@pytest.mark.parametrize(
    ("content", "expected_status"),
    [
        pytest.param(b"", "empty", id="empty"),
        pytest.param(b"<html>", "not an image", id="HTML"),
        pytest.param(encode_image(IMAGE, "JPEG")[:-400], "damaged", id="truncated"),
        pytest.param(encode_image(Image.new("1", (9000, 9000))), "too large", id="oversized"),
    ],
)
def test_decode_image_reports_status_of_invalid_file(content, expected_status):
    with pytest.raises(InvalidImageError, match=expected_status):
        decode_image(content)


@pytest.mark.parametrize(
    ("dtype", "white_level", "image_format"),
    [
        ("<u2", 2**16 - 1, "PNG"),
        (">u2", 2**16 - 1, "TIFF"),
        ("<u2", 255, "PNG"),
        ("int32", 255, "TIFF"),
        ("int32", 2**16 - 1, "TIFF"),
        ("int32", 2**31 - 1, "TIFF"),
        ("float32", 1, "TIFF"),
        ("float32", 255, "TIFF"),
        ("float32", 2**16 - 1, "TIFF"),
    ],
)
def test_deep_greyscale_image_equals_8_bit_image(dtype, white_level, image_format):
    levels = np.arange(60, 200, dtype=np.uint8).reshape(10, 14)
    image = Image.fromarray((levels.astype(float) * white_level / 255).astype(dtype))
    assert np.array_equal(decode_image(encode_image(image, image_format)), Image.fromarray(levels).convert("RGB"))


@pytest.mark.parametrize("mode", ["LA", "P", "I;16"])
def test_transparent_pixels_become_white(mode):
    image = Image.new(mode, (4, 4))
    options = {} if mode == "LA" else {"transparency": 0}
    assert decode_image(encode_image(image, **options)).getextrema() == ((255, 255),) * 3


def test_orientation_applies_despite_exif_tag_of_wrong_type():
    orientation_entry = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6)
    text_resolution_entry = struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation_entry + text_resolution_entry + bytes(4)
    assert decode_image(encode_image(IMAGE, "JPEG", exif=exif)).size == IMAGE.size[::-1]


def test_damaged_exif_data_is_ignored():
    assert np.array_equal(decode_image(encode_image(IMAGE, exif=b"Exif\0\0not TIFF data")), IMAGE)


@pytest.mark.parametrize(("key", "size"), [("XML:com.adobe.xmp", 2_000_000), ("comment", 100_000)])
def test_oversized_png_metadata_is_ignored(key, size):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_itxt(key, "x" * size, zip=True)
    image = decode_image(encode_image(IMAGE, pnginfo=metadata))
    assert np.array_equal(image, IMAGE)
    assert create_thumbnail(image) == create_thumbnail(IMAGE)
