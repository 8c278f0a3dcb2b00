"""The `[input]` section."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PositiveInt, field_validator

from hvacf.config.section import ColumnName, Fraction, Section


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


StringList = Annotated[list[str], BeforeValidator(_wrap_in_list)]  # also accepts a single string


class EventTypes(Section):
    """The values of the `event_type` and `status` columns, in any case. Each key takes a string or a list of them.

    A blank `event_type` is a purchase, and a row with any other is rejected. Any other `status` changes nothing.
    """

    purchases: StringList = ["purchase", "purchased", "order", "buy", "sale", "ecommerce_purchase", "in_app_purchase"]
    """Values that mark a purchase."""
    returns: StringList = ["return", "returned", "refund", "refunded", "cancel", "cancelled", "canceled"]
    """Values that mark a return, which cancels the user's earlier purchases of the item."""
    ignored: StringList = [
        "view",
        "click",
        "cart",
        "add_to_cart",
        "wishlist",
        "add_payment_info",
        "add_shipping_info",
        "add_to_wishlist",
        "begin_checkout",
        "checkout",
        "remove_from_cart",
        "select_content",
        "select_item",
        "select_promotion",
        "view_cart",
        "view_item",
        "view_item_list",
        "view_promotion",
        "view_search_results",
        "page_view",
        "screen_view",
        "first_open",
        "first_visit",
        "session_start",
        "user_engagement",
        "scroll",
        "search",
        "share",
        "login",
        "sign_up",
        "generate_lead",
        "file_download",
        "form_start",
        "form_submit",
        "video_start",
        "video_progress",
        "video_complete",
    ]
    """Values whose rows are not stored. The default includes the event names of Google Analytics 4."""
    return_statuses: StringList = [
        "cancel",
        "cancelled",
        "canceled",
        "cancellation",
        "refund",
        "refunded",
        "return",
        "returned",
        "void",
        "voided",
        "failed",
        "declined",
        "denied",
        "rejected",
        "reversed",
        "chargeback",
        "fraud",
        "キャンセル",
        "返品",
        "返金",
    ]
    """Words in `status` that make a row a return, unless negated as in `partially_refunded` or `refund failed`."""
    ignored_statuses: StringList = ["draft", "abandoned", "expired", "trash", "deleted"]
    """Words in `status` that mark an order that was never placed, whose rows are not stored."""


class InputSettings(Section):
    """How input files are read, and the thresholds at which bad input stops a run."""

    format: Literal["auto", "plain", "amazon-2014", "amazon-2018", "amazon-2023", "hm"] = "auto"
    """The format of the input files. `auto` detects it from their columns."""
    columns: dict[ColumnName, StringList] = {}
    """Maps a column name of the plain format, such as `user_id`, to the header or headers that your files use."""
    event_types: EventTypes = EventTypes()
    category: str | None = None
    """Load only the items with this value in `category` or `categories`, and their events and images."""
    encoding: str = "utf-8"
    """The text encoding of CSV and JSON files, as a Python codec name."""
    time_format: str | None = None
    """A Spark datetime pattern for timestamps, such as `dd/MM/yyyy`. If unset, any unambiguous format is read."""
    catalogue: Literal["full", "changes"] = "full"
    """`full`: the items file lists every active item, so an item that it omits is delisted.
    `changes`: it lists only new and changed items."""
    user_columns: list[ColumnName] | None = None
    """The columns of the customer file to store. If unset, only those that cannot identify a person are stored."""

    max_rejected_share: Fraction = 0.01
    """The run stops if more than this fraction of an input's rows are rejected."""
    max_delisted_share: Fraction = 0.5
    """The run stops if a full catalogue or stock file omits more than this fraction of the previous one."""
    max_sold_out_share: Fraction = 0.8
    """The run stops if a stock file that lists only available items shrinks by more than this fraction."""
    max_unmatched_event_share: Fraction = 0.5
    """The run stops if more than this fraction of the events match no row of the catalogue loaded with them, and
    likewise of the last week's items, and more than this fraction of the catalogue has no event."""
    max_changed_id_share: Fraction = 0.5
    """The run stops if more than this fraction of a file's known ids lost or gained leading zeros, or if any became
    `123.0` or `5.55E+12`. At 1, ids are not checked."""
    max_unmatched_photo_share: Fraction = 0.5
    """The run stops if more than this fraction of the images match no item."""
    max_invalid_photo_share: Fraction = 0.5
    """The run stops if more than this fraction of the images cannot be decoded."""

    scheduled: bool = False
    """Enforce `max_stale_days` and `min_export_share`, for unattended runs. Airflow's scheduled runs set it."""
    max_stale_days: PositiveInt = 2
    """A scheduled run stops if there is no event in this many days before the run date."""
    min_export_share: Fraction = 0.25
    """A scheduled run stops if the last day of events has less than this fraction of a typical recent day's."""

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError as error:
            raise ValueError(error) from None
        return encoding
