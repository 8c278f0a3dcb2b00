"""TF-IDF weights over the tags, bucketed numbers and title words in the attributes of users or items."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from hvacf.data.arrays import MISSING_INDEX, IndexArray, find_indices
from hvacf.data.columns import AVAILABILITY_COLUMNS, TITLE, VALUE_SEPARATOR, compact_column_name
from hvacf.retrieval.embedders.codes import find_redundant_code_columns, is_code_column, strip_zero_fraction

BUCKET_COUNT = 8
MAX_TOKEN_COUNT = 200_000
NUMBER_PATTERN = r"^[-+]?\d{1,15}(\.\d+)?([eE][-+]?\d{1,2})?$"
THOUSANDS_COMMA_PATTERN = r"^-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$"
DECIMAL_COMMA_PATTERN = r"^-?[\d.]+,\d+$"
NUMBER_DECORATION_PATTERN = r"[\p{Sc}\s%]"  # currency symbols, whitespace and percent signs
WORD_SEPARATOR_PATTERN = r"[^\p{L}\p{M}\p{N}]+"
# In scripts written without spaces each character is a word, so their bigrams are pairs of characters.
UNSPACED_SCRIPT_PATTERN = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}ー])"


@dataclass(frozen=True)
class Vocabulary:
    """The tokens that a model knows. A token is a tag (`column=value`), a title word or a bigram of title words."""

    tokens: pa.Table  # token, and its IDF weight
    buckets: pa.Table  # for each numeric column, its name and its bucket edges, which are null if it holds categories

    @classmethod
    def fit(cls, attributes: pa.MapArray, min_row_count: int, ignored_columns: list[str]) -> Self:
        """Return the tokens that at least `min_row_count` rows of `attributes` share, outside `ignored_columns`.

        Availability columns, and codes that repeat a column of names, are also left out.
        """
        cells = _flatten_attributes(attributes)
        column_names = cells["column"].unique().to_pylist()
        availability_columns = [name for name in column_names if compact_column_name(name) in AVAILABILITY_COLUMNS]
        cells = _drop_columns(cells, ignored_columns + availability_columns)
        cells = _drop_columns(cells, find_redundant_code_columns(cells))
        buckets = _fit_buckets(_extract_tags(cells))
        counts = _tokenize_cells(cells, buckets).group_by("token").aggregate([("row", "count_distinct")])
        counts = counts.rename_columns(["token", "row_count"]).filter(pc.field("row_count") >= min_row_count)
        counts = counts.sort_by([("row_count", "descending"), ("token", "ascending")])[:MAX_TOKEN_COUNT]
        weights = np.log1p(len(attributes) / np.asarray(counts["row_count"])).astype(np.float32)
        return cls(pa.table({"token": counts["token"], "weight": weights}), buckets)

    def __len__(self) -> int:
        return len(self.tokens)

    def get_tag_indices(self) -> IndexArray:
        """Return the indices of the tokens that are tags."""
        return np.flatnonzero(pc.match_substring(self.tokens["token"], "="))

    def compute_weights(self, attributes: pa.MapArray) -> sparse.csr_array:
        """Return the (rows, tokens) TF-IDF matrix of `attributes`. Each row has unit norm or is empty."""
        occurrences = _tokenize_cells(_flatten_attributes(attributes), self.buckets)
        rows = np.asarray(occurrences["row"])
        token_indices = find_indices(occurrences["token"], self.tokens["token"])
        is_known = token_indices != MISSING_INDEX
        coordinates = (rows[is_known], token_indices[is_known])
        matrix = sparse.csr_array((np.ones(is_known.sum(), np.float32), coordinates), (len(attributes), len(self)))
        matrix.data = np.asarray(self.tokens["weight"])[matrix.indices]
        row_norms = np.sqrt(matrix.power(2).sum(axis=1))
        matrix.data /= np.repeat(row_norms, np.diff(matrix.indptr))
        return matrix


def split_cells(cells: pa.Array) -> tuple[IndexArray, pa.Array]:
    """Return, for each value of the multi-valued `cells`, the index of its cell and the trimmed value."""
    cell_indices, values = _flatten_lists(pc.split_pattern(cells, VALUE_SEPARATOR))
    return cell_indices, pc.utf8_trim_whitespace(values)


def parse_numbers(values: pa.Array) -> pa.Array:
    """Return the strings `values` as float64, with null for a non-number. `1,234` is 1234, and `1.234` is 1.234."""
    text = pc.replace_substring_regex(values, NUMBER_DECORATION_PATTERN, "")
    without_commas = pc.replace_substring(text, ",", "")
    text = pc.if_else(pc.match_substring_regex(text, THOUSANDS_COMMA_PATTERN), without_commas, text)
    with_decimal_point = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    text = pc.if_else(pc.match_substring_regex(text, DECIMAL_COMMA_PATTERN), with_decimal_point, text)
    return pc.if_else(pc.match_substring_regex(text, NUMBER_PATTERN), text, None).cast(pa.float64())


def _flatten_lists(lists: pa.Array) -> tuple[IndexArray, pa.Array]:
    """Return, for each element of `lists`, the index of its list and the element."""
    return np.asarray(pc.list_parent_indices(lists)), pc.list_flatten(lists)


def _flatten_attributes(attributes: pa.MapArray) -> pa.Table:
    """Return the cells of `attributes` as a table of row, column and value."""
    entry_type = pa.struct({"key": pa.string(), "value": pa.string()})
    rows, entries = _flatten_lists(attributes.cast(pa.list_(entry_type)))
    values = pc.utf8_normalize(entries.field("value"), "NFKC")  # full-width digits, non-breaking spaces
    return pa.table({"row": rows, "column": entries.field("key"), "value": values})


def _drop_columns(cells: pa.Table, column_names: list[str]) -> pa.Table:
    return cells.filter(~pc.field("column").isin(pa.array(column_names, pa.string())))


def _extract_tags(cells: pa.Table) -> pa.Table:
    """Return the row, column, value and number (or null) of each non-blank value in `cells`, except the titles."""
    cells = cells.filter(pc.field("column") != TITLE)
    cell_indices, values = split_cells(cells["value"])
    encoded_values = values.combine_chunks().dictionary_encode()
    numbers = parse_numbers(encoded_values.dictionary).take(encoded_values.indices)
    tags = cells.select(["row", "column"]).take(cell_indices)
    tags = tags.append_column("value", values).append_column("number", numbers)
    return tags.filter(pc.field("value") != "")


def _fit_buckets(tags: pa.Table) -> pa.Table:
    """Return the bucket edges of each column of `tags` that is mostly numbers: quantiles, or all distinct values.

    The edges are null for a column of codes, a flag or a constant, whose numbers are categories.
    """
    edges_by_column: dict[str, np.ndarray | None] = {}
    for column in sorted(tags["column"].unique().to_pylist()):
        column_tags = tags.filter(pc.field("column") == column)
        numbers = column_tags["number"]
        if numbers.null_count >= len(numbers) / 2:
            continue
        values = np.asarray(numbers.drop_null())
        distinct_values = np.unique(values)
        is_flag = len(distinct_values) == 1 or distinct_values.tolist() == [0, 1]
        if is_flag or is_code_column(column, column_tags["value"].filter(numbers.is_valid()).unique()):
            edges_by_column[column] = None
        elif len(distinct_values) <= BUCKET_COUNT:
            edges_by_column[column] = distinct_values[1:]
        else:
            quantiles = np.quantile(values, np.arange(1, BUCKET_COUNT) / BUCKET_COUNT, method="higher")
            edges_by_column[column] = np.unique(quantiles)
    columns = pa.array(edges_by_column.keys(), pa.string())
    edges = pa.array(edges_by_column.values(), pa.list_(pa.float64()))
    return pa.table({"column": columns, "edges": edges})


def _tokenize_cells(cells: pa.Table, buckets: pa.Table) -> pa.Table:
    """Return the row and token of each token in `cells`. A number in a column with edges becomes `low..high`."""
    tags = _extract_tags(cells)
    values = tags["value"].combine_chunks()
    for column, edges in zip(buckets["column"].to_pylist(), buckets["edges"].to_pylist(), strict=True):
        is_number = pc.and_(pc.equal(tags["column"], column), tags["number"].is_valid()).combine_chunks()
        if edges is None:
            values = pc.replace_with_mask(values, is_number, strip_zero_fraction(values.filter(is_number)))
            continue
        bounds = ["", *(f"{edge:.15g}" for edge in edges), ""]
        bucket_names = pa.array([f"{low}..{high}" for low, high in pairwise(bounds)])
        bucket_indices = np.searchsorted(edges, np.asarray(tags["number"].filter(is_number)), "right")
        values = pc.replace_with_mask(values, is_number, bucket_names.take(bucket_indices))
    tag_tokens = pa.table({"row": tags["row"], "token": pc.binary_join_element_wise(tags["column"], values, "=")})
    title_tokens = _tokenize_titles(cells.filter(pc.field("column") == TITLE))
    return pa.concat_tables([tag_tokens, title_tokens])


def _tokenize_titles(titles: pa.Table) -> pa.Table:
    """Return the row and token of each lower-case word, and then each bigram, in the cells `titles`."""
    text = pc.replace_substring_regex(pc.utf8_lower(titles["value"]), UNSPACED_SCRIPT_PATTERN, r" \1 ")
    title_indices, words = _flatten_lists(pc.split_pattern_regex(text.combine_chunks(), WORD_SEPARATOR_PATTERN))
    unigrams = pa.table({"row": titles["row"].take(title_indices), "token": words}).filter(pc.field("token") != "")
    first_words = unigrams[:-1]
    second_words = unigrams[1:]
    joined_words = pc.binary_join_element_wise(first_words["token"], second_words["token"], " ")
    is_same_title = pc.equal(first_words["row"], second_words["row"])
    bigrams = pa.table({"row": first_words["row"], "token": joined_words}).filter(is_same_title)
    return pa.concat_tables([unigrams, bigrams])
