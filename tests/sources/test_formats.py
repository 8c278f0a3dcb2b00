"""Small files in each public format, written from its documentation."""

import json

import numpy as np
import pytest

from hvacf import HvacfError
from hvacf.config.inputs import InputSettings
from hvacf.sources.features import FeatureFiles
from hvacf.sources.id_lists import read_ids
from hvacf.sources.schema import InputSchema
from hvacf.sources.table import TableSource
from tests.support import write_file

USER_ID = "A1XQ7REVIEWER"
ITEM_ID = "0001234567"


def read_events(path, **settings):
    input_schema = InputSchema(["user_id", "item_id", "timestamp"], (), InputSettings(**settings))
    rows = TableSource.from_uri(path, input_schema).iterate_rows()
    return [(row["user_id"], row["item_id"], row["timestamp"]) for row in rows]


def read_records(path, id_column="item_id"):
    """Return each row's id and attributes, or its reject reason."""
    rows = TableSource.from_uri(path, InputSchema([id_column], None)).iterate_rows()
    return [row["reason"] or {"id": row[id_column], **dict(row["attributes"])} for row in rows]


@pytest.mark.parametrize(
    ("file_name", "content", "expected_timestamp"),
    [
        (
            "reviews.json",
            json.dumps({"reviewerID": USER_ID, "asin": ITEM_ID, "helpful": [1, 2], "unixReviewTime": 1400000000}),
            "1400000000",
        ),
        ("2014.csv", f"{USER_ID},{ITEM_ID},5.0,1400000000\n", "1400000000"),
        ("2018.csv", f"{ITEM_ID},{USER_ID},5.0,1400000000\r\n", "1400000000"),
        (
            "2023.jsonl",
            json.dumps({"asin": "B0VARIANT1", "parent_asin": ITEM_ID, "user_id": USER_ID, "timestamp": 1400000000123}),
            "1400000000123",
        ),
        ("hm.csv", f"t_dat,customer_id,article_id,price\n2020-09-01,{USER_ID},{ITEM_ID},0.05\n", "2020-09-01"),
    ],
)
def test_interaction_format_is_detected(tmp_path, file_name, content, expected_timestamp):
    assert read_events(write_file(tmp_path / file_name, content)) == [(USER_ID, ITEM_ID, expected_timestamp)]


def test_ratings_with_ambiguous_ids_require_format(tmp_path):
    path = write_file(tmp_path / "a.csv", "1,2,5,1400000000\n")
    with pytest.raises(HvacfError, match=r"no header.*--format"):
        read_events(path)
    assert read_events(path, format="amazon-2014") == [("1", "2", "1400000000")]
    assert read_events(path, format="amazon-2018") == [("2", "1", "1400000000")]


def test_column_mapping_overrides_canonical_header(tmp_path):
    path = write_file(tmp_path / "a.csv", "Member No,item_id,SKU,timestamp\nu,line 1,a,2024-03-01\n")
    columns = {"user_id": "member no", "item_id": ["code", "SKU"]}
    assert read_events(path, columns=columns) == [("u", "a", "2024-03-01")]


def test_amazon_2014_metadata_is_parsed_without_execution(tmp_path):
    record = {
        "asin": ITEM_ID,
        "title": "Women's Tee &amp; Cap",
        "price": 9.5,
        "imUrl": "http://shop.example/a.jpg",
        "categories": [["Clothing", "Women"], ["Clothing", "Tops"]],
        "related": {"also_bought": ["B1"]},
    }
    marker_path = tmp_path / "executed"
    executable_line = f"{{'asin': open({str(marker_path)!r}, 'w').name}}"
    assert read_records(write_file(tmp_path / "meta.json", f"{record!r}\n{executable_line}\n")) == [
        {
            "id": ITEM_ID,
            "title": "Women's Tee & Cap",
            "price": "9.5",
            "categories": "Clothing|Women|Tops",
            "image_url": "http://shop.example/a.jpg",
        },
        "not a JSON object",
    ]
    assert not marker_path.exists()


def test_amazon_2018_and_2023_metadata_is_flattened(tmp_path):
    record_2018 = {
        "asin": "A",
        "title": '<span class="a"',
        "brand": "Acme",
        "category": ["Men"],
        "price": "$1,200.00 - $1,300.00",
    }
    record_2023 = {
        "parent_asin": "B",
        "title": "Hat",
        "store": "Acme",
        "categories": [],
        "price": None,
        "rating_number": 9,
        "details": {"Color": "Red", "color": "Red", "Item Weight": "1 oz"},
        "images": [{"large": "http://shop.example/b"}],
    }
    path = write_file(tmp_path / "meta.jsonl", f"{json.dumps(record_2018)}\n{json.dumps(record_2023)}")
    assert read_records(path) == [
        {"id": "A", "brand": "Acme", "categories": "Men", "price": "1,200.00"},
        {"id": "B", "title": "Hat", "brand": "Acme", "color": "Red", "image_url": "http://shop.example/b"},
    ]


def test_hm_articles_are_read_as_items(tmp_path):
    content = "article_id,product_code,prod_name,section_no,section_name\n0108775015,0108775,Strap top,16,Basics\n"
    assert read_records(write_file(tmp_path / "articles.csv", content)) == [
        {
            "id": "0108775015",
            "product_code": "0108775",
            "title": "Strap top",
            "section_no": "16",
            "section_name": "Basics",
        }
    ]


def test_hm_customers_are_read_as_users(tmp_path):
    path = write_file(tmp_path / "customers.csv", "customer_id,FN,age\n00ab,,49\n")
    assert read_records(path, "user_id") == [{"id": "00ab", "age": "49"}]


def test_amazon_binary_features_are_read_unless_truncated(tmp_path):
    vectors = np.random.default_rng(0).random((2, 4096), np.float32)
    content = ITEM_ID.encode() + vectors[0].tobytes() + b"B00ABCDEFG" + vectors[1].tobytes()
    source = FeatureFiles.from_uri(write_file(tmp_path / "image_features_Hats.b", content))
    (batch,) = source.read_file(source.files[0])
    assert batch["item_id"].to_pylist() == [ITEM_ID, "B00ABCDEFG"]
    assert batch["features"].to_pylist() == vectors.tolist()
    with pytest.raises(HvacfError, match="truncated"):
        FeatureFiles.from_uri(write_file(tmp_path / "image_features_Hats.b", content[:-1]))


@pytest.mark.parametrize(
    "content", ["007\r\n\n NA \n", "\ufeff007\nNA", "User ID\n007\nNA", "reason;user_id\nasked;007\n;NA\n"]
)
def test_read_ids_accepts_file_with_or_without_header(tmp_path, content):
    assert read_ids(write_file(tmp_path / "ids.txt", content), "user_id", InputSettings()) == ["007", "NA"]
