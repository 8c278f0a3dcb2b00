"""The full study on the Women and Men categories of amazon-clothing, and on simulated events over real images."""

import tempfile
import time
from datetime import date
from pathlib import Path

import pandas as pd

from benchmarks.public_datasets import find_input_files
from benchmarks.simulated_events import simulate_events, write_events
from hvacf.config import load_settings
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.features import run_features
from hvacf.pipeline.ingest.stage import run_ingest
from hvacf.pipeline.study import run_study
from hvacf.sources.paths import InputPaths
from hvacf.warehouse.warehouse import Warehouse

OUTPUT_DIRECTORY = Path("build/studies")


def time_study(context: RunContext, output_name: str) -> None:
    """Write the full study of `context` to `output_name` under OUTPUT_DIRECTORY, and print its duration."""
    start_time = time.perf_counter()
    markdown_file, _ = run_study(context, [], "global", quick=False, output=str(OUTPUT_DIRECTORY / output_name))
    print(f"{markdown_file}: {time.perf_counter() - start_time:.0f} s", flush=True)


def run_benchmark(data_directory: Path) -> None:
    """Run the three studies, with the real data in `data_directory`."""
    with tempfile.TemporaryDirectory() as temp_directory:
        for category in ("Men", "Women"):
            settings = load_settings(overrides=[f"input.category={category}"])
            context = RunContext(Warehouse.from_uri(f"{temp_directory}/{category}"), settings)
            run_ingest(context, InputPaths(**find_input_files(data_directory, "amazon-clothing")))
            time_study(context, category.lower())

        context = RunContext(Warehouse.from_uri(f"{temp_directory}/simulated"), requested_date=date(2025, 1, 1))
        items_file = data_directory / "clothing-photos" / "items.csv"
        events_file = Path(temp_directory, "events.csv")
        _, events = simulate_events(pd.read_csv(items_file, dtype=str))
        write_events(events, context.cutoff_micros, events_file)
        run_ingest(context, InputPaths(str(events_file), str(items_file)))
        run_features(context, InputPaths(images=str(data_directory / "clothing-photos" / "images")))
        time_study(context, "simulated")
