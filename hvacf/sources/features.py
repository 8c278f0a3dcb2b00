"""The reader for precomputed image features: Parquet with `item_id` and `features`, or Amazon's `image_features*.b`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvacf.errors import HvacfError
from hvacf.sources.files import find_files, open_stream
from hvacf.sources.parquet import open_parquet
from hvacf.sources.schema import InputSchema
from hvacf.storage import Location

AMAZON_DIMENSION = 4096
AMAZON_RECORD_TYPE = np.dtype([("asin", "S10"), ("features", "<f4", AMAZON_DIMENSION)])
BATCH_ROW_COUNT = 2048


@dataclass(frozen=True)
class FeatureFiles:
    """Files that hold one feature vector per item."""

    arrow_schema: ClassVar = pa.schema({"item_id": pa.string(), "features": pa.list_(pa.float32())})
    files: Sequence[Location]
    dimension: int
    ids: pa.Array

    @classmethod
    def from_uri(cls, uri: str) -> Self:
        """Return the files at `uri`, with the dimension of their first vector. A duplicate item id is an error."""
        files = [file.location for file in find_files(uri)]
        id_arrays = [batch["item_id"] for file in files for batch in _read_batches(file, ["item_id"])]
        ids = pa.chunked_array(id_arrays, pa.string())
        id_counts = pc.value_counts(ids)
        duplicate_ids = id_counts.field("values").filter(pc.greater(id_counts.field("counts"), 1))
        if len(duplicate_ids):
            raise HvacfError(f"{uri} has more than one row for item {duplicate_ids[0].as_py()}")
        for file in files:
            for batch in _read_batches(file, cls.arrow_schema.names):
                vectors = batch.drop_null()["features"]
                if len(vectors):
                    return cls(files, len(vectors[0]), ids.combine_chunks())
        raise HvacfError(f"{uri} has no features")

    def read_file(self, file: Location) -> Iterator[pa.RecordBatch]:
        """Yield the validated rows of `file`, skipping those with null features, which are items without an image."""
        for raw_batch in _read_batches(file, self.arrow_schema.names):
            batch = raw_batch.drop_null()
            is_invalid = np.asarray(batch["features"].value_lengths()) != max(self.dimension, 1)
            if not is_invalid.any():
                values = batch["features"].flatten().to_numpy(zero_copy_only=False)
                is_invalid = ~np.isfinite(values.reshape(-1, self.dimension)).all(axis=1)
            if is_invalid.any():
                item_id = batch["item_id"][int(is_invalid.argmax())]
                raise HvacfError(f"{file}: the features of item {item_id} are not {self.dimension} finite numbers")
            yield batch


def _read_batches(file: Location, columns: list[str]) -> Iterator[pa.RecordBatch]:
    if file.name.removesuffix(".gz").endswith(".b"):
        return (batch.select(columns) for batch in _read_amazon_batches(file))
    return _read_parquet_batches(file, columns)


def _read_parquet_batches(file: Location, columns: list[str]) -> Iterator[pa.RecordBatch]:
    schema = FeatureFiles.arrow_schema
    try:
        parquet_file = open_parquet(file)
        file_headers = parquet_file.schema_arrow.names
        names = InputSchema(schema.names).match_columns(str(file), file_headers)
        headers = dict(zip(names, file_headers, strict=True))
        for batch in parquet_file.iter_batches(BATCH_ROW_COUNT, columns=[headers[name] for name in columns]):
            yield pa.record_batch({name: batch[headers[name]].cast(schema.field(name).type) for name in columns})
    except (OSError, pa.ArrowException) as error:
        raise HvacfError(f"cannot read {file} as Parquet with a list of floats in features: {error}") from None


def _read_amazon_batches(file: Location) -> Iterator[pa.RecordBatch]:
    schema = FeatureFiles.arrow_schema
    with open_stream(file) as stream:
        while content := stream.read(BATCH_ROW_COUNT * AMAZON_RECORD_TYPE.itemsize):
            record_count, extra_byte_count = divmod(len(content), AMAZON_RECORD_TYPE.itemsize)
            records = np.frombuffer(content, AMAZON_RECORD_TYPE, record_count)
            item_ids = np.char.strip(records["asin"])
            if extra_byte_count or not np.char.isalnum(item_ids).all():
                raise HvacfError(
                    f"{file} is truncated, or its records are not a 10-byte ASIN and {AMAZON_DIMENSION:,} floats"
                )
            features = pa.FixedSizeListArray.from_arrays(records["features"].ravel(), AMAZON_DIMENSION)
            yield pa.record_batch([item_ids.astype(str), features], schema.names).cast(schema)
