"""The fixed cost of a run: the demo dataset, without images, through each interface."""

import sys
import tempfile
from datetime import timedelta
from pathlib import Path

import tomli_w

from benchmarks.commands import format_options, time_command
from hvacf.sources.synthetic.generator import DAY_COUNT, START_TIME, generate_dataset

PROJECT_DIRECTORY = Path(__file__).parents[1]
AIRFLOW_EXECUTABLE = PROJECT_DIRECTORY / ".venv-airflow" / "bin" / "airflow"
SPARK_STARTUP_SCRIPT = """
from hvacf.config import Settings
from hvacf.pipeline.spark.session import get_spark_session

get_spark_session(Settings()).range(1).collect()
"""


def count_spark_jobs(directory: Path, input_options: list[str]) -> int:
    """Return the number of Spark jobs in the event log of a run in `directory` with `input_options`."""
    log_directory = directory / "event-log"
    log_directory.mkdir()
    log_conf = {"enabled": "true", "dir": log_directory, "compress": "false", "rolling.enabled": "false"}
    conf_entries = ", ".join(f"'spark.eventLog.{key}' = '{value}'" for key, value in log_conf.items())
    options = [f"--warehouse={directory}/counted", f"--set=spark.conf={{{conf_entries}}}"]
    time_command("hvacf", "run", *options, *input_options)
    return sum(file.read_text().count('"SparkListenerJobStart"') for file in log_directory.glob("local-*"))


def time_dag(directory: Path, input_files: dict[str, str]) -> float:
    """Return the seconds that `airflow dags test` takes on `input_files`, with `directory` as Airflow's home."""
    settings = {"nightly": {**input_files, "warehouse": f"{directory}/dag"}}
    (directory / "demo.toml").write_text(tomli_w.dumps(settings))
    environment = {
        "AIRFLOW_HOME": directory,
        "AIRFLOW__CORE__DAGS_FOLDER": PROJECT_DIRECTORY / "dags",
        "AIRFLOW__CORE__LOAD_EXAMPLES": False,
        "AIRFLOW_CONN_SPARK_DEFAULT": '{"conn_type": "spark", "host": "local[*]"}',
        "HVACF_SETTINGS": directory,
    }
    time_command(AIRFLOW_EXECUTABLE, "db", "migrate", **environment)
    run_date = START_TIME.date() + timedelta(DAY_COUNT)
    return time_command(AIRFLOW_EXECUTABLE, "dags", "test", "hvacf_demo_nightly", f"{run_date}T12:00", **environment)


def run_benchmark() -> None:
    """Print the number of Spark jobs in a run, Spark's startup time, and the time through each interface."""
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        input_files = generate_dataset().write_files(directory, with_images=False)
        input_options = format_options(input_files)
        print("Spark jobs in a run:", count_spark_jobs(directory, input_options))
        job_script = PROJECT_DIRECTORY / "jobs" / "run.py"
        commands: dict[str, list[object]] = {
            "Spark's startup and one query": [sys.executable, "-c", SPARK_STARTUP_SCRIPT],
            "hvacf run": ["hvacf", "run", f"--warehouse={directory}/command", *input_options],
            "spark-submit": ["spark-submit", job_script, f"--warehouse={directory}/job", *input_options],
        }
        for label, command in commands.items():
            print(f"{label}: {time_command(*command):.0f} s")
        if AIRFLOW_EXECUTABLE.exists():
            print(f"the DAG: {time_dag(directory, input_files):.0f} s")
        else:
            print("the DAG: skipped, as Airflow is not installed")
