"""Exports as shop systems, spreadsheets and data warehouses write them."""

import uuid
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hvacf import HvacfError
from hvacf.config.inputs import InputSettings
from hvacf.sources.id_lists import read_ids
from hvacf.sources.schema import InputSchema
from hvacf.sources.table import TableSource
from tests.support import write_file

EVENT_SCHEMA = InputSchema(["user_id", "item_id", "timestamp"], ["event_type", "quantity", "status"])
ITEM_SCHEMA = InputSchema(["item_id"], None)
DATE_STYLE = 1
DATE_TIME_STYLE = 2


def read_events(uri, *extra_columns):
    rows = TableSource.from_uri(str(uri), EVENT_SCHEMA).iterate_rows()
    columns = ["user_id", "item_id", "timestamp", *extra_columns]
    return [row["reason"] or tuple(row[column] for column in columns) for row in rows]


def read_items(uri):
    rows = TableSource.from_uri(str(uri), ITEM_SCHEMA).iterate_rows()
    return [row["reason"] or (row["item_id"], dict(row["attributes"])) for row in rows]


def write_workbook(path, sheets):
    """Write `sheets`, each a list of rows, as .xlsx. A cell is text, a number, or a serial number with a style."""

    def format_cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        number, style = value if isinstance(value, tuple) else (value, 0)
        return f'<c s="{style}"><v>{number}</v></c>'

    base = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    entries = ""
    relationships = ""
    with zipfile.ZipFile(path, "w") as archive:
        for index, (name, rows) in enumerate(sheets.items(), 1):
            entries += f'<sheet name="{name}" sheetId="{index}" r:id="r{index}"/>'
            relationships += f'<Relationship Id="r{index}" Type="{base}/worksheet" Target="worksheets/{index}.xml"/>'
            content = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
            archive.writestr(f"xl/worksheets/{index}.xml", f"<worksheet><sheetData>{content}</sheetData></worksheet>")
        workbook_relationship = f'<Relationship Id="r" Type="{base}/officeDocument" Target="xl/workbook.xml"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{workbook_relationship}</Relationships>")
        archive.writestr("xl/workbook.xml", f'<workbook xmlns:r="{base}"><sheets>{entries}</sheets></workbook>')
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{relationships}</Relationships>")
        styles = '<xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="22"/>'
        archive.writestr("xl/styles.xml", f"<styleSheet><cellXfs>{styles}</cellXfs></styleSheet>")
    return path


@pytest.mark.parametrize("pattern", ["", "*/*/*", "**/part*"])
def test_partition_directories_supply_columns(tmp_path, pattern):
    write_file(tmp_path / "event_type=return/dt=2024-03-01 10%3A00/part.csv", "user_id,item_id\nu,a\n")
    write_file(tmp_path / "event_type=view/dt=2024-03-02/part.jsonl", '{"user_id": "u", "item_id": "b"}\n')
    directory = tmp_path / "event_type=__HIVE_DEFAULT_PARTITION__/dt=2024-03-03"
    directory.mkdir(parents=True)
    pq.write_table(pa.table({"user_id": ["u"], "item_id": ["c"]}), directory / "part.snappy.parquet")
    assert read_events(tmp_path / pattern, "event_type") == [
        ("u", "c", "2024-03-03", None),
        ("u", "a", "2024-03-01 10:00", "return"),
        ("u", "b", "2024-03-02", "view"),
    ]


def test_year_month_and_day_directories_supply_timestamp(tmp_path):
    write_file(tmp_path / "year=2024/month=3/day=1/a.csv", "user_id,item_id\nu,a\n")
    assert read_events(tmp_path) == [("u", "a", "2024-03-01")]


def test_header_takes_precedence_over_partition_key(tmp_path):
    write_file(tmp_path / "order_date=2024-03-02/a.csv", "user_id,item_id,created_at\nu,a,2024-03-01 10:00\n")
    assert read_events(tmp_path) == [("u", "a", "2024-03-01 10:00")]


def test_given_partition_directory_supplies_named_columns_only(tmp_path):
    path = write_file(tmp_path / "event_type=view/a.csv", "user_id,item_id,timestamp\nu,a,1\n")
    assert read_events(tmp_path / "event_type=view", "event_type") == [("u", "a", "1", "view")]
    assert read_items(path) == [("a", {"user_id": "u", "timestamp": "1"})]


