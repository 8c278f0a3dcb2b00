"""Wall-clock timing of calls in this process."""

import os
import statistics
import time
from collections.abc import Callable

THREAD_COUNTS = sorted({1, os.cpu_count() or 1})


def time_call(function: Callable[[], object]) -> float:
    """Return the duration in seconds of one call of `function`."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_seconds(function: Callable[[], object], repeat_count: int, warmup_count: int = 0) -> float:
    """Return the median duration of `repeat_count` calls of `function`, after `warmup_count` untimed calls."""
    for _ in range(warmup_count):
        function()
    return statistics.median(time_call(function) for _ in range(repeat_count))
