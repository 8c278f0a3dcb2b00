"""The columns that each snapshot of `users` kept, from which the next load starts. Format 1 did not record them."""

from collections.abc import Mapping
from datetime import date

from hvacf.warehouse.state_files import StateFile
from hvacf.warehouse.tables import USERS
from hvacf.warehouse.warehouse import Warehouse

KEPT_COLUMNS_FILE = StateFile("user_columns.json")

type BucketWidths = Mapping[str, float | None]  # by kept column; None where values are stored exactly


def read_kept_columns(warehouse: Warehouse) -> dict[date, BucketWidths]:
    """Return the kept columns by snapshot date, for the snapshots that `warehouse` has and that have a record."""
    stored = KEPT_COLUMNS_FILE.read_document(warehouse.root) or {}
    return {day: stored[str(day)] for day in warehouse.list_dates(USERS) if str(day) in stored}


def record_kept_columns(warehouse: Warehouse, snapshot_date: date, bucket_widths: BucketWidths) -> None:
    """Record `bucket_widths` for the snapshot of `snapshot_date` in `warehouse`. The caller holds the lock of users."""
    kept_columns = read_kept_columns(warehouse) | {snapshot_date: bucket_widths}
    KEPT_COLUMNS_FILE.write_document(warehouse.root, {str(day): widths for day, widths in kept_columns.items()})
