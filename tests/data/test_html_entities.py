import pyarrow as pa
import pytest

from hvacf.data.dataset import ATTRIBUTES_TYPE
from hvacf.data.html_entities import decode_attributes, decode_entities


def test_named_and_numeric_references_are_decoded():
    assert decode_entities("Levi&#39;s &amp; Chlo&eacute;&#x2122;") == "Levi's & Chloé™"


@pytest.mark.parametrize("text", ["R&D", "R&D; knit", "a&copy=1", "&notes;", "see https://example.com/?a=1&amp;b=2"])
def test_other_ampersands_are_unchanged(text):
    assert decode_entities(text) == text


def test_id_url_and_product_columns_are_not_decoded():
    row = dict.fromkeys(["brand", "style", "parent_id", "image_url"], "a&amp;b")
    batch = pa.record_batch({"attributes": pa.array([{"brand": "x"}, row, {}], ATTRIBUTES_TYPE)})
    (decoded,) = decode_attributes("style", [batch.slice(1)])
    assert decoded["attributes"].to_pylist(maps_as_pydicts="strict") == [row | {"brand": "a&b"}, {}]
