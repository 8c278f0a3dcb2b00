"""The headers that shop systems and analytics exports use for the plain columns.

None of them is a header for e-mail addresses or names, which become ids only through `input.columns`.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

# For each column, groups of aliases in order of precedence. Two headers of one group make a file ambiguous.
ALIAS_GROUPS = {
    "user_id": [
        "user_id",
        "customer_id customer_number customer_no client_id member_id buyer_id shopper_id",
        "user_pseudo_id visitor_id",
    ],
    "item_id": [
        "item_id",
        "sku sku_id item_sku product_sku variant_sku lineitem_sku "
        "product_id variant_id article_id item_code stock_code",
    ],
    "timestamp": [
        "timestamp",
        "created_at created_date order_date order_time ordered_at purchase_date purchase_time purchased_at "
        "invoice_date transaction_date event_timestamp event_time datetime",
        "date time event_date ts dt",
    ],
    "event_type": ["event_type", "event_name", "interaction_type", "event", "action"],
    "quantity": ["lineitem_quantity", "item_quantity", "qty", "quantity_ordered", "qty_ordered"],
    "status": ["order_status", "financial_status"],
}
PRIMARY_KEY_ALIAS = "id"  # in the second group, for a table with one row per item or user


def find_aliases(column: str, names: Sequence[str], is_primary_key: bool) -> list[int]:
    """Return the indices of the `names` in the first group of aliases of `column` that has any, ignoring punctuation.

    `is_primary_key` says whether `column` identifies the rows of the table.
    """
    keys = [_remove_punctuation(name) for name in names]
    for group_index, group in enumerate(ALIAS_GROUPS.get(column, ())):
        aliases = group.replace("_", "").split()
        if is_primary_key and group_index == 1:
            aliases.append(PRIMARY_KEY_ALIAS)
        if indices := [index for index, key in enumerate(keys) if key in aliases]:
            return indices
    return []


@lru_cache(1024)
def _remove_punctuation(name: str) -> str:
    return re.sub(r"[\W_]", "", name)
