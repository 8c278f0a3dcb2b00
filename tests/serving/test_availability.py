import numpy as np
import pyarrow as pa
import pytest

from hvacf import HvacfError
from hvacf.config.settings import RuleSettings
from hvacf.data.dataset import ATTRIBUTES_TYPE
from hvacf.serving.availability import find_available_items
from hvacf.warehouse.catalogue import Catalogue

AVAILABLE_CELLS = ["TRUE", "yes", "in_stock", "In Stock", "backorder", "pre-order", "onbackorder", "1,234", "1.234,5"]
AVAILABLE_CELLS += ["1\u00a0200", "1'200", "0.5", "10+", ">10", "5 in stock", "https://schema.org/LimitedAvailability"]
UNAVAILABLE_CELLS = ["False", "out_of_stock", "outofstock", "not stocked", "http://schema.org/SoldOut", "'-2", "-1,200"]
UNAVAILABLE_CELLS += ["0", "0.0", "0,00", "\u22122", "0E-10", "0 in stock", "NaN"]


def find_available(rows, is_active=None, **rules):
    ids = pa.array([f"item{index}" for index in range(len(rows))])
    is_active = np.array(is_active or [True] * len(rows))
    catalogue = Catalogue(ids, pa.array(rows, ATTRIBUTES_TYPE), is_active, None)
    return find_available_items(catalogue, RuleSettings(**rules)).tolist()


@pytest.mark.parametrize("cell", AVAILABLE_CELLS)
def test_cell_means_available(cell):
    assert find_available([{"availability": cell}]) == [True]


@pytest.mark.parametrize("cell", UNAVAILABLE_CELLS)
def test_cell_means_unavailable(cell):
    assert find_available([{"availability": cell}]) == [False]


@pytest.mark.parametrize(
    "column", ["available", "in_stock?", "stock_status", "g:availability", "stock", "qty", "variant_inventory_qty"]
)
def test_known_column_decides_and_blank_means_unavailable(column):
    assert find_available([{column: "3"}, {column: "0"}, {"title": "hat"}, None]) == [True, False, False, False]


def test_status_column_precedes_quantity():
    rows = [{"in_stock?": "1"}, {"in_stock?": "backorder", "stock": "'-2"}, {"in_stock?": "0", "stock": "4"}]
    assert find_available(rows) == [True, True, False]


def test_shopify_variant_sold_without_stock_is_available():
    untracked = {"variant_inventory_qty": "0", "variant_inventory_policy": "deny"}
    tracked = untracked | {"variant_inventory_tracker": "shopify"}
    oversold = tracked | {"variant_inventory_policy": "continue"}
    assert find_available([untracked, tracked, oversold]) == [True, False, True]


def test_configured_words_precede_built_in_meanings():
    rows = [{"stock": cell} for cell in ("auf lager", "Back-Order", "-1", "1", "-2")]
    mask = find_available(rows, available_words=["Auf Lager", "-1"], unavailable_words=["backorder"])
    assert mask == [True, False, True, True, False]


def test_pack_size_excludes_no_item():
    assert find_available([{"quantity": "3-pack"}, {"quantity": "2"}, {}]) == [True, True, True]


def test_column_of_delisted_items_is_ignored():
    assert find_available([{"available": "maybe"}, {"title": "hat"}], is_active=[False, True]) == [False, True]


def test_unknown_stored_value_names_item_and_settings():
    with pytest.raises(HvacfError, match=r"'item1'.*'maybe' in column stock.*rules\.available_words"):
        find_available([{"stock": "1"}, {"stock": "maybe"}])
