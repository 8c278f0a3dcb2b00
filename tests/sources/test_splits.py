import csv
import io
import json
import random

import pytest

from hvacf.sources import text
from hvacf.sources.schema import InputSchema
from hvacf.sources.splits import scan_range
from hvacf.sources.table import TableSource
from tests.support import write_file


def open_source(path):
    return TableSource.from_uri(str(path), InputSchema(["item_id"], ["title"]))


def plan_splits(source, split_bytes):
    return source.plan_splits(scan_range(byte_range) for byte_range in reversed(source.list_ranges(split_bytes)))


def read_splits(source, splits):
    rows = [row for split in splits for batch in source.read_split(split) for row in batch.to_pylist()]
    return sorted(rows, key=lambda row: row["line"])


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("split_bytes", [7, 100])
def test_splits_keep_quoted_line_breaks_and_line_numbers(tmp_path, monkeypatch, line_break, split_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", 50)
    rng = random.Random(split_bytes)
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator=line_break)
    writer.writerows([['Catalogue "spring"'], ["item_id", "title"]])
    expected_rows = []
    for index in range(40):
        title = f"<{''.join(rng.choices(['é', ', ', '"', line_break], k=rng.randint(0, 8)))}>"
        expected_rows.append((buffer.getvalue().count(line_break) + 1, str(index), title))
        writer.writerow([index, title])
    source = open_source(write_file(tmp_path / "a.csv", ("\ufeff" + buffer.getvalue()).encode()))

    splits = plan_splits(source, split_bytes)

    assert len(splits) > 4
    assert [(row["line"], row["item_id"], row["title"]) for row in read_splits(source, splits)] == expected_rows


@pytest.mark.parametrize("seed", range(20))
def test_splits_of_malformed_text_give_same_rows_as_whole_file(tmp_path, seed):
    rng = random.Random(seed)
    delimiter = rng.choice(",\t")
    content = "".join(rng.choices(["a", "b", " ", '"', delimiter, "\n", "\r\n"], [5, 5, 1, 2, 2, 2, 1], k=300))
    source = open_source(write_file(tmp_path / "a.csv", f"item_id{delimiter}title\n{content}".encode()))
    assert read_splits(source, plan_splits(source, 25)) == read_splits(source, source.plan_splits([]))


def test_json_lines_are_split_with_line_numbers(tmp_path):
    lines = [json.dumps({"item_id": index, "title": '5" heel'}) for index in range(30)]
    lines[17] = '{"item_id": 17, "tit'
    source = open_source(write_file(tmp_path / "a.jsonl", "\n".join(lines)))
    splits = plan_splits(source, 200)
    rows = read_splits(source, splits)
    assert len(splits) > 4
    assert [(row["line"], row["reason"]) for row in rows if row["reason"]] == [(18, "not a JSON object")]
    assert all(row["item_id"] == str(row["line"] - 1) for row in rows if not row["reason"])


def test_backslash_escapes_make_file_one_split(tmp_path):
    source = open_source(write_file(tmp_path / "a.csv", "item_id,title\n" + '1,"Heel 3\\""\n' * 50))
    splits = plan_splits(source, 100)
    assert len(splits) == 1
    assert [row["title"] for row in read_splits(source, splits)] == ['Heel 3"'] * 50


def test_small_file_needs_no_scan(tmp_path):
    assert open_source(write_file(tmp_path / "a.csv", "item_id\n1\n")).list_ranges(100) == []


@pytest.mark.parametrize(("ending", "expected_lines"), [("", [31]), ("\n", [])])
def test_only_last_row_without_line_break_is_unterminated(tmp_path, ending, expected_lines):
    source = open_source(write_file(tmp_path / "a.csv", "item_id,title" + "\n1,coat" * 30 + ending))
    rows = read_splits(source, plan_splits(source, 40))
    assert [row["line"] for row in rows if row["is_unterminated"]] == expected_lines
