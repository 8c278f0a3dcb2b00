"""Amazon's file formats: ratings without a header, and nested item metadata."""

import html
import re
from collections.abc import Callable
from typing import Any

from hvacf.data.columns import IMAGE_URL, TITLE, normalize_column_name
from hvacf.errors import HvacfError
from hvacf.sources.files import InputFile

RATINGS_HEADERS = {
    "amazon-2014": ["user_id", "item_id", "rating", "timestamp"],
    "amazon-2018": ["item_id", "user_id", "rating", "timestamp"],
}
RATING_ROW_PATTERN = re.compile(r"([^,]+),([^,]+),[0-5](?:\.\d+)?,\d{9,13}\s*")
REVIEWER_ID_PATTERN = re.compile(r"A[0-9A-Z]{7,}")  # an ASIN starts with B or a digit
MARKUP_PATTERN = re.compile(r"[<{]|/>|\n")  # the crawler sometimes stored page source instead of a value
DETAIL_KEYS = ("department", "color", "material", "style", "pattern", "closure_type", "target_audience")
IMAGE_URL_KEYS = ("imageURLHighRes", "imageURL", "image", "imUrl")


def infer_ratings_header(file: InputFile, first_lines: list[str], input_format: str) -> list[str] | None:
    """Return the columns of `file` if its `first_lines` are Amazon ratings, or else None.

    Unless `input_format` names an edition, the user column is the one that holds reviewer ids.
    """
    matches = [RATING_ROW_PATTERN.fullmatch(line.replace('"', "")) for line in first_lines if line.strip()]
    if not matches or not matches[0]:
        return None
    if input_format in RATINGS_HEADERS:
        return RATINGS_HEADERS[input_format]
    id_pairs = [match.groups() for match in matches if match]
    candidates = [
        header
        for header in RATINGS_HEADERS.values()
        if all(REVIEWER_ID_PATTERN.fullmatch(ids[header.index("user_id")]) for ids in id_pairs)
    ]
    if len(candidates) != 1:
        raise HvacfError(
            f"{file} has no header: add one, or give --format amazon-2014 if the first column is user_id, "
            "or amazon-2018 if it is item_id"
        )
    return candidates[0]


def flatten_metadata(record: dict[str, Any]) -> dict[str, Any]:
    """Return the item id and attributes of the metadata `record`, by canonical column name.

    Sales ranks, ratings and related items are omitted: they were crawled after the interactions to be predicted.
    """
    details = {}
    if isinstance(record.get("details"), dict):
        details = {normalize_column_name(key).strip(":_"): value for key, value in record["details"].items()}
    return {
        "item_id": record.get("parent_asin") or record.get("asin"),
        TITLE: _extract_strings(record.get("title")),
        "brand": _extract_strings(record.get("brand") or record.get("store")),
        "categories": _extract_strings(record.get("categories") or record.get("category")),
        "price": re.findall(r"^\$?(\d[\d,.]*)", str(record.get("price"))),  # the lower bound of a range
        IMAGE_URL: _extract_image_urls(record)[:1],
        **{key: _extract_strings(details.get(key)) for key in DETAIL_KEYS},
    }


def _extract_strings(value: Any, transform: Callable[[str], str] = html.unescape) -> list[str]:
    """Return the distinct strings without markup in `value`, which may be nested lists, each after `transform`."""
    if isinstance(value, list):
        return list(dict.fromkeys(text for element in value for text in _extract_strings(element, transform)))
    if isinstance(value, str) and not MARKUP_PATTERN.search(value.strip()):
        return [transform(value)]
    return []


def _extract_image_urls(record: dict[str, Any]) -> list[str]:
    large_image_urls = [image.get("large") for image in record.get("images") or () if isinstance(image, dict)]
    other_urls = [record.get(key) for key in IMAGE_URL_KEYS]
    return _extract_strings([large_image_urls, other_urls], transform=str)
