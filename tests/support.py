"""Commands, run contexts and table readers that many tests share."""

import os
import socket
import subprocess
import sys
from datetime import date
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder

from hvacf.cli.app import main
from hvacf.config import load_settings
from hvacf.pipeline.context import RunContext
from hvacf.warehouse.warehouse import Warehouse

BIN_DIRECTORY = Path(sys.executable).parent
PROJECT_DIRECTORY = Path(__file__).parents[1]
INJECTION_TEXT = "</script><img src=x onerror=hit()>{{7*7}}$$x$$"
COMMAND_TIMEOUT_SECONDS = 1500  # only ends a hang


class CliFailure(NamedTuple):
    exit_code: int
    message: str


def _run_main(arguments):
    """Return the argument of `sys.exit`. The command runs in this process, so it shares the Spark session."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["hvacf", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
    return exit_info.value.code


def invoke_cli(*arguments):
    """Run `hvacf` with `arguments`, and raise RuntimeError unless it succeeds."""
    status = _run_main(arguments)
    if status != 0:
        raise RuntimeError(f"hvacf {arguments[0]} failed: {status}")


def invoke_failing_cli(*arguments):
    """Run `hvacf` with `arguments`, and return the exit code and error message that its process would give."""
    status = _run_main(arguments)
    if isinstance(status, str):  # the interpreter prints it and exits with 1
        return CliFailure(1, status)
    return CliFailure(status, "")


def run_command(*command, cwd=None, **environment):
    """Return the output of `command`, which must succeed. This environment's programs come first on its PATH."""
    defaults = {"PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}
    result = subprocess.run(
        [str(part) for part in command],
        cwd=cwd,
        env=os.environ | defaults | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=COMMAND_TIMEOUT_SECONDS,
    )
    assert result.returncode == 0, result.stdout[-6000:]
    return result.stdout


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def create_context(warehouse_directory, run_date=None, *overrides):
    settings = load_settings(overrides=overrides)
    warehouse = Warehouse.from_uri(str(warehouse_directory), settings.lease_wait_seconds)
    return RunContext(warehouse, settings, run_date and date.fromisoformat(run_date))


def read_table(warehouse_directory, table_name, *sort_columns):
    """Return a table as a DataFrame, read through deltalake's own reader as a consumer would."""
    query = QueryBuilder().register("t", DeltaTable(f"{warehouse_directory}/{table_name}")).execute("select * from t")
    rows = pa.table(query.read_all()).to_pandas(maps_as_pydicts="strict")
    return rows.sort_values(list(sort_columns), ignore_index=True) if sort_columns else rows


def read_recommendations(warehouse_directory, run_date=None):
    """Return the recommendations of `run_date`, by default the newest, sorted by user and rank."""
    rows = read_table(warehouse_directory, "recommendations", "run_date", "user_id", "rank")
    selected_date = date.fromisoformat(run_date) if run_date else rows.run_date.max()
    return rows[rows.run_date == selected_date].reset_index(drop=True)


def write_file(path, content):
    """Write `content`, which is bytes, text or a DataFrame for CSV, and return `path` as a string."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)
