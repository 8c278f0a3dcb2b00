import pytest

from hvacf import HvacfError
from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.sources.paths import InputPaths
from tests.support import create_context, read_table, write_file

pytestmark = pytest.mark.usefixtures("spark")


def ingest_text(directory, input_name, text, *overrides):
    paths = InputPaths(**{input_name: write_file(directory / f"{input_name}.csv", text)})
    return run_ingest(create_context(directory / "w", "2024-03-01", *overrides), paths)


def list_available_ids(directory):
    stock = read_table(directory / "w", "stock", "item_id")
    return stock.item_id[stock.available].tolist()


def format_stock(header, row_format, row_count):
    return "\n".join([header, *(row_format.format(index) for index in range(row_count)), ""])


def test_item_is_available_if_any_row_is(tmp_path):
    text = "item_id,In stock?,Stock\na,1,\nb,0,0\nb,backorder,'-2\nc,not stocked,\nd,bientôt,\n"
    ingest_text(tmp_path, "stock", text, "rules.unavailable_words=['bientôt']")
    assert list_available_ids(tmp_path) == ["a", "b"]


@pytest.mark.parametrize(
    ("input_name", "text", "expected_message"),
    [
        ("stock", "item_id,qty\na,1\nb,ask\n", r"stock\.csv line 3: 'ask' in column qty.*rules\.available_words"),
        (
            "items",
            "item_id,quantity\na,0\nb,3-pack\n",
            r"items\.csv line 3: '3-pack' in column quantity.*input\.columns",
        ),
        ("stock", "item_id,quantity\na,\nb,\n", r"stock\.csv: column quantity is blank in every row"),
        ("items", "item_id,available\na,\nb,\n", r"items\.csv: column available is blank in every row"),
        ("stock", "item_id,units\na,1\n", r"stock\.csv: set rules\.availability_column .* one of: units"),
    ],
)
def test_invalid_availability_stops_ingest_before_any_write(tmp_path, input_name, text, expected_message):
    with pytest.raises(HvacfError, match=expected_message):
        ingest_text(tmp_path, input_name, text)
    assert not list((tmp_path / "w").rglob("*.parquet"))


def test_truncated_stock_file_stops_ingest(tmp_path):
    ingest_text(tmp_path, "stock", format_stock("item_id,qty", "i{0},{0}", 30))
    with pytest.raises(HvacfError, match=r"has 12 items, against 30 .*input\.max_delisted_share"):
        ingest_text(tmp_path, "stock", format_stock("item_id,qty", "i{0},{0}", 12))
    with pytest.raises(HvacfError, match=r"has 3 items, against 29 .*input\.max_sold_out_share"):
        ingest_text(tmp_path, "stock", format_stock("item_id", "i{0}", 3))
    assert len(list_available_ids(tmp_path)) == 29

    ingest_text(tmp_path, "stock", format_stock("item_id", "i{0}", 12))
    assert len(list_available_ids(tmp_path)) == 12


def test_catalogue_is_decoded_and_changes_cannot_add_availability_column(tmp_path):
    text = "item_id,brand,category,quantity\na&amp;b,Levi&#39;s,Tops &amp; Tees,3-pack\nc,Lee,Jeans,\n"
    ingest_text(tmp_path, "items", text, "input.category=Tops & Tees")
    items = read_table(tmp_path / "w", "items")
    assert items.item_id.tolist() == ["a&amp;b"]
    assert items.attributes[0] == {"brand": "Levi's", "category": "Tops & Tees", "quantity": "3-pack"}

    with pytest.raises(HvacfError, match=r"items\.csv: column stock would make the 1 stored items"):
        ingest_text(tmp_path, "items", "item_id,stock\nd,4\n", "input.catalogue=changes", "input.category=")
