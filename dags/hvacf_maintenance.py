"""An Airflow DAG for each tenant that prunes, compacts and vacuums its warehouse."""

from airflow.sdk import DAG
from hvacf_tenants import Tenant, build_tenant_dags


def build_maintenance_dag(dag_id: str, tenant: Tenant) -> DAG:
    """Return the DAG `dag_id`, which runs `hvacf maintain` for `tenant`."""
    with tenant.create_dag(dag_id, tenant.nightly_settings["maintenance_schedule"]) as dag:
        tenant.create_spark_task("maintain")
    return dag


globals().update(build_tenant_dags("maintenance", build_maintenance_dag))
