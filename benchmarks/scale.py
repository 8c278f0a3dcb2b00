"""The default pipeline on synthetic data of H&M's size, and on a tenth of it. It needs 15 GB of disk."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.commands import profile_pipeline, read_validation_report
from benchmarks.large_dataset import write_input_files


def measure_pipeline(fraction: float, directory: Path) -> None:
    """Print the time, memory and validation recall of a run in `directory` at `fraction` of H&M's size."""
    with ProcessPoolExecutor(1) as pool:  # a subprocess, so that its memory is freed before the run starts
        input_files = pool.submit(write_input_files, directory, fraction).result()
    warehouse_uri = f"{directory}/warehouse"
    print(f"{fraction:.0%} of H&M's size: {profile_pipeline(warehouse_uri, input_files)}")
    validation = read_validation_report(warehouse_uri)
    assert validation
    print(f"  validation Recall@20: model {validation.model.recall:.4f}, trending {validation.trending.recall:.4f}")


def run_benchmark() -> None:
    """Print the results at both sizes."""
    for fraction in (0.1, 1):
        with tempfile.TemporaryDirectory() as temp_directory:
            measure_pipeline(fraction, Path(temp_directory))
