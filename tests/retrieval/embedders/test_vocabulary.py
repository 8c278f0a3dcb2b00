import pyarrow as pa
import pytest

from hvacf.data.dataset import ATTRIBUTES_TYPE
from hvacf.retrieval.embedders.vocabulary import Vocabulary


def tokenize_rows(training_rows, query_rows):
    """Return the set of tokens of each of `query_rows`, in the vocabulary fitted on `training_rows`."""
    vocabulary = Vocabulary.fit(pa.array(training_rows, ATTRIBUTES_TYPE), 1, ["supplier"])
    weights = vocabulary.compute_weights(pa.array(query_rows, ATTRIBUTES_TYPE)).toarray()
    return [set(vocabulary.tokens["token"].filter(row > 0).to_pylist()) for row in weights]


def test_tags_words_and_bigrams_become_tokens():
    rows = [{"title": "Red, MAXI dress", "fit": "petite| tall", "supplier": "x"}, {"title": "赤ワンピ"}, None]
    assert tokenize_rows(rows, [*rows, {"title": "red hat"}]) == [
        {"red", "maxi", "dress", "red maxi", "maxi dress", "fit=petite", "fit=tall"},
        {"赤", "ワ", "ン", "ピ", "赤 ワ", "ワ ン", "ン ピ"},
        set(),
        {"red"},
    ]


def test_numeric_buckets_cover_unseen_values():
    training_rows = [{"price": str(price)} for price in range(1, 81)]
    unseen_rows = [{"price": "-5"}, {"price": "15.5"}, {"price": "1e3"}]
    tokens = tokenize_rows(training_rows, training_rows + unseen_rows)
    assert len(set().union(*tokens)) == 8
    assert tokens[80:] == [{"price=..11"}, {"price=11..21"}, {"price=71.."}]


@pytest.mark.parametrize(
    "text", ["1234.5", "1,234.50", "$1,234.50", "1.234,5 €", "1\u00a0234,5", "１２３４.５", "1.2345e3"]
)
def test_number_formats_map_to_same_bucket(text):
    training_rows = [{"price": price} for price in ("1", "1200", "1300")]
    assert tokenize_rows(training_rows, [{"price": text}]) == [{"price=1200..1300"}]


def list_column_tokens(column, values):
    rows = [{column: str(value)} for value in values]
    return set().union(*tokenize_rows(rows, rows))


@pytest.mark.parametrize("column", ["brand_id", "brandid", "colour_group_code", "section_no", "id_size", "category"])
def test_numbers_under_code_header_are_categories(column):
    assert list_column_tokens(column, range(1000, 1060)) == {f"{column}={code}" for code in range(1000, 1060)}


@pytest.mark.parametrize("values", [[f"{code:03}" for code in range(60)], range(500_100, 500_160)])
def test_numbers_with_code_shape_are_categories(values):
    assert len(list_column_tokens("marque", values)) == 60


@pytest.mark.parametrize("column", ["price", "amount_paid", "age", "height_mm", "size"])
def test_numbers_under_quantity_header_are_bucketed(column):
    assert len(list_column_tokens(column, range(10_000, 10_060))) == 8


@pytest.mark.parametrize(
    ("column", "values", "expected_tokens"),
    [
        ("fn", ["1.0", "", "1"], {"fn=1"}),
        ("fn", ["0", "1.0"], {"fn=0", "fn=1"}),
        ("brand_id", ["7.0", "7"], {"brand_id=7"}),
    ],
)
def test_flag_or_code_has_one_spelling(column, values, expected_tokens):
    assert list_column_tokens(column, values) == expected_tokens


def test_code_is_dropped_only_if_it_repeats_name_column():
    rows = [
        {"section_no": str(index % 4), "section_name": "abcd"[index % 4], "brand_id": str(index), "brand_tier": "top"}
        for index in range(12)
    ]
    assert tokenize_rows(rows, rows[:1]) == [{"section_name=a", "brand_id=0", "brand_tier=top"}]


def test_availability_columns_are_not_features():
    rows = [{"availability": "in_stock", "in_stock?": "1", "variant_inventory_qty": "4", "fit": "tall"}]
    assert tokenize_rows(rows, rows) == [{"fit=tall"}]


def test_format_1_buckets_give_format_1_tokens():
    tokens = pa.table({"token": ["fn=..", "brand_id=1007..1015", "size=8.0"], "weight": pa.array([1, 1, 1], "float32")})
    buckets = pa.table({"column": ["brand_id", "fn"], "edges": [[1007.0, 1015.0], []]})
    attributes = pa.array([{"fn": "1.0", "brand_id": "1010", "size": "8.0"}], ATTRIBUTES_TYPE)
    assert Vocabulary(tokens, buckets).compute_weights(attributes).nnz == 3
