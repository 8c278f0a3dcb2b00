"""`run_dags.py DAG_ID LOGICAL_DATE CONF_JSON` runs a DAG in Airflow's environment and prints the outcome as JSON."""

import json
import sys

import pendulum
from airflow.dag_processing.dagbag import DagBag
from airflow.models.asset import AssetEvent
from airflow.utils.session import create_session

dag_id, logical_date_text, conf_json = sys.argv[1:]
logical_date = pendulum.parse(logical_date_text) if logical_date_text else None
dag_bag = DagBag()
dag_run = dag_bag.dags[dag_id].test(logical_date=logical_date, run_conf=json.loads(conf_json))
with create_session() as session:
    outcome = {
        "dag_ids": sorted(dag_bag.dags),
        "task_states": {task.task_id: task.state for task in dag_run.get_task_instances()},
        "asset_event_count": session.query(AssetEvent).count(),
    }
print("\nOUTCOME", json.dumps(outcome))
