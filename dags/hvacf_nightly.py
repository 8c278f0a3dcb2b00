"""An Airflow DAG for each tenant's pipeline: sensor → ingest → features ‖ triplets → train → gate → score → report."""

import json
import re
from datetime import timedelta
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, Asset, ObjectStoragePath, Param, chain, task
from airflow.sdk.exceptions import AirflowSkipException
from hvacf_tenants import Tenant, build_tenant_dags, send_alert

CATALOG_TABLE_PREFIX = "table:"
DAG_PARAMS = {
    "date": Param(None, type=["null", "string"], format="date", description="By default, the day the run was due."),
    "overrides": Param([], type="array", items={"type": "string"}, description="Settings, as KEY=VALUE."),
}


def to_airflow_uri(uri: str) -> str:
    """Return `uri` with Airflow's scheme for S3 in place of Hadoop's."""
    return uri.replace("s3a://", "s3://", 1)


def has_matching_file(uri_pattern: str) -> bool:
    """Return whether any file or directory matches the glob `uri_pattern`."""
    directory, relative_pattern = re.fullmatch(r"([^*?\[]*/)(.*)", uri_pattern.rstrip("/")).groups()
    return any(ObjectStoragePath(to_airflow_uri(directory)).glob(relative_pattern))


def append_overrides(context: Any) -> None:
    """Append the run's settings overrides to the arguments of the task in the Airflow `context`.

    This runs after templating, so the overrides are never evaluated as Jinja.
    """
    overrides = context["params"]["overrides"]
    if context["dag_run"].run_type == "scheduled":
        overrides = ["input.scheduled=true", *overrides]
    context["task"].application_args += [f"--set={override}" for override in overrides]


def create_stage_task(tenant: Tenant, stage_name: str, *input_names: str) -> SparkSubmitOperator:
    """Return the task of the stage `stage_name`, with an option for each of `input_names` that `tenant` sets."""
    settings = tenant.nightly_settings
    input_options = [f"--{name.replace('_', '-')}={settings[name]}" for name in input_names if name in settings]
    date_option = "--date={{ run_date(dag_run, params) }}"
    return tenant.create_spark_task(stage_name, date_option, *input_options, pre_execute=append_overrides)


def build_nightly_dag(dag_id: str, tenant: Tenant) -> DAG:
    """Return the DAG `dag_id`, which runs the pipeline for `tenant`."""
    settings = tenant.nightly_settings
    warehouse = settings["warehouse"]
    input_pattern = settings.get("wait_for", settings["interactions"])
    asset = Asset(f"hvacf_{tenant.name}_recommendations", to_airflow_uri(f"{warehouse}/recommendations_current"))
    timeout_seconds = settings["timeout_hours"] * 3600

    @task.sensor(task_id="wait_for_logs", mode="reschedule", poke_interval=300, timeout=timeout_seconds)
    def wait_for_input(dag_run: Any, params: dict[str, Any]) -> bool:
        """Return whether the input of the run date exists. A catalog table is not waited for: only Spark can see it."""
        if input_pattern.startswith(CATALOG_TABLE_PREFIX):
            return True
        run_date = tenant.get_run_date(dag_run, params)
        previous_date = run_date - timedelta(days=1)
        return has_matching_file(input_pattern.replace("{date}", str(run_date)).replace("{day}", str(previous_date)))

    @task(task_id="announce", outlets=[asset])
    def emit_asset_event(dag_run: Any, params: dict[str, Any]) -> None:
        """Alert if the gate refused the model. Skip unless the run went live: a skipped task emits no asset event."""
        run_date = tenant.get_run_date(dag_run, params)
        summary_file = ObjectStoragePath(to_airflow_uri(f"{warehouse}/summaries/{run_date}.json"))
        summary = json.loads(summary_file.read_text())
        if not summary["gate"]["approved"]:
            send_alert(f"{dag_id}: the gate refused the model of {run_date} ({summary['gate']['reason']})")
        if not summary["score"]["went_live"]:
            raise AirflowSkipException(f"a later date than {run_date} is live")

    macros = {"run_date": tenant.get_run_date}
    with tenant.create_dag(dag_id, settings["schedule"], params=DAG_PARAMS, user_defined_macros=macros) as dag:
        chain(
            wait_for_input(),
            create_stage_task(tenant, "ingest", "interactions", "items", "users", "stock"),
            [create_stage_task(tenant, "features", "images", "image_features"), create_stage_task(tenant, "triplets")],
            create_stage_task(tenant, "train"),
            create_stage_task(tenant, "gate"),
            create_stage_task(tenant, "score"),
            [create_stage_task(tenant, "report"), emit_asset_event()],
        )
    return dag


globals().update(build_tenant_dags("nightly", build_nightly_dag))