@pytest.mark.parametrize(
    "titles",
    [
        ['"Rock tee', "Plain", 'Heel 3"'],
        ['"Rock tee', 'Heel 3"'],
        ['"Rock" tee', '"Pop tee', "Plain"],
        ['"Rock tee', "Plain", 'Heel 3" high'],
    ],
)
def test_stray_quotes_in_unquoted_text_are_literal(tmp_path, titles):
    lines = [f"{index}\t{title}\tM\n" for index, title in enumerate(titles)]
    path = write_file(tmp_path / "a.txt", f"item_id\ttitle\tsize\n{''.join(lines)}")
    assert read_items(path) == [(str(index), {"title": title, "size": "M"}) for index, title in enumerate(titles)]


def test_stray_quotes_in_comma_separated_text_merge_no_rows(tmp_path):
    path = write_file(tmp_path / "a.csv", 'item_id,title\n1,"Rock tee\n2,Plain\n3,Heel 3"\n')
    assert read_items(path) == [("2", {"title": "Plain"}), ("3", {"title": 'Heel 3"'}), "unbalanced quote"]


def test_quoted_prose_with_commas_stays_one_cell(tmp_path):
    path = write_file(tmp_path / "a.csv", 'item_id,title\n1,"Soft\nblue, red\nS, M"\n')
    assert read_items(path) == [("1", {"title": "Soft\nblue, red\nS, M"})]


@pytest.mark.parametrize(
    ("cell", "expected_title"),
    [
        (r'"Heel 3\""', 'Heel 3"'),
        (r'"\"Rock\", tee"', '"Rock", tee'),
        (r'"a\\b \"c\""', r'a\b "c"'),
        (r'"C:\"', "C:\\"),
    ],
)
def test_backslash_escapes_a_quote_only_where_doubling_does_not_fit(tmp_path, cell, expected_title):
    path = write_file(tmp_path / "a.csv", f"item_id,title\n1,{cell}\n")
    assert read_items(path) == [("1", {"title": expected_title})]


def test_json_list_of_ids_is_rejected(tmp_path):
    lines = [f'{{"user_id": "u", "item_id": {ids}, "timestamp": 1}}\n' for ids in ('["A", "B"]', '["A"]')]
    assert read_events(write_file(tmp_path / "a.jsonl", "".join(lines))) == ["item_id is a list", ("u", "A", "1")]


@pytest.mark.parametrize("value", ["12345678901234567890123", "7.50", "42", '"2024-03-01T10:00:00+09:00"'])
def test_json_values_keep_their_text(tmp_path, value):
    path = write_file(tmp_path / "a.jsonl", f'{{"item_id": {value}}}\n')
    assert read_items(path) == [(value.strip('"'), {})]


def test_parquet_uuids_are_text_and_need_no_extension(tmp_path):
    item_id = uuid.UUID(int=255)
    pq.write_table(pa.table({"item_id": pa.array([item_id.bytes], pa.uuid())}), tmp_path / "0001_abcde")
    assert read_items(tmp_path) == [(str(item_id), {})]
    assert TableSource.from_uri(str(tmp_path), ITEM_SCHEMA).files[0].needs_arrow


@pytest.mark.parametrize(
    ("value", "expected_id"),
    [(b"\xff" * 16, "ffffffff-ffff-ffff-ffff-ffffffffffff"), (b"SIXTEEN-BYTE-SKU", "SIXTEEN-BYTE-SKU")],
)
def test_parquet_binary_id_is_text_or_uuid(tmp_path, value, expected_id):
    pq.write_table(pa.table({"item_id": [value]}), tmp_path / "a.parquet")
    assert read_items(tmp_path) == [(expected_id, {})]


def test_json_plain_key_displaces_earlier_alias(tmp_path):
    guest_line = '{"user_pseudo_id": "p", "item_id": "a", "timestamp": 1}\n'
    path = write_file(tmp_path / "a.jsonl", guest_line * 30 + guest_line.replace("{", '{"user_id": "u", '))
    assert read_events(path)[-2:] == [(None, "a", "1"), ("u", "a", "1")]
    assert TableSource.from_uri(str(path), EVENT_SCHEMA).notes == []


def test_workbook_cells_are_text_of_csv_export(tmp_path):
    rows = [
        ["Orders"],
        [],
        ["User ID", "SKU", "Order Date"],
        [1001, "007", (45352, DATE_STYLE)],
        [4901234567894, 12345678901234567890, (45352.5, DATE_TIME_STYLE)],
        [],
        ["Total"],
    ]
    path = write_workbook(tmp_path / "a.xlsx", {"Notes": [["Exported in March"]], "Orders": rows})
    assert read_events(path) == [
        ("1001", "007", "2024-03-01"),
        ("4901234567894", "1.23456789012346E+19", "2024-03-01 12:00:00"),
        "a spreadsheet's row of totals",
    ]
    assert [row["line"] for row in TableSource.from_uri(str(path), EVENT_SCHEMA).iterate_rows()] == [4, 5, 7]


