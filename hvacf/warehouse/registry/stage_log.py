"""The `stage_log` table. A stage's output is valid only once its result is recorded there."""

import json
from collections import defaultdict
from datetime import UTC, date, datetime
from typing import Any

import pyarrow.compute as pc

from hvacf.warehouse.registry.stage_results import RunSummary, StageResult
from hvacf.warehouse.tables import STAGE_LOG
from hvacf.warehouse.warehouse import Warehouse


def record_stage(warehouse: Warehouse, run_date: date, result: StageResult) -> None:
    """Append `result` to the stage log under `run_date`."""
    details = json.dumps(result.model_dump(mode="json"))
    with warehouse.lock_tables(STAGE_LOG):
        row = {"run_date": run_date, "stage": result.stage_name, "finished_at": datetime.now(UTC), "details": details}
        warehouse.append_rows(STAGE_LOG, [row])


def read_stage_results[R: StageResult](warehouse: Warehouse, result_class: type[R]) -> dict[date, R]:
    """Return the result of the stage of `result_class` for each run date on which it has finished."""
    details_by_date = _read_merged_details(warehouse, pc.field("stage") == result_class.stage_name, "run_date")
    return {run_date: result_class.model_validate(details) for run_date, details in details_by_date.items()}


def read_run_summary(warehouse: Warehouse, run_date: date) -> RunSummary:
    """Return the results of all stages for `run_date`. The summary has no results if nothing has run."""
    details_by_stage = _read_merged_details(warehouse, pc.field("run_date") == run_date, "stage")
    return RunSummary.model_validate({"run_date": run_date, **details_by_stage})


def _read_merged_details(warehouse: Warehouse, where: pc.Expression, key_column: str) -> dict[Any, dict[str, Any]]:
    """Return the details of the rows that match `where`, by their value of `key_column`.

    A later row replaces an earlier one, but keeps the counts of the inputs that it did not ingest.
    """
    rows = warehouse.open_dataset(STAGE_LOG).to_table(filter=where).sort_by("finished_at")
    merged_details: dict[Any, dict[str, Any]] = defaultdict(dict)
    for row in rows.to_pylist():
        details = merged_details[row[key_column]]
        details.pop("notes", None)
        details.update(json.loads(row["details"]))
    return merged_details
