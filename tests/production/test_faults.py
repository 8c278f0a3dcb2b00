"""A run that is killed or fills the disk leaves the live output unchanged, and its retry equals an undisturbed run."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest

import hvacf
from hvacf.pipeline.runner import run_pipeline
from hvacf.sources.paths import InputPaths
from tests.support import BIN_DIRECTORY, create_context, read_recommendations, read_table, write_file

RUN_DATE = "2025-05-01"
OVERRIDES = ["score.k=10", "features.commit_every=1"]
# For each stage, a pattern that a new file matches once the stage is in progress.
PROGRESS_PATTERNS = {
    "ingest": "events/*.parquet",
    "features": "image_features/*/*.parquet",
    "triplets": "item_index/*/*.parquet",
    "train": "checkpoints/*/*/validation.safetensors",
    "gate": "models/*/manifest.json",
    "score": "recommendations/*/*.parquet",
}


class Scenario(NamedTuple):
    warehouse_directory: Path  # with one published run
    input_paths: dict[str, str]  # of the next run
    expected_recommendations: pd.DataFrame  # of the next run, without faults


@pytest.fixture(scope="module")
def scenario(spark, synthetic_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("faults")
    input_paths = synthetic_dataset.write_files(directory)
    for image_file in sorted((directory / "images").iterdir())[3:]:
        image_file.unlink()
    earlier_interactions = write_file(directory / "earlier.csv", synthetic_dataset.interactions[:3000])
    warehouse_directory = directory / "w"
    first_paths = InputPaths(earlier_interactions, input_paths["items"])
    run_pipeline(create_context(warehouse_directory, None, *OVERRIDES), first_paths)

    reference_directory = shutil.copytree(warehouse_directory, directory / "reference")
    run_in_process(reference_directory, input_paths)
    expected_recommendations = read_recommendations(reference_directory)
    assert len(expected_recommendations) > 0
    return Scenario(warehouse_directory, input_paths, expected_recommendations)


@pytest.fixture
def small_filesystem(tmp_path):
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", tmp_path], capture_output=True)
    if mount.returncode != 0:
        pytest.skip("mounting a tmpfs requires root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def run_in_process(warehouse_directory, input_paths):
    run_pipeline(create_context(warehouse_directory, RUN_DATE, *OVERRIDES), InputPaths(**input_paths))


def build_run_command(warehouse_directory, input_paths):
    options = [f"--{name}={path}" for name, path in input_paths.items()]
    options += [f"--set={override}" for override in OVERRIDES]
    return [BIN_DIRECTORY / "hvacf", "run", "--warehouse", warehouse_directory, "--date", RUN_DATE, *options]


def read_current_recommendations(warehouse_directory):
    return read_table(warehouse_directory, "recommendations_current", "user_id", "rank")


def read_live_output(warehouse_directory):
    """Return what consumers get from the current table and from the Python API."""
    table_rows = read_current_recommendations(warehouse_directory).values.tolist()
    api_recommendations = hvacf.load(warehouse_directory).recommend("c0001")
    assert table_rows
    assert api_recommendations
    return {"table": table_rows, "api": api_recommendations}


def test_sigkill_in_each_stage(scenario, tmp_path):
    warehouse_directory = shutil.copytree(scenario.warehouse_directory, tmp_path / "w")
    command = build_run_command(warehouse_directory, scenario.input_paths)
    initial_output = read_live_output(warehouse_directory)
    for stage_name, pattern in PROGRESS_PATTERNS.items():
        existing_files = set(warehouse_directory.glob(pattern))
        process = subprocess.Popen(command, start_new_session=True)
        while process.poll() is None and set(warehouse_directory.glob(pattern)) <= existing_files:
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL, stage_name
        assert read_live_output(warehouse_directory) == initial_output, stage_name

    run_in_process(warehouse_directory, scenario.input_paths)
    assert read_current_recommendations(warehouse_directory).equals(scenario.expected_recommendations)


def test_full_disk(scenario, small_filesystem):
    warehouse_directory = shutil.copytree(scenario.warehouse_directory, small_filesystem / "w")
    command = build_run_command(warehouse_directory, scenario.input_paths)
    initial_output = read_live_output(warehouse_directory)
    padding_file = small_filesystem / "padding"
    for free_bytes in (8_000, 700_000):  # too few for the events, and then for the model
        padding_file.write_bytes(b"")
        padding_file.write_bytes(bytes(shutil.disk_usage(small_filesystem).free - free_bytes))
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 1, result.stderr
        error_line = result.stderr.splitlines()[-1]  # log lines precede it
        assert error_line.startswith("error: "), result.stderr
        assert "No space left" in error_line
        assert "Traceback" not in result.stderr
        assert read_live_output(warehouse_directory) == initial_output

    padding_file.unlink()
    run_in_process(warehouse_directory, scenario.input_paths)
    assert read_current_recommendations(warehouse_directory).equals(scenario.expected_recommendations)
