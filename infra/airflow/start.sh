#!/usr/bin/env bash
# A local Airflow on SQLite that schedules the demo shop, until Ctrl-C. Run by `make airflow`.
set -euo pipefail
project=$(cd "$(dirname "$0")/../.." && pwd)
demo=$project/hvacf-demo

# spark-submit and its Python come from hvacf's environment, and Airflow from its own.
export PATH="$project/.venv/bin:$project/.venv-airflow/bin:$PATH" PYSPARK_PYTHON="$project/.venv/bin/python"
export SPARK_LOCAL_IP=127.0.0.1 HVACF_SETTINGS="$demo/settings" AIRFLOW_HOME="$demo/airflow"
export AIRFLOW__CORE__DAGS_FOLDER="$project/dags" AIRFLOW__CORE__LOAD_EXAMPLES=false AIRFLOW__CORE__PARALLELISM=2
export AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION=false
export AIRFLOW__API__HOST=127.0.0.1 AIRFLOW__API__PORT="${PORT:-8080}" AIRFLOW__API__BASE_URL="http://127.0.0.1:${PORT:-8080}"
export AIRFLOW_CONN_SPARK_DEFAULT='{"conn_type": "spark", "host": "local[*]"}'

hvacf demo --folder "$demo" --only-files
mkdir -p "$HVACF_SETTINGS"
cat >"$HVACF_SETTINGS/demo.toml" <<SETTINGS
input.max_stale_days = 36500  # the demo shop's log never grows

[nightly]
warehouse = "$demo/airflow-warehouse"
interactions = "$demo/shop/interactions.csv"
items = "$demo/shop/items.csv"
users = "$demo/shop/users.csv"
images = "$demo/shop/images"
SETTINGS

airflow db migrate >/dev/null
trap 'kill $(jobs -p); wait' EXIT
airflow api-server >"$AIRFLOW_HOME/api-server.log" 2>&1 &
airflow dag-processor >"$AIRFLOW_HOME/dag-processor.log" 2>&1 &
# The log server can't be held to loopback, and the API server reads the same files.
airflow scheduler --skip-serve-logs >"$AIRFLOW_HOME/scheduler.log" 2>&1 &
echo "Airflow is starting at $AIRFLOW__API__BASE_URL; the password is in $AIRFLOW_HOME/simple_auth_manager_passwords.json.generated"
wait
