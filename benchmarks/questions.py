"""Search latency: of `hvacf ask` from a cold start on amazon-clothing, and from Python at 285,000 items."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import hvacf
from benchmarks.amazon_women import ITEM_COUNT
from benchmarks.commands import HVACF_COMMAND, format_options, time_command
from benchmarks.nights import run_at_cutoff
from benchmarks.public_datasets import find_input_files, read_train_events
from benchmarks.timing import measure_median_seconds
from hvacf.config import load_settings
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.runner import run_pipeline
from hvacf.sources.paths import InputPaths
from hvacf.warehouse.warehouse import Warehouse

DATASET_NAME = "amazon-clothing"
COLD_REPEAT_COUNT = 5
WARM_REPEAT_COUNT = 31


def build_requests(user_id: str, item_id: str) -> dict[str, dict[str, str]]:
    """Return the options of each kind of search about `user_id` or `item_id`, by label."""
    return {
        "items for an item": {"like": f"item:{item_id}", "without": "categories=Dresses"},
        "items for a user": {"like": f"user:{user_id}"},
        "items for text": {"like": "text:leather boots"},
        "tags for a user": {"like": f"user:{user_id}", "among": "item-tags"},
        "users for an item": {"like": f"item:{item_id}", "among": "users"},
    }


def build_large_warehouse(data_directory: Path, temp_directory: Path) -> str:
    """Return the URI of a new warehouse in `temp_directory`, with the catalogue repeated up to ITEM_COUNT items.

    The table of similar items, which is not timed, is left empty.
    """
    input_files = find_input_files(data_directory, DATASET_NAME)
    items = pd.read_csv(input_files["items"], dtype=str)
    copy_count = ITEM_COUNT // len(items) + 1
    copies = [items.assign(item_id=items.item_id + "+" * copy_index) for copy_index in range(copy_count)]
    items_file = f"{temp_directory}/items.parquet"
    pd.concat(copies)[:ITEM_COUNT].to_parquet(items_file)

    warehouse_uri = f"{temp_directory}/large"
    settings = load_settings(overrides=["train.epochs=1", "score.similar_k=0"])
    context = RunContext(Warehouse.from_uri(warehouse_uri), settings)
    outcome = run_pipeline(context, InputPaths(input_files["interactions"], items_file))
    print(f"the report at {ITEM_COUNT:,} items: {outcome.report.get_info().size / 1e6:.1f} MB")
    return warehouse_uri


def run_benchmark(data_directory: Path) -> None:
    """Print the median cold and warm latency of each kind of search, on amazon-clothing in `data_directory`."""
    first_event = read_train_events(data_directory, DATASET_NAME).iloc[0]
    requests = build_requests(first_event.user_id, first_event.item_id)
    with tempfile.TemporaryDirectory() as temp_directory:
        warehouse_uri = f"{temp_directory}/warehouse"
        run_at_cutoff(data_directory, DATASET_NAME, warehouse_uri, "train.epochs=1")
        for label, request in requests.items():
            command = [*HVACF_COMMAND, "ask", f"--warehouse={warehouse_uri}", *format_options(request)]
            seconds = statistics.median(time_command(*command) for _ in range(COLD_REPEAT_COUNT))
            print(f"cold, {label}: {seconds:.2f} s")

        model = hvacf.load(build_large_warehouse(data_directory, Path(temp_directory)))
        for label, request in requests.items():
            seconds = measure_median_seconds(partial(model.ask, **request), WARM_REPEAT_COUNT)
            print(f"{ITEM_COUNT:,} items, {label}: {1000 * seconds:.1f} ms")
