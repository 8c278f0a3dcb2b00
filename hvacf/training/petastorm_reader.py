"""A Parquet reader on Petastorm, with shims for the removed pyarrow and numpy interfaces that Petastorm uses."""

import sys
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hvacf.data.arrays import MISSING_INDEX
from hvacf.storage import Location


def read_with_petastorm(files: list[Location], schema: pa.Schema) -> pa.Table:
    """Return the rows of `files` with `schema`, streamed by row group.

    Petastorm yields numpy arrays, so a null integer becomes MISSING_INDEX.
    """
    if not files:
        return schema.empty_table()
    # Petastorm parses paths as URLs and would misread a ? or a #, so it is given numbered aliases.
    files_by_alias = {f"/{index}": file for index, file in enumerate(files)}
    filesystem = SimpleNamespace(open=lambda alias: files_by_alias[alias].open_seekable())
    urls = [f"file://{alias}" for alias in files_by_alias]
    batches = []
    with _import_petastorm().make_batch_reader(urls, schema.names, workers_count=2, filesystem=filesystem) as reader:
        for row_group in reader:
            columns = {name: getattr(row_group, name) for name in schema.names}
            batches.append(pa.record_batch(columns).cast(schema))
    return pa.Table.from_batches(batches, schema)


@dataclass
class _LegacyDatasetPiece:
    """The removed `pyarrow.parquet.ParquetDatasetPiece`: a file, or one row group of it."""

    path: str
    open_file_func: Any
    row_group: int | None = None
    partition_keys: Any = ()

    def get_metadata(self) -> pq.FileMetaData:
        return pq.read_metadata(self.open_file_func(self.path))

    def read(self, columns: set[str], partitions: None) -> pa.Table:
        rows = pq.ParquetFile(self.open_file_func(self.path)).read_row_group(self.row_group, sorted(columns))
        filled_columns = [column.fill_null(MISSING_INDEX) if column.null_count else column for column in rows.columns]
        return pa.table(filled_columns, rows.column_names)


def _create_legacy_dataset(paths: list[str], filesystem: Any, **_: Any) -> SimpleNamespace:
    """Return a substitute for the legacy `pyarrow.parquet.ParquetDataset` over the unpartitioned files `paths`."""
    pieces = [_LegacyDatasetPiece(path, filesystem.open) for path in paths]
    return SimpleNamespace(fs=filesystem, pieces=pieces, partitions=None, metadata=None, common_metadata=None)


@cache
def _import_petastorm() -> Any:
    """Install the shims, and return the petastorm module."""
    removed_modules: dict[str, Any] = {
        "pyarrow.filesystem": SimpleNamespace(LocalFileSystem=None),
        "pyarrow.hdfs": SimpleNamespace(HadoopFileSystem=object),
    }
    sys.modules.update(removed_modules)
    vars(np).update(string_=np.bytes_, unicode_=np.str_)
    petastorm = import_module("petastorm")
    legacy_parquet = SimpleNamespace(ParquetDataset=_create_legacy_dataset, ParquetDatasetPiece=_LegacyDatasetPiece)
    for module_name in ("reader", "arrow_reader_worker", "etl.dataset_metadata"):
        vars(import_module(f"petastorm.{module_name}")).update(pq=legacy_parquet)
    return petastorm
