"""The columns and values of users that may be stored, and the transform that enforces them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvacf.data.arrays import compute_offsets
from hvacf.data.columns import VALUE_SEPARATOR
from hvacf.data.dataset import ATTRIBUTES_TYPE
from hvacf.retrieval.embedders.vocabulary import parse_numbers, split_cells
from hvacf.warehouse.registry.kept_columns import BucketWidths

BOUND_DECIMALS = 9  # rounding to these removes the error of a fractional width, as in 0.3 / 0.1


@dataclass(frozen=True)
class ColumnRule:
    """How the values of one kept column are stored."""

    bucket_width: float | None = None  # if set, a number is stored as the lower bound of its bucket
    allowed_values: frozenset[str] | None = None  # after bucketing; None allows every value


@dataclass(frozen=True)
class ColumnPolicy:
    """A rule for each column that is kept, and the reason for each that is dropped."""

    rules: Mapping[str, ColumnRule]
    drop_reasons: Mapping[str, str] = field(default_factory=dict)

    @property
    def bucket_widths(self) -> BucketWidths:
        """The bucket width, or None, of each column whose values were checked."""
        return {
            column: rule.bucket_width for column, rule in sorted(self.rules.items()) if rule.allowed_values is not None
        }

    def describe_columns(self) -> list[str]:
        """Return a line that lists the kept columns, and one that lists the dropped columns with their reasons."""
        kept_columns = [
            f"{column} (in buckets of {rule.bucket_width:.12g})" if rule.bucket_width else column
            for column, rule in sorted(self.rules.items())
        ]
        lines = [f"customer columns kept: {', '.join(kept_columns) or 'none'}"]
        if self.drop_reasons:
            dropped_columns = [f"{column} ({reason})" for column, reason in sorted(self.drop_reasons.items())]
            lines.append(f"customer columns dropped (see input.user_columns): {', '.join(dropped_columns)}")
        return lines

    def filter_batches(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Yield `batches` with `filter_attributes` applied to their `attributes` column."""
        for batch in batches:
            index = batch.schema.get_field_index("attributes")
            attributes = self.filter_attributes(batch["attributes"])
            yield batch.set_column(index, "attributes", attributes)

    def filter_attributes(self, attributes: pa.MapArray) -> pa.MapArray:
        """Return `attributes` with only the kept columns and allowed values, in sorted order; null if none is left."""
        if not self.rules:
            return pa.nulls(len(attributes), ATTRIBUTES_TYPE)
        cells = pa.concat_tables(_filter_column(attributes, column, rule) for column, rule in self.rules.items())
        cells = cells.sort_by([("row", "ascending"), ("column", "ascending")])
        cell_counts = np.bincount(cells["row"], minlength=len(attributes))
        offsets = pa.array(compute_offsets(cell_counts), pa.int32())
        columns = cells["column"].combine_chunks()
        values = cells["cell"].combine_chunks()
        return pa.MapArray.from_arrays(offsets, columns, values, ATTRIBUTES_TYPE, mask=pa.array(cell_counts == 0))


def _filter_column(attributes: pa.MapArray, column: str, rule: ColumnRule) -> pa.Table:
    """Return the row, column and cell of each row of `attributes` that has a value in `column` that `rule` allows."""
    row_indices, values = split_cells(pc.map_lookup(attributes, column, "first"))
    if rule.bucket_width:
        values = _bucket_numbers(values, rule.bucket_width)
    is_allowed = pc.field("value") != ""
    if rule.allowed_values is not None:
        is_allowed = pc.field("value").isin(pa.array(rule.allowed_values, pa.string()))
    tags = pa.table({"row": row_indices, "value": values}).filter(is_allowed).sort_by("value")
    tags = tags.group_by(["row", "value"], use_threads=False).aggregate([])
    rows = tags.group_by("row", use_threads=False).aggregate([("value", "list")])
    cells = pc.binary_join(rows["value_list"], VALUE_SEPARATOR)
    return pa.table({"row": rows["row"], "column": pa.repeat(column, len(rows)), "cell": cells})


def _bucket_numbers(values: pa.Array, bucket_width: float) -> pa.Array:
    """Return `values` with each number rounded down to a multiple of `bucket_width`."""
    encoded_values = values.dictionary_encode()
    numbers = parse_numbers(pc.utf8_normalize(encoded_values.dictionary, "NFKC")).to_numpy(zero_copy_only=False)
    bucket_indices = np.floor(np.round(numbers / bucket_width, BOUND_DECIMALS))
    lower_bounds = np.round(bucket_indices * bucket_width, BOUND_DECIMALS) + 0.0  # the sum turns -0.0 into 0.0
    bound_texts = pa.array(lower_bounds, from_pandas=True).cast(pa.string())
    return pc.coalesce(bound_texts, encoded_values.dictionary).take(encoded_values.indices)
