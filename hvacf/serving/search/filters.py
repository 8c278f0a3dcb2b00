"""The filters `--only` and `--without`, over the attributes of items, users or tags."""

import re
import unicodedata
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hvacf.data.arrays import BoolArray, IndexArray
from hvacf.retrieval.embedders.vocabulary import parse_numbers, split_cells
from hvacf.serving.search.request import Tag
from hvacf.serving.search.spelling import create_unknown_name_error

NUMERIC_RANGE = re.compile(r"(?P<lower>-?\d+(?:\.\d+)?)?\.\.(?P<upper>-?\d+(?:\.\d+)?)?")
MAX_CACHED_MASK_COUNT = 256


class AttributeFilter:
    """Selects rows of `attributes` by tag, and caches the parsed columns and the masks of recent tags."""

    def __init__(self, attributes: pa.MapArray) -> None:
        self._attributes = attributes
        self._get_column_values = cache(self._read_column_values)
        self._get_tag_mask = lru_cache(MAX_CACHED_MASK_COUNT)(self._compute_tag_mask)

    def compute_mask(self, only: list[Tag], without: list[Tag]) -> BoolArray:
        """Return a mask of the rows that have a tag of `only` for each column in it, and no tag of `without`."""
        row_mask = np.ones(len(self._attributes), bool)
        for column in {tag.column for tag in only}:
            row_mask &= np.any([self._get_tag_mask(tag) for tag in only if tag.column == column], axis=0)
        for tag in without:
            row_mask &= ~self._get_tag_mask(tag)
        return row_mask

    def _read_column_values(self, column: str) -> tuple[IndexArray, pa.DictionaryArray]:
        """Return the row of each value in `column`, and the values."""
        row_indices, values = split_cells(pc.map_lookup(self._attributes, column, "first"))
        if not len(row_indices):
            raise create_unknown_name_error("column", column, self._attributes.keys.unique())
        return row_indices, values.dictionary_encode()

    def _compute_tag_mask(self, tag: Tag) -> BoolArray:
        """Return a mask of the rows that have `tag`, ignoring case. The value `20..50` matches numbers in [20, 50)."""
        row_indices, values = self._get_column_values(tag.column)
        distinct_values = pc.utf8_normalize(values.dictionary, "NFKC")
        if tag.value:
            target_value = pc.utf8_lower(unicodedata.normalize("NFKC", tag.value))
            is_match = np.asarray(pc.equal(pc.utf8_lower(distinct_values), target_value))
        else:
            is_match = np.ones(len(distinct_values), bool)
        if bounds := NUMERIC_RANGE.fullmatch(tag.value):
            lower_bound = float(bounds["lower"] or "-inf")
            upper_bound = float(bounds["upper"] or "inf")
            numbers = parse_numbers(distinct_values).to_numpy(zero_copy_only=False)
            is_match = is_match | ((lower_bound <= numbers) & (numbers < upper_bound))
        elif not is_match.any():
            raise create_unknown_name_error(tag.column, tag.value, values.dictionary)
        matching_rows = row_indices[is_match[values.indices]]
        return np.bincount(matching_rows, minlength=len(self._attributes)) > 0
