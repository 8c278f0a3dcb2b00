"""`python -m benchmarks [NAME]... [--data DIRECTORY]`. Run it on an otherwise idle machine."""

import argparse
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

# Each name is a module with a function `run_benchmark`.
SYNTHETIC_DATA_BENCHMARKS = ["training", "top_k", "start_up", "ingest", "scale"]
REAL_DATA_BENCHMARKS = [
    "nights",
    "photos",
    "factors",
    "questions",
    "baselines",
    "projection",
    "workers",
    "jobs",
    "gpu",
    "ablation",
    "studies",
]
ALL_BENCHMARKS = SYNTHETIC_DATA_BENCHMARKS + REAL_DATA_BENCHMARKS


def run_in_subprocess(name: str, data_directory: Path | None) -> None:
    """Run the benchmark `name` in a new process, so that it inherits no other benchmark's JVM, threads or memory."""
    command = [sys.executable, "-m", "benchmarks", name]
    if data_directory:
        command.append(f"--data={data_directory}")
    subprocess.run(command, check=True)


def run_in_process(name: str, data_directory: Path | None) -> None:
    """Import and run the benchmark `name`, with `data_directory` if it needs real data."""
    # These would restrict a reference library's BLAS to an old instruction set.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    module = import_module(f"benchmarks.{name}")
    if name in REAL_DATA_BENCHMARKS:
        module.run_benchmark(data_directory)
    else:
        module.run_benchmark()


def main() -> None:
    """Run the benchmarks that the command line names, or all whose data is available."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(ALL_BENCHMARKS)}; by default all that can run")
    parser.add_argument("--data", type=Path, help="the directory of real data that docs/performance.md describes")
    arguments = parser.parse_args()
    available_names = ALL_BENCHMARKS if arguments.data else SYNTHETIC_DATA_BENCHMARKS
    names = arguments.names or available_names
    if not set(names) <= set(available_names):
        parser.error(
            f"choose among {', '.join(SYNTHETIC_DATA_BENCHMARKS)} and, with --data, {', '.join(REAL_DATA_BENCHMARKS)}"
        )

    if len(names) == 1:
        run_in_process(names[0], arguments.data)
    else:
        for name in names:
            run_in_subprocess(name, arguments.data)


if __name__ == "__main__":
    main()