def test_workbook_with_two_matching_sheets_is_refused(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", {"Old": [["item_id"], [1]], "New": [["item_id"], [2]]})
    with pytest.raises(HvacfError, match=r"several sheets \('Old', 'New'\)"):
        read_items(path)


@pytest.mark.parametrize(
    "header",
    [
        "userId,itemId,timestamp,x,x",
        "customer_id,sku,order_date,email,id",
        "Customer ID,Lineitem sku,Created at,Paid at,Email",
        "user_pseudo_id,item_id,event_timestamp,event_date,item_name",
        "user_id,item_id,timestamp,customer_id,sku",
    ],
)
def test_common_headers_are_recognized(tmp_path, header):
    assert read_events(write_file(tmp_path / "a.csv", f"{header}\nu,a,1,2,3\n")) == [("u", "a", "1")]


def test_optional_headers_are_recognized_and_noted(tmp_path):
    header = "userId,item_id,timestamp,event_name,Lineitem quantity,Financial Status"
    path = write_file(tmp_path / "a.csv", f"{header}\nu,a,1,purchase,2,paid\n")
    assert read_events(path, "event_type", "quantity", "status") == [("u", "a", "1", "purchase", "2", "paid")]
    assert TableSource.from_uri(str(path), EVENT_SCHEMA).notes == [
        f"{path}: read 'userId' as user_id, 'event_name' as event_type, 'Lineitem quantity' as quantity, "
        "'Financial Status' as status (see input.columns)."
    ]


@pytest.mark.parametrize("header", ["ID", "SKU", "Variant SKU"])
def test_catalogue_id_is_recognized(tmp_path, header):
    assert read_items(write_file(tmp_path / "a.csv", f"{header},size\n1,M\n")) == [("1", {"size": "M"})]


def test_two_candidate_headers_need_a_mapping(tmp_path):
    path = write_file(tmp_path / "a.csv", "ID,SKU\n1,a\n")
    with pytest.raises(HvacfError, match=r"more than one item_id column: 'ID', 'SKU'.*input\.columns\.item_id"):
        read_items(path)
    source = TableSource.from_uri(str(path), InputSchema(["item_id"], (), InputSettings(columns={"item_id": "SKU"})))
    assert [row["item_id"] for row in source.iterate_rows()] == ["a"]
    assert source.notes == []


def test_email_is_not_an_id_and_error_lists_printable_headers(tmp_path):
    path = write_file(tmp_path / "a.csv", "Email,Lineitem sku,Created at,\x1b[2J\na@example.com,a,1,\n")
    with pytest.raises(HvacfError, match=r"no user_id column .* it has: Email, Lineitem sku, Created at,  \[2J$"):
        read_events(path)


def test_duplicate_attribute_headers_give_several_values(tmp_path):
    path = write_file(tmp_path / "a.csv", "item_id,Tag,tag\n1,a,b\n2,,c\n")
    assert read_items(path) == [("1", {"tag": "a|b"}), ("2", {"tag": "c"})]


def test_blank_user_is_a_guest(tmp_path):
    assert read_events(write_file(tmp_path / "a.csv", "user_id,item_id,timestamp\n,a,1\n")) == [(None, "a", "1")]


def test_rejected_row_holds_no_unread_column(tmp_path):
    path = write_file(tmp_path / "a.csv", "name,user_id,item_id,timestamp\nDoe, Jane,u,a,1\nDoe,u,,1\n")
    assert "Doe" not in str(list(TableSource.from_uri(str(path), EVENT_SCHEMA).iterate_rows()))


@pytest.mark.parametrize(
    ("content", "expected_ids"),
    [
        ("0012 # strap breaks\n", ["0012"]),
        ("PAR100\n", ["PAR100"]),
        ("# recalled, March\n0012\t#strap, buckle\n0013# too\n0014 // also\n", ["0012", "0013", "0014"]),
        ("item_id\n0012 # strap breaks, twice\n", ["0012"]),
        ("item_id,reason\n0012 # strap,recall\n", ["0012"]),
        ('#1001\nStyle #12\n"A # B" # quoted\n', ["#1001", "Style #12", "A # B"]),
    ],
)
def test_comments_are_removed_from_id_lists(tmp_path, content, expected_ids):
    assert read_ids(str(write_file(tmp_path / "ids.txt", content)), "item_id", InputSettings()) == expected_ids
