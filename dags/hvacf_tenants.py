"""Code shared by the DAGs: one tenant for each settings file, its Spark tasks, and alerts.

The DAGs run in Airflow's Python environment, so they do not import hvacf.
"""

import json
import logging
import os
import tomllib
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, CronTriggerTimetable, task
from pendulum import datetime

PROJECT_DIRECTORY = Path(__file__).resolve().parents[1]
SETTINGS_DIRECTORY = Path(os.getenv("HVACF_SETTINGS", PROJECT_DIRECTORY / "settings"))
S3A_PACKAGE = "org.apache.hadoop:hadoop-aws:3.5.0"
NIGHTLY_DEFAULTS = {
    "schedule": "0 2 * * *",
    "maintenance_schedule": "0 12 * * 0",
    "spark_connection": "spark_default",
    "retries": 2,
    "timeout_hours": 4,
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tenant:
    """The parts of one settings file that scheduling needs."""

    settings_file: Path
    nightly_settings: dict[str, Any]
    spark_settings: dict[str, Any]
    timezone: str

    @classmethod
    def from_file(cls, settings_file: Path) -> "Tenant":
        """Return the tenant that `settings_file` defines. It must have a [nightly] section."""
        settings = tomllib.loads(settings_file.read_text("utf-8-sig"))
        return cls(
            settings_file=settings_file,
            nightly_settings=NIGHTLY_DEFAULTS | settings["nightly"],
            spark_settings=settings.get("spark", {}),
            timezone=settings.get("timezone", "UTC"),
        )

    @property
    def name(self) -> str:
        """The name of the settings file, without its extension."""
        return self.settings_file.stem

    def get_run_date(self, dag_run: Any, params: dict[str, Any]) -> date:
        """Return the `date` in `params`, or else the date in the tenant's time zone on which `dag_run` was due."""
        if params.get("date"):
            return date.fromisoformat(params["date"])
        due_time = dag_run.logical_date or dag_run.run_after  # a manual run may have no logical date
        return due_time.astimezone(ZoneInfo(self.timezone)).date()

    def create_dag(self, dag_id: str, schedule: str, **dag_options: Any) -> DAG:
        """Return an empty DAG that runs on the cron `schedule` in the tenant's time zone."""
        return DAG(
            dag_id,
            schedule=CronTriggerTimetable(schedule, timezone=self.timezone),
            start_date=datetime(2000, 1, 1),  # so that any date can be backfilled
            catchup=False,
            max_active_runs=1,
            tags=["hvacf"],
            default_args={
                "retries": self.nightly_settings["retries"],
                "retry_delay": timedelta(minutes=5),
                "execution_timeout": timedelta(hours=self.nightly_settings["timeout_hours"]),
                "on_failure_callback": send_failure_alert,
            },
            **dag_options,
        )

    def create_spark_task(self, job_name: str, *arguments: str, **operator_options: Any) -> SparkSubmitOperator:
        """Return a task that submits `jobs/<job_name>.py` with `arguments`.

        The job reads the rest of [spark] from the settings file, so no credential appears on a command line.
        """
        warehouse = self.nightly_settings["warehouse"]
        jars = self.spark_settings.get("jars", ())
        return SparkSubmitOperator(
            task_id=job_name,
            name=f"hvacf-{self.name}-{job_name}",
            conn_id=self.nightly_settings["spark_connection"],
            application=str(PROJECT_DIRECTORY / "jobs" / f"{job_name}.py"),
            application_args=["--warehouse", warehouse, "--config", str(self.settings_file), *arguments],
            jars=",".join(jars),
            packages=S3A_PACKAGE if warehouse.startswith("s3") and not jars else "",
            repositories=",".join(self.spark_settings.get("repositories", ())),
            driver_memory=self.spark_settings.get("memory", "3g"),
            **operator_options,
        )


def build_tenant_dags(suffix: str, build_dag: Callable[[str, Tenant], DAG]) -> dict[str, DAG]:
    """Return the result of `build_dag` for each tenant, by its DAG id `hvacf_<tenant>_<suffix>`.

    An invalid settings file gets a DAG that fails with the error, so that the other tenants stay scheduled.
    """
    dags = {}
    for settings_file in sorted(SETTINGS_DIRECTORY.glob("*.toml")):
        dag_id = f"hvacf_{settings_file.stem.replace(' ', '_')}_{suffix}"
        try:
            dags[dag_id] = build_dag(dag_id, Tenant.from_file(settings_file))
        except (KeyError, ValueError) as error:
            default_tenant = Tenant(settings_file, NIGHTLY_DEFAULTS, {}, "UTC")
            with default_tenant.create_dag(dag_id, "0 0 * * *") as failing_dag:
                raise_settings_error(f"{settings_file}: {error!r}")
            dags[dag_id] = failing_dag
    return dags


@task(task_id="fix_the_settings", retries=0)
def raise_settings_error(message: str) -> None:
    """Fail with `message`."""
    raise ValueError(message)


def send_alert(text: str) -> None:
    """Log `text`, and post it as {"text": ...} to HVACF_ALERT_URL if that is set."""
    logger.error(text)
    url = os.getenv("HVACF_ALERT_URL")
    if not url:
        return
    request = urllib.request.Request(url, json.dumps({"text": text}).encode(), {"Content-Type": "application/json"})
    try:
        urllib.request.urlopen(request, timeout=10).close()
    except (OSError, ValueError) as error:
        logger.error("The alert could not be posted: %s", type(error).__name__)  # the message may hold the secret URL


def send_failure_alert(context: Any) -> None:
    """Send an alert that names the failed task of the Airflow `context`."""
    task_instance = context["task_instance"]
    send_alert(f"{task_instance.dag_id} failed at {task_instance.task_id} in run {task_instance.run_id}")
