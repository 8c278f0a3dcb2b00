"""Decoding of the HTML character references that storefronts leave in exported text."""

import html
import re
from collections.abc import Iterable, Iterator
from html.entities import html5

import pyarrow as pa
import pyarrow.compute as pc

# The semicolon is required: `html.unescape` alone would also decode the `&copy` of `a&copy=1`.
ENTITY_PATTERN = r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});"
URL_OR_ENTITY = re.compile(rf"(?:https?://|^//?)[^\s|]+|(?P<entity>{ENTITY_PATTERN})")
VERBATIM_COLUMN_PATTERN = r"(^|_)(id|sku|url|uri|link|href|src)s?$"


def decode_entities(text: str) -> str:
    """Return `text` with its HTML character references decoded, except inside URLs."""
    return URL_OR_ENTITY.sub(_decode_match, text)


def decode_attributes(product_column: str | None, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield `batches` with their `attributes` decoded, except in `product_column` and in columns of ids or URLs."""
    for batch in batches:
        attributes = pa.concat_arrays([batch["attributes"]])  # a copy, whose offsets start at 0
        names = attributes.keys
        is_verbatim = pc.match_substring_regex(names, VERBATIM_COLUMN_PATTERN)
        if product_column:
            is_verbatim = pc.or_(is_verbatim, pc.equal(names, product_column))
        is_encoded = pc.and_not(pc.match_substring_regex(attributes.items, ENTITY_PATTERN), is_verbatim)
        decoded_values = [decode_entities(value) for value in attributes.items.filter(is_encoded).to_pylist()]
        values = pc.replace_with_mask(attributes.items, is_encoded, pa.array(decoded_values, attributes.type.item_type))
        decoded_attributes = pa.MapArray.from_arrays(attributes.offsets, names, values, attributes.type)
        yield batch.set_column(batch.schema.get_field_index("attributes"), "attributes", decoded_attributes)


def _decode_match(match: re.Match[str]) -> str:
    entity = match["entity"]
    if entity and (entity.startswith("&#") or entity[1:] in html5):
        return html.unescape(entity)
    return match[0]
