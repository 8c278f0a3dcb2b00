import bz2
import csv
import gzip
import io
import json
import random

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from hvacf import HvacfError
from hvacf.config.inputs import InputSettings
from hvacf.sources.schema import InputSchema
from hvacf.sources.table import TableSource
from tests.support import write_file

CSV_TEXT = 'item_id,title,size\n007,"Café, ""long""\ndress",S|M\nNA,,\nnull,Coat,8\n'
JSON_TEXT = (
    '{"item_id": "007", "title": "Café, \\"long\\"\\ndress", "size": ["S", "M"]}\n\n'
    '{"Item ID": "NA", "title": null}\n{"size": 8, "item_id": "null", "title": "Coat"}'
)
EXPECTED_ITEMS = [
    ("007", {"size": "S|M", "title": 'Café, "long"\ndress'}),
    ("NA", {}),
    ("null", {"size": "8", "title": "Coat"}),
]


def read_rows(uri, encoding="utf-8"):
    input_schema = InputSchema(["item_id"], None, InputSettings(encoding=encoding))
    return list(TableSource.from_uri(str(uri), input_schema).iterate_rows())


def read_items(uri, encoding="utf-8"):
    return [(row["item_id"], dict(row["attributes"])) for row in read_rows(uri, encoding)]


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("plain.csv", CSV_TEXT),
        ("compressed.csv.gz", gzip.compress(CSV_TEXT.encode())),
        ("excel.csv", "\ufeff" + CSV_TEXT.replace("size\n", "size\r\n").replace("M\n", "M\r\n") + ",,\r\n"),
        ("semicolons.csv", CSV_TEXT.replace(",", ";").replace("é;", "é,")),
        ("tabs.tsv", CSV_TEXT.replace(",", "\t").replace("é\t", "é,")),
        ("titled.csv", "Catalogue, spring\n\n" + CSV_TEXT.replace("item_id,title,size", " Item ID ,TITLE, Size,")),
        ("concatenated.csv", CSV_TEXT.replace("\nnull", "\n\nitem_id,title,size\n null ")),
        ("padded.csv", CSV_TEXT.replace(',"', ',  "')),
        ("backslashes.csv", CSV_TEXT.replace('""', '\\"')),
        ("trailing.csv", CSV_TEXT.replace("M\n", "M,,\n").replace("8\n", "8,\n")),
        ("UPPER.CSV.GZ", gzip.compress(CSV_TEXT.encode())),
        ("a.csv.bz2", bz2.compress(CSV_TEXT.encode())),
        ("text.xls", CSV_TEXT),
        ("lines.jsonl.zst", pa.compress(JSON_TEXT.encode(), "zstd", asbytes=True)),
        ("array.json", f" [{JSON_TEXT.replace('}\n', '},\n')}]\n"),
        ("lines_without_extension", JSON_TEXT),
        ("lines.jsonl", JSON_TEXT),
        ("bom.jsonl", "\ufeff" + JSON_TEXT),
        ("lines.json.gz", gzip.compress(JSON_TEXT.encode())),
    ],
)
def test_each_text_dialect_gives_same_rows(tmp_path, file_name, content):
    assert read_items(write_file(tmp_path / file_name, content)) == EXPECTED_ITEMS


def test_parquet_values_are_converted_to_text(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"item_id": [7.0, 8.0], "size": [["S", "M"], None], "price": [9.5, float("nan")]}), path)
    compressed_path = write_file(tmp_path / "a.parquet.gz", gzip.compress(path.read_bytes()))
    expected_items = [("7", {"price": "9.5", "size": "S|M"}), ("8", {})]
    assert read_items(path) == expected_items
    assert read_items(compressed_path) == expected_items


def test_directories_and_globs_match_columns_by_name(tmp_path):
    write_file(tmp_path / "day=1" / "a.csv", "item_id,title\n1,one\n")
    write_file(tmp_path / "day=2" / "b.csv", "title,item_id\ntwo,2\n")
    write_file(tmp_path / "_SUCCESS", "done")
    pd.DataFrame({"item_id": [3], "title": ["three"]}, index=[9]).to_parquet(tmp_path / "z.parquet")
    csv_items = [("1", {"day": "1", "title": "one"}), ("2", {"day": "2", "title": "two"})]
    assert read_items(tmp_path / "day=*" / "*.csv") == csv_items
    assert read_items(tmp_path / "**" / "*.csv") == csv_items
    assert read_items(tmp_path) == [*csv_items, ("3", {"title": "three"})]


def test_invalid_rows_have_line_and_reason(tmp_path):
    rows = read_rows(write_file(tmp_path / "a.csv", 'item_id,title\n1,a,b\n,c\n2,ok\nTotal,\n3,"open\n4,ok\n'))
    assert sorted((row["line"], row["item_id"], row["reason"]) for row in rows) == [
        (2, None, "3 fields where the header has 2"),
        (3, None, "no item_id"),
        (4, "2", None),
        (5, None, "a spreadsheet's row of totals"),
        (6, None, "unbalanced quote"),
        (7, "4", None),
    ]


@pytest.mark.parametrize("encoding", ["cp932", "utf-16"])
def test_other_encoding_requires_setting(tmp_path, encoding):
    path = write_file(tmp_path / "a.csv", "item_id,title\n1,ワンピース\n".encode(encoding))
    with pytest.raises(HvacfError, match=r"input\.encoding"):
        read_items(path)
    assert read_items(path, encoding) == [("1", {"title": "ワンピース"})]


