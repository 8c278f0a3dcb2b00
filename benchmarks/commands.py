"""Commands run in subprocesses, as users run them, with their wall time and memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from hvacf.retrieval.validation_report import ValidationReport
from hvacf.warehouse.registry.stage_log import read_stage_results
from hvacf.warehouse.registry.stage_results import TrainResult
from hvacf.warehouse.tables import STAGE_LOG
from hvacf.warehouse.warehouse import Warehouse

HVACF_COMMAND = (sys.executable, "-m", "hvacf")
MEMORY_SAMPLE_INTERVAL_SECONDS = 2


def format_options(values: Mapping[str, object]) -> list[str]:
    """Return a `--name=value` option for each entry of `values`."""
    return [f"--{name}={value}" for name, value in values.items()]


def time_command(*command: object, **environment_variables: object) -> float:
    """Return the wall time in seconds of `command`, run with `environment_variables`. Exit if it fails.

    This Python environment's programs come first on the command's PATH.
    """
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYSPARK_PYTHON": sys.executable,
        **{name: str(value) for name, value in environment_variables.items()},
    }
    start_time = time.perf_counter()
    result = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    _exit_on_failure(result.args, result.returncode, result.stderr)
    return time.perf_counter() - start_time


def profile_pipeline(warehouse_uri: str, input_files: Mapping[str, object], *options: str) -> str:
    """Run `hvacf run` on `warehouse_uri` with `input_files` and `options`, and describe its time and peak memory.

    The description gives the total, then each stage. Memory is the proportional set size of all its processes.
    """
    command = [*HVACF_COMMAND, "run", f"--warehouse={warehouse_uri}", *format_options(input_files), *options]
    gigabytes_by_time = {}
    start_time = time.time()
    with tempfile.TemporaryFile("w+") as stderr_file:  # a pipe that nothing reads would block the run's logging
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr_file)
        while process.poll() is None:
            with suppress(psutil.Error, psutil.TimeoutExpired):
                process_tree = [process, *process.children(recursive=True)]
                gigabytes_by_time[time.time()] = sum(member.memory_full_info().pss for member in process_tree) / 1e9
                process.wait(MEMORY_SAMPLE_INTERVAL_SECONDS)
        stderr_file.seek(0)
        _exit_on_failure(command, process.returncode, stderr_file.read())

    total_usage = _describe_usage(gigabytes_by_time, start_time, time.time())
    stage_usages = []
    stage_log = Warehouse.from_uri(warehouse_uri).open_dataset(STAGE_LOG).sort_by("finished_at").to_table()
    for row in stage_log.to_pylist():
        end_time = row["finished_at"].timestamp()
        stage_usages.append(f"{row['stage']} {_describe_usage(gigabytes_by_time, start_time, end_time)}")
        start_time = end_time
    return f"{total_usage} ({'; '.join(stage_usages)})"


def read_validation_report(warehouse_uri: str) -> ValidationReport | None:
    """Return the validation report of the only run in `warehouse_uri`, or None if it trained without validation."""
    (train_result,) = read_stage_results(Warehouse.from_uri(warehouse_uri), TrainResult).values()
    return train_result.validation


def _exit_on_failure(command: list[str], exit_code: int, stderr: str) -> None:
    if exit_code:
        raise SystemExit(f"{command} exited with code {exit_code}:\n{stderr[-3000:]}")


def _describe_usage(gigabytes_by_time: dict[float, float], start_time: float, end_time: float) -> str:
    last_sample_time = end_time + MEMORY_SAMPLE_INTERVAL_SECONDS
    samples = [size for sample_time, size in gigabytes_by_time.items() if start_time <= sample_time <= last_sample_time]
    return f"{end_time - start_time:.0f} s, {max(samples, default=0):.1f} GB"
