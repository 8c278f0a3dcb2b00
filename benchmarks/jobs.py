"""Our commands against reference Spark jobs, and an incremental run against the first. Times include startup."""

import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.amazon_women import generate_amazon_women
from benchmarks.commands import HVACF_COMMAND, format_options, time_command
from benchmarks.holdout import HoldoutEvaluator
from benchmarks.public_datasets import CUTOFF_DATES, find_input_files, read_train_events
from hvacf.serving.published_run import PublishedRun

DATASET_NAME = "amazon-clothing"
REFERENCE_COMMAND = (sys.executable, "-m", "benchmarks.spark_reference")


def print_comparison(label: str, seconds: float, reference_label: str, reference_seconds: float) -> None:
    """Print `seconds` and `reference_seconds` under their labels, and the speedup."""
    speedup = reference_seconds / seconds
    print(f"{label}: {seconds:.0f} s, {reference_label} {reference_seconds:.0f} s: {speedup:.2f}x", flush=True)


def compare_pipeline(data_directory: Path, temp_directory: Path) -> None:
    """Print the time and accuracy of `hvacf run` and of Spark ALS, both writing under `temp_directory`."""
    input_files = find_input_files(data_directory, DATASET_NAME)
    cutoff_date = CUTOFF_DATES[DATASET_NAME]
    warehouse_uri = f"{temp_directory}/warehouse"
    reference_uri = f"{temp_directory}/als"
    options = format_options({"warehouse": warehouse_uri, "date": cutoff_date, **input_files})
    hvacf_seconds = time_command(*HVACF_COMMAND, "run", *options)
    als_seconds = time_command(*REFERENCE_COMMAND, "pipeline", input_files["interactions"], cutoff_date, reference_uri)
    print_comparison("the whole pipeline", hvacf_seconds, "Spark ALS", als_seconds)
    evaluator = HoldoutEvaluator(data_directory, DATASET_NAME)
    print(f"  hvacf: {evaluator.evaluate_warehouse(warehouse_uri)}")
    print(f"  Spark ALS: {evaluator.evaluate_warehouse(reference_uri)}")


def compare_scoring(temp_directory: Path) -> None:
    """Print the time of `hvacf score` and of Spark ALS at Amazon Women's size, on 50-dimensional BPRMF vectors."""
    interactions = generate_amazon_women(with_images=False).users.interactions
    events = {
        "user_id": interactions.user_indices,
        "item_id": interactions.item_indices,
        "timestamp": (1.7e9 - interactions.age_days * 86_400) // 1,
    }
    events_file = temp_directory / "events.csv"
    pd.DataFrame(events).astype(int).to_csv(events_file, index=False)
    warehouse_uri = f"{temp_directory}/warehouse"
    options = [
        f"--warehouse={warehouse_uri}",
        "--set=model.name=bprmf",
        "--set=train.epochs=1",
        "--set=score.similar_k=0",
    ]
    time_command(*HVACF_COMMAND, "run", f"--interactions={events_file}", *options)

    arrays = PublishedRun.load_live(warehouse_uri).model.embedder.arrays
    factor_files = {name: temp_directory / f"{name}.parquet" for name in ("user_queries", "item_keys")}
    for name, file in factor_files.items():
        factors = pa.table({"id": np.arange(len(arrays[name]), dtype=np.int32), "features": list(arrays[name])})
        pq.write_table(factors, file)
    hvacf_seconds = time_command(*HVACF_COMMAND, "score", *options)
    als_seconds = time_command(*REFERENCE_COMMAND, "score", *factor_files.values(), temp_directory / "als")
    print_comparison("scoring", hvacf_seconds, "Spark ALS", als_seconds)


def compare_features(data_directory: Path, temp_directory: Path) -> None:
    """Print the time of `hvacf features` and of a pandas UDF on the images in `data_directory`."""
    image_directory = data_directory / "clothing-photos" / "images"
    options = [f"--warehouse={temp_directory}/warehouse", f"--images={image_directory}", "--date=2025-01-01"]
    hvacf_seconds = time_command(*HVACF_COMMAND, "features", *options)
    udf_seconds = time_command(*REFERENCE_COMMAND, "features", image_directory, temp_directory / "udf")
    print_comparison("features", hvacf_seconds, "a pandas UDF", udf_seconds)


def compare_incremental_run(data_directory: Path, temp_directory: Path) -> None:
    """Print the time of a warm-started run that adds the last 1% of the events and images, and of the first run.

    The dataset has no images, so those of clothing-photos are assigned to its most popular items.
    """
    events = read_train_events(data_directory, DATASET_NAME)
    image_files = sorted((data_directory / "clothing-photos" / "images").iterdir())
    items_by_popularity = events.item_id.value_counts().index
    events_file = temp_directory / "events.csv"
    image_directory = temp_directory / "images"
    image_directory.mkdir()
    paths = {
        "warehouse": temp_directory / "warehouse",
        "interactions": events_file,
        "items": find_input_files(data_directory, DATASET_NAME)["items"],
        "images": image_directory,
    }

    def time_run(new_events: pd.DataFrame, new_image_indices: range, *options: str) -> float:
        new_events.to_csv(events_file, index=False)
        for index in new_image_indices:
            shutil.copy(image_files[index], image_directory / f"{items_by_popularity[index]}.jpg")
        return time_command(*HVACF_COMMAND, "run", *format_options(paths), *options)

    is_initial_event = events.age_days > int(events.age_days.quantile(0.01))
    initial_image_count = len(image_files) * 99 // 100
    first_seconds = time_run(events[is_initial_event], range(initial_image_count))
    later_image_indices = range(initial_image_count, len(image_files))
    later_seconds = time_run(events[~is_initial_event], later_image_indices, "--set=train.warm_start=true")
    print_comparison("an incremental run", later_seconds, "the first", first_seconds)


def run_benchmark(data_directory: Path) -> None:
    """Print the four comparisons, with the real data in `data_directory`."""
    comparisons: list[Callable[[Path], None]] = [
        partial(compare_pipeline, data_directory),
        partial(compare_features, data_directory),
        compare_scoring,
        partial(compare_incremental_run, data_directory),
    ]
    for run_comparison in comparisons:
        with tempfile.TemporaryDirectory() as temp_directory:
            run_comparison(Path(temp_directory))
