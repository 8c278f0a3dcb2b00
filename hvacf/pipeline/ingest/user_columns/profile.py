"""The rules that decide, from the aggregates of one column, whether it is kept and how it is bucketed.

A column that the previous snapshot kept is `established`. Its limits are looser, so that a column near a limit does
not come and go from one run to the next.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from hvacf.pipeline.ingest.user_columns.headers import is_code_header, is_quantity_header

MIN_USERS_PER_VALUE = 10
MAX_VALUE_COUNT = 30  # of the stored values of a column
MIN_COMMON_FRACTION = 0.5  # of a column's occurrences, those whose value MIN_USERS_PER_VALUE users share
ESTABLISHED_LIMIT_FACTOR = 2
MIN_SHAPE_FRACTION = 0.3  # of a column's occurrences, for the column to count as personal data
MIN_NUMBER_FRACTION = 0.8
MIN_CODE_DIGIT_COUNT = 4
MIN_DISTINCT_FRACTION = 0.98  # of integers that number the users
MIN_BUCKET_COUNT = 8
MAX_BUCKET_COUNT = 16  # a numeric column with at most this many distinct values is not bucketed
USERS_PER_BUCKET = 25
MAX_WIDTH_RATIO = 3  # between the established bucket width and the one that the data now suggest
AMOUNT_SHAPES = ("postcodes", "phone or account numbers")  # a range such as 25000-50000 has these too


@dataclass(frozen=True)
class ColumnProfile:
    """The aggregates of one column. An occurrence is one value of one user."""

    column: str
    occurrence_count: int
    distinct_count: int
    number_count: int  # of the occurrences
    shape_counts: Mapping[str, int]  # of the occurrences, by kind of personal data
    digit_range: tuple[float, float]  # the central range of `count_digits`
    number_quantiles: tuple[float, float, float, float] | None  # the minimum, the central range and the maximum
    has_fractions: bool

    @property
    def has_many_numbers(self) -> bool:
        """Whether the column is numeric, with too many distinct values to store them exactly."""
        is_numeric = self.number_count >= MIN_NUMBER_FRACTION * self.occurrence_count
        return is_numeric and self.distinct_count > MAX_BUCKET_COUNT

    def find_drop_reason(self, is_established: bool) -> str | None:
        """Return why the values look like personal data, or None. `is_established` skips the checks of digits."""
        for kind, count in self.shape_counts.items():
            if count >= MIN_SHAPE_FRACTION * self.occurrence_count and is_personal_shape(self.column, kind):
                return f"values look like {kind}"
        if is_established or is_quantity_header(self.column):
            return None
        min_digit_count, max_digit_count = self.digit_range
        if min_digit_count == max_digit_count >= MIN_CODE_DIGIT_COUNT:
            return "values look like postcodes, dates or account numbers"
        is_distinct = self.distinct_count >= MIN_DISTINCT_FRACTION * self.occurrence_count
        if self.has_many_numbers and (is_code_header(self.column) or (is_distinct and not self.has_fractions)):
            return "values look like account numbers"
        return None

    def choose_bucket_width(self, established_width: float | None) -> float | None:
        """Return 1, 2 or 5 times a power of ten, preferring `established_width`, or None to store exact values."""
        if not self.has_many_numbers or not self.number_quantiles:
            return established_width
        minimum, lower, upper, maximum = self.number_quantiles
        span = (upper - lower) or (maximum - minimum) or 1
        bucket_count = min(max(self.number_count // USERS_PER_BUCKET, MIN_BUCKET_COUNT), MAX_BUCKET_COUNT)
        min_width = span / bucket_count if self.has_fractions else max(span / bucket_count, 1)
        magnitude = 10.0 ** math.floor(math.log10(min_width))
        width = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_width)
        if established_width and 1 / MAX_WIDTH_RATIO < established_width / width < MAX_WIDTH_RATIO:
            return established_width
        return width

    def check_common_values(self, common_counts: list[int], is_established: bool) -> str | None:
        """Return why the column is dropped, or None, given the user count of each value that enough users share."""
        limit_factor = ESTABLISHED_LIMIT_FACTOR if is_established else 1
        if not common_counts:
            return f"no value is shared by {MIN_USERS_PER_VALUE} customers"
        is_mostly_rare = sum(common_counts) * limit_factor < MIN_COMMON_FRACTION * self.occurrence_count
        is_categorical = not self.has_many_numbers
        if is_mostly_rare or (is_categorical and len(common_counts) > MAX_VALUE_COUNT * limit_factor):
            return "many distinct values"
        return None


def is_personal_shape(column: str, shape: str | None) -> bool:
    """Return whether a value of `column` that `classify_values` gives `shape` is personal data."""
    return shape is not None and not (shape in AMOUNT_SHAPES and is_quantity_header(column))


def compute_entropy(common_counts: list[int], user_count: int) -> float:
    """Return the bits that a column reveals about one of `user_count` users, whose values have `common_counts`."""
    counts = [*common_counts, user_count - sum(common_counts)]
    return -sum(count / user_count * math.log2(count / user_count) for count in sorted(counts) if count > 0)
