"""Detection of numeric ids that an export has changed: `123.0`, `5.55E+12`, and lost or added leading zeros."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hvacf.config.inputs import InputSettings
from hvacf.errors import HvacfError
from hvacf.warehouse.tables import EVENTS, ITEMS, STOCK, USER_INDEX, USERS
from hvacf.warehouse.warehouse import Warehouse

EXAMPLE_COUNT = 3
ID_TABLES = {"user_id": (USERS, USER_INDEX), "item_id": (ITEMS, STOCK)}  # their newest partitions list the known ids
# These bound the driver's work. An export changes a whole column, so a sample shows it.
MAX_NEW_ID_COUNT = 50_000
MAX_STORED_EVENT_COUNT = 2_000_000
PROBE_ROW_COUNT = 10_000  # of each table, to see whether its ids are numeric

# Valid in Python, Java and Arrow. `12E345` is not scientific notation, since it may be a hexadecimal id.
INTEGER_PATTERN = r"([0-9]+)(?:[.,]0+)?"
SCIENTIFIC_PATTERN = r"[0-9](?:[.,][0-9]+[eE]\+?|[eE]\+)[0-9]{1,2}"
NUMERIC_PATTERN = rf"^(?:{INTEGER_PATTERN}|{SCIENTIFIC_PATTERN})$"
PADDING_PATTERN = r"^0+|[.,]0+$"


def require_unchanged_ids(
    warehouse: Warehouse, settings: InputSettings, rows: DataFrame, file_names: Sequence[str]
) -> None:
    """Raise HvacfError if a file has `user_id` or `item_id` values that are changed forms of the ids in `warehouse`.

    The column `file_index` of `rows` indexes `file_names`. No Spark job runs unless the stored ids are numeric.
    """
    columns = [name for name in ID_TABLES if name in rows.columns and _has_numeric_ids(warehouse, name)]
    if not columns:
        return
    new_ids = _sample_numeric_ids(rows, columns)
    for column in columns:
        column_ids = new_ids.filter(pc.field("column") == column)
        if not column_ids.num_rows:
            continue
        stored_ids = _read_equivalent_ids(warehouse, column, column_ids["id"])
        files = column_ids.group_by("file_index").aggregate([("id", "list")]).sort_by("file_index")
        for file in files.to_pylist():
            changed_ids = find_changed_ids(set(file["id_list"]), stored_ids, settings.max_changed_id_share)
            if changed_ids:
                raise HvacfError(
                    f"the {column} column of {file_names[file['file_index']]} has ids that an export changed: "
                    f"{describe_changed_ids(changed_ids)}. Export it as text, or retract the file with the wrong form; "
                    "if these are new ids, set input.max_changed_id_share=1"
                )


def group_by_number(ids: Collection[str]) -> dict[str, set[str]]:
    """Return `ids` grouped by their text without leading zeros or a zero fraction."""
    groups = defaultdict(set)
    for identifier in ids:
        groups[_strip_padding(identifier)].add(identifier)
    return groups


def find_changed_ids(
    new_ids: set[str], known_ids: dict[str, set[str]], max_changed_fraction: float
) -> dict[str, str | None]:
    """Return those of `new_ids` that an export changed, each with its known form, or None if its digits are lost.

    `known_ids` comes from `group_by_number`. `7` and `007` may be two ids, so a change of leading zeros counts only if
    it affects more than `max_changed_fraction` of the known ids that it would have altered. At 1, nothing counts.
    """
    if max_changed_fraction == 1:
        return {}
    changed_ids: dict[str, str | None] = {}
    shortened_ids = {}
    padded_ids = {}
    intact_ids = []
    for identifier in filter(re.compile(NUMERIC_PATTERN).match, new_ids):
        known_forms = known_ids.get(_strip_padding(identifier), set())
        if identifier in known_forms:
            intact_ids.append(identifier)
        elif re.fullmatch(SCIENTIFIC_PATTERN, identifier):
            changed_ids[identifier] = None
        elif known_forms and known_forms.isdisjoint(new_ids):
            known_id = min(known_forms)
            if not (identifier.isdigit() and known_id.isdigit()):
                changed_ids[identifier] = known_id
            elif len(identifier) < len(known_id):
                shortened_ids[identifier] = known_id
            else:
                padded_ids[identifier] = known_id

    padded_length = max(map(len, padded_ids), default=0)
    unshortened_count = sum(identifier.startswith("0") and identifier != "0" for identifier in intact_ids)
    unpadded_count = sum(len(identifier) < padded_length for identifier in intact_ids)
    for suspect_ids, intact_count in ((shortened_ids, unshortened_count), (padded_ids, unpadded_count)):
        if len(suspect_ids) > max_changed_fraction * (len(suspect_ids) + intact_count):
            changed_ids |= suspect_ids
    return changed_ids


def describe_changed_ids(changed_ids: dict[str, str | None]) -> str:
    """Return examples from `changed_ids`, a result of `find_changed_ids`, for an error message."""
    return ", ".join(
        f"{identifier!r} for {known_id!r}" if known_id else f"{identifier!r} in scientific notation"
        for identifier, known_id in sorted(changed_ids.items())[:EXAMPLE_COUNT]
    )


def _strip_padding(identifier: str) -> str:
    return re.sub(PADDING_PATTERN, "", identifier)


def _sample_numeric_ids(rows: DataFrame, columns: list[str]) -> pa.Table:
    """Return (file_index, column, id) for a sample of the distinct numeric ids in `columns` of `rows`."""
    cells = [F.struct(F.lit(name).alias("column"), F.col(name).alias("id")) for name in columns]
    ids = rows.select("file_index", F.inline(F.array(*cells))).distinct().where(F.col("id").rlike(NUMERIC_PATTERN))
    # Ids that are not plain digits come first. The hash keeps `7` and `007` together.
    sample_order = [F.col("id").rlike("^[0-9]+$"), F.xxhash64(F.ltrim("id", F.lit("0")))]
    return ids.orderBy(sample_order).limit(MAX_NEW_ID_COUNT).toArrow()


def _has_numeric_ids(warehouse: Warehouse, column: str) -> bool:
    return any(
        pc.any(pc.match_substring_regex(ids[:PROBE_ROW_COUNT], NUMERIC_PATTERN)).as_py()
        for table_ids in _scan_stored_ids(warehouse, column)
        for ids in islice(table_ids, 1)
    )


def _read_equivalent_ids(warehouse: Warehouse, column: str, new_ids: pa.ChunkedArray) -> dict[str, set[str]]:
    """Return the stored values of `column` that denote the same number as one of `new_ids`, as `group_by_number`."""
    numbers = pc.unique(pc.replace_substring_regex(new_ids, PADDING_PATTERN, ""))
    stored_ids = pc.unique(pa.chunked_array(chain.from_iterable(_scan_stored_ids(warehouse, column)), pa.string()))
    is_equivalent = pc.is_in(pc.replace_substring_regex(stored_ids, PADDING_PATTERN, ""), numbers.cast(pa.string()))
    return group_by_number(stored_ids.filter(is_equivalent).to_pylist())


def _scan_stored_ids(warehouse: Warehouse, column: str) -> Iterator[Iterator[pa.Array]]:
    """Yield the arrays of `column` for the newest partition of each of its ID_TABLES, and for the newest events."""
    for table in ID_TABLES[column]:
        if dates := warehouse.list_dates(table):
            yield _scan_column(warehouse.open_dataset(table, dates[-1]), column)
    yield _scan_newest_events(warehouse, column)


def _scan_newest_events(warehouse: Warehouse, column: str) -> Iterator[pa.Array]:
    """Yield `column` of about MAX_STORED_EVENT_COUNT events, starting with the file that has the newest event."""
    entries = warehouse.read_log_entries(EVENTS)
    entries.sort(key=lambda entry: entry.time_bounds.max_micros if entry.time_bounds else 0, reverse=True)
    row_count = 0
    for entry in entries:
        dataset = ds.dataset(entry.file.path, EVENTS.schema, "parquet", entry.file.filesystem)
        for ids in _scan_column(dataset, column):
            yield ids
            row_count += len(ids)
            if row_count >= MAX_STORED_EVENT_COUNT:
                return


def _scan_column(dataset: ds.Dataset, column: str) -> Iterator[pa.Array]:
    return (batch[column] for batch in dataset.to_batches([column]) if batch.num_rows)