def test_delta_table_is_read_at_newest_version(tmp_path):
    for title in ("old", "new"):
        table = pa.table({"item_id": ["007"], "title": [title], "season": ["spring 25"], "size": [["S", "M"]]})
        write_deltalake(tmp_path / "t", table, mode="overwrite", partition_by="season")
    assert read_items(tmp_path / "t") == [("007", {"title": "new", "season": "spring 25", "size": "S|M"})]
    with pytest.raises(HvacfError, match="give the table's own directory"):
        read_items(tmp_path)


def test_line_length_is_limited(tmp_path):
    path = write_file(tmp_path / "a.csv.gz", gzip.compress(b"item_id\n" + b"x" * 50_000_000, 1))
    with pytest.raises(HvacfError, match="line 2 is over the limit of 10,000,000"):
        read_rows(path)


def test_tag_count_and_cell_length_are_limited(tmp_path):
    content = f"item_id,a,b\n1,{'x|' * 498}x,y\n2,{'x|' * 499}x,y\n3,{'x' * 140_000},\n"
    rows = read_rows(write_file(tmp_path / "a.csv", content))
    assert [row["reason"] for row in rows] == [None, "over 500 tags", "a cell of over 131,072 characters"]


@pytest.mark.parametrize("seed", range(20))
def test_random_table_round_trips_through_each_format(tmp_path, seed):
    rng = random.Random(seed)
    fragments = ["a", "7", "0", "é", "服", "😀", ",", ";", "\t", '"', "'", "\n", " ", "\\", "NA", "null", "=", "{"]

    def generate_text():
        return "".join(rng.choices(fragments, k=rng.randint(0, 6))).strip()

    rows = [(f"0{index}{generate_text()}", generate_text()) for index in range(40)]
    csv_buffer = io.StringIO()
    writer = csv.writer(
        csv_buffer,
        delimiter=rng.choice(",;\t"),
        lineterminator=rng.choice(["\n", "\r\n"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    writer.writerows([("Item ID", "title"), *rows])
    records = [{"item_id": item_id, "title": title} for item_id, title in rows]
    pd.DataFrame(records).to_parquet(tmp_path / "a.parquet")
    paths = [
        tmp_path / "a.parquet",
        write_file(tmp_path / "a.csv", csv_buffer.getvalue().encode(rng.choice(["utf-8", "utf-8-sig"]))),
        write_file(tmp_path / "a.jsonl", "\n".join(json.dumps(record, ensure_ascii=seed % 2) for record in records)),
        write_file(tmp_path / "a.json", "\n".join(map(repr, records))),
    ]
    expected_items = [(item_id, {"title": title} if title else {}) for item_id, title in rows]
    for path in paths:
        assert read_items(path) == expected_items, path


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(
    ("file_name", "header", "line_template"),
    [
        ("a.csv", "item_id,title\n", '{0},"Coat, size {0}"\n'),
        ("a.jsonl", "", '{{"item_id": "{0}", "title": "Coat, size {0}"}}\n'),
    ],
    ids=["CSV", "JSON"],
)
def test_corrupted_line_is_reported_and_distant_rows_are_intact(tmp_path, file_name, header, line_template, seed):
    rng = random.Random(seed)
    lines = [line_template.format(index) for index in range(10)]
    corrupted_line = list(lines[5])
    for _ in range(3):
        corrupted_line[rng.randrange(len(corrupted_line))] = rng.choice('\0\r\n",{}[\\ ')
    lines[5] = "".join(corrupted_line)

    rows = read_rows(write_file(tmp_path / file_name, header + "".join(lines)))

    valid_items = [(row["item_id"], dict(row["attributes"])) for row in rows if not row["reason"]]
    original_items = [(str(index), {"title": f"Coat, size {index}"}) for index in range(10)]
    assert valid_items[:5] == original_items[:5]
    assert valid_items[-3:] == original_items[-3:]  # a lost line ending or closing quote also affects row 6
    assert all(item_id for item_id, _ in valid_items)
    corrupted_line_number = header.count("\n") + 6
    assert any(0 <= row["line"] - corrupted_line_number <= 1 for row in rows)


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("a.csv", "", "has no rows"),
        ("a.csv", "\ufeff", "has no rows"),
        ("a.csv", "item_id\n", "has no rows"),
        ("a.csv", "Ref No,Title\n1,a\n", "no item_id column .*input.columns.*; it has: Ref No, Title"),
        ("a.csv", "item_id,Item ID\n1,2\n", "more than one item_id column"),
        ("a.csv", b"item_id\n1\n\xff\n", r"a\.csv is not utf-8 text"),
        ("a.csv.gz", gzip.compress(CSV_TEXT.encode())[:-12], "cannot read"),
        ("a.parquet", "item_id\n1\n", "cannot read"),
        ("a.json", '{\n"item_id": 1\n}', "not JSON Lines"),
        ("a.json", '[\n{"item_id": 1},\n{"item', "line 3: the JSON array is invalid or incomplete"),
        ("a.xlsx", b"PK\x03\x04 truncated", "cannot read"),
        ("a.jsonl", b'{"item_id": "\xff"}\n', r"a\.jsonl is not utf-8 text"),
    ],
)
def test_unreadable_file_raises_descriptive_error(tmp_path, file_name, content, expected_message):
    with pytest.raises(HvacfError, match=expected_message):
        read_items(write_file(tmp_path / file_name, content))
